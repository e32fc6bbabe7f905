"""Grow trees: take the next node from the frontier, split it, and search its children."""

from typing import Any

import numpy as np

from ensemblekit.kernels import (
    follow,
    helper,
    inline,
    kernel,
    pointer,
    reference,
    share_out,
    shared,
    stack_ints,
    take_next,
)
from ensemblekit_plugins.learners.tree.divide_kernels import divide_shards, list_shards, name_leaves
from ensemblekit_plugins.learners.tree.gain_kernels import NO_GAIN, bounded_mean
from ensemblekit_plugins.learners.tree.layout_kernels import (
    DRAWN,
    FREE,
    FRONTIER,
    GRADIENTS,
    NUMBERS,
    ORDER,
    Grown,
    Stats,
    Work,
    copy,
    fill,
    mix,
    rows_in,
    weight_in,
)
from ensemblekit_plugins.learners.tree.load_kernels import load
from ensemblekit_plugins.learners.tree.search_kernels import search_by_histogram, search_directly
from ensemblekit_plugins.learners.tree.sum_kernels import add_up, gather

_SHARD = 8192  # the fewest rows that are worth a thread's dividing them


@inline
def _sooner(rules: Any, nodes: Any, first: int, second: int) -> Any:
    """With a limit on leaves, the greatest gain goes first. Otherwise the newest, which is in cache."""
    if not rules.best_first:
        return first > second
    return nodes[first].gain > nodes[second].gain or (
        nodes[first].gain == nodes[second].gain and first < second
    )


@inline
def _push(rules: Any, nodes: Any, heap: Any, size: int, node: int) -> None:
    while size and _sooner(rules, nodes, node, heap[(size - 1) >> 1]):
        heap[size], size = heap[(size - 1) >> 1], (size - 1) >> 1
    heap[size] = node


@inline
def _pop(rules: Any, nodes: Any, heap: Any, size: int) -> Any:
    """Remove and return the top of a heap that then has `size` nodes."""
    top, last, at = heap[0], heap[size], 0
    while 2 * at + 1 < size:
        child = 2 * at + 1
        child += child + 1 < size and _sooner(rules, nodes, heap[child + 1], heap[child])
        if not _sooner(rules, nodes, heap[child], last):
            break
        heap[at], at = heap[child], child
    heap[at] = last
    return top


@helper
def _is_pure(rules: Any, sums: Any, spans: Any, shards: int, node: int, rows: Any, stats: Any) -> bool:
    if rules.target == GRADIENTS:
        return False
    if rules.target != NUMBERS:
        for channel in range(rules.width - 1):
            if sums[channel]:
                return sums[channel] == weight_in(rules, sums)  # type: ignore[no-any-return]
        return True
    first = np.nan
    for shard in range(shards):
        for k in range(spans[shard, node, 0], spans[shard, node, 1]):
            if first == first and stats[2 * rows[k]] != first:
                return False
            first = stats[2 * rows[k]]
    return True


@inline
def _may_split(rules: Any, tree: Any, work: Any, node: int) -> Any:
    sums, growth = pointer(tree.sums, node * rules.width), tree.growth
    if tree.nodes[node].depth >= rules.max_depth or growth.nodes + 1 >= 2 * rules.max_leaves:
        return False
    if rows_in(rules, sums) < 2 * rules.min_leaf or weight_in(rules, sums) < 2 * growth.min_weight:
        return False
    return not _is_pure(
        rules, sums, work.spans, growth.shards, node, pointer(work.rows, 0), work.stats.doubles
    )


@helper
def _make_children(rules: Any, tree: Any, index: int, direction: int) -> None:
    node, left = tree.nodes[index], tree.growth.nodes
    node.left, tree.growth.nodes = left, left + 2
    for channel in range(rules.width):
        tree.sums[left, channel] = tree.left_sums[index, channel]
        tree.sums[left + 1, channel] = tree.sums[index, channel] - tree.left_sums[index, channel]
    middle = 0.0
    for each in range(left, left + 2):
        child = tree.nodes[each]
        child.left, child.depth, child.slot, child.gain = 0, node.depth + 1, -1, NO_GAIN
        child.lower, child.upper = node.lower, node.upper
        if direction:
            weight = weight_in(rules, tree.sums[each]) + tree.growth.l2
            middle += bounded_mean(node, float(tree.sums[each, 0]), weight) / 2
    tree.nodes[left].mask, tree.nodes[left + 1].mask = node.mask, (left + 1) >> 1
    if direction:  # nothing below the lesser child may ever exceed anything below the greater
        tree.nodes[left + (direction < 0)].upper = tree.nodes[left + (direction > 0)].lower = middle


@inline
def _take_slot(tree: Any, work: Any, node: int) -> None:
    tree.growth.free_slots -= 1
    tree.nodes[node].slot = work.lists[FREE, tree.growth.free_slots]


@inline
def _release_slot(tree: Any, work: Any, node: int) -> None:
    if tree.nodes[node].slot >= 0:
        work.lists[FREE, tree.growth.free_slots], tree.nodes[node].slot = tree.nodes[node].slot, -1
        tree.growth.free_slots += 1


@inline
def _find_slot(rules: Any, tree: Any, work: Any) -> Any:
    """Say whether a slot is free. Under a limit on leaves, the node last in line gives up its own."""
    if rules.best_first and not tree.growth.free_slots:
        nodes, last = tree.nodes, -1
        for place in range(tree.growth.waiting):
            node = work.lists[FRONTIER, place]
            if nodes[node].slot >= 0 and (last < 0 or _sooner(rules, nodes, last, node)):
                last = node
        if last >= 0:
            _release_slot(tree, work, last)
    return tree.growth.free_slots > 0


@inline
def _start(rules: Any, data: Any, tree: Any, work: Any) -> None:
    growth, root = tree.growth, tree.nodes[0]
    growth.nodes, growth.waiting, growth.stamp, growth.free_slots, root.mask = 1, 0, 1, len(work.slots), 0
    root.left, root.depth, root.slot, root.gain, root.lower, root.upper = 0, 0, -1, NO_GAIN, -np.inf, np.inf
    fill(tree.sums[0], rules.width, 0)
    fill(work.spent[0], work.spent.shape[1], 0)
    for k in range(growth.free_slots):
        work.lists[FREE, k] = len(work.slots) - 1 - k
    for index in range(len(data.position)):
        work.lists[DRAWN, index] = work.lists[DRAWN + 1, index] = data.position[index] >= 0
        if data.position[index] >= 0:
            work.lists[ORDER, data.position[index]] = index


@helper
def _grow_tree(context: Any, count: int) -> None:
    rules, data, tree, work = follow(context)
    growth, nodes, heap = tree.growth, tree.nodes, pointer(work.lists[FRONTIER], 0)
    _start(rules, data, tree, work)
    parent, pair, wanted = -1, (np.int64(0), np.int64(0)), (True, False)
    by_histogram = growth.free_slots > 0 and count >= rules.direct_below
    if not by_histogram:
        gather(rules, growth, work.stats, pointer(work.rows, 0), count, work.gathered)
        add_up(rules, work.gathered, count, pointer(tree.sums, 0))
    while True:
        if by_histogram:
            _take_slot(tree, work, pair[0])
            search_by_histogram(context, pair, wanted, count, parent if rules.masked else -1)
        if pair[0] == 0:
            wanted = (_may_split(rules, tree, work, pair[0]), False)
        for side in range(1 + (pair[0] > 0)):
            node = pair[side]
            if wanted[side] and (not by_histogram or (nodes[node].gain < 0 and rules.tried < rules.allowed)):
                if rules.masked and side:
                    share_out(work.board, growth.shards, list_shards((context, node)))
                search_directly(context, node)
            if wanted[side] and nodes[node].gain >= 0:
                _push(rules, nodes, heap, growth.waiting, node)
                growth.waiting += 1
            if nodes[node].gain < 0 or rows_in(rules, tree.sums[node]) < rules.direct_below:
                _release_slot(tree, work, node)
        if growth.waiting == 0 or growth.nodes + 1 >= 2 * rules.max_leaves:
            return

        growth.waiting -= 1
        parent = _pop(rules, nodes, heap, growth.waiting)
        _make_children(rules, tree, parent, data.direction[nodes[parent].column])
        left = np.int64(nodes[parent].left)
        for child in range(left, left + 2):
            copy(work.spent[parent], work.spent[child], work.spent.shape[1])
        smaller = left + (rows_in(rules, tree.sums[left]) > rows_in(rules, tree.sums[left + 1]))
        pair, count = (smaller, 2 * left + 1 - smaller), rows_in(rules, tree.sums[smaller])
        if not rules.masked:
            shares = growth.shards if rows_in(rules, tree.sums[parent]) >= _SHARD // 2 else 1
            share_out(work.board, shares, divide_shards((context, parent, 0)))
        wanted = _may_split(rules, tree, work, pair[0]), _may_split(rules, tree, work, pair[1])
        by_histogram = nodes[parent].slot >= 0 and (wanted[0] or wanted[1]) and _find_slot(rules, tree, work)
        if rules.masked and not by_histogram:
            share_out(
                work.board, growth.shards, divide_shards((context, parent, smaller if wanted[0] else 0))
            )
        if by_histogram:
            nodes[pair[1]].slot, nodes[parent].slot = nodes[parent].slot, -1
        _release_slot(tree, work, parent)


@shared
def _grow_lane(
    lane: int,
    lanes: int,
    board: Any,
    threads: int,
    rules: Any,
    data: Any,
    source: Any,
    grown: Any,
    spaces: Any,
    leaves: Any,
    seed: int,
    tally: Any,
) -> None:
    """Grow trees in one lane's scratch space until none is left."""
    in_place = rules.target == GRADIENTS and rules.width == 2 and len(source.ids) == 0
    while True:
        output = take_next(tally, 0)
        if output >= len(grown.growth):
            return
        tree = Grown(
            grown.growth[output],
            grown.nodes[output],
            grown.sums[output],
            grown.left_sums[output],
            grown.sets[output],
        )
        first = 2 * output * source.size
        doubles = pointer(source.values, first) if in_place else pointer(spaces.stats[lane], 0)
        stats = Stats(doubles, pointer(source.singles, first), in_place and len(source.singles) > 0)
        work = Work(
            board,
            threads,
            stats,
            pointer(spaces.measured[lane], 0),
            spaces.rows[lane],
            spaces.spans[lane],
            pointer(spaces.gathered[lane], 0),
            spaces.present[lane],
            spaces.masks[lane],
            spaces.spent[lane],
            spaces.built[lane],
            spaces.slots[lane],
            spaces.lists[lane],
            spaces.scratch[lane],
            pointer(spaces.small_leaves[lane], 0),
            pointer(spaces.large_leaves[lane], 0),
        )
        tree.growth.seed, tree.growth.shards = mix(seed, output), max(1, min(threads, source.size // _SHARD))
        if not load(rules, tree.growth, source, output, work, in_place):
            take_next(tally, 1)
            return
        context, first = reference((rules, data, tree, work)), output * source.size
        _grow_tree(context, source.size)
        name_leaves(
            context, source.ids, pointer(leaves[0], first), pointer(leaves[1], first), leaves[0].size > 0
        )


@kernel
def grow_trees(
    board: Any,
    lanes: int,
    threads: int,
    rules: Any,
    data: Any,
    source: Any,
    grown: Any,
    spaces: Any,
    leaves: Any,
    seed: int,
) -> int:
    """Grow a tree for each output: in several lanes at once, or in one lane on several threads.

    Return the number of nodes, or -1 if a target is not finite.
    """
    tally = stack_ints(2)  # the trees taken, and the trees that failed
    tally[0] = tally[1] = nodes = 0
    task = _grow_lane((board, threads, rules[0], data, source, grown, spaces, leaves, seed, tally))
    share_out(board, lanes, task)
    for output in range(len(grown.growth)):
        nodes += grown.growth[output].nodes
    return -1 if tally[1] else nodes
