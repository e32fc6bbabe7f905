"""Find a node's best split, in one of two ways.

A large node keeps a histogram of every column, so that one child's is the parent's less the other's. A small
node, or one that tries few columns, is searched directly, visiting only the bins that its rows touch.
"""

from typing import Any

import numpy as np

from ensemblekit.kernels import (
    follow,
    helper,
    hot_loop,
    inline,
    macro,
    pointer,
    portion_of,
    share_out,
    shared,
    stack_ints,
)
from ensemblekit_plugins.learners.tree.arguments import (
    Column,
    Context,
    Histogram,
    IntPointer,
    Pair,
    Rules,
    Sums,
    Wanted,
)
from ensemblekit_plugins.learners.tree.cumulative_kernels import accumulate, drain, list_occupied, unbundle
from ensemblekit_plugins.learners.tree.divide_kernels import divide_shard
from ensemblekit_plugins.learners.tree.gain_kernels import NO_GAIN
from ensemblekit_plugins.learners.tree.histogram_kernels import (
    GROUP,
    add_column,
    add_four_units,
    add_if_lopsided,
    add_packed,
)
from ensemblekit_plugins.learners.tree.layout_kernels import (
    CODES,
    COUNTS,
    DRAWN,
    GRADIENTS,
    IDENTITY,
    MARKS,
    ORDER,
    RESERVED,
    SUMS,
    Data,
    Grown,
    Work,
    copy,
    fill,
    has_bit,
    mix,
    rows_in,
    spare_rows,
)
from ensemblekit_plugins.learners.tree.split_kernels import (
    Search,
    beats,
    row,
    search_categories,
    search_numbers,
)
from ensemblekit_plugins.learners.tree.sum_kernels import entry_size, gather

_BLOCK = 4096  # rows gathered at a time; with many outputs, fewer
_BUFFER = 2 * _BLOCK
MOST_OUTPUTS = _BUFFER - 8
_WORTH_A_THREAD = 3000  # bins searched, or rows added to one column


@inline
def _spare(tree: Grown, portion: int, side: int) -> Any:
    return len(tree.nodes) - 1 - RESERVED * portion - side


@macro
def _start_search(rules: Rules, tree: Grown, work: Work, node: int, portion: int, side: int) -> Any:
    spare = _spare(tree, portion, side)
    best = tree.nodes[spare]
    # On gradients a split must gain. Otherwise one that gains nothing may lead to one that does, as in XOR.
    best.column, best.gain, best.tie = -1, 0.0, (2**31 - 1 if rules.target == GRADIENTS else -1)
    total, best_sums = pointer(tree.sums, node * rules.width), pointer(tree.left_sums, spare * rules.width)
    best_set, scratch = pointer(tree.sets, spare * tree.sets.shape[1]), pointer(work.scratch[portion], 0)
    seed = mix(tree.growth.seed, node)
    return Search(
        rules,
        tree.growth,
        tree.nodes[node],
        seed,
        total,
        best,
        best_sums,
        best_set,
        scratch,
        work.scratch.shape[2],
    )


@inline
def _search_column(
    search: Search, data: Data, index: int, sums: Histogram, codes: IntPointer, count: int
) -> None:
    column = data.columns[index]
    if column.categorical:
        search_categories(search, index, sums, codes, count, column.bins)
    else:
        start = index * data.lows.shape[1]
        lows, highs = pointer(data.lows, start), pointer(data.highs, start)
        search_numbers(search, index, data.direction[index], sums, codes, count, lows, highs)


@helper
def _keep_best(tree: Grown, node: int, portions: int, side: int) -> None:
    own = tree.nodes[node]
    own.gain = NO_GAIN
    for portion in range(portions):
        spare = _spare(tree, portion, side)
        found = tree.nodes[spare]
        if found.column >= 0 and beats(found.gain, found.tie, own):
            own.gain, own.tie, own.column = found.gain, found.tie, found.column
            own.cut, own.next, own.gaps_left = found.cut, found.next, found.gaps_left
            copy(tree.left_sums[spare], tree.left_sums[node], tree.left_sums.shape[1])
            copy(tree.sets[spare], tree.sets[node], tree.sets.shape[1])


@helper
def _draw_columns(seed: int, order: IntPointer, first: int, last: int, count: int) -> None:
    """Shuffle random ones of the first `count` columns into places `first` to `last`."""
    for place in range(first, last):
        other = place + ((mix(seed, ~place) >> 32) * (count - place) >> 31)
        order[place], order[other] = order[other], order[place]


@inline
def _is_spent(work: Work, node: int, index: int) -> Any:
    return index < 64 * work.spent.shape[1] and has_bit(pointer(work.spent[node], 0), index) != 0


@inline
def _note_spent(work: Work, node: int, index: int) -> None:
    """Should two threads write one word at once, a new bit may be lost, which costs only time."""
    if index < 64 * work.spent.shape[1]:
        work.spent[node, index >> 6] |= 1 << (index & 63)


@shared
def _search_listed(portion: int, portions: int, context: Context, node: int, first: int, last: int) -> None:
    rules, data, tree, work = follow(context)
    search = _start_search(rules, tree, work, node, portion, 0)
    count = rows_in(rules, search.total)
    ids, entries = spare_rows(work, 0), work.gathered
    counts, marks = row(search, COUNTS), row(search, MARKS)
    sums, codes = row(search, SUMS), row(search, CODES)
    start, end = portion_of(last - first, portion, portions)
    for place in range(first + start, first + end):
        index = work.lists[ORDER, place]
        if _is_spent(work, node, index):
            continue
        column = data.columns[index]
        marking = count < column.bins
        if not add_if_lopsided(rules, data, column, ids, entries, count, counts, search.total):
            add_column(rules, data, column, ids, entries, count, counts, marks, marking)
        listed = drain(rules.width, column.bins, counts, marks, marking, sums, codes)
        if listed > 2 or sums[rules.width - 1]:
            _search_column(search, data, index, sums, codes, listed)
        else:
            _note_spent(work, node, index)


@helper
def search_directly(context: Context, node: int) -> None:
    """Search `rules.tried` random columns, and then more until one can split the node."""
    rules, _, tree, work = follow(context)
    count, done = rows_in(rules, tree.sums[node]), 0
    for shard in range(tree.growth.shards):
        start, size = work.spans[shard, node, 0], work.spans[shard, node, 1] - work.spans[shard, node, 0]
        copy(pointer(work.rows, start), spare_rows(work, done), size)
        done += size
    gather(rules, tree.growth, work.stats, spare_rows(work, 0), count, work.gathered)
    first, last = 0, rules.tried
    while first < rules.allowed:
        if rules.tried < rules.allowed:
            _draw_columns(mix(tree.growth.seed, node), work.lists[ORDER], first, last, rules.allowed)
        portions = max(1, min(work.threads, last - first, 3 * count * (last - first) // _WORTH_A_THREAD))
        share_out(work.board, portions, _search_listed((context, node, first, last)))
        _keep_best(tree, node, portions, 0)
        if tree.nodes[node].gain >= 0:
            return
        first, last = last, min(last + 1 + last // 8, rules.allowed)


@helper
def _build(context: Context, node: int, some_units: Pair, some_shards: Pair, histogram: Histogram) -> None:
    """Build a node's histogram for a range of the units, from a range of the shards of its rows."""
    rules, data, tree, work = follow(context)
    width, units, packed = rules.width, data.units, data.by_row.shape[1]
    (first_unit, last_unit), entries = some_units, pointer(stack_ints(_BUFFER), 0)
    for u in range(first_unit, last_unit):
        fill(pointer(histogram, width * units[u].start), width * units[u].codes, 0)
    block = _BUFFER // entry_size(rules)
    for shard in range(*some_shards):
        end = work.spans[shard, node, 1]
        for start in range(work.spans[shard, node, 0], end, block):
            rows, count = pointer(work.rows, start), min(block, end - start)
            if first_unit < packed:
                by_row, some = pointer(data.by_row, first_unit), min(last_unit, packed) - first_unit
                own = pointer(histogram, width * units[first_unit].start)
                add_packed(rules, tree.growth, work.stats, rows, count, by_row, packed, some, own)
            if last_unit > packed:
                gather(rules, tree.growth, work.stats, rows, count, entries)
            first = max(first_unit, packed)
            while width > 2 and first + 4 <= min(last_unit, len(data.narrow)):
                starts = (
                    units[first].start,
                    units[first + 1].start,
                    units[first + 2].start,
                    units[first + 3].start,
                )
                codes = pointer(data.narrow, first * data.narrow.shape[1])
                add_four_units(rules, codes, data.narrow.shape[1], starts, rows, entries, count, histogram)
                first += 4
            for u in range(first, last_unit):
                column = data.columns[data.members[units[u].first_member]]
                own = pointer(histogram, width * units[u].start)
                add_column(rules, data, column, rows, entries, count, own, entries, False)


@shared
def _build_portion(
    portion: int, portions: int, context: Context, node: int, by_rows: bool, parent: int
) -> None:
    if parent >= 0:
        divide_shard(context, portion, parent, node)
    _, data, tree, work = follow(context)
    histogram, units = pointer(work.built[portion], 0), len(data.units)
    if by_rows:
        _build(context, node, (0, units), (portion, portion + 1), histogram)
    elif node == 0:  # otherwise each thread builds just what it will search, with no wait between
        _build(context, node, portion_of(units, portion, portions), (0, tree.growth.shards), histogram)


@hot_loop
def _add_times(sums: Histogram, more: Histogram, count: int, sign: int) -> None:
    for k in range(count):
        sums[k] += sign * more[k]


@inline
def _has_enough_unusual(rules: Rules, column: Column, sums: Histogram, total: Sums) -> Any:
    """One side of any split lacks the commonest bin."""
    if column.mode < 0:
        return True
    before = rows_in(rules, pointer(sums, 2 * column.mode - 2)) if column.mode else 0
    return rows_in(rules, total) - rows_in(rules, pointer(sums, 2 * column.mode)) + before >= rules.min_leaf


@inline
def _search_slot(search: Search, data: Data, index: int, sums: Histogram) -> None:
    codes, count = row(search, IDENTITY), np.int64(data.columns[index].bins)
    if search.rules.random:  # it draws between the least and the greatest value in the node
        count = list_occupied(search.rules.width, count, sums, row(search, SUMS), row(search, CODES))
        sums, codes = row(search, SUMS), row(search, CODES)
    _search_column(search, data, index, sums, codes, count)


@shared
def _search_built(
    portion: int, portions: int, context: Context, pair: Pair, wanted: Wanted, builders: int
) -> None:
    """For some units: merge what was built for `pair[0]`, subtract it from `pair[1]`, and search."""
    rules, data, tree, work = follow(context)
    width, units = rules.width, data.units
    searches = (
        _start_search(rules, tree, work, pair[0], portion, 0),
        _start_search(rules, tree, work, pair[1], portion, 1),
    )
    own = portion % builders if builders else portion
    slots = pointer(work.slots[searches[0].node.slot], 0), pointer(work.slots[searches[1].node.slot], 0)
    (first, last), histogram = portion_of(len(units), portion, portions), pointer(work.built[own], 0)
    for u in range(first, last):
        if builders == 0 and pair[0] > 0 and (u - first) % GROUP == 0:  # in the same place, which is in cache
            histogram = pointer(work.built[own], width * (units[first].start - units[u].start))
            _build(context, pair[0], (u, min(u + GROUP, last)), (0, tree.growth.shards), histogram)
        built = pointer(histogram, width * units[u].start)
        for other in range(builders):
            if other != own:
                _add_times(
                    built, pointer(work.built[other], width * units[u].start), width * units[u].codes, 1
                )
        for m in range(units[u].first_member, units[u].last_member):
            index = data.members[m]
            if _is_spent(work, pair[0], index):  # as it was in the parent, so its sums need not be kept
                continue
            column = data.columns[index]
            smaller = pointer(slots[0], width * column.start)
            if column.decoder >= 0:
                unbundle(column, data.decoders, built, searches[0].total, row(searches[0], SUMS), smaller)
            else:
                accumulate(width, column.bins, built, smaller)
            if wanted[1]:
                _add_times(pointer(slots[1], width * column.start), smaller, width * column.bins, -1)
            for side in range(2):
                if wanted[side]:
                    search, sums = searches[side], pointer(slots[side], width * column.start)
                    if not _has_enough_unusual(rules, column, sums, search.total):
                        _note_spent(work, pair[side], index)
                    elif work.lists[DRAWN + side, index] >= tree.growth.stamp:
                        _search_slot(search, data, index, sums)


@helper
def search_by_histogram(context: Context, pair: Pair, wanted: Wanted, count: int, undivided: int) -> None:
    """Search those of two siblings that are `wanted`.

    The first has `count` rows, and the second the parent's slot. The root, given as both, is summed here.
    Unless it is -1, `undivided` is their parent, whose rows are still to be divided, which saves a hand-off.
    """
    rules, data, tree, work = follow(context)
    growth, units = tree.growth, len(data.units)
    portions = max(1, min(work.threads, units, (rules.width * rules.bins + count * units) // _WORTH_A_THREAD))
    # Sharing by rows leaves histograms to merge, but reads each row once, which matters most for short rows.
    merging = (8 if units < GROUP * growth.shards else 64) * rules.width * rules.bins
    by_rows = growth.shards > 1 and count * units > merging
    builders = growth.shards if by_rows else 0
    if by_rows or pair[0] == 0 or undivided >= 0:
        routine = _build_portion((context, pair[0], by_rows, undivided))
        share_out(work.board, growth.shards if by_rows or pair[0] else portions, routine)
    if pair[0] == 0:
        for builder in range(builders or 1):
            for k in range(rules.width * data.units[0].codes):
                tree.sums[0, k % rules.width] += work.built[builder, k]
    if rules.tried < rules.allowed:
        growth.stamp += 1
        for side in range(2):
            _draw_columns(mix(growth.seed, pair[side]), work.lists[ORDER], 0, rules.tried, rules.allowed)
            for place in range(rules.tried):
                work.lists[DRAWN + side, work.lists[ORDER, place]] = growth.stamp
    share_out(work.board, portions, _search_built((context, pair, wanted, builders)))
    for side in range(2):
        if wanted[side]:
            _keep_best(tree, pair[side], portions, side)
