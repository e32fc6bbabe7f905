"""A column as its source holds it, before it has a type.

Numbers, booleans and dates that the source has already typed are plain arrays. Anything else is `Coded`, so
that each distinct cell is parsed once, however many rows hold it.
"""

import contextlib
import datetime
import itertools
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import attrs
import numpy as np

from ensemblekit.base.arrays import Array, Ints, Mask
from ensemblekit.base.caching import cached_property

Place = Callable[[int], str]  # says where a row is, such as "orders.csv, line 3012"
Original = Callable[[], Any]  # gives a column in its source's own type, as Arrow holds it


@attrs.define(eq=False, slots=False)
class Coded:
    """Each row's position in `cells`, which holds text, None, or any other value. -1 is the last."""

    codes: Ints
    cells: Sequence[Any]
    declared: bool = False  # the source itself calls these categories
    parsed: dict[object, Any] = attrs.field(factory=dict, init=False)  # what has been made of `cells`

    def __len__(self) -> int:
        return len(self.codes)

    @cached_property
    def texts(self) -> list[str]:
        with contextlib.suppress(TypeError):
            if "".join(self.cells).isascii():
                return list(map(str.strip, self.cells))
        return list(map(as_text, self.cells))

    @cached_property
    def counts(self) -> Ints:
        counts = np.zeros(len(self.cells) + 1, np.intp)
        step = max(1 << 16, len(self.cells))  # bincount widens its input, which is quick within the cache
        for start in range(0, len(self.codes), step):
            counts += np.bincount(
                np.add(self.codes[start : start + step], 1, dtype=np.intp), None, len(counts)
            )
        counts[-1] += counts[0]
        return counts[1:]

    def first(self, chosen: Mask) -> tuple[int, str]:
        """Return the first row that holds one of the chosen cells, and its text."""
        row = int(chosen[self.codes].argmax())
        return row, self.texts[self.codes[row]]

    def compact(self) -> "Coded":
        """Return the column without the cells that no row holds."""
        used = self.counts > 0
        if used.all():
            return self
        codes = self.codes if used[:-1].all() else (np.cumsum(used, dtype=np.int32) - 1).take(self.codes)
        compacted = Coded(codes, list(itertools.compress(self.cells, used.tolist())), self.declared)
        compacted.counts = self.counts[used]
        return compacted


Column = Array | Coded


def as_text(cell: Any) -> str:
    """Return a cell as trimmed text, which is empty for a null."""
    if type(cell) is str and cell.isascii():
        return cell.strip()
    if isinstance(cell, bytes):
        cell = cell.decode(errors="replace")
    if isinstance(cell, str):
        return unicodedata.normalize("NFC", cell).strip()
    if isinstance(cell, datetime.timedelta):
        cell = cell.total_seconds()
    text = "" if cell is None else str(float(cell) if isinstance(cell, np.floating) else cell)
    if isinstance(cell, datetime.date):
        text = text.removesuffix(" 00:00:00")
    return "" if text in ("nan", "NaN", "NaT", "<NA>") else text


def shown(text: str) -> str:
    """Quote a cell for a message: short, and with no character that a terminal would act on."""
    short = text if len(text) <= 40 else text[:37] + "..."
    return '"' + "".join(c if c.isprintable() else repr(c)[1:-1] for c in short) + '"'


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def code_cells(cells: Iterable[Any]) -> Coded:
    """Return hashable cells as a coded column."""
    positions: dict[Any, int] = defaultdict(itertools.count().__next__)
    return Coded(np.fromiter(map(positions.__getitem__, cells), np.int32), list(positions))


def column_of(values: Array | Sequence[Any]) -> Column:
    """Return a one-dimensional array, which may be masked, or a list as a column."""
    if isinstance(values, np.ndarray):
        if type(values) is np.ndarray and values.dtype.kind in "biufM":
            return values
        values = values.tolist()
    if float in (types := set(map(type, values))) and types <= {float, type(None)}:
        return np.array(values, np.float64)
    try:
        return code_cells(values)
    except TypeError:  # lists or mappings in cells, which cannot be told apart by hashing
        return Coded(np.arange(len(values), dtype=np.int32), list(values))


def coded(column: Column) -> Coded:
    """Return any column as a coded one. The distinct values of an array come out sorted."""
    if isinstance(column, Coded):
        return column
    if column.dtype.kind == "b":
        return Coded(column.astype(np.int32), [False, True]).compact()
    if column.dtype.kind in "iuf" and len(column):
        low, high = column.min().item(), column.max().item()
        if -(2**24) < low <= high < min(low + 4096, 2**24):  # counting is far quicker than sorting
            whole = column.astype(np.int32)
            if column.dtype.kind != "f" or (whole == column).all():
                whole -= int(low)
                cells = np.arange(int(low), int(high) + 1).astype(column.dtype)
                return Coded(whole, cells.tolist()).compact()
    distinct, codes = np.unique(column, return_inverse=True)
    if column.dtype.kind == "M":
        distinct = distinct.astype("datetime64[us]")
    return Coded(codes, distinct.tolist())


def take(column: Column, rows: Ints | None) -> Column:
    """Return these rows, as if the others had never been there."""
    if isinstance(column, Coded):
        return (
            column if rows is None else Coded(column.codes[rows], column.cells, column.declared)
        ).compact()
    return column if rows is None else column[rows]


class Kept(np.ndarray):
    """A column on its way to the output, which remembers its original, since NumPy lacks many types."""

    original: Original | None = None


def kept(column: Column, original: Original | None) -> Array:
    if original is None:
        return unchanged(column)
    cells = unchanged(column).view(Kept)
    cells.original = original
    return cells


def unchanged(column: Column) -> Array:
    """Return each row's cell just as the source gave it."""
    if isinstance(column, Coded):
        return np.fromiter(column.cells, object, len(column.cells))[column.codes]
    return column
