"""Read what a class says about its fields: their types, and their entries in its docstring."""

import inspect
import re
import sys
from collections.abc import Callable
from functools import cache
from types import SimpleNamespace
from typing import Any, TypeVar, get_type_hints

import attrs

from ensemblekit.base.stored import Stored

T = TypeVar("T")


def per_class(function: Callable[[type], T]) -> Callable[[type], T]:
    """Compute once for each class. This is `cache`, typed so that mypy takes a class as its argument."""
    return cache(function)


def init_fields(cls: type) -> list["attrs.Attribute[Any]"]:
    """Return the fields that `__init__` takes; none, for a class without `@attrs.frozen`."""
    return [field for field in attrs.fields(cls) if field.init] if attrs.has(cls) else []


def annotation_of(cls: type, name: str) -> Any:
    """Return a field's type, or `Any` if it has none that can be resolved."""
    owner = next((each for each in cls.__mro__ if name in inspect.get_annotations(each)), None)
    if owner is None:
        return Any
    # Stored classes stand in for names that the module imports only for the type checker.
    names = {each.__name__: each for each in reversed(list(Stored.stored_classes.values()))}
    names |= getattr(sys.modules.get(owner.__module__), "__dict__", {})
    holder = SimpleNamespace(__annotations__={name: inspect.get_annotations(owner)[name]})
    try:
        return get_type_hints(holder, names, include_extras=True)[name]
    except (NameError, AttributeError, TypeError):
        return Any


def summary_of(cls: type) -> str:
    """Return the first paragraph of the class's own docstring, on one line."""
    return " ".join(inspect.cleandoc(cls.__doc__ or "").partition("\n\n")[0].split())


def option_docs(cls: type) -> dict[str, str]:
    """Return each option's description, from the `Options:` sections of the class and its bases."""
    docs = {}
    for each in reversed(cls.__mro__):
        section = re.search(r"^Options:\n((?: +.*\n?)+)", inspect.cleandoc(each.__doc__ or ""), re.MULTILINE)
        for entry in re.split(r"\n(?! )", inspect.cleandoc("\n" + section[1])) if section else ():
            name, _, text = entry.partition(":")
            docs[name] = " ".join(text.split())
    return docs
