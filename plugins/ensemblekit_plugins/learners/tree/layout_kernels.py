"""The records and bundles of arrays that the grower's kernels have in common.

Sums are whole numbers, so they are exact in any order: subtracting a child's histogram from its parent's
loses nothing, and the tree does not depend on the threads. A set of sums has `width` channels, two or
a multiple of four: one for each of the `outputs`, any zeros, and last the weight, whose low `count_bits` bits
count the rows.

    Data: the binned table, made once             Work: scratch space for one tree
    narrow  (units, rows)   one byte for each     stats   (store rows, entry)  value and weight
    by_row  (rows, units)   the same, transposed  rows    | node 3 | node 4 | node 2 |  in each shard
    columns -> its unit, and its decoder          spans   (shard, node) -> where in `rows`
                                                  masks   (leaves, words)  in place of `rows`, if masked
               a node's rows, added up by code
    narrow, by_row --------------------------->   built   (thread; units' codes, width)
                                                     | cumulative, column by column
                                                     v
    Grown: the result                             slots   (slot; columns' bins, width)
    nodes      (nodes)         <-- best split --     the larger child's is the parent's less the smaller's
    sums       (nodes, width)                     lists   the frontier, the free slots, the columns drawn
    left_sums  (nodes, width)
"""

from typing import Any, NamedTuple

import numpy as np

from ensemblekit.kernels import inline, pointer
from ensemblekit_plugins.learners.tree.arguments import (
    Bits,
    Board,
    FloatPointer,
    Growth,
    IntPointer,
    Nodes,
    Rules,
    Sums,
)

GRADIENTS, NUMBERS, TWO_CLASSES, MANY_CLASSES = range(4)  # what is being fitted
SQUARED, ENTROPY, ERROR = range(3)  # Gini's gain is that of squared error on the classes' indicators
PACKED_STRIDE = 260  # bins between two packed units' histograms; 256 would alias in the cache


def _record(ints: str, floats: str = "", size: type = np.int64) -> np.dtype[Any]:
    fields = [(name, np.float64) for name in floats.split()] + [(name, size) for name in ints.split()]
    return np.dtype(fields, align=True)


# `place` is the row of `narrow` or `wide` that holds the column, and `start` its first bin in a slot. If it
# shares that row, `decoder` is its row in `decoders`, or else -1. `mode` is its commonest bin, if known.
COLUMN = _record("bins categorical wide place start decoder mode", size=np.int32)
UNIT = _record("codes start first_member last_member")
# Rows of a decoder: each code's bin; the codes outside the commonest bin, by bin; and where each bin's end.
BIN_OF, BY_BIN, ENDS = range(3)
# A job sees `allowed` columns, of which a node tries `tried`. A node's histograms take `bins` steps to read.
RULES = _record(
    "target criterion outputs width count_bits max_depth max_leaves best_first min_leaf min_category random "
    "allowed tried bins direct_below masked",
    "l2 min_weight max_step centre",
)
# One tree's state. Multiplying by `value_scale` or `weight_scale` gives the units of the sums, as `l2` and
# `min_weight` here already have. On gradients, `noise` is what a split chosen blindly gains on average.
GROWTH = _record("seed nodes shards waiting free_slots stamp", "value_scale weight_scale l2 min_weight noise")
# A node, and the best split found for it. `left` is 0 in a leaf. Bins up to `cut` go left, and `next` is the
# first occupied one above. `lower` and `upper` bound its value under monotone constraints.
NODE = _record("left depth slot mask column cut next gaps_left tie", "gain lower upper", np.int32)
RESERVED = 8  # spare nodes per thread: its two best splits so far, and padding between cache lines
OVERRUN = 128  # how far past the end of a list, or a table's bytes, a loop may look ahead or scribble


class Data(NamedTuple):
    """The binned table. `bundling.Layout` gives the shapes of the first seven."""

    columns: Any
    units: Any
    members: Any
    narrow: Any
    wide: Any
    by_row: Any
    decoders: Any
    lows: Any  # float64 (columns, bins): the least value in each bin
    highs: Any  # and the greatest
    position: Any  # of each column among those that the job sees, or -1
    direction: Any  # of each column's monotone constraint, or 0


class Source(NamedTuple):
    """The job's rows, in its own order."""

    size: int
    ids: Any  # each one's row in the store; empty if they are all the store's, in order
    values: Any  # flat: a number or class for each row, or else the pairs of a `Gradients` target
    singles: Any  # in place of `values`, if the pairs are float32
    weights: Any  # one for each row, or one for all


class Stats(NamedTuple):
    """Each row's values and weight, side by side, at one precision or the other."""

    doubles: FloatPointer
    singles: FloatPointer
    are_single: bool


class Grown(NamedTuple):
    """Each tree's result. Nodes are numbered as they are made; each thread's spare nodes come last."""

    growth: Growth
    nodes: Nodes
    sums: Any  # (nodes, width)
    left_sums: Any  # (nodes, width): those that its best split sends left
    sets: Any  # (nodes, words): a bit for each bin of categories that goes left


class Work(NamedTuple):
    """Scratch space for growing one tree at a time. Rows are numbered as in the store."""

    board: Board
    threads: int
    stats: Any
    measured: Any  # their totals, by chunk
    rows: Any  # uint32: a node's rows lie together, in order, within each shard; then as many spare
    spans: Any  # (shards, nodes, 2): where
    gathered: Any  # the stats of a node that is searched directly
    present: Any  # if `masked`, the job's rows as bits
    masks: Any  # (leaves, words): if `masked`, each leaf's rows as bits; they are listed only when needed
    spent: Any  # (nodes, words): a bit for each of the first columns that is known to offer no split
    built: Any  # for each thread, a histogram of every unit
    slots: Any  # for some nodes, a cumulative histogram of every column
    lists: Any  # (5, length): see below
    scratch: Any  # (threads, SCRATCH_ROWS, length)
    small_leaves: Any  # each row's leaf, on its way to the job's own order
    large_leaves: Any


FRONTIER, FREE, ORDER, DRAWN = 0, 1, 2, 3  # rows of `lists`; DRAWN takes two, one for each child
# Rows of `scratch`. ZEROS and IDENTITY never change, and COUNTS and MARKS are left all zero.
ZEROS, IDENTITY, COUNTS, MARKS, SUMS, CODES, SORTED, KEYS, RANKED, GAINS, SCRATCH_ROWS = range(11)


@inline
def mix(seed: int, key: int) -> Any:
    """Return 63 random bits that depend only on `seed` and `key` (SplitMix64)."""
    bits = np.uint64(seed) + np.uint64(key + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return np.int64((bits ^ bits >> np.uint64(31)) >> np.uint64(1))


@inline
def rows_in(rules: Rules, sums: Sums) -> Any:
    return sums[rules.width - 1] & ((1 << rules.count_bits) - 1)


@inline
def weight_in(rules: Rules, sums: Sums) -> Any:
    return sums[rules.width - 1] >> rules.count_bits


@inline
def spare_rows(work: "Work", start: int) -> Any:
    return pointer(work.rows, len(work.rows) // 2 + start)


@inline
def has_bit(words: Bits, bit: int) -> Any:
    return (words[bit >> 6] >> (bit & 63)) & 1


@inline
def copy(source: IntPointer, destination: IntPointer, count: int) -> None:
    for k in range(count):
        destination[k] = source[k]


@inline
def fill(destination: IntPointer, count: int, value: int) -> None:
    for k in range(count):
        destination[k] = value
