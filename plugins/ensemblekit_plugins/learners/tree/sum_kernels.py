"""Arithmetic on sets of sums, in vectors: a pair at a time, or four channels at a time."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from ensemblekit.kernels import helper, hot_loop, in_every_lane, inline, instruction, pointer
from ensemblekit_plugins.learners.tree.arguments import (
    Entries,
    Growth,
    RowList,
    Rules,
    Scales,
    Sums,
)
from ensemblekit_plugins.learners.tree.layout_kernels import GRADIENTS, MANY_CLASSES, Stats

_PAIR, _LANE = ir.VectorType(ir.IntType(64), 2), ir.IntType(32)


def _vector(builder: Any, first: Any, second: Any) -> Any:
    empty = ir.VectorType(first.type, 2)(ir.Undefined)
    return builder.insert_element(builder.insert_element(empty, first, _LANE(0)), second, _LANE(1))


@instruction(lambda sums, *_: types.void(sums, types.int64, types.UniTuple(types.int64, 2)))
def add_pair(builder: Any, sums: Any, index: Any, pair: Any) -> None:
    """Add to one of an array of pairs of sums, with one 128-bit instruction."""
    place = builder.gep(builder.bitcast(sums, _PAIR.as_pointer()), [index])
    added = _vector(builder, *cgutils.unpack_tuple(builder, pair))
    builder.store(builder.add(builder.load(place, align=8), added), place, align=8)


@instruction(lambda histogram, bins, sums: types.void(histogram, types.int64, sums))
def accumulate_pairs(builder: Any, histogram: Any, bins: Any, sums: Any) -> None:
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


def load_four(builder: Any, data: Any) -> Any:
    return builder.load(builder.bitcast(data, ir.VectorType(data.type.pointee, 4).as_pointer()), align=8)


def _store(builder: Any, vector: Any, out: Any) -> None:
    builder.store(vector, builder.bitcast(out, vector.type.as_pointer()), align=8)


@instruction(lambda *given: types.void(*given))
def sum_of_fours(builder: Any, out: Any, first: Any, second: Any) -> None:
    _store(builder, builder.add(load_four(builder, first), load_four(builder, second)), out)


@instruction(lambda *given: types.void(*given))
def clear_four(builder: Any, out: Any) -> None:
    _store(builder, ir.VectorType(ir.IntType(64), 4)(None), out)


@instruction(lambda out, values, _: types.void(out, values, types.float64))
def _scale_four(builder: Any, out: Any, values: Any, scale: Any) -> None:
    scaled = builder.fmul(load_four(builder, values), in_every_lane(builder, scale, 4))
    _store(builder, builder.fptosi(scaled, ir.VectorType(ir.IntType(64), 4)), out)


@inline
def sum_of(out: Sums, first: Sums, second: Sums, width: int) -> None:
    """A plain loop would be vectorised for long runs, and take a few dozen channels one by one."""
    for channel in range(0, width, 4):
        sum_of_fours(pointer(out, channel), pointer(first, channel), pointer(second, channel))


@inline
def entry_size(rules: Rules) -> Any:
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
def scales_of(rules: Rules, growth: Growth) -> Any:
    """Return what `pair_of` needs as plain numbers, which a loop can keep in registers."""
    per_weight = growth.value_scale / growth.weight_scale
    value_scale = -growth.value_scale if rules.target == GRADIENTS else per_weight
    return rules.target, rules.count_bits, value_scale, growth.weight_scale


@inline
def pair_of(stats: Stats, row: int, scales: Scales) -> Any:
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
def gather(rules: Rules, growth: Growth, stats: Stats, rows: RowList, count: int, entries: Entries) -> None:
    """Copy rows' stats, in the units of the sums, to where they lie together."""
    size, scales = entry_size(rules), scales_of(rules, growth)
    if size == 2:
        for k in range(count):
            entries[2 * k], entries[2 * k + 1] = pair_of(stats, rows[k], scales)
        return
    _, bits, value_scale, weight_scale = scales
    for k in range(count):
        own, entry = pointer(stats.doubles, size * rows[k]), pointer(entries, size * k)
        for channel in range(0, size, 4):
            _scale_four(pointer(entry, channel), pointer(own, channel), value_scale)
        entry[size - 1] = (np.int64(own[size - 1] * weight_scale + 0.5) << bits) + 1


@helper
def add_up(rules: Rules, entries: Entries, count: int, total: Sums) -> None:
    if rules.width == 2:
        value = weight = 0
        for k in range(count):
            value, weight = value + entries[2 * k], weight + entries[2 * k + 1]
        add_pair(total, 0, (value, weight))
    else:
        for k in range(count):
            add_entry(rules.target == MANY_CLASSES, rules.width, rules.count_bits, entries, k, total)


@inline
def add_entry(by_class: bool, width: int, bits: int, entries: Entries, k: int, sums: Sums) -> None:
    if width == 2:
        add_pair(sums, 0, (entries[2 * k], entries[2 * k + 1]))
    elif by_class:
        sums[entries[2 * k]] += entries[2 * k + 1] >> bits
        sums[width - 1] += entries[2 * k + 1]
    else:
        sum_of(sums, sums, pointer(entries, width * k), width)
