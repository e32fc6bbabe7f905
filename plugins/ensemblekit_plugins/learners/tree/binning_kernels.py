"""Choose each column's bins, and write each row's bin."""

from typing import Any

import numpy as np

from ensemblekit.kernels import helper, inline, kernel, parallel, pointer, share_of, stack_ints
from ensemblekit.trees.column_kernels import count_below, read_column

BLOCK = 512


@inline
def midpoint(low: float, high: float) -> float:
    """Return a threshold that `low` does not exceed and `high` does, even if adjacent or infinite."""
    middle = low / 2 + high / 2
    return middle if low <= middle < high else low


@kernel
def copy_columns(table: Any, first_column: int, out: Any) -> None:
    for first in range(0, out.shape[1], BLOCK):
        for j in range(len(out)):
            read_column(
                table, first_column + j, first, min(BLOCK, out.shape[1] - first), pointer(out[j], first)
            )


@inline
def _run_end(values: Any, start: int, end: int) -> int:
    at = start + 1
    while at < end and values[at] == values[start]:
        at += 1
    return at


@helper
def _cut_column(values: Any, count: int, most: int, lows: Any, highs: Any) -> int:
    """Divide sorted values into at most `most` bins, from 1 up, of about equal counts. Return how many."""
    distinct = common = common_rows = start = 0
    while start < count:
        end = _run_end(values, start, count)
        distinct += 1
        if (end - start) * most >= count:  # a common value gets a bin to itself, and the rest share fairly
            common, common_rows = common + 1, common_rows + end - start
        start = end
    rows_left, bins_left, made, held, start = count - common_rows, most - common, 0, 0, 0
    is_open = False
    while start < count:
        end = _run_end(values, start, count)
        is_common = (end - start) * most >= count
        if made < most and (not is_open or is_common):
            bins_left -= is_open
            rows_left, made, held = rows_left - held, made + 1, 0
            lows[made] = values[start]
        highs[made], is_open = values[start], not is_common
        held += (end - start) * is_open
        distinct -= 1
        if is_open and (held * bins_left >= rows_left or distinct <= most - made):
            bins_left, is_open = bins_left - 1, False
        start = end
    return made


@kernel
def cut_columns(sorted_columns: Any, most: int, whole: bool, lows: Any, highs: Any, bins: Any) -> None:
    """Write the range of values in each bin. `highs` then serve as thresholds for `count_below`."""
    for j in range(len(sorted_columns)):
        values, low, high = pointer(sorted_columns[j], 0), pointer(lows[j], 0), pointer(highs[j], 0)
        count = sorted_columns.shape[1]
        while count and values[count - 1] != values[count - 1]:  # gaps sort last
            count -= 1
        made = max(1, _cut_column(values, count, most, low, high))
        if not whole:  # rows outside the sample may lie between two bins
            for b in range(1, made):
                high[b] = low[b + 1] = midpoint(high[b], low[b + 1])
        for b in range(made, min(2 * made + 1, highs.shape[1])):
            high[b] = np.inf
        bins[j] = made + 1


@parallel
def write_bins(
    share: int, shares: int, table: Any, columns: Any, highs: Any, narrow: Any, wide: Any, work: Any
) -> None:
    values, ranks = pointer(work[share], 0), pointer(stack_ints(BLOCK), 0)
    start, end = share_of(narrow.shape[1], share, shares)
    for first in range(start, end, BLOCK):
        count = min(BLOCK, end - first)
        for j in range(len(columns)):
            column = columns[j]
            read_column(table, j, first, count, values)
            if column.categorical:
                for i in range(count):
                    ranks[i] = np.int32(values[i]) + 1 if 0 <= values[i] < column.bins - 1 else 0
            else:
                count_below(pointer(highs[j], 1), column.bins - 2, values, count, ranks)
                for i in range(count):
                    ranks[i] = (ranks[i] + 1) * (values[i] == values[i])
            if column.wide:
                words = pointer(wide[column.place], first)
                for i in range(count):
                    words[i] = ranks[i]
            else:
                codes = pointer(narrow[column.place], first)
                for i in range(count):
                    codes[i] = ranks[i]


@parallel
def write_rows(
    share: int, shares: int, columns: Any, units: Any, members: Any, narrow: Any, by_row: Any
) -> None:
    """Write one byte per row for each packed unit: a column's bin, or the code of a bundle's odd one out."""
    merged, width = pointer(stack_ints(BLOCK), 0), by_row.shape[1]
    start, end = share_of(len(by_row), share, shares)
    for first in range(start, end, BLOCK):
        count = min(BLOCK, end - first)
        for u in range(width):
            for i in range(count):
                merged[i] = 0
            for m in range(units[u].first_member, units[u].last_member):
                column = columns[members[m]]
                codes, usual = pointer(narrow[column.place], first), column.usual
                shift = column.first_code - column.lowest
                for i in range(count):
                    merged[i] += (codes[i] + shift - (0 <= usual < codes[i])) * (codes[i] != usual)
            out = pointer(by_row, first * width + u)
            for i in range(count):
                out[i * width] = merged[i]
