"""Set trees up for exact SHAP values. `shap_kernels` has the mathematics."""

from typing import NamedTuple

import numpy as np

from ensemblekit.base.arrays import Array, Floats, Ints
from ensemblekit.base.threads import parallel_map
from ensemblekit.trees import LEAF, Trees
from ensemblekit.trees.shap_kernels import add_shap_values, survey

_BLOCK = 128  # rows that visit a node together
_MOST_WIDTH = 32  # of a leaf's values in one pass, which bounds the memory that deep trees take
_EDGE = np.dtype(
    [
        ("share", np.float64),  # of the parent's training weight
        ("z", np.float64),  # the product of the shares of this player's edges so far
        ("reach", np.float64),  # the product of all shares so far
        ("parent", np.int32),
        ("player", np.int32),
        ("earlier", np.int32),  # where this player's last edge led, or else the root
        ("depth", np.int32),
        ("players", np.int32),  # how many different ones the path has
    ],
    align=True,
)


class _Surveyed(NamedTuple):
    nodes: Array
    sets: Ints
    roots: Ints
    first_output: Ints
    values: Floats
    edges: Array
    point_counts: Ints  # for each tree
    points: Floats  # [n, :n] holds the n-point rule on (0, 1): each t, and its weight


class _Space(NamedTuple):
    """Scratch arrays, by depth first and by row last."""

    passes: Floats
    products: Floats
    sums: Floats
    has_sum: Floats


class TreeShap:
    """An absent player's splits send a row both ways, in the shares that training did (Lundberg et al.)."""

    def __init__(self, trees: Trees, players: Ints) -> None:
        """`players` numbers the features. Those with the same number are present or absent together."""
        edges = np.zeros(len(trees.nodes), _EDGE)
        edges["share"] = _shares(trees)
        survey(trees.nodes, trees.roots, players.astype(np.int64), edges)
        counts = (np.maximum.reduceat(edges["players"], trees.roots[:-1]).astype(np.int64) + 1) // 2
        points = np.zeros((counts.max() + 1, counts.max(), 2))
        for count in np.unique(counts[counts > 0]):
            t, weights = np.polynomial.legendre.leggauss(count)
            points[count, :count] = np.column_stack([t + 1, weights]) / 2

        self._depth, self._players = int(edges["depth"].max()) + 1, int(players.max()) + 1
        self.row_cost = len(edges)
        self._passes = []
        for first in range(0, trees.values.shape[1], _MOST_WIDTH):
            values = np.ascontiguousarray(trees.values[:, first : first + _MOST_WIDTH])
            arrays = trees.nodes, trees.category_sets, trees.roots, trees.first_output + first, values
            self._passes.append(_Surveyed(*arrays, edges, counts, points))

        reach = edges["reach"] * (trees.nodes["feature"] == LEAF)
        means = np.add.reduceat(trees.values * reach[:, None], trees.roots[:-1])
        self.base = trees.base.copy()
        np.add.at(self.base, trees.first_output[:, None] + np.arange(means.shape[1]), means)

    def values(self, matrix: Floats) -> Floats:
        """Return (rows, players, outputs)."""
        values = np.empty((len(matrix), self._players, len(self.base)))

        def fill(first: int) -> None:
            x = np.array(matrix[first : first + _BLOCK].T, order="C")
            out = np.zeros((len(self.base), self._players, x.shape[1]))
            for trees in self._passes:
                add_shap_values(trees, self._space(trees, x.shape[1]), x, out)
            values[first : first + _BLOCK] = out.T

        for _ in parallel_map(fill, range(0, len(matrix), _BLOCK)):
            pass
        return values

    def _space(self, trees: _Surveyed, rows: int) -> _Space:
        depth, width, points = self._depth, trees.values.shape[1], trees.points.shape[1]
        sums = np.zeros((depth, width, points, rows))
        return _Space(np.ones((depth, rows)), np.ones((depth, points, rows)), sums, np.zeros((depth, width)))


def _shares(trees: Trees) -> Floats:
    """Return each node's share of its parent's weight. Where a split recorded none, each side gets half."""
    splits = np.flatnonzero(trees.nodes["feature"] != LEAF)
    left = splits + trees.nodes["left"][splits]
    weights = np.nan_to_num(trees.statistics[:, 0], posinf=0).clip(0)
    both = weights[left] + weights[left + 1]
    shares = np.ones(len(weights))
    shares[left] = np.divide(weights[left], both, out=np.full(len(both), 0.5), where=both > 0)
    shares[left + 1] = 1 - shares[left]
    return shares
