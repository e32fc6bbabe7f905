"""Walk rows down trees of any depth, many walks at a time so that their cache misses overlap."""

from typing import Any

import numpy as np

from ensemblekit.kernels import (
    hot_loop,
    inline,
    kernel,
    parallel,
    pointer,
    prefetch,
    share_of,
    share_out,
    shared,
    stack_ints,
)

_WALKS = 256  # pairs of a row and a tree in flight
_BLOCK = 16_384  # rows that go through one tree before the next, which keeps a large tree in cache


@inline
def in_set(sets: Any, start: int, code: float) -> Any:
    own = pointer(sets, start)
    if not 0 <= code < 32.0 * own[0]:  # a gap fails this too
        return False
    return (own[1 + (int(code) >> 5)] >> (int(code) & 31)) & 1 == 1


@hot_loop
def _descend(
    values: Any, column_step: int, nodes: Any, sets: Any, at: Any, row_start: Any, walks: int
) -> None:
    """Move every walk to its leaf, a level at a time. A branch on the side taken would be mispredicted."""
    live = pointer(stack_ints(_WALKS), 0)
    for k in range(walks):
        live[k] = k
    while walks:
        kept: Any = 0
        for k in range(walks):
            walk = live[k]
            here = at[walk]
            node = nodes[np.uint64(here)]
            inner = ~(np.int64(node.feature) >> 63)  # all ones, or in a leaf zero
            value = values[row_start[walk] + (node.feature & inner) * column_step]
            right = np.int64(value > node.threshold)
            if node.categories >= 0:
                right = 1 - in_set(sets, node.categories, value)
            elif value != value:
                right = 1 - node.gaps_left
            at[walk] = here = here + ((node.left + right) & inner)
            prefetch(nodes, here)
            live[kept] = walk
            kept -= inner
        walks = kept


@shared
def _walk_share(
    share: int,
    shares: int,
    values: Any,
    rows: Any,
    row_step: int,
    column_step: int,
    nodes: Any,
    sets: Any,
    roots: Any,
    first_output: Any,
    leaf_values: Any,
    base: Any,
    out: Any,
) -> None:
    at, row_start = pointer(stack_ints(_WALKS), 0), pointer(stack_ints(_WALKS), 0)
    start, end = share_of(len(out), share, shares)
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
                _descend(pointer(values, 0), column_step, nodes, sets, at, row_start, trees * count)
                for t in range(trees):
                    output = np.uint64(first_output[first_tree + t])
                    for i in range(np.uint64(count)):
                        leaf = np.uint64(at[np.uint64(t * count) + i])
                        if leaf_values.shape[1] == 1:
                            out[np.uint64(first) + i, output] += leaf_values[leaf, 0]
                        else:
                            for k in range(np.uint64(leaf_values.shape[1])):
                                out[np.uint64(first) + i, output + k] += leaf_values[leaf, k]


@kernel
def walk(
    board: Any,
    shares: int,
    values: Any,
    rows: Any,
    row_step: int,
    column_step: int,
    nodes: Any,
    sets: Any,
    roots: Any,
    first_output: Any,
    leaf_values: Any,
    base: Any,
    out: Any,
) -> None:
    """Write each row's sum of leaves. The arguments come one by one, which is fastest for a single row."""
    table, trees = (
        (values, rows, row_step, column_step),
        (nodes, sets, roots, first_output, leaf_values, base),
    )
    share_out(board, shares, _walk_share(table + trees + (out,)))


@parallel
def add_leaf_values(
    share: int,
    shares: int,
    scores: Any,
    leaves: Any,
    values: Any,
    weight: float,
    roots: Any,
    first_output: Any,
) -> None:
    start, end = share_of(scores.shape[1], share, shares)
    width = values.shape[1]
    for tree in range(len(leaves)):
        leaf = pointer(leaves[tree], 0)
        for k in range(width):
            output, own = pointer(scores[first_output[tree] + k], 0), pointer(values, roots[tree] * width + k)
            for i in range(start, end):
                output[i] += own[leaf[i] * width] * weight
