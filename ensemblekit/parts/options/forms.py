"""The forms that a plain option can take. Each checks a value, converts it, and describes itself."""

import math
import operator
import os
import re
import reprlib
from collections.abc import Mapping, Sequence, Set
from contextlib import suppress
from enum import IntEnum
from pathlib import Path
from typing import Any, Self

import attrs
import numpy as np

from ensemblekit.base.errors import SpecError
from ensemblekit.parts.part import Range

Place = tuple[str | int, ...]  # the keys and indices that lead to a value

WHOLE = re.compile(r"[-+]?[0-9](_?[0-9]){0,29}")
DECIMAL = re.compile(r"[-+]?([0-9]+(_[0-9]+)*\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_SPECIAL = {"true": True, "false": False, ".inf": math.inf, "-.inf": -math.inf, ".nan": math.nan}
_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class Written(str):
    """Text from YAML. If it had no quotes, the option's type decides what it is: `no` may be a country."""

    bare: bool
    folder: Path | None  # what a relative path starts from
    package: str | None  # the package that wins a contested name

    def __new__(cls, text: str, bare: bool, folder: Path | None = None, package: str | None = None) -> Self:
        self = super().__new__(cls, text)
        self.bare, self.folder, self.package = bare, folder, package
        return self


class OptionError(SpecError):
    """An error that knows its place in the spec."""

    def __init__(self, message: str, place: Place = ()) -> None:
        super().__init__(message, next((key for key in place if isinstance(key, str)), None))
        self.place = place


class Mismatch(Exception):
    """A value of the wrong form. Whoever knows the option's name words the message."""

    def __init__(self, form: "Form", value: object, place: Place = ()) -> None:
        self.form, self.value, self.place = form, value, place


class Fit(IntEnum):
    """How well a value's type suits a form. Among alternatives, the best is tried first."""

    NONE = 0
    LOOSE = 1
    NEAR = 2
    EXACT = 3


class Form:
    def fit(self, value: Any) -> Fit:
        raise NotImplementedError

    def convert(self, value: Any) -> Any:
        """Return a value that has some `fit` as the field holds it, or raise `Mismatch`."""
        return value

    def schema(self, definitions: dict[str, Any]) -> dict[str, Any]:
        """Return the JSON Schema, adding whatever it refers to to `definitions`."""
        raise NotImplementedError

    def take(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if not self.fit(value):
            raise Mismatch(self, value)
        return self.convert(value)

    def take_at(self, key: str | int, value: Any) -> Any:
        """As `take`, for the value at this key of a list or mapping."""
        try:
            return self.take(value)
        except (Mismatch, OptionError) as error:
            error.place = (key, *error.place)
            raise


def natural(value: Any) -> Any:
    """Return bare YAML text as YAML 1.2 would type it, and anything else as it is."""
    if not isinstance(value, Written):
        return value
    if value.bare and WHOLE.fullmatch(value):
        return int(value)
    if value.bare and DECIMAL.fullmatch(value):
        return float(value)
    return _SPECIAL.get(value.lower(), str(value)) if value.bare else str(value)


def truth(value: Any) -> bool | None:
    if isinstance(value, Written) and value.bare:
        return _TRUTH.get(value.lower())
    return value if isinstance(value, bool) else None


def is_list(value: Any) -> bool:
    if isinstance(value, str | bytes | type):
        return False
    return isinstance(value, Sequence | Set) or (hasattr(value, "tolist") and np.ndim(value) > 0)


def shown(value: Any) -> str:
    """Return a few words for a value in a message."""
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    if isinstance(value, str):
        text = value if len(value) <= 60 else f"{value[:60]}..."
        return f"`{text}`" if getattr(value, "bare", False) else f'the text "{text}"'
    if isinstance(value, int) and abs(value) > 10**30:
        return "a number of more than 30 digits"
    return "a mapping" if isinstance(value, Mapping) else "a list" if is_list(value) else reprlib.repr(value)


class Null(Form):
    def fit(self, value: Any) -> Fit:
        return Fit.EXACT if value is None else Fit.NONE

    def schema(self, definitions: dict[str, Any]) -> dict[str, Any]:
        return {"type": "null"}

    def __str__(self) -> str:
        return "null"


class Flag(Form):
    def fit(self, value: Any) -> Fit:
        return Fit.NONE if truth(value) is None else Fit.EXACT

    def convert(self, value: Any) -> Any:
        return truth(value)

    def schema(self, definitions: dict[str, Any]) -> dict[str, Any]:
        return {"type": "boolean"}

    def __str__(self) -> str:
        return "true or false"


@attrs.frozen
class Number(Form):
    kind: type[int] | type[float]
    bounds: Range | None = None

    def fit(self, value: Any) -> Fit:
        value = natural(value)
        if isinstance(value, bool) or not isinstance(value, int | float):
            return Fit.NONE
        return Fit.EXACT if isinstance(value, self.kind) else Fit.NEAR

    def convert(self, value: Any) -> Any:
        with suppress(OverflowError, ValueError):
            number = self.kind(given := natural(value))
            exact = number == (given if self.kind is int else number)  # NaN fails this too
            if exact and (self.bounds is None or number in self.bounds):
                return number
        raise Mismatch(self, value)

    def schema(self, definitions: dict[str, Any]) -> dict[str, Any]:
        keywords = "minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum"
        bounds = zip(keywords, attrs.astuple(self.bounds or Range()), strict=True)
        kind = "integer" if self.kind is int else "number"
        return {"type": kind, **{keyword: bound for keyword, bound in bounds if bound is not None}}

    def __str__(self) -> str:
        noun = "a whole number" if self.kind is int else "a number"
        return noun if self.bounds is None else f"{noun} ({self.bounds})"


class Text(Form):
    """Text. A number will do, since columns and labels may be named by one."""

    def fit(self, value: Any) -> Fit:
        return Fit.NEAR if isinstance(value, str) else Fit(isinstance(value, int | float))

    def convert(self, value: Any) -> Any:
        return str(value)

    def schema(self, definitions: dict[str, Any]) -> dict[str, Any]:
        return {"type": ["string", "number", "boolean"]}

    def __str__(self) -> str:
        return "text"


class File(Form):
    def fit(self, value: Any) -> Fit:
        return Fit.EXACT if isinstance(value, os.PathLike) else Fit(isinstance(value, str))

    def convert(self, value: Any) -> Any:
        return Path(getattr(value, "folder", None) or "", os.path.expanduser(value))

    def schema(self, definitions: dict[str, Any]) -> dict[str, Any]:
        return {"type": "string"}

    def __str__(self) -> str:
        return "a path"


@attrs.frozen
class Choice(Form):
    choices: tuple[Any, ...]

    def fit(self, value: Any) -> Fit:
        return Fit.EXACT if self._matches(value) else Fit.NONE

    def convert(self, value: Any) -> Any:
        return self._matches(value)[0]

    def schema(self, definitions: dict[str, Any]) -> dict[str, Any]:
        return {"enum": list(self.choices)}

    def __str__(self) -> str:
        return " or ".join(f"`{each}`" if isinstance(each, str) else shown(each) for each in self.choices)

    def _matches(self, value: Any) -> list[Any]:
        readings = [natural(value), str(value)] if isinstance(value, str) else [value]
        return [each for each in self.choices if any(type(each) is type(v) and each == v for v in readings)]


@attrs.frozen
class Items(Form):
    """A list, for which one item alone will do; or, if `fixed`, exactly one item of each form."""

    forms: tuple[Form, ...]
    fixed: bool = False

    def fit(self, value: Any) -> Fit:
        if is_list(value):
            return Fit.EXACT
        return Fit(value is not None and not self.fixed and self.forms[0].fit(value) > Fit.NONE)

    def convert(self, value: Any) -> Any:
        if not is_list(value):
            return (self.forms[0].take(value),)
        items = sorted(value, key=str) if isinstance(value, Set) else list(value)
        if self.fixed and len(items) != len(self.forms):
            raise Mismatch(self, value)
        taken = tuple(self.forms[index * self.fixed].take_at(index, item) for index, item in enumerate(items))
        unchanged = type(value) is tuple and all(map(operator.is_, value, taken))
        return value if unchanged else taken  # a shared tuple stays shared

    def schema(self, definitions: dict[str, Any]) -> dict[str, Any]:
        items = [form.schema(definitions) for form in self.forms]
        if self.fixed:
            return {"type": "array", "items": items, "minItems": len(items), "maxItems": len(items)}
        return {"anyOf": [items[0], {"type": "array", "items": items[0]}]}

    def __str__(self) -> str:
        return f"a list of {len(self.forms)} items" if self.fixed else f"a list, each item {self.forms[0]}"


@attrs.frozen
class Pairs(Form):
    """A mapping. Its keys become text, unless they are annotated as something else."""

    keys: Form
    values: Form

    def fit(self, value: Any) -> Fit:
        return Fit.EXACT if isinstance(value, Mapping) else Fit.NONE

    def convert(self, value: Any) -> Any:
        pairs = {self.keys.take_at(str(key), key): self.values.take_at(str(key), value[key]) for key in value}
        if len(pairs) < len(value):
            raise OptionError("Two keys of a mapping are the same when written as text.")
        return pairs

    def schema(self, definitions: dict[str, Any]) -> dict[str, Any]:
        return {"type": "object", "additionalProperties": self.values.schema(definitions)}

    def __str__(self) -> str:
        return f"a mapping, each value {self.values}"


@attrs.frozen
class Either(Form):
    forms: tuple[Form, ...]

    def fit(self, value: Any) -> Fit:
        return max(form.fit(value) for form in self.forms)

    def convert(self, value: Any) -> Any:
        if value is None:
            return None
        for form in sorted(self.forms, key=lambda form: -form.fit(value)):
            try:
                return form.take(value)
            except Mismatch as error:
                if error.place:  # the form was right, and the fault lies within
                    raise
        raise Mismatch(self, value)

    def schema(self, definitions: dict[str, Any]) -> dict[str, Any]:
        return {"anyOf": [form.schema(definitions) for form in self.forms]}

    def __str__(self) -> str:
        return ", or ".join(map(str, self.forms))


@attrs.frozen
class Instance(Form):
    """An object that only Python can give, such as an array or a function."""

    cls: type

    def fit(self, value: Any) -> Fit:
        try:
            return Fit.EXACT if isinstance(value, self.cls) else Fit.NONE
        except TypeError:  # a protocol that cannot be checked
            return Fit.LOOSE

    def schema(self, definitions: dict[str, Any]) -> dict[str, Any]:
        return {"not": {}}

    def __str__(self) -> str:
        return f"a Python {self.cls.__name__}"


class Anything(Form):
    def fit(self, value: Any) -> Fit:
        return Fit.LOOSE

    def convert(self, value: Any) -> Any:
        if type(value) is dict:
            return {natural(key): self.take(item) for key, item in value.items()}
        return tuple(map(self.take, value)) if type(value) in (list, tuple) else natural(value)

    def schema(self, definitions: dict[str, Any]) -> dict[str, Any]:
        return {}

    def __str__(self) -> str:
        return "anything"
