"""Add rows up by bin."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.cpython.unsafe.numbers import trailing_zeros

from ensemblekit.kernels import helper, hot_loop, inline, instruction, pointer, prefetch, share_of, stack_ints
from ensemblekit_plugins.learners.tree.layout_kernels import (
    BIN_OF,
    BY_BIN,
    ENDS,
    GRADIENTS,
    MANY_CLASSES,
    PACKED_STRIDE,
    Stats,
)

GROUP = 48  # packed units built together: their histograms stay in the second-level cache
AHEAD = 24  # rows
_SUMMARY = 16  # words, enough for 65,536 bins
_PICKED = 1024
_PAIR, _LANE = ir.VectorType(ir.IntType(64), 2), ir.IntType(32)


def _vector(builder: Any, first: Any, second: Any) -> Any:
    empty = ir.VectorType(first.type, 2)(ir.Undefined)
    return builder.insert_element(builder.insert_element(empty, first, _LANE(0)), second, _LANE(1))


@instruction(lambda sums, *_: types.void(sums, types.int64, types.UniTuple(types.int64, 2)))
def _add_pair(builder: Any, sums: Any, index: Any, pair: Any) -> None:
    """Add to one of an array of pairs of sums, with one 128-bit instruction."""
    place = builder.gep(builder.bitcast(sums, _PAIR.as_pointer()), [index])
    added = _vector(builder, *cgutils.unpack_tuple(builder, pair))
    builder.store(builder.add(builder.load(place, align=8), added), place, align=8)


@instruction(lambda codes: types.int64(codes))
def _eight_codes(builder: Any, codes: Any) -> Any:
    return builder.load(builder.bitcast(codes, ir.IntType(64).as_pointer()), align=1)


@instruction(lambda histogram, bins, sums: types.void(histogram, types.int64, sums))
def _accumulate_pairs(builder: Any, histogram: Any, bins: Any, sums: Any) -> None:
    """Write `cumsum(histogram, axis=0)`, four bins at a time, so up to three past the last."""
    four, order = ir.VectorType(ir.IntType(64), 8), ir.VectorType(_LANE, 8)
    source, out = (builder.bitcast(each, four.as_pointer()) for each in (histogram, sums))
    carry = cgutils.alloca_once_value(builder, four(None))
    with cgutils.for_range(builder, builder.lshr(builder.add(bins, bins.type(3)), bins.type(2))) as loop:
        own, before = builder.load(builder.gep(source, [loop.index]), align=8), builder.load(carry)
        for shift in (2, 4):
            earlier = order([k - shift if k >= shift else 8 for k in range(8)])
            own = builder.add(own, builder.shuffle_vector(own, four(None), earlier))
        builder.store(builder.add(before, own), builder.gep(out, [loop.index]), align=8)
        builder.store(builder.add(before, builder.shuffle_vector(own, own, order([6, 7] * 4))), carry)


def _summer(lanes: int) -> Any:
    """Return an instruction to write, at its first pointer, the sums of so many numbers at the other two."""

    def write_sum(builder: Any, *pointers: Any) -> None:
        vector = ir.VectorType(ir.IntType(64), lanes).as_pointer()
        out, *terms = (builder.bitcast(each, vector) for each in pointers)
        builder.store(builder.add(*(builder.load(each, align=8) for each in terms)), out, align=8)

    return instruction(lambda *given: types.void(*given))(write_sum)


_sum_of_pairs, _sum_of_fours = _summer(2), _summer(4)


@inline
def _sum_of(out: Any, first: Any, second: Any, width: int) -> None:
    """A plain loop would be vectorised for long runs, and take a few dozen channels one by one."""
    for channel in range(0, width - 3, 4):
        _sum_of_fours(pointer(out, channel), pointer(first, channel), pointer(second, channel))
    if width & 2:
        _sum_of_pairs(pointer(out, width & ~3), pointer(first, width & ~3), pointer(second, width & ~3))
    if width & 1:
        out[width - 1] = first[width - 1] + second[width - 1]


@inline
def entry_size(rules: Any) -> Any:
    """Return the numbers kept for each row. Among many classes, those are its class and its weight."""
    return 2 if rules.target == MANY_CLASSES else rules.width


@instruction(
    lambda stats, *_: types.UniTuple(types.int64, 2)(stats, types.float64, types.float64, types.int64)
)
def _gradient_pair(builder: Any, stats: Any, value_scale: Any, weight_scale: Any, bits: Any) -> Any:
    """Return `int(stats[0] * value_scale), (int(stats[1] * weight_scale + 0.5) << bits) + 1`, as a vector."""
    given = builder.load(builder.bitcast(stats, ir.VectorType(stats.type.pointee, 2).as_pointer()), align=4)
    doubles = ir.VectorType(ir.DoubleType(), 2)
    scaled = builder.fmul(builder.fpext(given, doubles), _vector(builder, value_scale, weight_scale))
    whole = builder.fptosi(builder.fadd(scaled, doubles([0.0, 0.5])), _PAIR)
    pair = builder.add(builder.shl(whole, _vector(builder, bits.type(0), bits)), _PAIR([0, 1]))
    return cgutils.pack_array(builder, [builder.extract_element(pair, _LANE(k)) for k in range(2)])


@inline
def _scales(rules: Any, growth: Any) -> Any:
    """Return what `_pair_of` needs as plain numbers, which a loop can keep in registers."""
    per_weight = growth.value_scale / growth.weight_scale
    value_scale = -growth.value_scale if rules.target == GRADIENTS else per_weight
    return rules.target, rules.count_bits, value_scale, growth.weight_scale


@inline
def _pair_of(stats: Any, row: int, scales: Any) -> Any:
    """Return a row's value and weight in the units of the sums."""
    target, bits, value_scale, weight_scale = scales
    if stats.are_single:
        return _gradient_pair(pointer(stats.singles, 2 * row), value_scale, weight_scale, bits)
    if target == GRADIENTS:
        return _gradient_pair(pointer(stats.doubles, 2 * row), value_scale, weight_scale, bits)
    value, size = stats.doubles[2 * row], stats.doubles[2 * row + 1]
    weight: Any = max(np.int64(size * weight_scale + 0.5), 1)  # the lightest row still counts
    return np.int64(value if target == MANY_CLASSES else value * value_scale * weight), (weight << bits) + 1


@hot_loop
def gather(rules: Any, growth: Any, stats: Any, rows: Any, count: int, entries: Any) -> None:
    """Copy rows' stats, in the units of the sums, to where they lie together."""
    size, scales = entry_size(rules), _scales(rules, growth)
    if size == 2:
        for k in range(count):
            entries[2 * k], entries[2 * k + 1] = _pair_of(stats, rows[k], scales)
        return
    _, bits, value_scale, weight_scale = scales
    for k in range(count):
        own, entry = pointer(stats.doubles, size * rows[k]), pointer(entries, size * k)
        for channel in range(size - 1):
            entry[channel] = np.int64(own[channel] * value_scale)
        entry[size - 1] = (np.int64(own[size - 1] * weight_scale + 0.5) << bits) + 1


@helper
def add_up(rules: Any, entries: Any, count: int, total: Any) -> None:
    if rules.width == 2:
        value = weight = 0
        for k in range(count):
            value, weight = value + entries[2 * k], weight + entries[2 * k + 1]
        _add_pair(total, 0, (value, weight))
    else:
        for k in range(count):
            _add_entry(rules.target == MANY_CLASSES, rules.width, rules.count_bits, entries, k, total)


@inline
def _add_entry(by_class: bool, width: int, bits: int, entries: Any, k: int, sums: Any) -> None:
    if width == 2:
        _add_pair(sums, 0, (entries[2 * k], entries[2 * k + 1]))
    elif by_class:
        sums[entries[2 * k]] += entries[2 * k + 1] >> bits
        sums[width - 1] += entries[2 * k + 1]
    else:
        _sum_of(sums, sums, pointer(entries, width * k), width)


@inline
def _fetch(stats: Any, codes: Any, width: int, size: int, row: int) -> None:
    prefetch(codes, row * width)
    prefetch(codes, row * width + size - 1)
    if stats.are_single:
        prefetch(stats.singles, 2 * row)
    else:
        prefetch(stats.doubles, 2 * row)


@inline
def _add_word(sums: Any, size: int, codes: int, pair: Any) -> None:
    for u in range(size):
        _add_pair(pointer(sums, 2 * PACKED_STRIDE * u), (codes >> 8 * u) & 255, pair)


@inline
def _add_two(sums: Any, size: int, one: Any, pair: Any, other: Any, other_pair: Any) -> None:
    for _ in range(size >> 3):
        codes, other_codes = _eight_codes(one), _eight_codes(other)
        _add_word(sums, 8, codes, pair)
        _add_word(sums, 8, other_codes, other_pair)
        sums, one, other = pointer(sums, 16 * PACKED_STRIDE), pointer(one, 8), pointer(other, 8)
    codes, other_codes = _eight_codes(one), _eight_codes(other)
    for power in range(3):
        part = 4 >> power
        if size & part:
            _add_word(sums, part, codes, pair)
            _add_word(sums, part, other_codes, other_pair)
            sums = pointer(sums, 2 * part * PACKED_STRIDE)
            codes, other_codes = codes >> 8 * part, other_codes >> 8 * part


@inline
def _add_rows(
    stats: Any, scales: Any, rows: Any, count: int, codes: Any, width: int, size: int, sums: Any
) -> None:
    # Two rows at a time are a fifth faster: one's additions fill the waits of the other's.
    for k in range(0, count - 1, 2):
        _fetch(stats, codes, width, size, rows[k + AHEAD])  # past the list's end, this does no harm
        _fetch(stats, codes, width, size, rows[k + AHEAD + 1])
        one, other = pointer(codes, rows[k] * width), pointer(codes, rows[k + 1] * width)
        _add_two(
            sums, size, one, _pair_of(stats, rows[k], scales), other, _pair_of(stats, rows[k + 1], scales)
        )
    if count & 1:
        odd, pair = pointer(codes, rows[count - 1] * width), _pair_of(stats, rows[count - 1], scales)
        for u in range(size):
            _add_pair(sums, PACKED_STRIDE * u + odd[u], pair)


@hot_loop
def add_packed(
    rules: Any,
    growth: Any,
    stats: Any,
    rows: Any,
    count: int,
    by_row: Any,
    width: int,
    units: int,
    histogram: Any,
) -> None:
    """Add rows to the histograms of `units` neighbouring packed units. Most of a large fit is spent here."""
    scales, groups = _scales(rules, growth), (units + GROUP - 1) // GROUP
    for group in range(groups):
        first, last = share_of(units, group, groups)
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


@inline
def _mark(marks: Any, code: int) -> None:
    """Set a bit for the bin, and in the first words, a bit for that bit's word."""
    marks[code >> 12] |= 1 << ((code >> 6) & 63)
    marks[_SUMMARY + (code >> 6)] |= 1 << (code & 63)


@inline
def _narrow_codes(data: Any, column: Any) -> Any:
    codes = pointer(data.narrow, column.place * data.narrow.shape[1])
    return codes, column.decoder >= 0, pointer(data.decoders, (3 * column.decoder + BIN_OF) * 256)


@inline
def _bin_at(stored: Any, row: int) -> Any:
    codes, is_shared, bin_of = stored
    return np.int64(bin_of[codes[row]] if is_shared else codes[row])


@hot_loop
def _add_codes(
    rules: Any, codes: Any, ids: Any, entries: Any, count: int, histogram: Any, marks: Any, marking: bool
) -> None:
    width, bits, by_class = rules.width, rules.count_bits, rules.target == MANY_CLASSES
    for k in range(count):
        code = _bin_at(codes, ids[k])
        _add_entry(by_class, width, bits, entries, k, pointer(histogram, width * code))
        if marking:
            _mark(marks, code)


@hot_loop
def _add_unusual(
    rules: Any, codes: Any, ids: Any, entries: Any, count: int, histogram: Any, total: Any
) -> None:
    """Add only the rows outside the first row's bin, which then gets the rest of the total."""
    width, bits, by_class = rules.width, rules.count_bits, rules.target == MANY_CLASSES
    usual, picked = _bin_at(codes, ids[0]), pointer(stack_ints(_PICKED), 0)
    for start in range(0, count, _PICKED):
        found = 0
        for k in range(start, min(start + _PICKED, count)):
            picked[found] = k
            found += _bin_at(codes, ids[k]) != usual
        for each in range(found):
            k = picked[each]
            _add_entry(by_class, width, bits, entries, k, pointer(histogram, width * _bin_at(codes, ids[k])))
            _add_entry(by_class, width, bits, entries, k, pointer(histogram, width * usual))
    for channel in range(width):
        histogram[width * usual + channel] = total[channel] - histogram[width * usual + channel]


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
    """Add rows to one column's histogram and, if `marking`, note in `marks` each bin touched."""
    if column.wide:
        codes = pointer(data.wide, column.place * data.wide.shape[1])
        _add_codes(rules, (codes, False, codes), ids, entries, count, histogram, marks, marking)
    else:
        _add_codes(rules, _narrow_codes(data, column), ids, entries, count, histogram, marks, marking)


@inline
def add_if_lopsided(
    rules: Any, data: Any, column: Any, ids: Any, entries: Any, count: int, histogram: Any, total: Any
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


@hot_loop
def drain(width: int, bins: int, histogram: Any, marks: Any, marked: bool, sums: Any, codes: Any) -> int:
    """List bin 0 and the occupied bins, with cumulative sums, and clear them. Return how many are listed."""
    for channel in range(width):
        sums[channel], histogram[channel] = histogram[channel], 0
    codes[0], count = 0, 1
    if marked:
        marks[_SUMMARY] &= ~1
        for group in range((bins + 4095) >> 12):
            words, marks[group] = marks[group], 0
            while words:
                word, words = 64 * group + trailing_zeros(words), words & (words - 1)
                bits, marks[_SUMMARY + word] = marks[_SUMMARY + word], 0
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
            own = pointer(histogram, width * codes[k])
            _sum_of(pointer(sums, width * k), pointer(sums, width * (k - 1)), own, width)
            for channel in range(width):
                own[channel] = 0
    return count


@hot_loop
def accumulate(width: int, bins: int, histogram: Any, sums: Any) -> None:
    """Write a histogram's cumulative sums."""
    if width == 2:
        _accumulate_pairs(histogram, bins, sums)
    else:
        for channel in range(width):
            sums[channel] = histogram[channel]
        for b in range(1, bins):
            own = pointer(histogram, width * b)
            _sum_of(pointer(sums, width * b), pointer(sums, width * (b - 1)), own, width)


@inline
def unbundle(column: Any, decoders: Any, bundle: Any, total: Any, running: Any, sums: Any) -> None:
    """Write one column's cumulative sums from its bundle's histogram. Its usual bin has the rest."""
    decoder = pointer(decoders, 3 * 256 * column.decoder)
    by_bin, ends = pointer(decoder, 256 * BY_BIN), pointer(decoder, 256 * ENDS)
    running[0] = running[1] = value = weight = 0
    for k in range(ends[255]):
        value, weight = value + bundle[2 * by_bin[k]], weight + bundle[2 * by_bin[k] + 1]
        running[2 * k + 2], running[2 * k + 3] = value, weight
    for b in range(column.bins):
        reached, after_usual = pointer(running, 2 * ends[b]), b >= column.usual
        sums[2 * b] = reached[0] + (total[0] - value) * after_usual
        sums[2 * b + 1] = reached[1] + (total[1] - weight) * after_usual
