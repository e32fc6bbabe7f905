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
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ensemblekit.base.arrays import Array
from ensemblekit.base.errors import ModelFileError
from ensemblekit.base.stored import Stored, stored_name
from ensemblekit.model.file.field_types import FieldChecker, fields_of
from ensemblekit.model.file.forests import verify_all
from ensemblekit.model.file.migrations import migrated
from ensemblekit.parts.model import Encoder, Model
from ensemblekit.parts.part import Part
from ensemblekit.parts.recipe import Recipe
from ensemblekit.parts.record import Member, Record, Round
from ensemblekit.trees import Trees

MAX_DEPTH = 300
MAX_EXPANSION = 100  # how many times sharing may multiply the work of predicting, beyond _FREE_WORK
_FREE_WORK = 20_000
_MAX_EMPTY_EXTENT = 10**7  # of an array with no elements, whose shape the file's size does not bound
_CONTAINERS = ("tuple", "list", "dict")
_PLAIN = frozenset([type(None), bool, int, str])
_WORKERS = (Model, Encoder, Part)

Entry = list[Any]


class Limits:
    """Measures each entry's depth, and the work that it stands for once all that it shares is counted."""

    def __init__(self) -> None:
        self._measures: dict[int, tuple[int, int, bool]] = {}  # depth, work, is a container; not for leaves
        self._allowed = _FREE_WORK

    def add(self, index: int, cls: type, written: Iterable[Any], nodes: int = 0) -> None:
        """Take in an entry, with `tuple` standing for any container. Refuse it if past a limit."""
        depth, work, own = 0, 0, issubclass(cls, _WORKERS) + nodes // 100
        for each in written:
            if type(each) is list and (child := self._measures.get(each[0])):
                depth, work = max(depth, child[0]), work + child[1]
                own |= cls is tuple and child[2]
        self._allowed += MAX_EXPANSION * own
        if depth >= MAX_DEPTH:
            raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
        if work + own > self._allowed:
            raise ValueError(f"it repeats its own members more than {MAX_EXPANSION} times over")
        describes = cls is Record or cls is Recipe  # the combined model, and is never run
        self._measures[index] = depth + 1, 0 if describes else work + own, cls is tuple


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
        if type(value) in _PLAIN:
            return value
        if (seen := self._seen.get(id(value))) is not None:
            return seen[0]
        if isinstance(value, np.ndarray):
            order = "F" if value.ndim > 1 and value.flags.fnc else "C"
            return self._append(value, ["array", self._pooled(value.ravel(order)), value.shape, order])  # type: ignore[arg-type]
        if isinstance(value, Stored):
            cls, fields = type(value), self._fields(value)
            self._limits.add(
                len(self.entries), cls, fields.values(), len(value.nodes) if type(value) is Trees else 0
            )
            return self._append(value, [self._name(cls), fields])
        if isinstance(value, tuple | list) and not hasattr(value, "_fields"):
            entry = ["tuple" if isinstance(value, tuple) else "list", *map(self.add, value)]
        elif isinstance(value, Mapping):
            entry = ["dict", *(self.add(each) for pair in value.items() for each in pair)]
        else:
            return self._scalar(value.item() if isinstance(value, np.number | np.bool_) else value)
        self._limits.add(len(self.entries), tuple, entry)
        return self._append(value, entry)

    def _append(self, value: object, entry: Entry) -> list[int]:
        self.entries.append(entry)
        reference = [len(self.entries) - 1]
        self._seen[id(value)] = reference, value
        return reference

    def _scalar(self, value: Any) -> Any:
        if isinstance(value, float) and not math.isfinite(value):
            return self._append(object(), ["float", repr(value)])
        if value is None or isinstance(value, int | float | str):
            return value
        if isinstance(value, bytes):
            return self._append(value, ["bytes", self._pooled(np.frombuffer(value, np.uint8)), len(value)])
        if isinstance(value, os.PathLike):
            return self._append(value, ["path", os.fspath(value)])
        raise ValueError(
            f"it holds a {type(value).__name__}. A model file takes numbers, text, arrays, subclasses of "
            "`ek.Stored` such as `ek.Model`, and tuples and dicts of those"
        )

    def _pooled(self, flat: Array) -> int:
        if (pool := self.pools.get(flat.dtype)) is None:
            if flat.dtype.hasobject or not flat.dtype.itemsize:
                raise ValueError("it holds an array of Python objects. Use an array of numbers, or a tuple")
            pool = self.pools[flat.dtype] = len(self.pools), []
        pool[1].append(flat)
        return pool[0]

    def _fields(self, value: Stored) -> dict[str, Any]:
        cls, written = type(value), {}
        if "__attrs_attrs__" not in cls.__dict__:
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

    def __init__(
        self, pools: Sequence[Array], version: int, missing: Callable[[str], ModelFileError]
    ) -> None:
        self._pools, self._used, self._missing = pools, [0] * len(pools), missing
        self._version = int(version)
        self._values: dict[int, Any] = {}  # unlike a list, it refuses a negative reference
        self._unverified: list[Trees] = []
        self._checker, self._limits = FieldChecker(), Limits()

    def read(self, entries: Sequence[Entry]) -> Any:
        for entry in entries:
            if (kind := entry[0]) == "array":
                value: Any = self._array(*entry[1:])
            elif kind in _CONTAINERS:
                value = self._container(kind, entry[1:])
            else:
                value = self._object(*entry) if "." in kind else self._scalar(*entry)
            self._values[len(self._values)] = value
        self._verify_trees()
        if self._used != [len(pool) for pool in self._pools]:
            raise ValueError("its arrays are longer than its manifest says")
        return self._values[len(entries) - 1]

    def _resolved(self, written: Iterable[Any]) -> list[Any]:
        if dict in map(type, written):
            raise ValueError("a value is neither plain nor a reference")
        values = self._values
        return [values[each[0]] if type(each) is list else each for each in written]

    def _container(self, kind: str, content: list[Any]) -> Any:
        values = self._resolved(content)
        self._limits.add(len(self._values), tuple, content)
        if kind == "dict":
            return dict(zip(values[::2], values[1::2], strict=True))
        return tuple(values) if kind == "tuple" else values

    def _object(self, name: str, written: dict[str, Any]) -> Stored:
        given = dict(zip(written, self._resolved(written.values()), strict=True))
        name, given = migrated(self._version, name, given)
        if (cls := Stored.stored_classes.get(name)) is None:
            raise self._missing(name)
        fields = fields_of(cls)
        for key, value in given.items():
            if (field := fields.get(key)) is None:
                raise self._missing(f"{name}.{key}")
            if not self._checker.holds(field, value):
                raise ValueError(f"`{cls.__name__}.{key}` has the wrong type")
        self._limits.add(len(self._values), cls, written.values(), len(given["nodes"]) if cls is Trees else 0)
        if cls is Trees:
            self._unverified.append(trees := Trees(**given))
            return trees
        if cls is not Member and cls is not Round:  # any other class might run the trees that it holds
            self._verify_trees()
        stored = cls(**given)
        stored.verify()
        return stored

    def _verify_trees(self) -> None:
        if self._unverified:
            verify_all(self._unverified)
            self._unverified.clear()

    def _array(self, pool: int, shape: list[int], order: Any = "C") -> Array:
        size = 1 if pool >= 0 and len(shape) <= 32 else -1
        for extent in shape[:32]:
            size = size * extent if type(extent) is int and extent >= 0 and size >= 0 else -1
        if not size and math.prod(filter(None, shape)) > _MAX_EMPTY_EXTENT:
            size = -1
        start, elements = self._used[pool], self._pools[pool]
        if not 0 <= size <= len(elements) - start:
            raise ValueError("an array's shape does not match its data")
        self._used[pool] = end = start + size
        return elements[start:end] if len(shape) == 1 else elements[start:end].reshape(shape, order=order)

    def _scalar(self, kind: str, *content: Any) -> Any:
        if kind == "bytes":
            return self._array(content[0], [content[1]]).tobytes()
        return {"float": float, "path": Path}[kind](*content)
