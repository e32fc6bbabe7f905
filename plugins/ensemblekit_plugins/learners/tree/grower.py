"""Set a job up for the kernels, and turn what they grow into a model."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

import ensemblekit as ek
from ensemblekit import Floats, Ints
from ensemblekit.kernels import team
from ensemblekit.trees import NODE
from ensemblekit_plugins.learners.tree.export_kernels import export_trees, sum_by_leaf
from ensemblekit_plugins.learners.tree.grow_kernels import grow_trees
from ensemblekit_plugins.learners.tree.layout_kernels import (
    GRADIENTS,
    MANY_CLASSES,
    NUMBERS,
    TWO_CLASSES,
    Source,
)
from ensemblekit_plugins.learners.tree.workspace import Workspace

if TYPE_CHECKING:
    from ensemblekit_plugins.learners.tree.options import Tree

_NO_IDS, _NO_SINGLES, _ONE = np.empty(0, np.int64), np.empty(0, np.float32), np.ones(1)
_NO_LEAVES = np.empty((0, 0), np.uint8), np.empty((0, 0), np.int32)
_SMALL, _LARGE = 30_000, 200_000  # rows


def grow(tree: Tree, job: ek.Job) -> ek.Fitted:
    table, target, count = job.table, job.target, len(job)
    kind, values, centre = _describe(tree, job)
    if table.rows is not None and table.has_repeats():
        # The kernels keep one target for each row of the store, and a repeated row may have several.
        table = table.with_values(table.matrix(), table.features)
    idle: list[Workspace] = table.store.derive((Workspace, tree, kind, target.outputs), list)
    try:
        space = idle.pop()
    except IndexError:
        space = Workspace(tree, table, kind, target.outputs)
    max_step, l2 = (target.max_step, target.l2) if isinstance(target, ek.Gradients) else (np.inf, 0.0)
    l2 = l2 if tree.l2 is None else tree.l2
    space.focus(table, count, centre, max_step, l2)

    board, threads = team(space.worthwhile_threads(count))
    # A small tree is best left to one thread. So is a middling one, if there are enough to keep all busy.
    by_tree = count < _SMALL or (count < _LARGE and space.trees >= 3 * threads)
    lanes = min(threads, space.trees) if by_tree else 1
    threads = threads if lanes == 1 else 1
    grown, scratch = space.arrays(count, lanes, threads)
    is_small = space.most_nodes(count) <= 256
    leaves = np.empty((space.trees, count), np.uint8 if is_small else np.int32)
    ids = _NO_IDS if table.rows is None else np.require(table.rows, np.int64, ["C", "W"])
    weights = np.require(job.weights, np.float64, ["C", "W"]) if job.weighted and kind != GRADIENTS else _ONE
    doubles, singles = (_ONE, values) if values.dtype == np.float32 else (values, _NO_SINGLES)
    source = Source(count, ids, doubles, singles, weights)
    both = (leaves, _NO_LEAVES[1]) if is_small else (_NO_LEAVES[0], leaves)
    size = grow_trees(
        board,
        lanes,
        threads,
        space.rules,
        space.data,
        source,
        grown,
        scratch,
        both,
        job.seed >> 1,
        space.tally,
    )
    if size < 0:
        raise ek.EnsembleKitError(
            "A tree was given a target, gradient or weight that is not finite, or too large to add up."
        )

    width = target.outputs // space.trees
    nodes, node_values, statistics = np.empty(size, NODE), np.empty((size, width)), np.empty((size, 2))
    roots, sets = (
        np.empty(space.trees + 1, np.int64),
        np.empty(size // 2 * (space.words + 1) * bool(space.words), np.uint32),
    )
    words = export_trees(space.rules, space.data, grown, nodes, node_values, statistics, roots, sets)
    idle.append(space)
    if isinstance(target, ek.Gradients) and width > 1:
        node_values = _newton_steps(target, leaves, size, l2)
    model = ek.Trees(
        nodes,
        node_values,
        statistics,
        roots,
        np.arange(space.trees),
        sets[:words].copy(),
        np.zeros(target.outputs),
        table.features,
    )
    return ek.Fitted(job, model, leaves)


def _describe(tree: Tree, job: ek.Job) -> tuple[int, Floats, float]:
    """Return what is being fitted, its values as the kernels take them, and a centre to measure them from."""
    target = job.target
    if tree.monotone and target.outputs > (2 if isinstance(target, ek.Classes) else 1):
        raise ek.DataError(
            "A monotone constraint needs a number or two classes to predict, not more classes."
        )
    if isinstance(target, ek.Gradients):
        return GRADIENTS, target.pairs.ravel(), 0.0
    values = np.require(target.values, np.float64, ["C", "W"])
    if isinstance(target, ek.Classes):
        return TWO_CLASSES if target.outputs == 2 else MANY_CLASSES, values, 0.0
    sample = np.sort(values[:: 1 + len(values) // 100])
    return NUMBERS, values, float(sample[len(sample) // 2])


def _newton_steps(target: ek.Gradients, leaves: Ints, nodes: int, l2: float) -> Floats:
    """A tree for several outputs is split on their mean Hessian, but each output's step uses its own."""
    totals = np.zeros((target.outputs, nodes, 2))
    sum_by_leaf(target.pairs, leaves, totals)
    steps: Floats = -totals[:, :, 0] / (totals[:, :, 1] + max(l2, 1e-12))
    return np.ascontiguousarray(steps.clip(-target.max_step, target.max_step).T)
