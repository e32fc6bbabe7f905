"""What each candidate split of a node would gain, in the units of the sums.

A split sends sums `a` with weight `x` left, and `b` with weight `y` right. Squared error falls by
a^2/x + b^2/y - (a+b)^2/(x+y), which is computed as (ay - bx)^2 / (xy(x+y)): the same, but with no
cancellation when the node's mean is large.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from ensemblekit.kernels import cpu_has, helper, hot_loop, in_every_lane, inline, instruction, pointer
from ensemblekit_plugins.learners.tree.arguments import (
    Growth,
    Histogram,
    IntPointer,
    Node,
    Rules,
    Sums,
)
from ensemblekit_plugins.learners.tree.layout_kernels import ENTROPY, SQUARED, rows_in, weight_in
from ensemblekit_plugins.learners.tree.sum_kernels import load_four

NO_GAIN = -1.0
_RUN = 16  # candidates that the vectorised loop takes at once


def _as_floats(builder: Any, whole: Any, is_small: bool = False) -> Any:
    """Convert a whole number, or a vector of them. A small one is from 0 to 2^52.

    Only AVX-512 does that in vectors. Elsewhere, each half is placed in the low bits of a large float.
    """
    lanes = getattr(whole.type, "count", None)
    real = ir.VectorType(ir.DoubleType(), lanes) if lanes else ir.DoubleType()
    if cpu_has("avx512dq"):
        return builder.sitofp(whole, real)

    def constant(kind: Any, value: float) -> Any:
        return kind([value] * lanes if lanes else value)

    low = whole if is_small else builder.and_(whole, constant(whole.type, 2**32 - 1))
    low = builder.bitcast(builder.or_(low, constant(whole.type, 0x4330000000000000)), real)
    if is_small:
        return builder.fsub(low, constant(real, 2.0**52))
    high = builder.xor(
        builder.lshr(whole, constant(whole.type, 32)), constant(whole.type, 0x4530000080000000)
    )
    return builder.fadd(
        builder.fsub(builder.bitcast(high, real), constant(real, 2.0**84 + 2.0**63 + 2.0**52)), low
    )


@instruction(lambda _: types.float64(types.int64))
def _small_float(builder: Any, whole: Any) -> Any:
    return _as_floats(builder, whole, is_small=True)


_large_float = instruction(lambda _: types.float64(types.int64))(_as_floats)


@inline
def _worth_rating(rules: Rules, total: Sums, sums: Histogram, without: Sums, count: int) -> tuple[int, int]:
    """Return whole runs of candidates, if possible, outside which one side has too few rows."""
    fewest = rows_in(rules, without) + rules.min_leaf
    most, first, length = rows_in(rules, without) + rows_in(rules, total) - rules.min_leaf, 0, _RUN
    for k in range(_RUN - 1, count - 1, _RUN):
        rows = sums[2 * k + 1] & ((1 << rules.count_bits) - 1)
        first, length = first + _RUN * (rows < fewest), length + _RUN * (fewest <= rows) * (rows <= most)
    length = min(length, count)
    return min(first, count - length), length


@hot_loop
def _pair_gains(
    rules: Rules,
    growth: Growth,
    total: Sums,
    sums: Histogram,
    without: Sums,
    count: int,
    l2: float,
    gains: IntPointer,
) -> Any:
    """The usual case, with no branch: one output, squared error, and no constraint."""
    bits, mask = np.uint64(rules.count_bits), (1 << rules.count_bits) - 1
    value, weight = _large_float(total[0]), float(weight_in(rules, total)) + 2 * l2
    fewest, lightest = rules.min_leaf, growth.min_weight + l2
    spare = np.uint64(max(rows_in(rules, total) - 2 * fewest, 0))
    less_value, less_weight, top = without[0], without[1], np.float64(NO_GAIN).view(np.int64)
    for k in range(count):
        packed = sums[2 * k + 1] - less_weight
        a, x = _large_float(sums[2 * k] - less_value), _small_float(np.int64(np.uint64(packed) >> bits)) + l2
        y = weight - x
        gap = a * y - (value - a) * x
        allowed = (np.uint64((packed & mask) - fewest) <= spare) & (min(x, y) >= lightest)
        gain = gap * gap / (x * y)
        gains[k] = np.float64(gain if allowed else NO_GAIN).view(np.int64)
        top = max(top, gains[k])  # gains order as their bits do, and a maximum of whole numbers vectorises
    return top


@instruction(
    lambda width, total, left, without, *_: types.float64(
        types.int64, total, left, without, types.float64, types.float64
    )
)
def _gaps_squared(builder: Any, width: Any, total: Any, left: Any, without: Any, x: Any, y: Any) -> Any:
    """Return the sum, over all channels but the last, of (ay - bx)^2, where a is `left` less `without`."""
    floats, lanes = ir.VectorType(x.type, 4), ir.VectorType(width.type, 4)
    summed, outputs = cgutils.alloca_once_value(builder, floats(None)), builder.sub(width, width.type(1))
    with cgutils.for_range_slice(builder, width.type(0), width, width.type(4)) as (first, _):
        whole, a, less = (load_four(builder, builder.gep(each, [first])) for each in (total, left, without))
        a = builder.sub(a, less)
        sides = (a, y), (builder.sub(whole, a), x)
        gap = builder.fsub(
            *(
                builder.fmul(_as_floats(builder, side), in_every_lane(builder, weight, 4))
                for side, weight in sides
            )
        )
        is_output = builder.icmp_signed(
            "<", lanes([0, 1, 2, 3]), in_every_lane(builder, builder.sub(outputs, first), 4)
        )
        builder.store(
            builder.fadd(
                builder.load(summed), builder.select(is_output, builder.fmul(gap, gap), floats(None))
            ),
            summed,
        )
    p, q, r, s = (builder.extract_element(builder.load(summed), width.type(k)) for k in range(4))
    return builder.fadd(builder.fadd(p, r), builder.fadd(q, s))


@inline
def _x_log_share(part: float, whole: float) -> float:
    return part * math.log(part / whole) if part > 0 else 0.0


@helper
def _class_gain(rules: Rules, total: Sums, left: Sums, without: Sums, x: float, y: float) -> float:
    """The fall in entropy or in weighted error. With two classes, the first has what the second lacks."""
    gain = most_left = most_right = most = 0.0
    for k in range(max(rules.outputs, 2)):
        channel = min(k, rules.outputs - 1)
        a, b = (
            float(left[channel] - without[channel]),
            float(total[channel] - left[channel] + without[channel]),
        )
        if k > channel:
            a, b = x - a, y - b
        if rules.criterion == ENTROPY:
            gain += _x_log_share(a, x) + _x_log_share(b, y) - _x_log_share(a + b, x + y)
        most_left, most_right, most = max(most_left, a), max(most_right, b), max(most, a + b)
    return max(gain, 0.0) if rules.criterion == ENTROPY else most_left + most_right - most


@inline
def bounded_mean(node: Node, value: float, weight: float) -> Any:
    return min(max(value / weight, node.lower), node.upper)


@inline
def _bounded_gain(node: Node, direction: int, a: float, b: float, x: float, y: float, l2: float) -> float:
    """The fall in squared error when each side's value is held within the node's bounds."""
    left, right, whole = (
        bounded_mean(node, a, x),
        bounded_mean(node, b, y),
        bounded_mean(node, a + b, x + y - l2),
    )
    gain = (
        left * (2 * a - left * x) + right * (2 * b - right * y) - whole * (2 * (a + b) - whole * (x + y - l2))
    )
    return gain if gain > 0 and (right - left) * direction >= 0 else NO_GAIN


@helper
def best_gain(
    rules: Rules,
    growth: Growth,
    node: Node,
    total: Sums,
    sums: Histogram,
    without: Sums,
    count: int,
    direction: int,
    l2: float,
    gains: IntPointer,
    least: float,
) -> tuple[float, int]:
    """Rate `count` candidates, whose left sums are `sums` less `without`.

    Return the greatest gain and, unless that is below `least`, the first candidate that reaches it.
    """
    width, weight, first = rules.width, float(weight_in(rules, total)), 0
    bounded = direction != 0 or node.lower > -np.inf or node.upper < np.inf
    if width == 2 and rules.criterion == SQUARED and not bounded:
        first, count = _worth_rating(rules, total, sums, without, count)
        top = _pair_gains(rules, growth, total, pointer(sums, 2 * first), without, count, l2, gains)
    else:
        top, previous = np.float64(NO_GAIN).view(np.int64), 0
        for k in range(count):
            left = pointer(sums, width * k)
            rows, gain = rows_in(rules, left) - rows_in(rules, without), NO_GAIN
            x = float(weight_in(rules, left) - weight_in(rules, without))
            y = weight - x
            if (
                rows > previous
                and min(rows, rows_in(rules, total) - rows) >= rules.min_leaf
                and min(x, y) >= growth.min_weight
            ):
                x, y = x + l2, y + l2
                if bounded:
                    a = left[0] - without[0]
                    gain = _bounded_gain(node, direction, float(a), float(total[0] - a), x, y, l2)
                elif rules.criterion == SQUARED:
                    gain = _gaps_squared(width, total, left, without, x, y) / (x * y)
                else:
                    gain = _class_gain(rules, total, left, without, x, y)
            gains[k], previous = np.float64(gain).view(np.int64), rows
            top = max(top, gains[k])
    gain = np.int64(top).view(np.float64)
    if gain >= 0 and rules.criterion == SQUARED and not bounded:
        gain /= weight + 2 * l2
        if l2 > 0:  # two leaves pay the penalty where one did
            for k in range(rules.outputs):
                gain -= float(total[k]) ** 2 * (1 / (weight + growth.l2) - 1 / (weight + 2 * l2))
    chosen = count
    for k in range(0 if gain < least else count):  # with no early way out, this vectorises
        chosen = min(chosen, k if gains[k] == top else count)
    return gain, first + chosen
