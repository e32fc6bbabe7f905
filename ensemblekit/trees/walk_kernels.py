"""Walk rows down trees of any depth, many walks at a time so that their cache misses overlap."""

from typing import Any

import numpy as np

from ensemblekit.kernels import (
    hot_loop,
    inline,
    kernel,
    parallel,
    pointer,
    portion_of,
    prefetch,
    share_out,
    shared,
    stack_ints,
)

_WALKS = 256  # pairs of a row and a tree in flight
_LEVELS = 4  # steps between looks at which walks have ended
_BLOCK = 16_384  # rows that go through one tree before the next, which keeps a large tree in cache
# A node as a walk wants it. A leaf leads to itself, and a split on categories has NaN for a threshold.
FORK = np.dtype([("threshold", np.float64), ("feature", np.uint32), ("left", np.uint32)])


@inline
def in_set(sets: Any, start: int, code: float) -> Any:
    own = pointer(sets, start)
    if not 0 <= code < 32.0 * own[0]:  # a missing value fails this too
        return False
    return (own[1 + (int(code) >> 5)] >> (int(code) & 31)) & 1 == 1


@kernel
def write_forks(nodes: Any, forks: Any) -> None:
    for k in range(len(nodes)):
        node, fork = nodes[k], forks[k]
        threshold = node.threshold if node.categories < 0 else np.nan
        fork.threshold = np.inf if node.feature < 0 else threshold
        fork.feature, fork.left = max(node.feature, 0), k + node.left * (node.feature >= 0)


@inline
def _goes_right(node: Any, sets: Any, value: float) -> Any:
    """Decide what a threshold cannot: for a missing value, or among categories."""
    if node.feature < 0:
        return 0
    return 1 - in_set(sets, node.categories, value) if node.categories >= 0 else 1 - node.gaps_left


@hot_loop
def _descend(
    values: Any, column_step: int, forks: Any, nodes: Any, sets: Any, ends: Any, row_start: Any, walks: int
) -> None:
    """Move each walk in `ends` from its root to its leaf, with no branch on the side taken."""
    live, at = pointer(stack_ints(_WALKS), 0), pointer(stack_ints(_WALKS), 0)
    for k in range(walks):
        live[k], at[k] = k, ends[k]
    while walks:
        for _ in range(_LEVELS):
            for k in range(walks):
                here = np.uint64(at[k])
                fork = forks[here]
                value = values[row_start[k] + fork.feature * column_step]
                right = np.int64(value > fork.threshold)
                if np.isnan(value) | np.isnan(fork.threshold):
                    right = _goes_right(nodes[here], sets, value)
                at[k] = child = fork.left + right
                prefetch(forks, child)
        kept: Any = 0
        for k in range(walks):
            place, walk = at[k], live[k]
            ends[walk], live[kept], at[kept], row_start[kept] = place, walk, place, row_start[k]
            kept += forks[np.uint64(place)].left != place
        walks = kept


@inline
def _add_ends(out: Any, outputs: int, leaf_values: Any, weight: float, ends: Any, count: int) -> None:
    values, width = pointer(leaf_values, 0), leaf_values.shape[1]
    if width > 2:
        _add_wide_ends(out, outputs, values, width, weight, ends, count)
        return
    for k in range(width):
        for i in range(count):
            out[i * outputs + k] += values[ends[i] * width + k] * weight


@hot_loop
def _add_wide_ends(
    out: Any, outputs: int, values: Any, width: int, weight: float, ends: Any, count: int
) -> None:
    for i in range(count):
        for k in range(0, width, 8):
            prefetch(values, ends[min(i + 8, count - 1)] * width + k)
        own, leaf = pointer(out, i * outputs), pointer(values, ends[i] * width)
        for k in range(width):
            own[k] += leaf[k] * weight


@shared
def _walk_share(
    portion: int,
    portions: int,
    values: Any,
    rows: Any,
    row_step: int,
    column_step: int,
    forks: Any,
    nodes: Any,
    sets: Any,
    roots: Any,
    first_output: Any,
    leaf_values: Any,
    base: Any,
    weight: float,
    out: Any,
) -> None:
    at, row_start = pointer(stack_ints(_WALKS), 0), pointer(stack_ints(_WALKS), 0)
    start, end = portion_of(len(out), portion, portions)
    for i in range(start, end):
        for k in range(len(base)):
            out[i, k] = base[k]
    for block in range(start, end, _BLOCK):
        block_end = min(block + _BLOCK, end)
        together = max(1, _WALKS // (block_end - block))  # with few rows, walk several trees at once
        for first_tree in range(0, len(first_output), together):
            trees = min(together, len(first_output) - first_tree)
            for first in range(block, block_end, _WALKS):
                count = min(_WALKS, block_end - first)
                for t in range(trees):
                    for i in range(np.uint64(count)):
                        row, walk = np.int64(i) + first, np.uint64(t * count) + i
                        at[walk] = roots[first_tree + t]
                        row_start[walk] = (rows[np.uint64(row)] if len(rows) else row) * row_step
                _descend(pointer(values, 0), column_step, forks, nodes, sets, at, row_start, trees * count)
                for t in range(trees):
                    own = pointer(out, first * out.shape[1] + first_output[first_tree + t])
                    _add_ends(own, out.shape[1], leaf_values, weight, pointer(at, t * count), count)


@kernel
def walk(
    board: Any,
    portions: int,
    values: Any,
    rows: Any,
    row_step: int,
    column_step: int,
    forks: Any,
    nodes: Any,
    sets: Any,
    roots: Any,
    first_output: Any,
    leaf_values: Any,
    base: Any,
    weight: float,
    out: Any,
) -> None:
    """Set `out` to `base`, unless that is empty, and add `weight` times each row's leaves.

    The arguments come one by one, which is fastest for a single row.
    """
    table, trees = (
        (values, rows, row_step, column_step),
        (forks, nodes, sets, roots, first_output, leaf_values, base),
    )
    share_out(board, portions, _walk_share(table + trees + (weight, out)))


@parallel
def add_leaf_values(
    portion: int,
    portions: int,
    scores: Any,
    leaves: Any,
    values: Any,
    weight: float,
    roots: Any,
    first_output: Any,
) -> None:
    start, end = portion_of(scores.shape[1], portion, portions)
    width = values.shape[1]
    for tree in range(len(leaves)):
        leaf = pointer(leaves[tree], 0)
        for k in range(width):
            output, own = pointer(scores[first_output[tree] + k], 0), pointer(values, roots[tree] * width + k)
            for i in range(start, end):
                output[i] += own[leaf[i] * width] * weight
