"""Set a job up for the kernels, and turn what they grow into a model."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import TYPE_CHECKING

import attrs
import numpy as np

import ensemblekit as ek
from ensemblekit import Array, Floats, Ints
from ensemblekit.kernels import team
from ensemblekit.trees import NODE
from ensemblekit_plugins.learners.tree.export_kernels import export_trees, sum_by_leaf
from ensemblekit_plugins.learners.tree.grow_kernels import grow_trees
from ensemblekit_plugins.learners.tree.layout_kernels import (
    GRADIENTS,
    MANY_CLASSES,
    NUMBERS,
    TWO_CLASSES,
    Grown,
    Source,
)
from ensemblekit_plugins.learners.tree.workspace import Workspace

if TYPE_CHECKING:
    from ensemblekit_plugins.learners.tree.options import Tree

_NO_IDS, _NO_SINGLES, _ONE = np.empty(0, np.int64), np.empty(0, np.float32), np.ones(1)
_NO_LEAVES = np.empty((0, 0), np.uint8), np.empty((0, 0), np.int32)
_SMALL, _LARGE = 30_000, 200_000  # rows


def grow(tree: Tree, job: ek.Job) -> ek.Fitted:
    table, target = job.table, job.target
    if table.rows is not None and table.has_repeats():
        # The kernels keep one target for each row of the store, and a repeated row may have several.
        table = table.with_values(table.matrix(), table.features)
    kind = _kind_of(tree, target)
    if isinstance(target, ek.Gradients) and tree.vector_leaves and not target.same_units:
        tree = attrs.evolve(
            tree, vector_leaves=False
        )  # the output in the largest units would choose every split
    source, centre = _source(job, table)
    max_step, l2 = (target.max_step, target.l2) if isinstance(target, ek.Gradients) else (np.inf, 0.0)
    l2 = l2 if tree.l2 is None else tree.l2

    idle = table.store.derive(Workspace, _shelves)((tree, kind, target.outputs))
    try:
        space = idle.pop()
    except IndexError:
        space = Workspace(tree, table, kind, target.outputs)
    space.focus(table, len(job), centre, max_step, l2)
    grown, size, leaves = _run(space, source, job.seed >> 1)
    trees = _export(space, grown, size, table.features, target.outputs)
    idle.append(space)
    if isinstance(target, ek.Gradients) and space.width > 2:
        trees = trees.with_values(_newton_steps(target, leaves, size, l2))
    return ek.Fitted(job, trees, leaves)


def _shelves() -> Callable[[Hashable], list[Workspace]]:
    """Return a function from a kind of tree to its idle workspaces. A search tries many, so old ones go."""
    return lru_cache(maxsize=8)(lambda _: [])


def _kind_of(tree: Tree, target: ek.Target) -> int:
    if tree.monotone and target.outputs > (2 if isinstance(target, ek.Classes) else 1):
        raise ek.DataError("A monotone constraint needs a number or two classes to predict, not more.")
    if isinstance(target, ek.Classes):
        return TWO_CLASSES if target.outputs == 2 else MANY_CLASSES
    return GRADIENTS if isinstance(target, ek.Gradients) else NUMBERS


def _source(job: ek.Job, table: ek.Table) -> tuple[Source, float]:
    """Return the rows as the kernels take them, and a centre to measure numbers from."""
    target, centre = job.target, 0.0
    ids = _NO_IDS if table.rows is None else np.require(table.rows, np.int64, ["C", "W"])
    if isinstance(target, ek.Gradients):
        pairs: Array = target.pairs.ravel()
        doubles, singles = (_ONE, pairs) if pairs.dtype == np.float32 else (pairs, _NO_SINGLES)
        return Source(len(job), ids, doubles, singles, _ONE), centre
    values = np.require(target.values, np.float64, ["C", "W"])
    weights = np.require(job.weights, np.float64, ["C", "W"]) if job.weighted else _ONE
    if isinstance(target, ek.Numbers):
        sample = np.sort(values[:: 1 + len(values) // 100])
        centre = float(sample[len(sample) // 2])
    return Source(len(job), ids, values, _NO_SINGLES, weights), centre


def _run(space: Workspace, source: Source, seed: int) -> tuple[Grown, int, Ints]:
    """Return the grown trees, their number of nodes, and each row's leaves."""
    board, threads = team(space.worthwhile_threads(source.size))
    # A small tree is best left to one thread. So is a middling one, if there are enough to keep all busy.
    by_tree = source.size < _SMALL or (source.size < _LARGE and space.trees >= 3 * threads)
    workers = min(threads, space.trees) if by_tree else 1
    threads = threads if workers == 1 else 1
    grown, scratch = space.arrays(source.size, workers, threads)
    in_bytes = space.most_nodes(source.size) <= 256
    leaves = np.empty((space.trees, source.size), np.uint8 if in_bytes else np.int32)
    either = (leaves, _NO_LEAVES[1]) if in_bytes else (_NO_LEAVES[0], leaves)
    size = grow_trees(board, workers, threads, space.rules, space.data, source, grown, scratch, either, seed)
    if size < 0:
        raise ek.EnsembleKitError(
            "A tree was given a target, gradient or weight that is not finite, or too large to add up."
        )
    return grown, size, leaves


def _export(
    space: Workspace, grown: Grown, size: int, features: tuple[ek.Feature, ...], outputs: int
) -> ek.Trees:
    nodes, values = np.empty(size, NODE), np.empty((size, outputs // space.trees))
    statistics, roots = np.empty((size, 2)), np.empty(space.trees + 1, np.int64)
    room = np.empty(size // 2 * (2 * space.words + 1) if space.words else 0, np.uint32)
    sets = room[: export_trees(space.rules, space.data, grown, nodes, values, statistics, roots, room)].copy()
    return ek.Trees(
        nodes, values, statistics, roots, np.arange(space.trees), sets, np.zeros(outputs), features
    )


def _newton_steps(target: ek.Gradients, leaves: Ints, nodes: int, l2: float) -> Floats:
    """A tree for several outputs is split on their mean Hessian, but each output's step uses its own."""
    totals = np.zeros((target.outputs, nodes, 2))
    sum_by_leaf(min(target.outputs, target.pairs.size >> 15), target.pairs, leaves, totals)
    steps: Floats = -totals[:, :, 0] / (totals[:, :, 1] + max(l2, 1e-12))
    return np.ascontiguousarray(steps.clip(-target.max_step, target.max_step).T)
