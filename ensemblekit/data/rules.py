"""What a model remembers about each of the user's columns, and turning columns into a matrix by it."""

import re
from collections.abc import Container, Iterator, Sequence
from math import nan
from typing import Literal, get_args

import attrs
import numpy as np

from ensemblekit.arrays import Array, Floats, Ints, Mask
from ensemblekit.data.columns import Coded, Column, coded, shown
from ensemblekit.data.drift import Drift
from ensemblekit.data.notation import DATES, NUMBERS, Parser
from ensemblekit.data.spelling import BOOLEANS, PLAIN_NUMBER, stands_for_gap
from ensemblekit.errors import DataError, ModelFileError
from ensemblekit.stored import Stored
from ensemblekit.table import Feature

MAX_CATEGORIES = 60_000
MAX_STRAYS = 1000
Use = Literal["number", "category", "date", "datetime", "dropped", "left_out", "role"]

_USES = get_args(Use)
_DATE_PARTS = {"date": ("month", "day", "weekday"), "datetime": ("month", "day", "weekday", "hour")}
_WHOLE = re.compile(r"-?\d+\.0")
_DAY = 86_400


@attrs.frozen
class ColumnRule(Stored):
    """How one of the user's columns is read."""

    name: str
    use: Use
    detail: str = ""  # the column's role, or why it was left out
    categories: tuple[str, ...] = ()
    style: str | None = None  # the decimal mark or date order that the training data showed
    lenient: bool = False  # a stray word is a gap, not an error
    strays: tuple[str, ...] = ()  # the first of those in training

    def __attrs_post_init__(self) -> None:
        if not (
            isinstance(self.name, str)
            and self.use in _USES
            and isinstance(self.detail, str)
            and isinstance(self.style, str | None)
            and isinstance(self.lenient, bool)
            and are_distinct_texts(self.strays, MAX_STRAYS)
            and are_distinct_texts(self.categories, MAX_CATEGORIES)
            and bool(self.categories) == (self.use == "category")
        ):
            raise ModelFileError("The model's description of a column is damaged.")

    @property
    def is_feature(self) -> bool:
        return self.use not in ("dropped", "left_out", "role")

    def features(self) -> list[Feature]:
        if self.use in _DATE_PARTS:
            names = [self.name, *(f"{self.name}.{part}" for part in _DATE_PARTS[self.use])]
            return [Feature(name, source=self.name) for name in names]
        return [Feature(self.name, self.categories if self.use == "category" else None)]

    def describe(self) -> str:
        if self.use == "category":
            return f"{len(self.categories):,} {'category' if len(self.categories) == 1 else 'categories'}"
        if self.use in _DATE_PARTS:
            return f"dates (time, {', '.join(_DATE_PARTS[self.use])})"
        return {"number": "numbers", "role": self.detail}.get(self.use, f"left out: {self.detail}")


def are_distinct_texts(texts: object, limit: int) -> bool:
    if not isinstance(texts, tuple) or not texts:
        return isinstance(texts, tuple)
    return (
        len(texts) <= limit and all(isinstance(text, str) for text in texts) and len(set(texts)) == len(texts)
    )


def category_of(text: str) -> str:
    """Return a category's name. A gap turns a frame's 3 into 3.0, which must stay the same category."""
    return text[:-2] if text.endswith(".0") and _WHOLE.fullmatch(text) else text


class Lookup:
    """Finds cells among known categories or labels, even after a reader has made 123 of 00123."""

    def __init__(self, known: Sequence[str]) -> None:
        self._exact = {text: code for code, text in enumerate(known)}
        self._by_value: dict[float | None, int] | None = None

    def codes(self, column: Coded) -> Ints:
        """Return the code of each distinct cell, or -1."""
        codes = [
            self._exact[text] if text in self._exact else self._retyped(cell, text)
            for cell, text in zip(column.cells, column.texts, strict=True)
        ]
        return np.array(codes, np.int32)

    def _retyped(self, cell: object, text: str) -> int:
        value = _value_of(text)
        if value is None or (isinstance(cell, str) and text[0] == "0" and text[1:].isdigit()):
            return -1  # 0123, written out, is not 00123
        if self._by_value is None:
            by_value: dict[float | None, int] = {}
            for known, code in self._exact.items():
                key = _value_of(known)
                by_value[key] = -1 if key in by_value else code
            self._by_value = by_value
        return self._exact.get(category_of(text), self._by_value.get(value, -1))


def _value_of(text: str) -> float | None:
    value = float(text) if PLAIN_NUMBER.fullmatch(text) else BOOLEANS.get(text.lower())
    return value if value is not None and abs(value) < 2**53 else None


class Encoder:
    """Turns the columns that have these rules into one matrix."""

    def __init__(self, rules: Sequence[ColumnRule]) -> None:
        self.rules = [rule for rule in rules if rule.is_feature]
        self.features = tuple(feature for rule in self.rules for feature in rule.features())
        self._lookups = {rule.name: Lookup(rule.categories) for rule in self.rules if rule.use == "category"}

    def matrix(self, columns: Sequence[Column], parser: Parser, drift: Drift | None = None) -> Array:
        """Return the features in Fortran order: as float32 if that changes no value, or else as float64."""
        shape = len(columns[0]), len(self.features)
        matrix: Array = np.empty(shape, np.float32, order="F")
        pairs = zip(self.rules, columns, strict=True)
        features = (values for rule, column in pairs for values in self._encode(rule, column, parser, drift))
        with np.errstate(over="ignore", invalid="ignore"):
            for j, values in enumerate(features):
                matrix[:, j] = values
                if matrix.dtype == np.float32 and not _survived(values, matrix[:, j]):
                    narrow, matrix = matrix, np.empty(shape, np.float64, order="F")
                    matrix[:, :j], matrix[:, j] = narrow[:, :j], values
                    del narrow
        return matrix

    def _encode(
        self, rule: ColumnRule, column: Column, parser: Parser, drift: Drift | None
    ) -> Iterator[Array]:
        if rule.use == "category":
            yield self._codes(rule, coded(column), parser, drift)
            return
        notation = NUMBERS if rule.use == "number" else DATES
        if (stray := parser.first_stray(column, notation)) and not rule.lenient:
            raise DataError(
                f"{parser.place(stray[0])}: column `{rule.name}` held {notation.noun}s in training, "
                f"but has {shown(stray[1])} here."
            )
        if stray and drift is not None:
            column, known = coded(column), set(rule.strays)
            _report(rule.name, column, parser.readings(column, notation).strays, known, "words", drift)
        values = parser.values(rule.name, column, notation, rule.style)
        yield values
        if notation is DATES:
            yield from _calendar(values)[: len(_DATE_PARTS[rule.use])]

    def _codes(self, rule: ColumnRule, column: Coded, parser: Parser, drift: Drift | None) -> Array:
        codes = self._lookups[rule.name].codes(column)
        if drift is not None and (codes < 0).any():
            _report(
                rule.name, column, codes < 0, stands_for_gap((), parser.options.missing), "categories", drift
            )
        return np.where(codes < 0, nan, codes).astype(np.float32).take(column.codes)


def _report(name: str, column: Coded, unread: Mask, usual: Container[str], noun: str, drift: Drift) -> None:
    for i in np.flatnonzero(unread):
        if column.texts[i] not in usual:
            drift.add_unseen(name, noun, column.texts[i], int(column.counts[i]))


def _survived(values: Array, narrowed: Array) -> bool:
    if values.dtype == np.float32 or values.dtype.itemsize <= 2:
        return True
    changed = narrowed != values
    return not changed.any() or bool(np.count_nonzero(changed) == np.count_nonzero(np.isnan(narrowed)))


def _calendar(seconds: Floats) -> list[Floats]:
    """Return the month, the day of the month, the weekday (Monday is 0) and the hour, with its fraction."""
    gaps = np.isnan(seconds)
    whole = np.floor(np.where(gaps, 0, seconds) / _DAY).astype(np.int64)
    days = whole.astype("datetime64[D]")
    months = days.astype("datetime64[M]")
    month, day = months.astype(np.int64) % 12 + 1, (days - months).astype(np.int64) + 1
    return [np.where(gaps, nan, part) for part in (month, day, (whole + 3) % 7, seconds % _DAY / 3600)]
