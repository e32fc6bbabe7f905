"""Add rows up by bin."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.cpython.unsafe.numbers import trailing_zeros

from ensemblekit.kernels import helper, inline, instruction, pointer, prefetch
from ensemblekit_plugins.learners.tree.layout_kernels import GRADIENTS, MANY_CLASSES, PACKED_STRIDE

GROUP = 8  # packed units built together: their histograms fit in the first-level cache
AHEAD = 16  # rows


@instruction(lambda *given: types.void(given[0], types.int64, types.int64))
def _add_pair(builder: Any, data: Any, first: Any, second: Any) -> None:
    """Add to two neighbouring sums with one 128-bit instruction."""
    vector, lane = ir.VectorType(ir.IntType(64), 2), ir.IntType(32)
    place = builder.bitcast(data, vector.as_pointer())
    pair = builder.insert_element(
        builder.insert_element(vector(ir.Undefined), first, lane(0)), second, lane(1)
    )
    builder.store(builder.add(builder.load(place, align=8), pair), place, align=8)


@inline
def entry_size(rules: Any) -> Any:
    """Return the numbers kept for each row. Among many classes, those are its class and its weight."""
    return 2 if rules.target == MANY_CLASSES else rules.width


@helper
def gather(rules: Any, growth: Any, stats: Any, rows: Any, count: int, ids: Any, entries: Any) -> None:
    """Copy rows' numbers, and their stats as whole numbers, to where they lie together."""
    bits, value_scale, weight_scale = rules.count_bits, growth.value_scale, growth.weight_scale
    size = entry_size(rules)
    for k in range(count):
        ids[k] = rows[k]
    if rules.target != GRADIENTS:
        per_weight = 1.0 if rules.target == MANY_CLASSES else value_scale / weight_scale
        for k in range(count):
            weight = max(
                np.int64(stats[2 * ids[k] + 1] * weight_scale + 0.5), 1
            )  # the lightest row still counts
            value = stats[2 * ids[k]] * (1.0 if rules.target == MANY_CLASSES else per_weight * weight)
            entries[2 * k], entries[2 * k + 1] = np.int64(value), (weight << bits) + 1
    elif size == 2:
        for k in range(count):
            entries[2 * k] = np.int64(stats[2 * ids[k]] * -value_scale)
            entries[2 * k + 1] = (np.int64(stats[2 * ids[k] + 1] * weight_scale + 0.5) << bits) + 1
    else:
        for k in range(count):
            own, entry = pointer(stats, size * ids[k]), pointer(entries, size * k)
            for channel in range(size - 1):
                entry[channel] = np.int64(own[channel] * -value_scale)
            entry[size - 1] = (np.int64(own[size - 1] * weight_scale + 0.5) << bits) + 1


@helper
def add_up(rules: Any, entries: Any, count: int, total: Any) -> None:
    if rules.width == 2:
        value = weight = 0
        for k in range(count):
            value, weight = value + entries[2 * k], weight + entries[2 * k + 1]
        _add_pair(total, value, weight)
    else:
        for k in range(count):
            _add_entry(rules.target == MANY_CLASSES, rules.width, rules.count_bits, entries, k, total)


@inline
def _add_entry(by_class: bool, width: int, bits: int, entries: Any, k: int, sums: Any) -> None:
    if by_class:
        sums[entries[2 * k]] += entries[2 * k + 1] >> bits
        sums[width - 1] += entries[2 * k + 1]
    else:
        for channel in range(width):
            sums[channel] += entries[width * k + channel]


@helper
def add_packed(
    by_row: Any, width: int, units: int, ids: Any, entries: Any, count: int, histogram: Any
) -> None:
    """Add rows to the histograms of `units` neighbouring packed units. `ids` must have AHEAD to spare."""
    groups = (units + GROUP - 1) // GROUP
    for group in range(groups):
        first = units * group // groups
        size = units * (group + 1) // groups - first
        codes, sums = pointer(by_row, first), pointer(histogram, 2 * PACKED_STRIDE * first)
        for k in range(count):
            prefetch(codes, ids[k + AHEAD] * width + GROUP - 1)
            row, value, weight = pointer(codes, ids[k] * width), entries[2 * k], entries[2 * k + 1]
            for u in range(GROUP):
                if u == size:
                    break
                _add_pair(pointer(sums, 2 * (PACKED_STRIDE * u + row[u])), value, weight)


@helper
def _add_codes(
    rules: Any, codes: Any, ids: Any, entries: Any, count: int, histogram: Any, marks: Any, marking: bool
) -> None:
    width, bits, by_class = rules.width, rules.count_bits, rules.target == MANY_CLASSES
    for k in range(count):
        code = np.int64(codes[ids[k]])
        if width == 2:
            _add_pair(pointer(histogram, 2 * code), entries[2 * k], entries[2 * k + 1])
        else:
            _add_entry(by_class, width, bits, entries, k, pointer(histogram, width * code))
        if marking:
            marks[code >> 6] |= 1 << (code & 63)


@inline
def add_column(
    rules: Any,
    data: Any,
    column: Any,
    ids: Any,
    entries: Any,
    count: int,
    histogram: Any,
    marks: Any,
    marking: bool,
) -> None:
    """Add rows to one column's histogram and, if `marking`, set a bit in `marks` for each bin touched."""
    start = column.place * data.narrow.shape[1]
    if column.wide:
        _add_codes(rules, pointer(data.wide, start), ids, entries, count, histogram, marks, marking)
    else:
        _add_codes(rules, pointer(data.narrow, start), ids, entries, count, histogram, marks, marking)


@helper
def drain(width: int, bins: int, histogram: Any, marks: Any, marked: bool, sums: Any, codes: Any) -> int:
    """List bin 0 and the occupied bins, with cumulative sums, and clear them. Return how many are listed."""
    for channel in range(width):
        sums[channel], histogram[channel] = histogram[channel], 0
    codes[0], count = 0, 1
    if marked:
        marks[0] &= ~1
        for word in range((bins + 63) >> 6):
            bits, marks[word] = marks[word], 0
            while bits:
                codes[count] = 64 * word + trailing_zeros(bits)
                bits, count = bits & (bits - 1), count + 1
    else:
        for code in range(1, bins):
            codes[count] = code
            count += histogram[width * code + width - 1] != 0
    if width == 2:
        value, weight = sums[0], sums[1]
        for k in range(1, count):
            own = pointer(histogram, 2 * codes[k])
            value, weight = value + own[0], weight + own[1]
            sums[2 * k], sums[2 * k + 1], own[0], own[1] = value, weight, 0, 0
    else:
        for k in range(1, count):
            own, before, after = (
                pointer(histogram, width * codes[k]),
                pointer(sums, width * (k - 1)),
                pointer(sums, width * k),
            )
            for channel in range(width):
                after[channel] = before[channel] + own[channel]
            for channel in range(width):
                own[channel] = 0
    return count


@helper
def accumulate(width: int, bins: int, histogram: Any, sums: Any) -> None:
    """Write a histogram's cumulative sums."""
    if width == 2:
        value = weight = 0
        for b in range(bins):
            value, weight = value + histogram[2 * b], weight + histogram[2 * b + 1]
            sums[2 * b], sums[2 * b + 1] = value, weight
    else:
        for channel in range(width):
            sums[channel] = histogram[channel]
        for b in range(1, bins):
            own, before, after = (
                pointer(histogram, width * b),
                pointer(sums, width * (b - 1)),
                pointer(sums, width * b),
            )
            for channel in range(width):
                after[channel] = before[channel] + own[channel]


@inline
def unbundle(column: Any, bundle: Any, total: Any, sums: Any) -> None:
    """Write one column's cumulative sums from its bundle's. Its usual bin has what the others lack."""
    first, codes = 2 * (column.first_code - 1), column.bins - column.lowest - 1
    for channel in range(2):
        before = bundle[first + channel]
        usual = total[channel] - (bundle[first + 2 * codes + channel] - before)
        sums[channel] = 0
        for b in range(column.lowest, column.bins):
            reached = b - column.lowest + (b < column.usual)
            sums[2 * b + channel] = (
                bundle[first + 2 * reached + channel] - before + usual * (b >= column.usual)
            )
