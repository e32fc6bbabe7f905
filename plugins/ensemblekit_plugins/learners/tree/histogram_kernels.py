"""Add rows up by bin."""

from typing import Any

import numpy as np

from ensemblekit.kernels import (
    hot_loop,
    inline,
    load_word,
    pointer,
    portion_of,
    prefetch,
    stack_ints,
)
from ensemblekit_plugins.learners.tree.arguments import (
    Bits,
    Codes,
    Column,
    Decoded,
    Entries,
    Growth,
    Histogram,
    Pair,
    RowList,
    Rules,
    Scales,
    Sums,
)
from ensemblekit_plugins.learners.tree.cumulative_kernels import mark
from ensemblekit_plugins.learners.tree.layout_kernels import (
    BIN_OF,
    GRADIENTS,
    MANY_CLASSES,
    PACKED_STRIDE,
    Data,
    Stats,
)
from ensemblekit_plugins.learners.tree.sum_kernels import (
    add_entry,
    add_pair,
    pair_of,
    scales_of,
    sum_of_fours,
)

GROUP = 32  # packed units built together: their histograms stay in the second-level cache
AHEAD = 24  # rows
_PICKED = 1024


@inline
def _fetch(stats: Stats, codes: Codes, width: int, size: int, row: int) -> None:
    prefetch(codes, row * width)
    prefetch(codes, row * width + size - 1)
    if stats.are_single:
        prefetch(stats.singles, 2 * row)
    else:
        prefetch(stats.doubles, 2 * row)


@inline
def _add_word(sums: Histogram, size: int, codes: int, pair: Pair) -> None:
    for u in range(size):
        add_pair(pointer(sums, 2 * PACKED_STRIDE * u), (codes >> 8 * u) & 255, pair)


@inline
def _add_two(sums: Histogram, size: int, one: Codes, pair: Pair, other: Codes, other_pair: Pair) -> None:
    for _ in range(size >> 3):
        codes, other_codes = load_word(one, 0), load_word(other, 0)
        _add_word(sums, 8, codes, pair)
        _add_word(sums, 8, other_codes, other_pair)
        sums, one, other = pointer(sums, 16 * PACKED_STRIDE), pointer(one, 8), pointer(other, 8)
    codes, other_codes = load_word(one, 0), load_word(other, 0)
    for power in range(3):
        part = 4 >> power
        if size & part:
            _add_word(sums, part, codes, pair)
            _add_word(sums, part, other_codes, other_pair)
            sums = pointer(sums, 2 * part * PACKED_STRIDE)
            codes, other_codes = codes >> 8 * part, other_codes >> 8 * part


@inline
def _add_rows(
    stats: Stats,
    scales: Scales,
    rows: RowList,
    count: int,
    codes: Codes,
    width: int,
    size: int,
    sums: Histogram,
) -> None:
    # Two rows at a time are a fifth faster: one's additions fill the waits of the other's.
    for k in range(0, count - 1, 2):
        _fetch(stats, codes, width, size, rows[k + AHEAD])  # past the list's end, this does no harm
        _fetch(stats, codes, width, size, rows[k + AHEAD + 1])
        one, other = pointer(codes, rows[k] * width), pointer(codes, rows[k + 1] * width)
        _add_two(sums, size, one, pair_of(stats, rows[k], scales), other, pair_of(stats, rows[k + 1], scales))
    if count & 1:
        odd, pair = pointer(codes, rows[count - 1] * width), pair_of(stats, rows[count - 1], scales)
        for u in range(size):
            add_pair(sums, PACKED_STRIDE * u + odd[u], pair)


@hot_loop
def add_packed(
    rules: Rules,
    growth: Growth,
    stats: Stats,
    rows: RowList,
    count: int,
    by_row: Codes,
    width: int,
    units: int,
    histogram: Histogram,
) -> None:
    """Add rows to the histograms of `units` neighbouring packed units. Most of a large fit is spent here."""
    scales, groups = scales_of(rules, growth), (units + GROUP - 1) // GROUP
    for group in range(groups):
        first, last = portion_of(units, group, groups)
        rest = (
            rows,
            count,
            pointer(by_row, first),
            width,
            last - first,
            pointer(histogram, 2 * PACKED_STRIDE * first),
        )
        # Each branch is compiled knowing its case, and tests nothing inside the loop.
        if stats.are_single:
            _add_rows(Stats(stats.doubles, stats.singles, True), scales, *rest)
        elif scales[0] == GRADIENTS:
            _add_rows(
                Stats(stats.doubles, stats.singles, False),
                (GRADIENTS, scales[1], scales[2], scales[3]),
                *rest,
            )
        else:
            _add_rows(stats, scales, *rest)


@hot_loop
def add_four_units(
    rules: Rules,
    codes: Codes,
    stride: int,
    starts: tuple[int, int, int, int],
    ids: RowList,
    entries: Entries,
    count: int,
    histogram: Histogram,
) -> None:
    """Add rows of many outputs to four neighbouring units. With one, each row would wait for the last."""
    width, bits = rules.width, rules.count_bits
    for k in range(count):
        own = pointer(codes, ids[k])
        places = (
            pointer(histogram, width * (starts[0] + own[0])),
            pointer(histogram, width * (starts[1] + own[stride])),
            pointer(histogram, width * (starts[2] + own[2 * stride])),
            pointer(histogram, width * (starts[3] + own[3 * stride])),
        )
        if rules.target == MANY_CLASSES:
            for u in range(4):
                add_entry(True, width, bits, entries, k, places[u])
            continue
        for channel in range(0, width, 4):
            for u in range(4):
                sums = pointer(places[u], channel)
                sum_of_fours(sums, sums, pointer(entries, width * k + channel))


@inline
def _narrow_codes(data: Data, column: Column) -> Any:
    codes = pointer(data.narrow, column.place * data.narrow.shape[1])
    return codes, column.decoder >= 0, pointer(data.decoders, (3 * column.decoder + BIN_OF) * 256)


@inline
def _bin_at(stored: Decoded, row: int) -> Any:
    codes, is_shared, bin_of = stored
    return np.int64(bin_of[codes[row]] if is_shared else codes[row])


@hot_loop
def _add_codes(
    rules: Rules,
    codes: Decoded,
    ids: RowList,
    entries: Entries,
    count: int,
    histogram: Histogram,
    marks: Bits,
    marking: bool,
) -> None:
    width, bits, by_class = rules.width, rules.count_bits, rules.target == MANY_CLASSES
    for k in range(count):
        code = _bin_at(codes, ids[k])
        add_entry(by_class, width, bits, entries, k, pointer(histogram, width * code))
        if marking:
            mark(marks, code)


@hot_loop
def _add_unusual(
    rules: Rules,
    codes: Decoded,
    ids: RowList,
    entries: Entries,
    count: int,
    histogram: Histogram,
    total: Sums,
) -> None:
    """Add only the rows outside the first row's bin, which then gets the rest of the total."""
    width, bits, by_class = rules.width, rules.count_bits, rules.target == MANY_CLASSES
    mode, picked = _bin_at(codes, ids[0]), pointer(stack_ints(_PICKED), 0)
    for start in range(0, count, _PICKED):
        found = 0
        for k in range(start, min(start + _PICKED, count)):
            picked[found] = k
            found += _bin_at(codes, ids[k]) != mode
        for each in range(found):
            k = picked[each]
            add_entry(by_class, width, bits, entries, k, pointer(histogram, width * _bin_at(codes, ids[k])))
            add_entry(by_class, width, bits, entries, k, pointer(histogram, width * mode))
    for channel in range(width):
        histogram[width * mode + channel] = total[channel] - histogram[width * mode + channel]


@inline
def add_column(
    rules: Rules,
    data: Data,
    column: Column,
    ids: RowList,
    entries: Entries,
    count: int,
    histogram: Histogram,
    marks: Bits,
    marking: bool,
) -> None:
    """Add rows to one column's histogram and, if `marking`, note in `marks` each bin touched."""
    if column.wide:
        codes = pointer(data.wide, column.place * data.wide.shape[1])
        _add_codes(rules, (codes, False, codes), ids, entries, count, histogram, marks, marking)
    else:
        _add_codes(rules, _narrow_codes(data, column), ids, entries, count, histogram, marks, marking)


@inline
def add_if_lopsided(
    rules: Rules,
    data: Data,
    column: Column,
    ids: RowList,
    entries: Entries,
    count: int,
    histogram: Histogram,
    total: Sums,
) -> bool:
    """Fill an empty histogram, if most of the rows seem to share a bin: adding to one bin goes row by row."""
    if column.wide or count < max(column.bins, 8):
        return False
    codes = _narrow_codes(data, column)
    for k in range(1, 5):
        if _bin_at(codes, ids[k * (count - 1) >> 2]) != _bin_at(codes, ids[0]):
            return False
    _add_unusual(rules, codes, ids, entries, count, histogram, total)
    return True
