"""`Stored` objects as a flat list of JSON entries, and back.

An entry is a list that starts with its kind. A value inside it is a JSON scalar, or `[index]` for an earlier
entry, so what is shared is written once and nothing can contain itself. Arrays take their elements in turn
from one pool for each dtype. The last entry is the root.

    ["tuple", value, ...]   ["list", value, ...]   ["dict", key, value, ...]   ["float", "inf"]
    ["array", pool, shape, "C" or "F"]   ["bytes", pool, length]   ["path", text]
    ["package.Class", {field: value, ...}]
"""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ensemblekit.arrays import Array
from ensemblekit.errors import ModelFileError
from ensemblekit.model_file.field_types import FieldChecker, fields_of
from ensemblekit.parts.learner import Encoder, Model
from ensemblekit.parts.part import Part
from ensemblekit.parts.recipe import Recipe
from ensemblekit.parts.record import Record
from ensemblekit.stored import Stored, stored_name
from ensemblekit.trees import Trees

MAX_DEPTH = 300
MAX_EXPANSION = 100  # how many times sharing may multiply the work of predicting, beyond _FREE_WORK
_FREE_WORK = 20_000
_MAX_EMPTY_EXTENT = 10**7  # of an array with no elements, whose shape the file's size does not bound
_CONTAINERS = ("tuple", "list", "dict")

Entry = list[Any]


class Limits:
    """Measures each entry's depth, and the work that it stands for once all that it shares is counted."""

    def __init__(self) -> None:
        self._depths: list[int] = []
        self._work: list[int] = []
        self._allowed = _FREE_WORK
        self._is_container: list[bool] = []

    def add(self, cls: type, children: Sequence[int], nodes: int = 0) -> None:
        """Take in the next entry, with `tuple` standing for any container. Refuse it if past a limit."""
        is_container = cls is tuple
        if is_container:
            own = int(any(map(self._is_container.__getitem__, children)))
        else:
            own = issubclass(cls, Model | Encoder | Part) + nodes // 100
        self._allowed += MAX_EXPANSION * own
        depth = 1 + max(map(self._depths.__getitem__, children), default=0)
        work = own + sum(map(self._work.__getitem__, children))
        if depth > MAX_DEPTH:
            raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
        if work > self._allowed:
            raise ValueError(f"it repeats its own members more than {MAX_EXPANSION} times over")
        self._depths.append(depth)
        self._work.append(0 if cls in (Record, Recipe) else work)  # these only describe the combined model
        self._is_container.append(is_container)

    def add_leaf(self) -> None:
        self._depths.append(0)
        self._work.append(0)
        self._is_container.append(False)


class Writer:
    """Raises ValueError for whatever could not be read back."""

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.pools: dict[np.dtype[Any], tuple[int, list[Array]]] = {}
        self.classes: dict[type, str] = {}
        self._seen: dict[int, tuple[list[int], object]] = {}  # holds each value, so that no id is reused
        self._checker, self._limits = FieldChecker(), Limits()

    def add(self, value: Any) -> Any:
        """Return a value as an entry holds it, first adding the entries that it needs."""
        if (seen := self._seen.get(id(value))) is not None:
            return seen[0]
        if isinstance(value, np.ndarray):
            order = "F" if value.flags.f_contiguous and not value.flags.c_contiguous else "C"
            return self._leaf(value, ["array", self._pooled(value.ravel(order)), value.shape, order])  # type: ignore[arg-type]
        if isinstance(value, Stored):
            fields = self._fields(value)
            entry: Entry = [self._name(type(value)), fields]
        elif isinstance(value, tuple | list) and not hasattr(value, "_fields"):
            entry = ["tuple" if isinstance(value, tuple) else "list", *map(self.add, value)]
        elif isinstance(value, Mapping):
            entry = ["dict", *(self.add(each) for pair in value.items() for each in pair)]
        else:
            return self._scalar(value.item() if isinstance(value, np.number | np.bool_) else value)
        cls, inside = (type(value), fields.values()) if isinstance(value, Stored) else (tuple, entry)
        children = [each[0] for each in inside if type(each) is list]
        self._limits.add(cls, children, len(value.nodes) if cls is Trees else 0)
        return self._append(value, entry)

    def _append(self, value: object, entry: Entry) -> list[int]:
        self.entries.append(entry)
        reference = [len(self.entries) - 1]
        self._seen[id(value)] = reference, value
        return reference

    def _leaf(self, value: object, entry: Entry) -> list[int]:
        self._limits.add_leaf()
        return self._append(value, entry)

    def _scalar(self, value: Any) -> Any:
        if isinstance(value, float) and not math.isfinite(value):
            return self._leaf(object(), ["float", repr(value)])
        if value is None or isinstance(value, int | float | str):
            return value
        if isinstance(value, bytes):
            return self._leaf(value, ["bytes", self._pooled(np.frombuffer(value, np.uint8)), len(value)])
        if isinstance(value, os.PathLike):
            return self._leaf(value, ["path", os.fspath(value)])
        raise ValueError(
            f"it holds a {type(value).__name__}. A model file takes numbers, text, arrays, subclasses of "
            "`ek.Stored` such as `ek.Model`, and tuples and dicts of those"
        )

    def _pooled(self, flat: Array) -> int:
        if flat.dtype not in self.pools:
            if flat.dtype.hasobject or not flat.dtype.itemsize:
                raise ValueError("it holds an array of Python objects. Use an array of numbers, or a tuple")
            self.pools[flat.dtype] = len(self.pools), []
        index, arrays = self.pools[flat.dtype]
        arrays.append(flat)
        return index

    def _fields(self, value: Stored) -> dict[str, Any]:
        cls, written = type(value), {}
        if "__attrs_attrs__" not in vars(cls):
            for name in (*getattr(value, "__dict__", ()), *getattr(cls, "__dataclass_fields__", ())):
                if name not in fields_of(cls) and not isinstance(getattr(cls, name, None), cached_property):
                    raise ValueError(f"`{cls.__name__}.{name}` is not a field of an `@attrs.frozen` class")
        for field in fields_of(cls).values():
            held = getattr(value, field.attribute)
            if not self._checker.holds(field, held):
                raise ValueError(f"`{cls.__name__}.{field.attribute}` does not hold what its annotation says")
            written[field.name] = self.add(held)
        return written

    def _name(self, cls: type) -> str:
        if cls not in self.classes:
            name = self.classes[cls] = stored_name(cls)
            if (known := Stored.stored_classes[name]).__module__ != cls.__module__:
                raise ValueError(f"{cls.__module__} and {known.__module__} each have a `{cls.__name__}`")
        return self.classes[cls]


class Reader:
    """Raises ValueError, or whatever a class's own checks raise, for entries that are not sound."""

    def __init__(self, pools: Sequence[Array], missing: Callable[[str], ModelFileError]) -> None:
        self._pools, self._used, self._missing = pools, [0] * len(pools), missing
        self._values: list[Any] = []
        self._checker, self._limits = FieldChecker(), Limits()

    def read(self, entries: Sequence[Entry]) -> Any:
        for kind, *content in entries:
            if kind in _CONTAINERS:
                value = self._container(kind, content)
            elif "." in kind:
                value = self._object(kind, *content)
            else:
                value = self._array(*content) if kind == "array" else self._scalar(kind, *content)
                self._limits.add_leaf()
            self._values.append(value)
        if self._used != [len(pool) for pool in self._pools]:
            raise ValueError("its arrays are longer than its manifest says")
        return self._values[-1]

    def _resolved(self, written: Any) -> tuple[list[Any], list[int]]:
        values, children = [], []
        for each in written:
            if type(each) is list:
                (index,) = each
                if index < 0:
                    raise ValueError("a reference is negative")
                children.append(index)
                each = self._values[index]
            elif type(each) is dict:
                raise ValueError("a value is neither plain nor a reference")
            values.append(each)
        return values, children

    def _container(self, kind: str, content: list[Any]) -> Any:
        values, children = self._resolved(content)
        self._limits.add(tuple, children)
        if kind == "dict":
            return dict(zip(values[::2], values[1::2], strict=True))
        return tuple(values) if kind == "tuple" else values

    def _object(self, name: str, written: dict[str, Any]) -> Stored:
        if (cls := Stored.stored_classes.get(name)) is None:
            raise self._missing(name)
        values, children = self._resolved(written.values())
        given, fields = dict(zip(written, values, strict=True)), fields_of(cls)
        for key, value in given.items():
            if key not in fields:
                raise self._missing(f"{name}.{key}")
            if not self._checker.holds(fields[key], value):
                raise ValueError(f"`{cls.__name__}.{key}` has the wrong type")
        self._limits.add(cls, children, len(given["nodes"]) if cls is Trees else 0)
        stored = cls(**given)
        stored.verify()
        return stored

    def _array(self, pool: int, shape: list[int], order: Any = "C") -> Array:
        size = math.prod(shape) if len(shape) <= 32 and all(type(each) is int for each in shape) else -1
        if (
            pool < 0
            or min(shape, default=0) < 0
            or (not size and math.prod(filter(None, shape)) > _MAX_EMPTY_EXTENT)
        ):
            size = -1
        start, elements = self._used[pool], self._pools[pool]
        if not 0 <= size <= len(elements) - start:
            raise ValueError("an array's shape does not match its data")
        self._used[pool] += size
        return elements[start : start + size].reshape(shape, order=order)

    def _scalar(self, kind: str, *content: Any) -> Any:
        if kind == "bytes":
            return self._array(content[0], [content[1]]).tobytes()
        return {"float": float, "path": Path}[kind](*content)
