"""The quick way through a large text file: the arrays that the kernels fill, and the columns they become."""

import csv
import itertools
import operator
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from math import nan
from typing import Any

import numpy as np

from ensemblekit.arrays import Array, Floats, Ints
from ensemblekit.caching import cached_property
from ensemblekit.data.columns import Coded, Column
from ensemblekit.data.sources.base import Block, Want
from ensemblekit.data.sources.cell_kernels import (
    AMBIGUOUS,
    OTHER,
    PADDING,
    POINT,
    SIZE_BITS,
    code_spans,
    count_bytes,
    split_cells,
)
from ensemblekit.data.spelling import CODE, PLAIN_NUMBER
from ensemblekit.threads import parallel_map

SHARE_BYTES = 1 << 18  # less is not worth a thread

_SPARE_CELLS = 1 << 28  # the most room that is made on a guess
_MANY = 50  # distinct fractions in a sample, which cannot be classes
_NUMBER = re.compile(rf" *+(?!{CODE.pattern} *\Z)(?=.{{1,400}}\Z){PLAIN_NUMBER.pattern} *", re.ASCII)


def likely_numbers(
    sample: Sequence[Sequence[str]], wanted: Mapping[int, Want], gaps: Collection[str]
) -> list[int]:
    """Return the columns to try as numbers. A wrong guess costs only time."""

    def likely(j: int) -> bool:
        cells = (row[j] for row in sample if row[j].strip() not in gaps)
        if wanted[j] == "values":
            return all(map(_NUMBER.fullmatch, itertools.islice(cells, 3)))
        distinct = set(cells)
        return len(distinct) >= _MANY and "." in "".join(distinct) and all(map(_NUMBER.fullmatch, distinct))

    return [j for j, want in wanted.items() if want != "cells" and likely(j)]


class Dictionary(Sequence[str]):
    """A column's distinct cells. They become strings only when asked for, which those of an id never are."""

    def __init__(self) -> None:
        self._key = int.from_bytes(os.urandom(8), signed=True) | 1
        self._words = np.empty(1 << 11, np.int64)
        self._clear(1 << 9)

    def _clear(self, size: int) -> None:
        self._count, self._table = 0, np.zeros(2 * size, np.int64)
        self._starts, self._counts = np.zeros(size, np.int64), np.zeros(size, np.int64)

    def code(self, data: Array, spans: Ints, codes: Ints) -> None:
        while True:
            arrays = self._table, self._starts, self._words, self._counts
            done, self._count = code_spans(data, spans, codes, arrays, self._count, self._key)
            if done == len(spans):
                return
            spans, codes, starts = spans[done:], codes[done:], self._starts[: self._count + 1]
            if len(starts) < len(self._starts):
                self._words = _lengthened(self._words, starts[-1], 4 * len(self._words))
                continue
            counts = self._counts
            self._clear(8 * len(starts))
            own = (8 * starts[:-1] << SIZE_BITS) + 8 * np.diff(starts) - 1
            self.code(
                np.frombuffer(self._words.data.toreadonly(), np.uint8), own, np.empty(len(own), np.int32)
            )
            self._counts[: len(counts)] = counts

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[str]:
        return iter(self._all)

    def __getitem__(self, index: Any) -> Any:
        codes = range(self._count)[index]
        if isinstance(codes, int):
            return self._cells(codes, codes + 1)[0]
        return self._cells(codes.start, codes.stop) if codes.step == 1 else [self[code] for code in codes]

    def column(self, codes: Ints) -> Coded:
        column = Coded(codes, self if len(self) > max(len(codes) / 2, 2000) else self._all)
        column.counts = self._counts[: self._count]
        return column

    @cached_property
    def _all(self) -> list[str]:
        return self._cells(0, self._count)

    def _cells(self, first: int, stop: int) -> list[str]:
        text = self._words[self._starts[first] : self._starts[stop]].tobytes().translate(None, b"\xff")
        return text.decode(errors="surrogateescape").replace('""', '"').split("\udcfe")[:-1]


class QuickReader:
    """Gathers chunks of whole lines in UTF-8 into a block, whose numbers lie side by side, as in a matrix."""

    def __init__(
        self,
        numbers: list[int],
        texts: list[int],
        width: int,
        delimiter: str,
        header: Sequence[str] | None,
        gaps: Collection[str],
        most: int | None,
    ) -> None:
        self.rows, self._order, self._delimiter, self._gaps = 0, numbers + texts, ord(delimiter), gaps
        self._most_spare = most or _SPARE_CELLS // len(self._order)
        self._slots = np.full(width, -1)
        self._slots[self._order] = range(len(self._order))
        self._header = self._no_header = np.full((width, 2), -1)
        if header and len(header) == width:
            names = [name.replace('"', '""').encode() for name in header]
            self._header = np.array([(len(name), name[0] if name else 0) for name in names])
        self._numbers, self._codes = np.empty((len(numbers), 0)), np.empty((len(texts), 0), np.int32)
        self._dictionaries = [Dictionary() for _ in texts]
        self._shown = np.zeros(len(numbers), np.int64)
        self._belied: set[int] = set()  # slots of numbers that hold something else
        self.chores: list[Callable[[], object]] = []  # to be done while the next chunk is split

    def add(self, chunk: bytes, to_come: int, tidied: bool = False) -> bool:
        """Take a chunk's rows, unless it is irregular. About `to_come` more bytes will follow."""
        ending = b"\r" if chunk.endswith(b"\r") else b"\n"
        data = np.frombuffer(chunk + ending * (1 + PADDING), np.uint8)
        end, shares = len(chunk) + 1, min(len(chunk) // SHARE_BYTES + 1, 16)
        cuts = {chunk.find(b"\n", len(chunk) * share // shares) + 1 for share in range(1, shares)}
        # Blank lines, and line breaks inside cells, put the later shares in the wrong rows.
        found = self._split(data, sorted({0, *cuts, end}), to_come, tidied)
        if not found and shares > 1:
            found = self._split(data, [0, end], to_come, tidied)
        if not found:
            return False
        first, (rows, spans, shown) = self.rows, found
        self._shown |= shown

        def code(slot: int) -> None:
            if (text := slot - len(shown)) < 0:
                self._mend(slot, data, spans[slot, :rows], self._numbers[slot, first : first + rows])
            else:
                self._dictionaries[text].code(data, spans[slot, :rows], self._codes[text, first:])

        slots = [*range(len(shown), len(spans)), *set(np.flatnonzero(shown & OTHER).tolist()) - self._belied]
        self.chores += [partial(code, slot) for slot in slots]
        self.rows += rows
        return True

    def block(self) -> Block:
        """Return the columns, without those whose numbers must be seen as they were written."""
        self._run([], shared=self.rows * len(self.chores) > SHARE_BYTES // 8)
        numbers = self._numbers.reshape(-1)[: len(self._numbers) * self.rows].reshape(-1, self.rows)
        for home, values in zip(numbers, self._numbers, strict=True):
            home[:] = values[: self.rows]  # closes the gaps that spare rows left
        columns: dict[int, Column] = {}
        for slot, (j, shown) in enumerate(zip(self._order, self._shown.tolist(), strict=False)):
            if slot not in self._belied and shown & (POINT | AMBIGUOUS) != AMBIGUOUS:
                columns[j] = numbers[slot]
        for j, codes, cells in zip(self._order[len(numbers) :], self._codes, self._dictionaries, strict=True):
            columns[j] = cells.column(codes[: self.rows])
        return Block(0, self.rows, columns, {self._order[k] for k in np.flatnonzero(self._shown & POINT)})

    def _split(
        self, data: Array, cuts: list[int], to_come: int, tidied: bool
    ) -> tuple[int, Ints, Ints] | None:
        """Return the number of rows, the spans of cells that are not numbers, and what the numbers show."""
        parts = list(itertools.pairwise(cuts))
        lines = (min(count_bytes(data, a, b, int(data[-1])), (b - a) // len(self._slots)) for a, b in parts)
        firsts = [0, *itertools.accumulate(lines)]
        if (needed := self.rows + firsts[-1]) > self._codes.shape[1]:
            guess = min(int(1.05 * to_come * firsts[-1] / cuts[-1]), self._most_spare)
            size = needed + max(guess, self.rows // 2)
            self._numbers = _lengthened(self._numbers, self.rows, size)
            self._codes = _lengthened(self._codes, self.rows, size)
        spans = np.empty((len(self._order), firsts[-1]), np.int64)
        shown = np.zeros((len(parts), len(self._numbers) + 16), np.int64)  # each on cache lines of its own
        longest = (1 << SIZE_BITS) - 9
        limit = longest if tidied else min(longest, csv.field_size_limit())
        header = self._no_header if tidied else self._header
        dialect = self._slots, header, self._delimiter, limit, "NA" in self._gaps

        def split(k: int) -> int:
            out = self._numbers, self.rows, spans, shown[k]
            return int(split_cells(data, *parts[k], firsts[k], firsts[k + 1], dialect, out))

        *ends, rows = self._run([partial(split, k) for k in range(len(parts))], shared=len(parts) > 1)
        if rows < 0 or ends != firsts[1:-1]:
            return None
        return rows, spans, np.bitwise_or.reduce(shown)[:-16]

    def _run(self, tasks: list[Callable[[], Any]], shared: bool) -> list[Any]:
        """Do the chores and these tasks. Return what the tasks give."""
        chores, self.chores = self.chores, []
        return [*(parallel_map if shared else map)(operator.call, chores + tasks)][len(chores) :]

    def _mend(self, slot: int, data: Array, spans: Ints, values: Floats) -> None:
        """Settle what the kernel left among numbers: gaps, and cells that only `float` can round."""
        rows, cells = np.flatnonzero(np.isnan(values)), Dictionary()
        cells.code(data, spans[rows], codes := np.empty(len(rows), np.int32))
        filled = {cell for cell in cells if cell.strip() not in self._gaps}
        if not all(map(_NUMBER.fullmatch, filled)):
            self._belied.add(slot)
        elif filled:
            values[rows] = np.array([float(cell) if cell in filled else nan for cell in cells])[codes]
            self._shown[slot] |= POINT * ("." in "".join(filled))


def _lengthened(array: Array, used: int, size: int) -> Array:
    longer = np.empty((*array.shape[:-1], size), array.dtype)
    longer[..., :used] = array[..., :used]
    return longer
