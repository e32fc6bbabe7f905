"""Load a tree's rows, and choose the scales of its sums."""

import math

import numpy as np

from ensemblekit.kernels import (
    helper,
    inline,
    pointer,
    portion_of,
    reduction,
    set_bits,
    share_out,
    shared,
)
from ensemblekit_plugins.learners.tree.arguments import (
    Bits,
    FloatPointer,
    Growth,
    RowList,
    Rules,
)
from ensemblekit_plugins.learners.tree.layout_kernels import GRADIENTS, NUMBERS, Source, Work, copy, fill

CHUNK = 2048  # rows summed together when scales are chosen; fixed, so that the sums do not depend on threads


@reduction
def _measure_values(
    values: FloatPointer, weights: FloatPointer, step: int, count: int, centre: float, measured: FloatPointer
) -> None:
    size = weight = moment = 0.0
    for k in range(count):
        distance = abs(values[k] - centre)
        size, weight, moment = (
            size + distance,
            weight + weights[step * k],
            moment + distance * weights[step * k],
        )
    measured[0], measured[1], measured[2] = size, weight, moment


@reduction
def _measure_gradients(pairs: FloatPointer, count: int, outputs: int, measured: FloatPointer) -> None:
    size = weight = moment = 0.0
    for k in range(count):
        gradient = np.float64(pairs[2 * k])
        size, weight, moment = size + abs(gradient), weight + pairs[2 * k + 1], moment + gradient * gradient
    measured[0], measured[1], measured[2] = (
        measured[0] + size,
        measured[1] + weight / outputs,
        measured[2] + moment,
    )


@helper
def _load_gradients(
    pairs: FloatPointer,
    stride: int,
    rules: Rules,
    rows: RowList,
    count: int,
    measured: FloatPointer,
    stats: FloatPointer,
    in_place: bool,
) -> None:
    """Several outputs share one weight: the mean of their Hessians."""
    outputs, width = rules.outputs, rules.width
    measured[0] = measured[1] = measured[2] = 0.0
    for channel in range(outputs):
        _measure_gradients(pointer(pairs, channel * stride), count, outputs, measured)
    if outputs == 1:
        for k in range(0 if in_place else count):
            stats[2 * rows[k]], stats[2 * rows[k] + 1] = pairs[2 * k], pairs[2 * k + 1]
        return
    for k in range(count):
        row, weight = pointer(stats, width * rows[k]), 0.0
        for channel in range(outputs):
            row[channel], weight = (
                pairs[channel * stride + 2 * k],
                weight + pairs[channel * stride + 2 * k + 1],
            )
        row[width - 1] = weight / outputs


@helper
def _mark_present(rows: RowList, count: int, present: Bits) -> None:
    word, bits = rows[0] >> 6, 0
    for k in range(count):
        if rows[k] >> 6 != word:
            set_bits(present, word, bits)
            word, bits = rows[k] >> 6, 0
        bits |= 1 << (rows[k] & 63)
    set_bits(present, word, bits)


@shared
def _load_shard(
    shard: int, shards: int, rules: Rules, source: Source, output: int, work: Work, in_place: bool
) -> None:
    """List a shard's rows, measure their stats, and unless they are already `in_place`, lay those out."""
    count, stats = source.size, work.stats.doubles
    first_chunk, last_chunk = portion_of((count + CHUNK - 1) // CHUNK, shard, shards)
    work.spans[shard, 0, 0], work.spans[shard, 0, 1] = first_chunk * CHUNK, min(last_chunk * CHUNK, count)
    for chunk in range(first_chunk, last_chunk):
        start, length = chunk * CHUNK, min(CHUNK, count - chunk * CHUNK)
        rows, measured = pointer(work.rows, start), pointer(work.measured, 3 * chunk)
        if len(source.ids):
            copy(pointer(source.ids, start), rows, length)
            if rules.masked:
                _mark_present(rows, length, work.present)
        else:
            for k in range(length):
                rows[k] = start + k
        if rules.target == GRADIENTS:
            first, rest = (
                2 * (output * count + start),
                (2 * count, rules, rows, length, measured, stats, in_place),
            )
            if len(source.singles):
                _load_gradients(pointer(source.singles, first), *rest)
            else:
                _load_gradients(pointer(source.values, first), *rest)
        else:
            step, centre = np.int64(len(source.weights) == count), rules.centre
            values, weights = pointer(source.values, start), pointer(source.weights, start * step)
            _measure_values(values, weights, step, length, centre, measured)
            for k in range(length):
                stats[2 * rows[k]], stats[2 * rows[k] + 1] = values[k] - centre, weights[step * k]


@inline
def _scale_for(total: float, bits: int) -> float:
    """Return the greatest power of two that keeps `total` below 2^bits. Multiplying by it is exact."""
    return math.ldexp(1.0, min(bits - math.frexp(total)[1], 900))


@helper
def load(rules: Rules, growth: Growth, source: Source, output: int, work: Work, in_place: bool) -> bool:
    """Prepare the rows, and choose the finest scales at which no sum overflows. Say if all are finite."""
    if rules.masked:
        fill(pointer(work.present, 0), len(work.present), 0 if len(source.ids) else -1)
        if source.size & 63 and not len(source.ids):
            work.present[source.size >> 6] = (1 << (source.size & 63)) - 1
    share_out(work.board, growth.shards, _load_shard((rules, source, output, work, in_place)))
    size = weight = moment = 0.0
    for chunk in range((source.size + CHUNK - 1) // CHUNK):
        measured = pointer(work.measured, 3 * chunk)
        size, weight, moment = size + measured[0], weight + measured[1], moment + measured[2]
    growth.weight_scale = growth.value_scale = _scale_for(weight, min(62 - rules.count_bits, 51))
    growth.l2, growth.min_weight, growth.noise = 0.0, 1.0, 0.0
    if rules.target == GRADIENTS:
        growth.value_scale, growth.l2 = _scale_for(size, 61), rules.l2 * growth.weight_scale
        growth.min_weight = max(rules.min_weight * growth.weight_scale, 1.0)
        growth.noise = (
            min(moment * growth.value_scale, 1e150) * growth.value_scale / (weight * growth.weight_scale + 1)
        )
    elif rules.target == NUMBERS:  # rounding may add one unit to each row's weight
        growth.value_scale = _scale_for(moment + size / growth.weight_scale, 61)
    return size + weight + (moment if rules.target == NUMBERS else 0.0) < np.inf
