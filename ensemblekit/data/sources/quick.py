"""The quick way through a large text file: the arrays that the kernels fill, and the columns they become."""

import csv
import itertools
import operator
from collections.abc import Callable, Sequence
from functools import partial
from math import nan
from typing import Any

import numpy as np

from ensemblekit.base.arrays import Array, Ints
from ensemblekit.base.threads import parallel_map
from ensemblekit.data.columns import Column
from ensemblekit.data.sources.base import Block
from ensemblekit.data.sources.date_kernels import read_dates
from ensemblekit.data.sources.dictionary import Dictionary, lengthened
from ensemblekit.data.sources.line_kernels import IRREGULAR, UNREAD, Cells, Dialect, count_bytes, split_cells
from ensemblekit.data.sources.number_kernels import AMBIGUOUS, DECIMAL
from ensemblekit.data.sources.plan import MARKS, PLAIN, Plan
from ensemblekit.data.sources.word_kernels import PADDING, SIZE_MASK

SHARE_BYTES = 1 << 18  # less is not worth a thread

_SPARE_CELLS = 1 << 28  # the most room that is made on a guess
_CACHE_LINES = 16  # words that keep two threads from writing to the same line


def dialect_of(plan: Plan, width: int, delimiter: str, header: Sequence[str] | None) -> Dialect:
    slots, outline = np.full(width, -1), np.full((width, 2), -1)
    slots[plan.numbers + plan.dates + plan.texts] = range(len(plan.wanted))
    if header and len(header) == width:
        names = [name.replace('"', '""').encode() for name in header]
        outline[:] = [(len(name), name[0] if name else 0) for name in names]
    longest = min(SIZE_MASK - 8, csv.field_size_limit())
    return Dialect(slots, outline, ord(delimiter), ord(MARKS[plan.decimal]), longest, "NA" in plan.gaps)


def padded(chunk: bytes) -> Array:
    ending = b"\r" if chunk.endswith(b"\r") else b"\n"
    return np.frombuffer(chunk + ending * (1 + PADDING), np.uint8)


class QuickReader:
    """Gathers chunks of whole lines in UTF-8 into a block, whose numbers lie side by side, as in a matrix."""

    def __init__(self, plan: Plan, dialect: Dialect, most_rows: int | None) -> None:
        self.rows, self._plan, self._dialect = 0, plan, dialect
        self.pending: list[Callable[[], object]] = []  # work to do while the next chunk is split
        self._most_spare = most_rows or _SPARE_CELLS // len(plan.wanted)
        self._numbers = np.empty((len(plan.numbers), 0))
        self._dates = np.empty((len(plan.dates), 0), "datetime64[us]")
        self._codes = np.empty((len(plan.texts), 0), np.int32)
        self._dictionaries = [Dictionary() for _ in plan.texts]
        self._shown = np.zeros(len(plan.numbers), np.int64)
        self._misjudged: set[int] = set()  # columns that hold more than the plan says

    def add(self, chunk: bytes, data: Array, to_come: int, tidied: bool = False) -> bool:
        """Take a chunk's rows, unless it is irregular. `data` is it `padded`; `to_come` bytes follow."""
        dialect = self._dialect
        if tidied:  # the slow way has already looked for headers and long cells
            dialect = dialect._replace(header=np.full_like(dialect.header, -1), longest_cell=SIZE_MASK - 8)
        end, shares = len(chunk) + 1, min(len(chunk) // SHARE_BYTES + 1, 16)
        cuts = {chunk.find(b"\n", len(chunk) * share // shares) + 1 for share in range(1, shares)}
        # Blank lines, and line breaks inside cells, put the later shares in the wrong rows.
        found = self._split(data, sorted({0, *cuts, end}), dialect, to_come)
        if not found and shares > 1:
            found = self._split(data, [0, end], dialect, to_come)
        if not found:
            return False
        spans, shown = found
        rows = slice(self.rows, self.rows + spans.shape[1])
        numbers, dates, texts = np.split(spans, [len(shown), len(shown) + len(self._dates)])
        jobs = [(self._read_texts, k, each) for k, each in enumerate(texts)]
        jobs += [(self._read_dates, k, each) for k, each in enumerate(dates)]
        jobs += [(self._read_odd_numbers, k, numbers[k]) for k in np.flatnonzero(shown & UNREAD).tolist()]
        self.pending += [partial(read, k, each, data, rows) for read, k, each in jobs]
        self._shown |= shown
        self.rows = rows.stop
        return True

    def block(self) -> Block:
        """Return the columns, without those that must be seen as they were written."""
        self._run([], shared=self.rows * len(self.pending) > SHARE_BYTES // 8)
        plan, decimals = self._plan, {}
        numbers = self._numbers.reshape(-1)[: len(self._numbers) * self.rows].reshape(-1, self.rows)
        for home, values in zip(numbers, self._numbers, strict=True):
            home[:] = values[: self.rows]  # closes the missing values that spare rows left
        for j, shown in zip(plan.numbers, self._shown.tolist(), strict=True):
            if shown & DECIMAL:
                decimals[j] = plan.decimal
            if shown & AMBIGUOUS and not (
                shown & DECIMAL and plan.wanted[j] in ("values", "labels", plan.decimal)
            ):
                self._misjudged.add(j)
        typed = zip(plan.numbers + plan.dates, [*numbers, *self._dates[:, : self.rows]], strict=True)
        columns: dict[int, Column] = {j: values for j, values in typed if j not in self._misjudged}
        for j, codes, cells in zip(plan.texts, self._codes, self._dictionaries, strict=True):
            columns[j] = cells.column(codes[: self.rows])
        return Block(0, self.rows, columns, decimals)

    def _split(
        self, data: Array, cuts: list[int], dialect: Dialect, to_come: int
    ) -> tuple[Ints, Ints] | None:
        """Split the text between cuts, on a thread each. Return the spans, and what the numbers show."""
        parts, width = list(itertools.pairwise(cuts)), len(dialect.slots)
        lines = (min(count_bytes(data, a, b, int(data[-1])), (b - a) // width) for a, b in parts)
        firsts = [0, *itertools.accumulate(lines)]
        self._make_room(firsts[-1], likely_more=int(1.05 * to_come * firsts[-1] / cuts[-1]))
        spans = np.empty((len(self._plan.wanted), firsts[-1]), np.int64)
        shown = np.zeros((len(parts), len(self._numbers) + _CACHE_LINES), np.int64)

        def split(k: int) -> int:
            out = Cells(spans, self._numbers, self.rows, shown[k])
            return int(split_cells(data, *parts[k], firsts[k], firsts[k + 1], dialect, out))

        *ends, rows = self._run([partial(split, k) for k in range(len(parts))], shared=len(parts) > 1)
        if rows == IRREGULAR or ends != firsts[1:-1]:
            return None
        return spans[:, :rows], np.bitwise_or.reduce(shown)[:-_CACHE_LINES]

    def _make_room(self, rows: int, likely_more: int) -> None:
        if self.rows + rows > self._codes.shape[1]:
            size = self.rows + rows + max(min(likely_more, self._most_spare), self.rows // 2)
            arrays = (lengthened(each, self.rows, size) for each in (self._numbers, self._dates, self._codes))
            self._numbers, self._dates, self._codes = arrays

    def _run(self, tasks: list[Callable[[], Any]], shared: bool) -> list[Any]:
        """Do what is pending, and these tasks. Return what the tasks give."""
        pending, self.pending = self.pending, []
        return [*(parallel_map if shared else map)(operator.call, pending + tasks)][len(pending) :]

    def _read_texts(self, k: int, spans: Ints, data: Array, rows: slice) -> None:
        self._dictionaries[k].code(data, spans, self._codes[k, rows])

    def _read_dates(self, k: int, spans: Ints, data: Array, rows: slice) -> None:
        if (j := self._plan.dates[k]) not in self._misjudged:
            read_dates(data, spans, self._dates[k, rows].view(np.int64))
            unread, _ = _coded(data, spans[np.isnat(self._dates[k, rows])])
            if any(cell.strip() not in self._plan.gaps for cell in unread):
                self._misjudged.add(j)

    def _read_odd_numbers(self, k: int, spans: Ints, data: Array, rows: slice) -> None:
        """Read what the kernel left among numbers: missing values, and what only `float` can round."""
        plan, values = self._plan, self._numbers[k, rows]
        if (j := plan.numbers[k]) in self._misjudged:
            return
        cells, codes = _coded(data, spans[unread := np.flatnonzero(np.isnan(values))])
        filled, mark = {cell for cell in cells if cell.strip() not in plan.gaps}, MARKS[plan.decimal]
        if not all(map(PLAIN[plan.decimal].fullmatch, filled)):
            self._misjudged.add(j)
        elif filled:
            values[unread] = np.take(
                [float(c.replace(mark, ".")) if c in filled else nan for c in cells], codes
            )
            self._shown[k] |= DECIMAL * (mark in "".join(filled))


def _coded(data: Array, spans: Ints) -> tuple[list[str], Ints]:
    cells, codes = Dictionary(), np.empty(len(spans), np.int32)
    cells.code(data, spans, codes)
    return list(cells), codes
