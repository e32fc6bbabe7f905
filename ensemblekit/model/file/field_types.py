"""Check that a stored object's fields hold what their annotations say."""

import os
from collections.abc import Callable, Mapping, Sequence
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import attrs
import numpy as np

from ensemblekit.base.stored import stored_fields
from ensemblekit.parts.options.annotations import annotation_of, per_class
from ensemblekit.parts.part import Part

Check = Callable[[Any], bool]


@attrs.frozen
class Field:
    name: str  # in the file, and as a keyword of `__init__`
    attribute: str
    holds: Check


@per_class
def fields_of(cls: type) -> dict[str, Field]:
    """Return the fields that a file holds for this class. A part checks its own, when it is made."""
    fields = [
        Field(
            field.alias or field.name,
            field.name,
            _check_for(Any if issubclass(cls, Part) else annotation_of(cls, field.name)),
        )
        for field in (stored_fields(cls) if attrs.has(cls) else ())
    ]
    return {field.name: field for field in fields}


class FieldChecker:
    """Checks a shared tuple, such as the features of a thousand trees, only once."""

    def __init__(self) -> None:
        self._passed: dict[tuple[int, int], object] = {}

    def holds(self, field: Field, value: Any) -> bool:
        if type(value) is not tuple:
            return field.holds(value)
        if (key := (id(field), id(value))) not in self._passed and field.holds(value):
            self._passed[key] = value
        return key in self._passed


def _check_for(annotation: Any) -> Check:
    origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if origin is Annotated:
        return _check_for(arguments[0])
    if origin in (Union, UnionType):
        choices = list(map(_check_for, arguments))
        return lambda value: any(holds(value) for holds in choices)
    if origin is Literal:
        return lambda value: isinstance(value, str | int | None) and value in arguments
    if origin is np.ndarray:
        return _array_check(arguments)
    if origin in (tuple, list, Sequence):
        items = [_check_for(each) for each in arguments if each is not ...] or [_check_for(Any)]
        if origin is tuple and arguments and arguments[-1] is not ...:
            return lambda value: (
                isinstance(value, tuple)
                and len(value) == len(items)
                and all(holds(item) for holds, item in zip(items, value, strict=True))
            )
        return lambda value: isinstance(value, tuple | list) and all(map(items[0], value))
    if origin in (dict, Mapping):
        key, item = map(_check_for, arguments or (Any, Any))
        return lambda value: isinstance(value, dict) and all(key(k) and item(v) for k, v in value.items())
    if origin is Any or not isinstance(origin, type) or getattr(origin, "_is_protocol", False):
        return lambda value: True
    scalars = {float: (float, int, np.number), int: (int, np.integer), bool: (bool, np.bool_)}
    classes = os.PathLike if issubclass(origin, os.PathLike) else scalars.get(origin, origin)
    return lambda value: isinstance(value, classes)


def _array_check(arguments: tuple[Any, ...]) -> Check:
    """Only the kind of number is checked. A class whose kernels need more says so in `verify`."""
    scalar = next(iter(get_args(arguments[1])), Any) if arguments else Any
    scalar = get_origin(scalar) or scalar
    families = {np.floating: "f", np.integer: "iu", np.bool_: "b"}
    known = (
        kinds for base, kinds in families.items() if isinstance(scalar, type) and issubclass(scalar, base)
    )
    kinds = next(known, None)
    return lambda value: isinstance(value, np.ndarray) and (kinds is None or value.dtype.kind in kinds)
