"""Passes over a tree's rows: loading them, dividing them between children, and naming their leaves."""

import math
from typing import Any

import numpy as np

from ensemblekit.kernels import (
    follow,
    helper,
    hot_loop,
    inline,
    pointer,
    reduction,
    share_of,
    share_out,
    shared,
)
from ensemblekit_plugins.learners.tree.layout_kernels import GRADIENTS, NUMBERS, copy, spare_rows

CHUNK = 2048  # rows summed together when scales are chosen; fixed, so that the sums do not depend on threads


@reduction
def _measure_values(values: Any, weights: Any, step: int, count: int, centre: float, measured: Any) -> None:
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
def _measure_gradients(pairs: Any, count: int, outputs: int, measured: Any) -> None:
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
    pairs: Any, stride: int, outputs: int, rows: Any, count: int, measured: Any, stats: Any, in_place: bool
) -> None:
    """Several outputs share one weight: the mean of their Hessians."""
    measured[0] = measured[1] = measured[2] = 0.0
    for channel in range(outputs):
        own = pointer(pairs, channel * stride)
        _measure_gradients(own, count, outputs, measured)
        for k in range(0 if in_place else count):
            row = pointer(stats, (outputs + 1) * rows[k])
            row[channel] = own[2 * k]
            row[outputs] = (row[outputs] if channel else 0.0) + own[2 * k + 1] / outputs


@shared
def _load_shard(
    shard: int, shards: int, rules: Any, source: Any, output: int, work: Any, in_place: bool
) -> None:
    """List a shard's rows, measure their stats, and unless they are already `in_place`, lay those out."""
    count, stats = source.size, work.stats.doubles
    first_chunk, last_chunk = share_of((count + CHUNK - 1) // CHUNK, shard, shards)
    work.spans[shard, 0, 0], work.spans[shard, 0, 1] = first_chunk * CHUNK, min(last_chunk * CHUNK, count)
    for chunk in range(first_chunk, last_chunk):
        start, length = chunk * CHUNK, min(CHUNK, count - chunk * CHUNK)
        rows, measured = pointer(work.rows, start), pointer(work.measured, 3 * chunk)
        if len(source.ids):
            copy(pointer(source.ids, start), rows, length)
        else:
            for k in range(length):
                rows[k] = start + k
        if rules.target == GRADIENTS:
            first, rest = (
                2 * (output * count + start),
                (2 * count, rules.width - 1, rows, length, measured, stats, in_place),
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
def load(rules: Any, growth: Any, source: Any, output: int, work: Any, in_place: bool) -> bool:
    """Prepare the rows, and choose the finest scales at which no sum overflows. Say if all are finite."""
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


@hot_loop
def _divide(
    codes: Any, node: Any, categories: Any, categorical: bool, rows: Any, spare: Any, count: int
) -> int:
    """Move the rows that go left to the front, keeping both sides in order. Return how many they are."""
    lowest, kept, moved = 1 - node.gaps_left, 0, 0
    span = np.uint64(node.cut - lowest)
    for k in range(count):
        row = rows[k]
        code: Any = np.int64(codes[row])
        if categorical:
            goes_left = (categories[max(code - 1, 0) >> 5] >> ((code - 1) & 31)) & (code > 0)
        else:
            goes_left = np.int64(np.uint64(code - lowest) <= span)
        rows[kept] = spare[moved] = row  # both, since a branch here would be mispredicted half the time
        kept, moved = kept + goes_left, moved + 1 - goes_left
    copy(spare, pointer(rows, kept), moved)
    return kept


@shared
def divide_shards(share: int, shares: int, context: Any, index: int) -> None:
    _, data, tree, work = follow(context)
    node = tree.nodes[index]
    column, categories = data.columns[node.column], pointer(tree.sets, index * tree.sets.shape[1])
    place, categorical = column.place * data.narrow.shape[1], column.categorical != 0
    for shard in range(*share_of(tree.growth.shards, share, shares)):
        spans = work.spans[shard]
        start, end = spans[index, 0], spans[index, 1]
        rows, spare = pointer(work.rows, start), spare_rows(work, spans[0, 0])
        if column.wide:
            middle = start + _divide(
                pointer(data.wide, place), node, categories, categorical, rows, spare, end - start
            )
        else:
            middle = start + _divide(
                pointer(data.narrow, place), node, categories, categorical, rows, spare, end - start
            )
        spans[node.left, 0], spans[node.left, 1] = start, middle
        spans[node.left + 1, 0], spans[node.left + 1, 1] = middle, end


@helper
def _write_leaves(tree: Any, work: Any, shard: int, ids: Any, by_id: Any, leaves: Any) -> None:
    spans, rows = work.spans[shard], pointer(work.rows, 0)
    for node in range(tree.growth.nodes):
        if tree.nodes[node].left == 0:
            for k in range(spans[node, 0], spans[node, 1]):
                by_id[rows[k]] = node
    if len(ids):
        for k in range(spans[0, 0], spans[0, 1]):
            leaves[k] = by_id[pointer(ids, 0)[k]]


@shared
def name_leaves(shard: int, shards: int, source: Any, tree: Any, work: Any, output: int, leaves: Any) -> None:
    """Write each row's leaf, in bytes if `leaves[0]` has room for them, since those stay in cache."""
    ids, start = source.ids, output * source.size
    if leaves[0].size:
        small = pointer(leaves[0], start)
        _write_leaves(tree, work, shard, ids, pointer(work.small_leaves, 0) if len(ids) else small, small)
    else:
        large = pointer(leaves[1], start)
        _write_leaves(tree, work, shard, ids, pointer(work.large_leaves, 0) if len(ids) else large, large)
