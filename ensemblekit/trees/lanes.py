"""Pack small trees into steps that move a whole block of rows at once, one byte to a row.

Each row carries a label, at first 0. At a split, one child keeps the parent's label and the other gets a new
one, so a step is: where the label is `source` and the row's code passes a test, set it to `destination`.
Codes lie in planes. A numeric plane holds the value's rank among up to 254 thresholds; a categorical one
holds a bit for each of eight categories.
"""

import attrs
import numpy as np

from ensemblekit.base.arrays import Array, Floats, Ints
from ensemblekit.kernels import aligned
from ensemblekit.kernels.sharing import team
from ensemblekit.table.columns import Table
from ensemblekit.trees.column_kernels import BLOCK
from ensemblekit.trees.format import LEAF, NUMERIC
from ensemblekit.trees.lane_kernels import PLANE, RANKS, STEP, Program, run_lanes

_MOST_LEAVES = 256
_MOST_STEPS_PER_TREE = 600  # about where walking becomes faster


@attrs.frozen(eq=False)
class LanePredictor:
    program: Program

    def predict(self, table: Table, out: Floats) -> None:
        board, portions = team(min(len(out) // 64, len(out) * len(self.program.steps) >> 19))
        codes = aligned(portions, len(self.program.planes) + 1, BLOCK, dtype=np.uint8)
        totals = aligned(portions, out.shape[1], BLOCK, dtype=np.float64)
        run_lanes(board, portions, (table.flat(), self.program, codes, totals, out))


def pack(
    nodes: Array, sets: Ints, roots: Ints, first_output: Ints, values: Floats, base: Floats
) -> LanePredictor | None:
    """Return the packed trees, or None if walking them is faster."""
    sizes = np.diff(roots)
    if sizes.max() >= 2 * _MOST_LEAVES:
        return None
    where = np.flatnonzero(nodes["feature"] != LEAF)
    splits, tree = nodes[where], np.searchsorted(roots, where, side="right") - 1
    numeric = splits["categories"] == NUMERIC
    leaf_starts = np.concatenate([[0], np.cumsum((sizes + 1) // 2)])
    new_label = np.arange(len(where)) - (leaf_starts[tree] - tree) + 1
    label = _labels(len(nodes), where, where + splits["left"], numeric, new_label)

    ranked, thresholds, rank_steps = _rank_planes(splits[numeric])
    flagged, owner, flag_steps = _flag_planes(splits[~numeric], sets)
    flag_steps["plane"] += len(ranked)
    split_of_step = np.concatenate([np.flatnonzero(numeric), np.flatnonzero(~numeric)[owner]])
    if len(split_of_step) > _MOST_STEPS_PER_TREE * len(sizes):
        return None
    steps = np.concatenate([rank_steps, flag_steps])
    steps["source"], steps["destination"] = label[where][split_of_step], new_label[split_of_step]
    order = np.argsort(split_of_step, kind="stable")  # parents come before their children
    step_starts = np.searchsorted(tree[split_of_step[order]], np.arange(len(sizes) + 1))

    leaves = np.flatnonzero(nodes["feature"] == LEAF)
    leaf_values = np.empty((values.shape[1], len(leaves)))
    leaf_values[:, np.repeat(leaf_starts[:-1], np.diff(leaf_starts)) + label[leaves]] = values[leaves].T
    planes = np.concatenate([ranked, flagged])
    return LanePredictor(
        Program(planes, thresholds, steps[order], step_starts, leaf_values, leaf_starts, first_output, base)
    )


def _labels(count: int, parents: Ints, lefts: Ints, numeric: Array, new_label: Ints) -> Ints:
    """Label every node. The child that passes the test, right of a threshold or left of a set, is new."""
    label, heir_of = np.zeros(count, np.int64), np.arange(count)
    label[lefts + numeric] = new_label
    heir_of[lefts + ~numeric] = parents
    for _ in range(8):  # each pass doubles the generations spanned, and no tree has 256
        heir_of = heir_of[heir_of]
    return label[heir_of]


def _rank_planes(splits: Array) -> tuple[Array, Floats, Array]:
    order = np.lexsort((splits["threshold"], splits["feature"]))
    feature, threshold = splits["feature"][order], splits["threshold"][order]
    new_feature = np.diff(feature, prepend=-1) != 0
    distinct = np.cumsum(new_feature | (threshold != np.roll(threshold, 1))) - 1
    rank = (distinct - np.maximum.accumulate(np.where(new_feature, distinct, 0))) % (RANKS - 2)
    opens = (rank == 0) & (np.diff(distinct, prepend=-1) != 0)
    plane = np.cumsum(opens) - 1

    planes = np.zeros(np.count_nonzero(opens), PLANE)
    planes["feature"], planes["first_category"] = feature[opens], NUMERIC
    planes["thresholds"][plane] = rank + 1  # the last write, the highest rank, stays
    thresholds = np.full((len(planes), RANKS), np.inf)
    thresholds[plane, rank] = threshold
    steps = np.zeros(len(splits), STEP)
    steps["plane"][order], steps["cut"][order] = plane, rank
    # A missing value's code is 255. Adding one wraps it to zero, on the left.
    steps["shift"], steps["mask"] = splits["gaps_left"], 255
    steps["cut"] += steps["shift"]
    return planes, thresholds, steps


def _flag_planes(splits: Array, sets: Ints) -> tuple[Array, Ints, Array]:
    """Return the planes, and a step, with the split that owns it, for each byte of a set that is not zero."""
    starts = splits["categories"].astype(np.int64)
    lengths = 4 * sets[starts].astype(np.int64)
    owner = np.repeat(np.arange(len(splits)), lengths)
    byte = np.arange(len(owner)) - (np.cumsum(lengths) - lengths)[owner]
    mask = sets.astype("<u4").view(np.uint8)[4 * (starts[owner] + 1) + byte]
    owner, byte, mask = owner[mask > 0], byte[mask > 0], mask[mask > 0]
    keys, plane = np.unique(splits["feature"][owner].astype(np.int64) << 32 | byte, return_inverse=True)
    planes = np.zeros(len(keys), PLANE)
    planes["feature"], planes["first_category"] = keys >> 32, 8 * (keys & 0xFFFFFFFF)
    steps = np.zeros(len(owner), STEP)
    steps["plane"], steps["mask"] = plane, mask
    return planes, owner, steps
