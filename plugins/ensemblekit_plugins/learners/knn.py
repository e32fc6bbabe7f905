"""Nearest neighbours, found exactly."""

from functools import cached_property
from typing import Literal

import attrs
import numpy as np

import ensemblekit as ek
from ensemblekit import Array, Floats, Ints
from ensemblekit_plugins.numeric.blas import one_thread
from ensemblekit_plugins.numeric.chunks import map_rows, spans
from ensemblekit_plugins.transforms.scale import Scaler, Scaling, fit_scaler

_DISTANCES = 2**21  # held at once by each thread
_TIE = 1e-9  # distances this close are equal but for rounding


@attrs.frozen(eq=False)
class Neighbours(ek.Model):
    scaler: Scaler
    points: Floats  # scaled
    targets: Array
    weights: Floats
    prior: Floats  # each class's share of the weight; for numbers, empty
    count: int
    by_distance: bool
    smoothing: float

    def predict(self, table: ek.Table) -> Floats:
        # Fewer queries at once than this would leave BLAS waiting for memory.
        at_once = max(16, _DISTANCES // len(self.points))
        return map_rows(self._answer, table, -(-(2**18) // at_once))

    def verify(self) -> None:
        rows = len(self.points)
        if self.points.shape[1:] != self.scaler.centre.shape or not 1 <= self.count <= rows:
            raise ValueError("the neighbours do not match their columns, or are too few")
        if self.targets.shape != (rows,) or self.weights.shape != (rows,):
            raise ValueError("a neighbour has no target or no weight")
        if len(self.prior) and not np.isin(self.targets, np.arange(len(self.prior))).all():
            raise ValueError("a neighbour's class does not exist")

    def __repr__(self) -> str:
        return f"<the {self.count} nearest of {len(self.points):,} rows>"

    def _answer(self, values: Floats) -> Floats:
        queries, classes = self.scaler.scaled(values), len(self.prior)
        if not len(queries):
            return np.empty((0, classes or 1))
        asker, point = self._shortlist(queries)
        distances = np.empty(len(asker))
        for some in spans(len(asker), queries.shape[1]):
            distances[some] = np.square(queries[asker[some]] - self.points[point[some]]).sum(axis=1)

        # Rows tied for the last places share them, so that the order of the training rows decides nothing.
        firsts = np.searchsorted(asker, np.arange(len(queries)))
        furthest = distances[np.lexsort((distances, asker))][firsts + self.count - 1][asker]
        near = distances <= furthest * (1 + _TIE)
        asker, point, distances, furthest = asker[near], point[near], distances[near], furthest[near]
        tied = distances >= furthest * (1 - _TIE)
        shared = (self.count - np.bincount(asker, ~tied)) / np.bincount(asker, tied)
        votes = self.weights[point] * np.where(tied, shared[asker], 1)
        if self.by_distance:
            votes /= np.sqrt(distances).clip(1e-100)  # so an exact match outvotes all others
        votes /= np.bincount(asker, votes)[asker]

        if not classes:
            return np.bincount(asker, votes * self.targets[point])[:, None].astype(float)
        shares = np.bincount(asker * classes + self.targets[point], votes, len(queries) * classes)
        doubt = self.smoothing / (self.smoothing + self.count)
        return (1 - doubt) * shares.reshape(-1, classes) + doubt * self.prior

    def _shortlist(self, queries: Floats) -> tuple[Ints, Ints]:
        """Return (query, point) pairs that surely include the nearest, from one fast and rough product."""
        lifted = np.hstack([queries, np.ones((len(queries), 1))], dtype=np.float32)
        with one_thread:
            rough = lifted @ self._lifted  # squared distances, less each query's own square
        # The kth least of some groups' minima is a cheap upper bound on the kth least of all.
        fold = int(np.clip(len(self.points) // (16 * self.count), 1, 32))
        minima = rough[:, : len(self.points) // fold * fold].reshape(len(queries), fold, -1).min(axis=1)
        bound = np.partition(minima, self.count - 1, axis=1)[:, self.count - 1].astype(float)
        squares = np.square(queries).sum(axis=1)
        rounding = (queries.shape[1] + 4) * 2.0**-23 * (8 * squares + 2 * np.abs(bound + squares)) + 1e-30
        pairs = np.flatnonzero(rough <= (bound + rounding).astype(np.float32)[:, None])
        return np.divmod(pairs, len(self.points))

    @cached_property
    def _lifted(self) -> Array:
        return np.vstack([-2 * self.points.T, np.square(self.points).sum(axis=1)], dtype=np.float32)


@attrs.frozen(kw_only=True)
class Knn(ek.Learner):
    """Answer with the weighted vote, or mean, of the nearest training rows. The model holds those rows.

    Options:
        neighbours: How many rows vote.
        votes: `distance` divides each row's vote by its distance.
        smoothing: This many further neighbours vote as the whole table would, so no class seems impossible.
        scaling: How columns are scaled first. `auto` standardises them unless their ranges are alike.
    """

    neighbours: ek.Count = 5
    votes: Literal["equal", "distance"] = "equal"
    smoothing: ek.NonNegative = 0.2
    scaling: Scaling = "auto"

    def search_space(self) -> ek.SearchSpace:
        return {"neighbours": ek.Span(1, 100, log=True), "votes": ("equal", "distance")}

    def fit(self, job: ek.Job) -> Neighbours:
        target = job.target
        scaler, prior = fit_scaler(job, self.scaling), np.zeros(0)
        if isinstance(target, ek.Classes):
            prior = np.bincount(target.values, job.weights, target.outputs) / job.weights.sum()
        points, count = map_rows(scaler.scaled, job.table, 0), min(self.neighbours, len(job))
        values, weights = target.values.copy(), job.weights.copy()
        return Neighbours(
            scaler, points, values, weights, prior, count, self.votes == "distance", self.smoothing
        )
