"""Pickles in which whatever the other side already has is only named.

A job names its table, which travels apart. A result names all that came with its job, so the parts of a model
share what they would have shared had they been fitted in one process, and the model's file is the same.
"""

import io
import pickle
from collections.abc import Callable, Mapping
from typing import Any

import attrs
import cloudpickle  # type: ignore[import-untyped]
import numpy as np

from ensemblekit.base.errors import EnsembleKitError
from ensemblekit.base.stored import Stored
from ensemblekit.parts.job import Job
from ensemblekit.table.columns import Store
from ensemblekit.table.rows import is_unweighted

Name = tuple[str, int]  # where an object came from, and its position there
Known = dict[Name, Any]


@attrs.frozen(eq=False)
class Packed:
    data: bytes
    contents: dict[int, Any]  # by position, as `unpack` numbers them too
    stores: dict[str, Store]  # named in `data`, but not in it
    modules: set[str]  # that the parts and models in it come from


def pack(
    value: Any, known: Mapping[Name, Any] | None = None, name_store: Callable[[Store], str] | None = None
) -> Packed:
    """Pickle a value, but for the `known` objects and, if `name_store` is given, its tables."""
    file = io.BytesIO()
    pickler = _Pickler(file, known or {}, name_store)
    try:
        pickler.dump(value)
    except (pickle.PicklingError, TypeError) as error:
        raise EnsembleKitError(
            f"A part or its model holds something that cannot be sent between machines: {error}."
        ) from error
    return Packed(file.getvalue(), dict(pickler.memo.copy().values()), pickler.stores, pickler.modules)


def unpack(data: bytes, known: Mapping[Name, Any] | None = None) -> tuple[Any, dict[int, Any]]:
    """Return the value, and every object in it by position."""
    unpickler = _Unpickler(data, known or {})
    return unpickler.load(), unpickler.memo.copy()


def named(origin: str, contents: Mapping[int, Any]) -> Known:
    return {(origin, position): each for position, each in contents.items()}


def belongings(stores: Mapping[str, Store]) -> Known:
    """Name each store, and what a model may keep of it."""
    return {
        (origin, position): each
        for origin, store in stores.items()
        for position, each in enumerate([store, store.values, store.features, *store.features])
    }


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(
        self, file: io.BytesIO, known: Mapping[Name, Any], name_store: Callable[[Store], str] | None
    ) -> None:
        super().__init__(file, protocol=5)
        # A name is itself pickled, so the text in it must not be looked up in turn.
        self.names = {id(each): name for name, each in known.items() if not isinstance(each, str)}
        self.name_store, self.stores, self.modules = name_store, dict[str, Store](), set[str]()

    def persistent_id(self, value: Any) -> Name | None:
        if self.name_store is not None and isinstance(value, Store):
            self.stores[origin := self.name_store(value)] = value
            return origin, 0
        return self.names.get(id(value))

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Job) and value.callbacks:  # they watch the loop, which stays where it is
            return _itself, (attrs.evolve(value, callbacks=()),)
        if type(value) is np.ndarray and is_unweighted(value) and len(value):
            return np.broadcast_to, (value[0], value.shape)
        if isinstance(value, EnsembleKitError):  # pickle would call `__init__` with only the message
            return _error, (type(value), value.args), vars(value)
        by_value = super().reducer_override(value)
        if by_value is NotImplemented and isinstance(value, type) and issubclass(value, Stored):
            self.modules.add(value.__module__)
        return by_value


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, known: Mapping[Name, Any]) -> None:
        super().__init__(io.BytesIO(data))
        self.known = known

    def persistent_load(self, name: Name) -> Any:
        return self.known[name]


def _itself(value: Any) -> Any:
    return value


def _error(cls: type[EnsembleKitError], arguments: tuple[Any, ...]) -> EnsembleKitError:
    return cls.__new__(cls, *arguments)
