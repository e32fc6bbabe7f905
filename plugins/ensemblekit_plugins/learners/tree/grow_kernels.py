"""Grow trees: take the next node from the frontier, split it, and search its children."""

from typing import Any

import numpy as np

from ensemblekit import Array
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
from ensemblekit_plugins.learners.tree.arguments import (
    Board,
    Context,
    FloatPointer,
    IntPointer,
    Nodes,
    Pair,
    RowList,
    Rules,
    Sums,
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
    Data,
    Grown,
    Source,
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
def _sooner(rules: Rules, nodes: Nodes, first: int, second: int) -> Any:
    """With a limit on leaves, the greatest gain goes first. Otherwise the newest, which is in cache."""
    if not rules.best_first:
        return first > second
    return nodes[first].gain > nodes[second].gain or (
        nodes[first].gain == nodes[second].gain and first < second
    )


@inline
def _push(rules: Rules, nodes: Nodes, heap: IntPointer, size: int, node: int) -> None:
    while size and _sooner(rules, nodes, node, heap[(size - 1) >> 1]):
        heap[size], size = heap[(size - 1) >> 1], (size - 1) >> 1
    heap[size] = node


@inline
def _pop(rules: Rules, nodes: Nodes, heap: IntPointer, size: int) -> Any:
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
def _is_pure(
    rules: Rules, sums: Sums, spans: Array, shards: int, node: int, rows: RowList, stats: FloatPointer
) -> bool:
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
def _may_split(rules: Rules, tree: Grown, work: Work, node: int) -> Any:
    sums, growth = pointer(tree.sums, node * rules.width), tree.growth
    if tree.nodes[node].depth >= rules.max_depth or growth.nodes + 1 >= 2 * rules.max_leaves:
        return False
    if rows_in(rules, sums) < 2 * rules.min_leaf or weight_in(rules, sums) < 2 * growth.min_weight:
        return False
    return not _is_pure(
        rules, sums, work.spans, growth.shards, node, pointer(work.rows, 0), work.stats.doubles
    )


@helper
def _make_children(rules: Rules, tree: Grown, index: int, direction: int) -> None:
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
def _take_slot(tree: Grown, work: Work, node: int) -> None:
    tree.growth.free_slots -= 1
    tree.nodes[node].slot = work.lists[FREE, tree.growth.free_slots]


@inline
def _release_slot(tree: Grown, work: Work, node: int) -> None:
    if tree.nodes[node].slot >= 0:
        work.lists[FREE, tree.growth.free_slots], tree.nodes[node].slot = tree.nodes[node].slot, -1
        tree.growth.free_slots += 1


@inline
def _find_slot(rules: Rules, tree: Grown, work: Work) -> Any:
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
def _start(rules: Rules, data: Data, tree: Grown, work: Work) -> None:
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


@inline
def _search_root(context: Context, count: int) -> None:
    rules, _, tree, work = follow(context)
    root = np.int64(0), np.int64(0)
    by_histogram = tree.growth.free_slots > 0 and count >= rules.direct_below
    if by_histogram:
        _take_slot(tree, work, 0)
        search_by_histogram(context, root, (True, False), count, -1)
    else:
        gather(rules, tree.growth, work.stats, pointer(work.rows, 0), count, work.gathered)
        add_up(rules, work.gathered, count, pointer(tree.sums, 0))
    _enqueue(context, 0, _may_split(rules, tree, work, 0), by_histogram, False)


@helper
def _enqueue(context: Context, node: int, may_split: bool, is_searched: bool, is_unlisted: bool) -> None:
    """Put a node on the frontier if a split of it gains, searching it directly if no histogram found one."""
    rules, _, tree, work = follow(context)
    if may_split and (not is_searched or (tree.nodes[node].gain < 0 and rules.tried < rules.allowed)):
        if is_unlisted:
            share_out(work.board, tree.growth.shards, list_shards((context, node)))
        search_directly(context, node)
    if may_split and tree.nodes[node].gain >= 0:
        _push(rules, tree.nodes, pointer(work.lists[FRONTIER], 0), tree.growth.waiting, node)
        tree.growth.waiting += 1
    if tree.nodes[node].gain < 0 or rows_in(rules, tree.sums[node]) < rules.direct_below:
        _release_slot(tree, work, node)


@inline
def _split(context: Context, parent: int) -> tuple[int, int]:
    """Give a node its children, and return them, the smaller first. Masked rows are divided later."""
    rules, data, tree, work = follow(context)
    _make_children(rules, tree, parent, data.direction[tree.nodes[parent].column])
    left: Any = np.int64(tree.nodes[parent].left)
    for child in range(left, left + 2):
        copy(work.spent[parent], work.spent[child], work.spent.shape[1])
    if not rules.masked:
        portions = tree.growth.shards if rows_in(rules, tree.sums[parent]) >= _SHARD // 2 else 1
        share_out(work.board, portions, divide_shards((context, parent, 0)))
    smaller = left + (rows_in(rules, tree.sums[left]) > rows_in(rules, tree.sums[left + 1]))
    return smaller, 2 * left + 1 - smaller


@inline
def _search_children(context: Context, parent: int, pair: Pair) -> None:
    """If the parent has a histogram, build the smaller child's, and subtract it to get the larger's."""
    rules, _, tree, work = follow(context)
    nodes, wanted = (
        tree.nodes,
        (_may_split(rules, tree, work, pair[0]), _may_split(rules, tree, work, pair[1])),
    )
    by_histogram = nodes[parent].slot >= 0 and (wanted[0] or wanted[1]) and _find_slot(rules, tree, work)
    if by_histogram:
        nodes[pair[1]].slot, nodes[parent].slot = nodes[parent].slot, -1
        _take_slot(tree, work, pair[0])
        search_by_histogram(
            context, pair, wanted, rows_in(rules, tree.sums[pair[0]]), parent if rules.masked else -1
        )
    else:
        if rules.masked:
            share_out(
                work.board, tree.growth.shards, divide_shards((context, parent, pair[0] if wanted[0] else 0))
            )
        _release_slot(tree, work, parent)
    for side in range(2):
        _enqueue(context, pair[side], wanted[side], by_histogram, rules.masked != 0 and side == 1)


@helper
def _grow_tree(context: Context, count: int) -> None:
    rules, data, tree, work = follow(context)
    _start(rules, data, tree, work)
    _search_root(context, count)
    while tree.growth.waiting and tree.growth.nodes + 1 < 2 * rules.max_leaves:
        tree.growth.waiting -= 1
        parent = _pop(rules, tree.nodes, pointer(work.lists[FRONTIER], 0), tree.growth.waiting)
        _search_children(context, parent, _split(context, parent))


@shared
def _grow_worker(
    worker: int,
    workers: int,
    board: Board,
    threads: int,
    rules: Rules,
    data: Data,
    source: Source,
    grown: Grown,
    spaces: Work,
    leaves: tuple[Array, Array],
    seed: int,
    tally: IntPointer,
) -> None:
    """Grow trees in one worker's scratch space until none is left."""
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
        doubles = pointer(source.values, first) if in_place else pointer(spaces.stats[worker], 0)
        stats = Stats(doubles, pointer(source.singles, first), in_place and len(source.singles) > 0)
        work = Work(
            board,
            threads,
            stats,
            pointer(spaces.measured[worker], 0),
            spaces.rows[worker],
            spaces.spans[worker],
            pointer(spaces.gathered[worker], 0),
            spaces.present[worker],
            spaces.masks[worker],
            spaces.spent[worker],
            spaces.built[worker],
            spaces.slots[worker],
            spaces.lists[worker],
            spaces.scratch[worker],
            pointer(spaces.small_leaves[worker], 0),
            pointer(spaces.large_leaves[worker], 0),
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
    board: Board,
    workers: int,
    threads: int,
    rules: Array,
    data: Data,
    source: Source,
    grown: Grown,
    spaces: Work,
    leaves: tuple[Array, Array],
    seed: int,
) -> int:
    """Grow a tree for each output: in several workers at once, or in one worker on several threads.

    Return the number of nodes, or -1 if a target is not finite.
    """
    tally = stack_ints(2)  # the trees taken, and the trees that failed
    tally[0] = tally[1] = nodes = 0
    routine = _grow_worker((board, threads, rules[0], data, source, grown, spaces, leaves, seed, tally))
    share_out(board, workers, routine)
    for output in range(len(grown.growth)):
        nodes += grown.growth[output].nodes
    return -1 if tally[1] else nodes
