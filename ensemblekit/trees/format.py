"""Any number of trees in flat arrays. A model that can present itself this way gets fast prediction."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

import attrs
import numpy as np

from ensemblekit.base.arrays import Array, Floats, Ints
from ensemblekit.base.caching import cached_property
from ensemblekit.parts.model import Model
from ensemblekit.table.columns import Feature, Table

if TYPE_CHECKING:
    from ensemblekit.trees.predictor import Predictor

LEAF = -1  # a node's `feature`, if it has no children
NUMERIC = -1  # a node's `categories`, if it compares with a threshold
NODE = np.dtype(
    [
        ("threshold", np.float64),  # values above it go right
        ("feature", np.int32),
        ("left", np.int32),  # how many nodes further on the left child is; the right child follows it
        (
            "categories",
            np.int32,
        ),  # where its set starts in `category_sets`; all others, and missing values, go right
        ("gaps_left", np.int32),
    ]
)


@attrs.frozen(eq=False, repr=False, slots=False, getstate_setstate=True)
class Trees(Model):
    """Predicts `base` plus, for each tree, its leaf's values, which start at the tree's `first_output`."""

    nodes: Array  # of NODE
    values: Floats  # (nodes, width)
    statistics: Floats  # (nodes, 2): the training weight that reached the node, and its split's gain
    roots: Ints  # int64, (trees + 1): where each tree starts, then the number of nodes
    first_output: Ints  # int64, (trees)
    category_sets: Ints  # uint32: each set is a count of words, then that many words of bits
    base: Floats  # (outputs)
    features: tuple[Feature, ...]  # of the table that it reads

    @property
    def count(self) -> int:
        """How many trees there are."""
        return len(self.first_output)

    @property
    def is_single(self) -> bool:
        """Say whether each row's outputs are just the values of one leaf."""
        return self.count == 1 and self.values.shape[1] == len(self.base) and not self.base.any()

    def predict(self, table: Table) -> Floats:
        return self._predictor.predict(table)

    def add_predictions(self, total: Floats, table: Table, weight: float) -> None:
        """Add `weight` times the predictions to `total`, (rows, outputs), with no array in between."""
        self._predictor.add_to(total, table, weight)

    def trees(self) -> Trees:
        return self

    def add_leaves(self, scores: Floats, leaves: Ints, weight: float) -> None:
        """Add `weight` times the values of known leaves, (trees, rows), to `scores`, (outputs, rows)."""
        from ensemblekit.trees.walk_kernels import add_leaf_values

        add_leaf_values(leaves.size >> 13, scores, leaves, self.values, weight, self.roots, self.first_output)

    def with_values(self, values: Floats) -> Trees:
        """Return the same trees with other values. A single tree's may change in width."""
        base = self.base if values.shape[1] == self.values.shape[1] else np.zeros(values.shape[1])
        return attrs.evolve(self, values=np.ascontiguousarray(values, np.float64), base=base)

    def renumbered(self, columns: Ints, features: tuple[Feature, ...]) -> Trees:
        """Return trees that read feature `columns[j]` of a wider table where these read feature j."""
        nodes = self.nodes.copy()
        nodes["feature"] = np.append(columns, LEAF)[nodes["feature"]]
        return attrs.evolve(self, nodes=nodes, features=features)

    @staticmethod
    def weighted_sum(
        parts: Sequence[Trees | None], weights: Floats | Sequence[float] | float, start: Floats | None = None
    ) -> Trees | None:
        """Return the trees of all `parts` as one model; None if there are none, or any part is None."""
        known = [part for part in parts if part is not None]
        if not known or len(known) < len(parts):
            return None
        factors = np.broadcast_to(weights, len(known))
        width = max(part.values.shape[1] for part in known)
        known = [part if part.values.shape[1] == width else part._widened() for part in known]
        sizes = [len(part.nodes) for part in known]
        node_starts = np.cumsum([0, *sizes])
        set_starts = np.cumsum([0, *(len(part.category_sets) for part in known)])
        nodes = np.concatenate([part.nodes.view(np.uint8) for part in known]).view(NODE)  # bytes join faster
        if set_starts[-1]:
            nodes["categories"] += np.repeat(set_starts[:-1], sizes) * (nodes["categories"] != NUMERIC)
        values = np.concatenate([part.values for part in known])
        values *= np.repeat(factors, sizes)[:, None]
        bases = factors[:, None] * np.array([part.base for part in known])
        roots = [part.roots[:-1] + first for part, first in zip(known, node_starts, strict=False)]
        return Trees(
            nodes,
            values,
            np.concatenate([part.statistics for part in known]),
            np.concatenate([*roots, node_starts[-1:]]),
            np.concatenate([part.first_output for part in known]),
            np.concatenate([part.category_sets for part in known]),
            bases.sum(axis=0) + (0 if start is None else start),
            known[0].features,
        )

    def left_categories(self, node: int) -> Ints:
        """Return the codes that a categorical split sends left."""
        start = self.nodes["categories"][node]
        words = self.category_sets[start + 1 : start + 1 + self.category_sets[start]]
        return np.flatnonzero(np.unpackbits(words.astype("<u4").view(np.uint8), bitorder="little"))

    def verify(self) -> None:
        """Check every index, since kernels check none."""
        nodes, roots, sets, size = self.nodes, self.roots, self.category_sets, len(self.nodes)
        layout = [(nodes, NODE, 1), (self.values, np.float64, 2), (self.statistics, np.float64, 2)]
        layout += [(roots, np.int64, 1), (self.first_output, np.int64, 1), (sets, np.uint32, 1)]
        for array, dtype, dimensions in [*layout, (self.base, np.float64, 1)]:
            _require(array.dtype == dtype and array.ndim == dimensions, "an array has the wrong type")
        _require(len(self.values) == size and self.statistics.shape == (size, 2), "arrays differ in length")
        _require(len(roots) == self.count + 1 and roots[0] == 0 and roots[-1] == size, "a root is misplaced")
        _refuse(roots[1:] <= roots[:-1], "a root is misplaced")
        _require(self.values.shape[1] > 0 and self.features, "there are no outputs or no features")
        room = len(self.base) - self.values.shape[1]
        _refuse((self.first_output < 0) | (self.first_output > room), "an output does not exist")
        _refuse(~np.isfinite(self.values), "a value is not finite")
        _refuse(~np.isfinite(self.base), "a value is not finite")

        feature = nodes["feature"]
        _refuse((feature < LEAF) | (feature >= len(self.features)), "a feature does not exist")
        (splits,) = (feature != LEAF).nonzero()
        left = splits + nodes["left"][splits]
        right, ends = left + 1, roots[roots.searchsorted(splits, side="right")]
        _refuse((left <= splits) | (right >= ends), "a child is outside its tree")
        parents = np.bincount(np.concatenate([roots[:-1], left, right]), minlength=size)
        _refuse(parents != 1, "a node does not have exactly one parent")
        _refuse(np.isnan(nodes["threshold"]), "a threshold is not a number")
        _refuse(nodes["gaps_left"] >> 1, "a gap has no side")
        starts = nodes["categories"][nodes["categories"] != NUMERIC].astype(np.int64)
        if len(starts):
            _refuse((starts < 0) | (starts >= len(sets)), "a set of categories does not exist")
            _refuse(starts + sets[starts] >= len(sets), "a set of categories is cut short")

    def __repr__(self) -> str:
        leaves = np.count_nonzero(self.nodes["feature"] == LEAF)
        return str(self) if leaves <= 8 else f"<{self.count} tree(s) with {leaves} leaves>"

    def __str__(self) -> str:
        return "\n".join(self.rules())

    def rules(self, leaf: Callable[[Floats], str] | None = None) -> Iterator[str]:
        """Yield the trees as lines of nested conditions. `leaf` puts a leaf's values into words."""
        for tree in range(self.count):
            yield from self._rules(tree, leaf or (lambda values: ", ".join(f"{each:.6g}" for each in values)))

    def _rules(self, tree: int, leaf: Callable[[Floats], str]) -> Iterator[str]:
        if self.count > 1:
            yield f"tree {tree}, for output {self.first_output[tree]}:"
        pending: list[tuple[int, int, str]] = [(int(self.roots[tree]), self.count > 1, "")]
        while pending:
            node, depth, condition = pending.pop()
            indent = "  " * depth
            if self.nodes["feature"][node] == LEAF:
                yield f"{indent}{condition or 'always:'} {leaf(self.values[node])}"
                continue
            if condition:
                yield indent + condition
            left, below = node + int(self.nodes["left"][node]), depth + bool(condition)
            pending += [(left + 1, below, "else:"), (left, below, f"if {self._condition(node)}:")]

    def _condition(self, node: int) -> str:
        split, feature = self.nodes[node], self.features[self.nodes["feature"][node]]
        if split["categories"] != NUMERIC:
            names = dict(enumerate(feature.categories or ()))
            return (
                f"{feature.name} in {[names.get(code, code) for code in self.left_categories(node).tolist()]}"
            )
        if split["threshold"] == np.inf:
            return f"{feature.name} is not missing"
        digits = 7 if abs(split["threshold"]) < 1e4 else 15
        is_date = feature.source == feature.name and abs(split["threshold"]) < 1e12
        shown = np.datetime64(int(split["threshold"]), "s") if is_date else f"{split['threshold']:.{digits}g}"
        return f"{feature.name} <= {shown}" + " or missing" * int(split["gaps_left"])

    def _widened(self) -> Trees:
        values = np.zeros((len(self.nodes), len(self.base)))
        columns = np.repeat(self.first_output, np.diff(self.roots))[:, None] + np.arange(self.values.shape[1])
        np.put_along_axis(values, columns, self.values, axis=1)
        return attrs.evolve(self, values=values, first_output=np.zeros_like(self.first_output))

    @cached_property
    def _predictor(self) -> Predictor:
        from ensemblekit.trees.predictor import Predictor

        return Predictor(self)


def _require(holds: object, fault: str) -> None:
    if not holds:
        raise ValueError(f"in a tree, {fault}")


def _refuse(faulty: Array, fault: str) -> None:
    _require(not np.count_nonzero(faulty), fault)  # on a small tree, several times faster than `any`
