"""Choose each column's bins, and write each row's bin."""

from typing import Any

import numpy as np

from ensemblekit import Array
from ensemblekit.kernels import helper, hot_loop, inline, kernel, parallel, pointer, portion_of
from ensemblekit.trees.column_kernels import BLOCK, count_below, new_reader, read_column
from ensemblekit_plugins.learners.tree.arguments import (
    FloatPointer,
    IntPointer,
)
from ensemblekit_plugins.learners.tree.layout_kernels import OVERRUN, copy
from ensemblekit_plugins.learners.tree.mask_kernels import list_bits, within


@inline
def midpoint(low: float, high: float) -> float:
    """Return a threshold that `low` does not exceed and `high` does, even if adjacent or infinite."""
    middle = low / 2 + high / 2
    return middle if low <= middle < high else low


@kernel
def copy_columns(table: tuple[Array, Array, int, int], first_column: int, out: Array) -> None:
    reader = new_reader(table)
    for first in range(0, out.shape[1], BLOCK):
        count = min(BLOCK, out.shape[1] - first)
        for j in range(len(out)):
            column = first_column + j
            copy(read_column(reader, column, column + 1, first, count), pointer(out[j], first), count)


@hot_loop
def _find_runs(values: FloatPointer, count: int, starts: IntPointer) -> int:
    """List where each run of equal values starts, and then the end. Return how many runs there are."""
    runs = 0
    for k in range(count):
        starts[runs] = k
        runs += k == 0 or values[k] != values[k - 1]
    starts[runs] = count
    return runs


@helper
def _cut_column(
    values: FloatPointer, count: int, most: int, starts: IntPointer, lows: FloatPointer, highs: FloatPointer
) -> int:
    """Divide sorted values into at most `most` bins, from 1 up, of about equal counts. Return how many."""
    runs, common = _find_runs(values, count, starts), (count + most - 1) // most
    rows_left, bins_left = count, most
    for run in range(runs):  # a common value gets a bin to itself, and the rest are divided fairly
        size = starts[run + 1] - starts[run]
        rows_left, bins_left = rows_left - size * (size >= common), bins_left - (size >= common)
    made = first = 0
    while first < runs:
        made, last = made + 1, first + 1
        if made == most:
            last = runs
        elif starts[last] - starts[first] < common:
            enough, leaving_one_each = starts[first] + -(-rows_left // max(bins_left, 1)), runs - most + made
            while (
                last < leaving_one_each and starts[last] < enough and starts[last + 1] - starts[last] < common
            ):
                last += 1
            rows_left, bins_left = rows_left - (starts[last] - starts[first]), bins_left - 1
        lows[made], highs[made], first = values[starts[first]], values[starts[last - 1]], last
    return made


@kernel
def cut_columns(
    sorted_columns: Array, most: int, whole: bool, lows: Array, highs: Array, bins: Array, work: Array
) -> None:
    """Write the range of values in each bin. `highs` then serve as thresholds for `count_below`."""
    for j in range(len(sorted_columns)):
        values, low, high = pointer(sorted_columns[j], 0), pointer(lows[j], 0), pointer(highs[j], 0)
        count = sorted_columns.shape[1]
        while count and values[count - 1] != values[count - 1]:  # missing values sort last
            count -= 1
        made = max(1, _cut_column(values, count, most, pointer(work, 0), low, high))
        if not whole:  # rows outside the sample may lie between two bins
            for b in range(1, made):
                high[b] = low[b + 1] = midpoint(high[b], low[b + 1])
        for b in range(made, min(2 * made + 16, highs.shape[1])):
            high[b] = np.inf
        bins[j] = made + 1


@parallel
def write_bins(
    portion: int,
    portions: int,
    table: tuple[Array, Array, int, int],
    columns: Array,
    highs: Array,
    chosen: Array,
    out: Array,
) -> None:
    """Write the bins of the chosen columns, one to each row of `out`."""
    reader = new_reader(table)
    start, end = portion_of(out.shape[1] - OVERRUN, portion, portions)
    for first in range(start, end, BLOCK):
        count = min(BLOCK, end - first)
        for place in range(len(chosen)):
            j = chosen[place]
            bins, codes = columns[j].bins, pointer(out[place], first)
            values = read_column(
                reader, j, chosen[place + 1] if place + 1 < len(chosen) else -1, first, count
            )
            if columns[j].categorical:
                for i in range(count):
                    codes[i] = np.int32(values[i]) + 1 if 0 <= values[i] < bins - 1 else 0
            else:
                count_below(pointer(highs[j], 1), bins - 2, values, count, 1, 0, codes)


@kernel
def list_unusual(bins: Array, mode: int, fraction: float, masks: Array, rows: Array) -> Any:
    """List the rows outside the commonest bin, about this fraction of all. Return how many they are."""
    for word in range(len(masks)):
        masks[word] = ~within(pointer(bins, 64 * word), mode, 0)
    masks[len(masks) - 1] &= (1 << ((len(bins) - OVERRUN) & 63)) - 1
    return list_bits(pointer(masks, 0), 0, len(masks), 64 * fraction, pointer(rows, 0))


@kernel
def merge_column(
    shared: Array, used: int, most: int, bins: Array, rows: Array, code_of: Array, pairs: Array
) -> int:
    """Give each pair of a `shared` code and a bin that occurs in `rows` a new code, from `used` up.

    List the pairs, and return how many codes there then are. If that would pass `most`, return 0 instead and
    change nothing. `code_of` is scratch space for every possible pair, and is left all zero.
    """
    total, fits = used, True
    for k in range(len(rows)):
        pair = np.uint16(256 * bins[rows[k]] + shared[rows[k]])
        if not code_of[pair]:
            fits = total < most
            if not fits:
                break
            code_of[pair], pairs[total], total = total, pair, total + 1
    if fits:
        for k in range(len(rows)):
            shared[rows[k]] = code_of[np.uint16(256 * bins[rows[k]] + shared[rows[k]])]
    for code in range(used, total):
        code_of[pairs[code]] = 0
    return total if fits else 0


@parallel
def write_rows(portion: int, portions: int, narrow: Array, by_row: Array) -> None:
    start, end = portion_of(narrow.shape[1] - OVERRUN, portion, portions)
    for first in range(start, end, BLOCK):
        for u in range(len(narrow)):
            codes, out = pointer(narrow[u], first), pointer(by_row, first * len(narrow) + u)
            for i in range(min(BLOCK, end - first)):
                out[i * len(narrow)] = codes[i]
