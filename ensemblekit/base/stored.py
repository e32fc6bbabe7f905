"""The base of everything that a model file can hold."""

from contextvars import ContextVar
from typing import Any, ClassVar

import attrs

_TRANSIENT = "ensemblekit.transient"
TRUSTED: ContextVar[frozenset[str]] = ContextVar("trusted", default=frozenset())


class Stored:
    """An attrs class that is saved and loaded with no code of its own.

    Fields may hold None, booleans, numbers, text, bytes, numeric arrays, other `Stored` objects, and tuples
    and dicts of those. A model file can name no class but these, so loading one imports nothing. Loading
    calls `__init__`, and then `verify`.
    """

    __slots__ = ()
    stored_classes: ClassVar[dict[str, type["Stored"]]] = {}

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        Stored.stored_classes[stored_name(cls)] = cls

    def verify(self) -> None:
        """Raise ValueError if these values, just read from a file, would be unsafe to use."""


def stored_name(cls: type) -> str:
    """Return `package.Class`. Modules are left out, so that a class can move within its package."""
    return f"{cls.__module__.partition('.')[0]}.{cls.__name__}"


def transient() -> Any:
    """Declare a field that is not saved, and is None after loading."""
    return attrs.field(default=None, repr=False, eq=False, metadata={_TRANSIENT: True})


def stored_fields(cls: type) -> list["attrs.Attribute[Any]"]:
    """Return the fields of an attrs class that a model file holds."""
    return [field for field in attrs.fields(cls) if field.init and _TRANSIENT not in field.metadata]


def trusted_types() -> frozenset[str]:
    """Return the names given as `trust` to the `load` under way, for a `Stored` class's `verify` to obey."""
    return TRUSTED.get()
