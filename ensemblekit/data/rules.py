"""What a model remembers about each of the user's columns, and turning columns into a matrix by it."""

import itertools
import re
from collections.abc import Collection, Container, Iterator, Sequence
from math import nan
from typing import Literal, get_args

import attrs
import numpy as np

from ensemblekit.base.arrays import Array, Floats, Ints, Mask
from ensemblekit.base.caching import cached_property
from ensemblekit.base.errors import DataError, ModelFileError
from ensemblekit.base.stored import Stored
from ensemblekit.data.columns import Coded, Column, coded, shown
from ensemblekit.data.drift import Drift
from ensemblekit.data.notation import DATES, NUMBERS, Notation, Parser
from ensemblekit.data.spelling import BOOLEANS, CODE, PLAIN_NUMBER, stands_for_gap
from ensemblekit.data.stacking import Lookups, stack
from ensemblekit.table.columns import Feature

MAX_CATEGORIES = 60_000
MAX_STRAYS = 1000
DAY = 86_400  # seconds
Use = Literal["number", "category", "date", "datetime", "dropped", "left_out", "role"]

_USES = get_args(Use)
_DATE_PARTS = {"date": ("month", "day", "weekday"), "datetime": ("month", "day", "weekday", "hour")}
_SERIAL = re.compile(r"[1-7]\d{4}(?:[.,]\d+)?")  # a spreadsheet's count of days, from 1927 to 2119
_WHOLE = re.compile(r"-?\d+\.0")


@attrs.frozen
class ColumnRule(Stored):
    """How one of the user's columns is read."""

    name: str
    use: Use
    detail: str = ""  # the column's role, or why it was left out
    categories: tuple[str, ...] = ()
    style: str | None = None  # the decimal mark or date order that the training data showed
    lenient: bool = False  # a stray word is a missing value, not an error
    strays: tuple[str, ...] = ()  # the first of those in training
    omitted: tuple[str, ...] = ()  # the parts of a date that are not features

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

    @property
    def notation(self) -> Notation | None:
        return NUMBERS if self.use == "number" else DATES if self.use in _DATE_PARTS else None

    @property
    def parts(self) -> dict[int, str]:
        """The parts of a date that are features, by their place among month, day, weekday and hour."""
        return {k: part for k, part in enumerate(_DATE_PARTS.get(self.use, ())) if part not in self.omitted}

    def features(self) -> list[Feature]:
        if self.use in _DATE_PARTS:
            names = [self.name, *(f"{self.name}.{part}" for part in self.parts.values())]
            return [Feature(name, source=self.name) for name in names]
        return [Feature(self.name, self.categories if self.use == "category" else None)]

    def describe(self) -> str:
        if self.use == "category":
            return f"{len(self.categories):,} {'category' if len(self.categories) == 1 else 'categories'}"
        if self.use in _DATE_PARTS:
            return f"dates (time, {', '.join(self.parts.values())})"
        return {"number": "numbers", "role": self.detail}.get(self.use, f"left out: {self.detail}")


def are_distinct_texts(texts: object, limit: int) -> bool:
    if not isinstance(texts, tuple) or not texts:
        return isinstance(texts, tuple)
    return (
        len(texts) <= limit
        and all(map(isinstance, texts, itertools.repeat(str)))
        and len(set(texts)) == len(texts)
    )


def category_of(text: str) -> str:
    """Return a category's name. One NaN turns a frame's 3 into 3.0, which must stay the same category."""
    return text[:-2] if text.endswith(".0") and _WHOLE.fullmatch(text) else _plain_spaces(text)


def _plain_spaces(text: str) -> str:
    return text.replace("\xa0", " ").replace("\u202f", " ")


def one_spelling(texts: Collection[str]) -> dict[str, str]:
    """Return, for each text, the first of those that differ from it only by no-break spaces."""
    first = {_plain_spaces(text): text for text in sorted(texts, reverse=True)}
    return {text: first[_plain_spaces(text)] for text in sorted(texts, key=_plain_spaces)}


class Lookup:
    """Finds cells among known categories or labels, even after a reader has made 123 of 00123."""

    def __init__(self, known: Sequence[str]) -> None:
        self._known = known
        self._last: tuple[object, Array] = None, np.empty(0)

    @cached_property
    def _exact(self) -> dict[str, int]:
        return dict(zip(self._known, itertools.count()))

    def codes(self, column: Coded) -> Ints:
        """Return the code of each distinct cell, or -1."""
        codes = np.fromiter(map(self._exact.get, column.texts, itertools.repeat(-1)), np.int32)
        for i in np.flatnonzero(codes < 0).tolist():
            codes[i] = self._respelled(column.cells[i], column.texts[i])
        return codes

    def floats(self, column: Coded) -> Array:
        """Return the codes with NaN for -1. Slices of one frame share their cells, so the last are kept."""
        cells, floats = self._last
        if cells is not column.cells:
            codes = self.codes(column)
            floats = np.where(codes < 0, nan, codes).astype(np.float32)
            if column.declared:
                self._last = column.cells, floats
        return floats

    @cached_property
    def _by_meaning(self) -> dict[float | str, int]:
        """The code of each meaning, or -1 if it has several."""
        codes: dict[float | str, int] = {}
        for code, meaning in enumerate(map(_meaning_of, self._known)):
            codes[meaning] = -1 if meaning in codes else code
        return codes

    def _respelled(self, cell: object, text: str) -> int:
        if isinstance(cell, str) and CODE.fullmatch(text):
            return -1  # 0123, written out, is not 00123
        if isinstance(meaning := _meaning_of(text), str) and " " not in meaning:
            return -1
        return self._exact.get(category_of(text), self._by_meaning.get(meaning, -1))


def _meaning_of(text: str) -> float | str:
    value = float(text) if PLAIN_NUMBER.fullmatch(text) else BOOLEANS.get(text.lower())
    return value if value is not None and abs(value) < 2**53 else _plain_spaces(text)


class Encoder:
    """Turns the columns that have these rules into one matrix."""

    def __init__(self, rules: Sequence[ColumnRule]) -> None:
        self.rules = [rule for rule in rules if rule.is_feature]
        self.features = tuple(feature for rule in self.rules for feature in rule.features())
        self._lookups = {rule.name: Lookup(rule.categories) for rule in self.rules if rule.use == "category"}

    def matrix(self, columns: Sequence[Column], parser: Parser, drift: Drift | None = None) -> Array:
        """Return the features as float32 or float64, contiguous in either order."""
        features: list[Array | Lookups] = []
        as_they_are = not parser.options.missing
        for rule, column in zip(self.rules, columns, strict=True):
            if rule.use == "category":
                features.append(self._codes(rule, coded(column), parser, drift))
            elif (
                as_they_are
                and rule.use == "number"
                and type(column) is np.ndarray
                and column.dtype.kind != "M"
            ):
                features.append(column)
            else:
                features += self._measures(rule, column, parser, drift)
        return stack(features, len(columns[0]))

    def _measures(
        self, rule: ColumnRule, column: Column, parser: Parser, drift: Drift | None
    ) -> Iterator[Array | Lookups]:
        notation = NUMBERS if rule.use == "number" else DATES
        stray = parser.first_stray(column, notation)
        if stray and notation is DATES and parser.later_style:
            _refuse_serials(rule, coded(column), parser)
        if stray and not rule.lenient:
            option = "numeric" if notation is NUMBERS else "dates"
            raise DataError(
                f"{parser.place(stray[0])}: column `{rule.name}` held {notation.noun}s in training, "
                f"but has {shown(stray[1])} here. Mend or blank that cell. To take all such cells as gaps, "
                f"fit with the column named in `{option}`."
            )
        if stray and drift is not None:
            column, known = coded(column), set(rule.strays)
            _report(rule.name, column, parser.readings(column, notation).strays, known, "words", drift)
        values = parser.values(rule.name, column, notation, rule.style)
        yield values
        if notation is DATES:
            calendar = itertools.islice(_calendar(values), len(_DATE_PARTS[rule.use]))
            yield from (part for k, part in enumerate(calendar) if k in rule.parts)

    def _codes(self, rule: ColumnRule, column: Coded, parser: Parser, drift: Drift | None) -> Lookups:
        codes = self._lookups[rule.name].floats(column)
        if drift is not None and np.count_nonzero(unseen := np.isnan(codes)):
            _report(
                rule.name, column, unseen, stands_for_gap((), parser.options.missing), "categories", drift
            )
        return Lookups(codes, column.codes)


def _refuse_serials(rule: ColumnRule, column: Coded, parser: Parser) -> None:
    """They are not missing, yet cannot be read: programs count days from 1900, 1904, 1960 or 1970."""
    known = {*map(category_of, rule.strays), *(parser.options.missing or ())}
    serials = np.array([bool(_SERIAL.fullmatch(t)) and category_of(t) not in known for t in column.texts])
    if (serials := serials & (column.counts > 0)).any():
        row, text = column.first(serials)
        raise DataError(
            f"{parser.place(row)}: column `{rule.name}` held dates in training, but has {shown(text)} here, "
            "which looks like a spreadsheet's count of days. Format the column as dates, and export it again."
        )


def _report(name: str, column: Coded, unread: Mask, usual: Container[str], noun: str, drift: Drift) -> None:
    for i in np.flatnonzero(unread & (column.counts > 0)):
        if column.texts[i] not in usual:
            drift.add_unseen(name, noun, column.texts[i], int(column.counts[i]))


def _calendar(seconds: Floats) -> Iterator[Array | Lookups]:
    """Yield the month, the day of the month, the weekday (Monday is 0) and the hour, with its fraction."""
    whole = np.floor(seconds / DAY)
    first, last = np.fmin.reduce(whole, initial=np.inf), np.fmax.reduce(whole, initial=-np.inf)
    if 0 <= last - first < len(whole):  # each day is worked out once
        distinct, codes = np.append(np.arange(first, last + 1), nan), np.fmin(whole, last + 1) - first
    else:
        distinct, codes = whole, np.arange(len(whole))
    gaps, codes = np.isnan(distinct), codes.astype(np.int32)
    numbers = np.where(gaps, 0, distinct).astype(np.int64)
    days = numbers.astype("datetime64[D]")
    months = days.astype("datetime64[M]")
    for part in (months.astype(np.int64) % 12 + 1, (days - months).astype(np.int64) + 1, (numbers + 3) % 7):
        yield Lookups(np.where(gaps, nan, part).astype(np.float32), codes)
    yield (seconds - whole * DAY) / 3600
