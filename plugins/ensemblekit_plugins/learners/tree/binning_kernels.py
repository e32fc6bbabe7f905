"""Choose each column's bins, and write each row's bin."""

from typing import Any

import numpy as np

from ensemblekit.kernels import helper, hot_loop, inline, kernel, parallel, pointer, share_of
from ensemblekit.trees.column_kernels import BLOCK, count_below, new_reader, read_column
from ensemblekit_plugins.learners.tree.layout_kernels import OVERRUN, copy
from ensemblekit_plugins.learners.tree.mask_kernels import list_bits, within


@inline
def midpoint(low: float, high: float) -> float:
    """Return a threshold that `low` does not exceed and `high` does, even if adjacent or infinite."""
    middle = low / 2 + high / 2
    return middle if low <= middle < high else low


@kernel
def copy_columns(table: Any, first_column: int, out: Any) -> None:
    reader = new_reader(table)
    for first in range(0, out.shape[1], BLOCK):
        count = min(BLOCK, out.shape[1] - first)
        for j in range(len(out)):
            column = first_column + j
            copy(read_column(reader, column, column + 1, first, count), pointer(out[j], first), count)


@hot_loop
def _find_runs(values: Any, count: int, starts: Any) -> int:
    """List where each run of equal values starts, and then the end. Return how many runs there are."""
    runs = 0
    for k in range(count):
        starts[runs] = k
        runs += k == 0 or values[k] != values[k - 1]
    starts[runs] = count
    return runs


@helper
def _cut_column(values: Any, count: int, most: int, starts: Any, lows: Any, highs: Any) -> int:
    """Divide sorted values into at most `most` bins, from 1 up, of about equal counts. Return how many."""
    runs, common = _find_runs(values, count, starts), (count + most - 1) // most
    rows_left, bins_left = count, most
    for run in range(runs):  # a common value gets a bin to itself, and the rest share fairly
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
    sorted_columns: Any, most: int, whole: bool, lows: Any, highs: Any, bins: Any, work: Any
) -> None:
    """Write the range of values in each bin. `highs` then serve as thresholds for `count_below`."""
    for j in range(len(sorted_columns)):
        values, low, high = pointer(sorted_columns[j], 0), pointer(lows[j], 0), pointer(highs[j], 0)
        count = sorted_columns.shape[1]
        while count and values[count - 1] != values[count - 1]:  # gaps sort last
            count -= 1
        made = max(1, _cut_column(values, count, most, pointer(work, 0), low, high))
        if not whole:  # rows outside the sample may lie between two bins
            for b in range(1, made):
                high[b] = low[b + 1] = midpoint(high[b], low[b + 1])
        for b in range(made, min(2 * made + 16, highs.shape[1])):
            high[b] = np.inf
        bins[j] = made + 1


@parallel
def write_bins(share: int, shares: int, table: Any, columns: Any, highs: Any, chosen: Any, out: Any) -> None:
    """Write the bins of the chosen columns, one to each row of `out`."""
    reader = new_reader(table)
    start, end = share_of(out.shape[1] - OVERRUN, share, shares)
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
def list_unusual(bins: Any, usual: int, share: float, masks: Any, rows: Any) -> Any:
    """List the rows outside the usual bin, which are about this share of all. Return how many they are."""
    for word in range(len(masks)):
        masks[word] = ~within(pointer(bins, 64 * word), usual, 0)
    masks[len(masks) - 1] &= (1 << (len(bins) & 63)) - 1
    return list_bits(pointer(masks, 0), 0, len(masks), 64 * share, pointer(rows, 0))


@kernel
def merge_column(shared: Any, used: int, most: int, bins: Any, rows: Any, code_of: Any, pairs: Any) -> int:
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
def write_rows(share: int, shares: int, narrow: Any, by_row: Any) -> None:
    start, end = share_of(narrow.shape[1] - OVERRUN, share, shares)
    for first in range(start, end, BLOCK):
        for u in range(len(narrow)):
            codes, out = pointer(narrow[u], first), pointer(by_row[first], u)
            for i in range(min(BLOCK, end - first)):
                out[i * len(narrow)] = codes[i]
