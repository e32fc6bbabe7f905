"""Whole columns of numbers and dates, and settling which way to read `1,234` or `01/02/2024`."""

import contextlib
import itertools
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from math import isnan

import attrs
import numpy as np

from ensemblekit.base.arrays import Array, Floats, Mask
from ensemblekit.base.caching import cached_property
from ensemblekit.base.errors import DataError
from ensemblekit.data.columns import Coded, Column, Place, as_text, coded, shown
from ensemblekit.data.options import DataOptions
from ensemblekit.data.spelling import PLACEHOLDERS, is_number, read_date, read_number


@attrs.frozen(eq=False)
class Notation:
    """A kind of value that can be written in two styles."""

    noun: str
    option: str
    styles: tuple[str, str]
    read: Callable[[str], tuple[float, float]]


NUMBERS = Notation("number", "decimal", ("point", "comma"), read_number)
DATES = Notation("date", "date_order", ("day_first", "month_first"), read_date)

_NOT_PLAIN = re.compile(r"[^0-9.eE+-]")
_DIGITS = str.maketrans("123456789", "0" * 9)
_ISO_SHAPE = re.compile(r"0000-00-00(?:[ T]00:00(?::00(?:\.0{1,6})?)?)?")
_PROBE = 32  # distinct cells that are tried before a million names are parsed as numbers


@attrs.frozen(eq=False, slots=False)
class Readings:
    """The value of each distinct cell in each of a notation's styles."""

    notation: Notation
    values: Floats  # (styles, cells); NaN where a cell cannot be read in that style
    gaps: Mask
    written: Mask  # the cell is text; a value that the source had typed shows nothing about style

    @cached_property
    def valid(self) -> Mask:
        return np.asarray(~np.isnan(self.values).all(axis=0))

    @cached_property
    def strays(self) -> Mask:
        return np.asarray(~self.valid & ~self.gaps)

    @cached_property
    def ambiguous(self) -> Mask:
        return np.asarray((self.values[0] < self.values[1]) | (self.values[0] > self.values[1]))

    @cached_property
    def shows(self) -> set[str]:
        """The styles that some cell can only be written in."""
        impossible = np.isnan(self.values) & self.valid & self.written
        return {
            style for style, other in zip(self.notation.styles, impossible[::-1], strict=True) if other.any()
        }

    def pick(self, style: str | None) -> Floats:
        first, second = self.values[::-1] if style == self.notation.styles[1] else self.values
        return np.asarray(np.where(np.isnan(first), second, first))


def readings_of(column: Coded, notation: Notation, missing: Sequence[str] | None) -> Readings:
    """Return both readings of each of a column's distinct cells."""
    if notation not in column.parsed:
        texts = column.texts
        spellings = {"", *(PLACEHOLDERS if missing is None else map(str.lower, missing))}
        gaps = np.fromiter(map(spellings.__contains__, map(str.lower, texts)), bool, len(texts))
        written = np.fromiter(map(isinstance, column.cells, itertools.repeat((str, bytes))), bool, len(texts))
        values = np.full((2, len(texts)), np.nan)
        present = list(itertools.compress(texts, (~gaps).tolist())) if gaps.any() else texts
        values[0, ~gaps], values[1, ~gaps] = _read_all(present, notation)
        np.copyto(values[1], values[0], where=~written)
        if notation is NUMBERS and missing:  # -999 also stands for -999.0, but -9,999 must wait for its style
            matched = np.isin(values, _numbers_among(missing))
            gaps |= matched[0] | (matched[1] & np.isnan(values[0]))
            np.copyto(values, np.nan, where=(matched | np.isnan(values)).all(axis=0))
        column.parsed[notation] = Readings(notation, values, gaps, written)
    found: Readings = column.parsed[notation]
    return found


def _numbers_among(missing: Sequence[str]) -> list[float]:
    return [comma if isnan(point) else point for point, comma in map(read_number, filter(is_number, missing))]


def _read_all(texts: list[str], notation: Notation) -> Floats:
    if notation is NUMBERS and not _NOT_PLAIN.search("".join(texts)):
        try:
            point = np.fromiter(map(float, texts), np.float64, len(texts))
        except ValueError:
            pass
        else:  # only a whole number, or one such as 1.234, has a second reading
            comma = [
                value if "." not in text else read_number(text)[1] if text[-4:-3] == "." else np.nan
                for text, value in zip(texts, point.tolist(), strict=True)
            ]
            return np.array([point, comma])
    if notation is DATES and len(texts) > _PROBE and _are_iso_alike(texts):
        with contextlib.suppress(ValueError):
            return np.tile(seconds_of(np.array(texts, "datetime64[us]")), (2, 1))
    return np.array(list(map(notation.read, texts)), np.float64).reshape(-1, 2).T


def _are_iso_alike(texts: list[str]) -> bool:
    """Return whether all are ISO dates of one length and with no zone, which NumPy reads as Python does."""
    joined = "\n" + "\n".join(texts)
    shape = texts[0].translate(_DIGITS)
    return (
        bool(_ISO_SHAPE.fullmatch(shape))
        and joined.translate(_DIGITS) == f"\n{shape}" * len(texts)
        and "\n0" not in joined
    )


def seconds_of(dates: Array) -> Floats:
    """Return datetime64 values as seconds since 1970."""
    seconds: Floats = (dates.astype("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "s")
    return seconds


def _probe(column: Coded) -> list[Notation]:
    """Try a wide spread of cells, and the commonest: a few values may hide among many rare words."""
    cells, counts = column.cells, column.counts
    spread, few = cells[:: len(cells) // _PROBE + 1], len(cells) < _PROBE
    recurring = np.arange(0) if few else np.flatnonzero(counts > 1)
    if (skipped := len(recurring) - _PROBE // 2) > 0:
        recurring = recurring[np.argpartition(counts[recurring], skipped)[skipped:]]
    texts = [*map(as_text, [*spread, *map(cells.__getitem__, recurring.tolist())])]

    def is_likely(notation: Notation) -> bool:
        found = [a == a or b == b for a, b in map(notation.read, texts)]
        return any(found) if few else 4 * sum(found) > len(found) or any(found[len(spread) :])

    return [*filter(is_likely, (NUMBERS, DATES))]


def _typed_as(column: Column, notation: Notation) -> Column:
    """An array of numbers where dates belong, or the reverse, is judged cell by cell."""
    fits = isinstance(column, Coded) or (column.dtype.kind == "M") == (notation is DATES)
    return column if fits else coded(column)


@attrs.define
class Parser:
    """Reads the columns of one table, each of which may show how the others are written."""

    columns: Collection[Column]
    options: DataOptions
    place: Place
    delimiter: str | None = None  # of the text file that they came from
    decimals: Mapping[int, str] = attrs.field(
        factory=dict
    )  # the style that floats had as text, by their `id`
    later_style: Callable[[Coded, Notation, str | None], str | None] | None = None  # None in training
    _seen: set[str] = attrs.field(factory=set, init=False)  # the styles that the columns show
    _surveyed: set[Notation] = attrs.field(factory=set, init=False)

    def readings(self, column: Coded, notation: Notation) -> Readings:
        return readings_of(column, notation, self.options.missing)

    def may_hold(self, column: Coded, notation: Notation) -> bool:
        """Return False, cheaply, for a column that is clearly not of this notation."""
        if "probe" not in column.parsed:
            column.parsed["probe"] = _probe(column)
        return notation in column.parsed["probe"]

    def style(self, column: Column, notation: Notation) -> str | None:
        """Return the style that a column shows, or the user declares, or the rest of the table shows."""
        is_text = isinstance(column, Coded)
        own = self.readings(coded(column), notation).shows if is_text else self._evidence(column, notation)
        if len(own) == 1:
            return next(iter(own))
        if declared := getattr(self.options, notation.option):
            return str(declared)
        if notation not in self._surveyed:
            self._surveyed.add(notation)
            self._seen.update(*(self._evidence(other, notation) for other in self.columns))
        styles = self._seen.intersection(notation.styles)
        return styles.pop() if len(styles) == 1 else None

    def values(self, name: str, column: Column, notation: Notation, remembered: str | None = None) -> Array:
        """Return each row's number, or date in seconds. A missing value or a stray word is NaN.

        `remembered` is the column's style in training, if this is a later table.
        """
        if isinstance(column := _typed_as(column, notation), Coded):
            readings = self.readings(column, notation)
            self._seen |= readings.shows
            style = None
            if readings.ambiguous.any():
                later = self.later_style
                style = later(column, notation, remembered) if later else self.style(column, notation)
                style = style or self._usual(name, column, readings)
            column = readings.pick(style).take(column.codes)
        elif notation is DATES:
            column = seconds_of(column)
        if (
            notation is NUMBERS
            and self.options.missing
            and (sentinels := _numbers_among(self.options.missing))
        ):
            return np.where(np.isin(column, sentinels), np.nan, column)
        return column

    def first_stray(self, column: Column, notation: Notation) -> tuple[int, str] | None:
        """Return the first row that is neither missing nor a value of this notation, and its text."""
        if not isinstance(column := _typed_as(column, notation), Coded):
            return None
        strays = self.readings(column, notation).strays
        return column.first(strays) if strays.any() else None

    def _evidence(self, column: Column, notation: Notation) -> set[str]:
        """Return the styles that a column shows, if it mostly holds this notation."""
        if not isinstance(column, Coded):
            return {self.decimals.get(id(column), "")}.intersection(notation.styles)
        if not self.may_hold(column, notation):
            return set()
        readings = self.readings(column, notation)
        mostly = column.counts[readings.valid].sum() >= 9 * column.counts[readings.strays].sum()
        return readings.shows if mostly else set()

    def _usual(self, name: str, column: Coded, readings: Readings) -> str:
        """Return the style of a column that shows none, where one is far likelier. Otherwise, refuse."""
        row, text = column.first(readings.ambiguous)
        notation = readings.notation
        if not readings.shows and "." in text:
            if notation is DATES and "/" not in text and "-" not in text:
                return "day_first"
            if notation is NUMBERS and self.delimiter != ";":
                return "point"
        first, second = (f"`{notation.option}: {style}`" for style in notation.styles)
        raise DataError(
            f"{self.place(row)}: column `{name}` has {shown(text)}, a {notation.noun} that can be read two "
            f"ways, and nothing else in the data settles which. Fit with {first} or {second} among the "
            "`data` options."
        )
