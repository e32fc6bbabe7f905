"""Divide a node's rows between its children, and name each row's leaf.

A large tree keeps each node's rows in a list. A small one is `masked`: it keeps them as bits, passes over the
whole table at every split, and lists only the rows that it has to add up.
"""

from typing import Any

import numpy as np

from ensemblekit import Array
from ensemblekit.kernels import (
    follow,
    helper,
    hot_loop,
    inline,
    pointer,
    portion_of,
    share_out,
    shared,
    stack_ints,
    trailing_zeros,
)
from ensemblekit_plugins.learners.tree.arguments import (
    Bits,
    Codes,
    Context,
    Leaves,
    RowList,
    Test,
)
from ensemblekit_plugins.learners.tree.layout_kernels import (
    BIN_OF,
    OVERRUN,
    Data,
    Grown,
    Work,
    copy,
    fill,
    has_bit,
    rows_in,
    spare_rows,
)
from ensemblekit_plugins.learners.tree.mask_kernels import SHUFFLES, among, list_bits, within, write_where

_WORDS = 64  # of masks, whose rows' leaves are named together


@inline
def _goes_left(test: Test, code: int) -> Any:
    """A test is a set of codes, or else a range."""
    by_set, chosen, lowest, span = test
    return has_bit(chosen, code) if by_set else np.int64(np.uint64(code - lowest) <= np.uint64(span))


@inline
def _test_of(data: Data, tree: Grown, index: int, room: Bits) -> Any:
    """Return a node's split as a test of the codes that are stored."""
    node = tree.nodes[index]
    column, lowest = data.columns[node.column], 1 - node.gaps_left
    test = column.categorical != 0, pointer(tree.sets, index * tree.sets.shape[1]), lowest, node.cut - lowest
    if column.decoder < 0:
        return test
    bin_of = pointer(data.decoders[column.decoder, BIN_OF], 0)
    for word in range(4):
        bits = 0
        for code in range(64 * word, min(64 * word + 64, data.units[column.place].codes)):
            bits |= _goes_left(test, bin_of[code]) << (code & 63)
        room[word] = bits
    return True, room, lowest, lowest


@hot_loop
def _divide_list(codes: Codes, test: Test, rows: RowList, spare: RowList, count: int) -> int:
    """Move the rows that go left to the front, keeping both sides in order. Return how many they are."""
    kept = moved = 0
    for k in range(count):
        row = rows[k]
        goes_left = _goes_left(test, codes[row])
        rows[kept] = spare[moved] = row  # both, since a branch here would be mispredicted half the time
        kept, moved = kept + goes_left, moved + 1 - goes_left
    copy(spare, pointer(rows, kept), moved)
    return kept


@hot_loop
def _divide_mask(codes: Codes, test: Test, left: Bits, right: Bits, first: int, last: int) -> None:
    by_set, chosen, lowest, span = test
    for word in range(first, last):
        some = pointer(codes, 64 * word)
        passes = among(some, chosen) if by_set else within(some, lowest, span)
        left[word], right[word] = left[word] & passes, left[word] & ~passes


@helper
def _divide_mask_by_row(codes: Codes, test: Test, left: Bits, right: Bits, first: int, last: int) -> None:
    for word in range(first, last):
        rows, passes = left[word], 0
        while rows:
            bit, rows = trailing_zeros(rows), rows & (rows - 1)
            passes |= _goes_left(test, codes[64 * word + bit]) << bit
        left[word], right[word] = passes, left[word] & ~passes


@inline
def _words_of(shard: int, shards: int, words: int) -> tuple[int, int]:
    first, last = portion_of((words + 7) >> 3, shard, shards)  # whole cache lines
    return 8 * first, min(8 * last, words)


@inline
def _mask_of(tree: Grown, work: Work, shard: int, node: int) -> Any:
    """A shard's masks lie together. Otherwise reading one would prefetch, and so steal, another thread's."""
    first, last = _words_of(shard, tree.growth.shards, len(work.present))
    return pointer(work.masks, first * len(work.masks) + (last - first) * tree.nodes[node].mask - first)


@helper
def _list_shard(context: Context, shard: int, node: int) -> None:
    """List a masked node's rows, in place of the last that was listed."""
    rules, _, tree, work = follow(context)
    words = len(work.present)
    first, last = _words_of(shard, tree.growth.shards, words)
    start, expected = 64 * first + OVERRUN * shard, rows_in(rules, tree.sums[node]) / words
    mask = _mask_of(tree, work, shard, node)
    work.spans[shard, node, 0] = start
    work.spans[shard, node, 1] = start + list_bits(mask, first, last, expected, pointer(work.rows, start))


@shared
def list_shards(shard: int, shards: int, context: Context, node: int) -> None:
    _list_shard(context, shard, node)


@helper
def divide_shard(context: Context, shard: int, index: int, listed: int) -> None:
    """Divide one shard of a node. A masked tree then lists the child `listed`, unless that is 0."""
    rules, data, tree, work = follow(context)
    node, test = tree.nodes[index], _test_of(data, tree, index, pointer(stack_ints(4), 0))
    column, spans = data.columns[node.column], work.spans[shard]
    place = column.place * data.narrow.shape[1]
    narrow, wide = pointer(data.narrow, place), pointer(data.wide, place)
    if rules.masked:
        first, last = _words_of(shard, tree.growth.shards, len(work.present))
        left, right = _mask_of(tree, work, shard, index), _mask_of(tree, work, shard, node.left + 1)
        if index == 0:
            copy(pointer(work.present, first), pointer(left, first), last - first)
        if column.wide:
            _divide_mask_by_row(wide, test, left, right, first, last)
        elif test[0] and not SHUFFLES:
            _divide_mask_by_row(narrow, test, left, right, first, last)
        else:
            _divide_mask(narrow, test, left, right, first, last)
        if listed:
            _list_shard(context, shard, listed)
        return
    start, end = spans[index, 0], spans[index, 1]
    rest = test, pointer(work.rows, start), spare_rows(work, spans[0, 0]), end - start
    middle = start + (_divide_list(wide, *rest) if column.wide else _divide_list(narrow, *rest))
    spans[node.left, 0], spans[node.left, 1] = start, middle
    spans[node.left + 1, 0], spans[node.left + 1, 1] = middle, end


@shared
def divide_shards(portion: int, portions: int, context: Context, index: int, listed: int) -> None:
    for shard in range(*portion_of(follow(context)[2].growth.shards, portion, portions)):
        divide_shard(context, shard, index, listed)


@helper
def _name_listed(tree: Grown, work: Work, shard: int, by_id: Leaves) -> None:
    spans, rows = work.spans[shard], pointer(work.rows, 0)
    for node in range(tree.growth.nodes):
        if tree.nodes[node].left == 0:
            for k in range(spans[node, 0], spans[node, 1]):
                by_id[rows[k]] = node


@helper
def _name_masked(tree: Grown, work: Work, shard: int, rows: int, by_id: Leaves) -> None:
    room = stack_ints(512)
    named = pointer(room.view(np.uint8), 0)
    first, last = _words_of(shard, tree.growth.shards, len(work.present))
    for start in range(first, last, _WORDS):
        words = min(_WORDS, last - start)
        fill(pointer(room, 0), 8 * words, 0)
        for node in range(1, tree.growth.nodes):
            if tree.nodes[node].left == 0:
                mask = pointer(_mask_of(tree, work, shard, node), start)
                for word in range(words):
                    write_where(pointer(named, 64 * word), mask[word], node)
        copy(named, pointer(by_id, 64 * start), min(64 * words, rows - 64 * start))


@shared
def _name_by_id(
    shard: int, shards: int, context: Context, small: Leaves, large: Leaves, in_bytes: bool
) -> None:
    rules, data, tree, work = follow(context)
    if rules.masked:
        _name_masked(tree, work, shard, data.narrow.shape[1] - OVERRUN, small)
    elif in_bytes:
        _name_listed(tree, work, shard, small)
    else:
        _name_listed(tree, work, shard, large)


@shared
def _put_in_order(portion: int, portions: int, ids: Array, by_id: Leaves, leaves: Leaves) -> None:
    for k in range(*portion_of(len(ids), portion, portions)):
        leaves[k] = by_id[pointer(ids, 0)[k]]


@helper
def name_leaves(context: Context, ids: Array, small: Leaves, large: Leaves, in_bytes: bool) -> None:
    """Write each row's leaf, in the job's order: in `small` if `in_bytes`, since those stay in cache."""
    _, _, tree, work = follow(context)
    by_id = (work.small_leaves, work.large_leaves) if len(ids) else (small, large)
    share_out(work.board, tree.growth.shards, _name_by_id((context, by_id[0], by_id[1], in_bytes)))
    if len(ids) and in_bytes:
        share_out(work.board, tree.growth.shards, _put_in_order((ids, by_id[0], small)))
    elif len(ids):
        share_out(work.board, tree.growth.shards, _put_in_order((ids, by_id[1], large)))
