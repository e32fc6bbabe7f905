"""Losses of the residual, for which the score is the prediction."""

from collections.abc import Iterator
from typing import Self

import attrs
import numpy as np

import ensemblekit as ek
from ensemblekit import Array, Floats, Ints
from ensemblekit_plugins.metrics import HuberError, Mae, Pinball


class _OfResidual(ek.Loss):
    __slots__ = ()

    def describe(self, asked: ek.Outputs) -> ek.Outputs:
        outputs = super().describe(asked)
        if type(self).__module__ != __name__:  # a subclass may have other formulas
            return outputs
        return attrs.evolve(outputs, metric=self.own_metric(), shiftable=True)


@attrs.frozen
class Squared(_OfResidual):
    """Half the squared residual. It predicts the mean."""

    def value(self, y: Array, scores: Floats) -> Floats:
        return 0.5 * (y - scores) ** 2

    def gradient(self, y: Array, scores: Floats) -> Floats:
        return scores - y

    def hessian(self, y: Array, scores: Floats) -> Floats:
        return np.ones_like(scores)

    def start(self, y: Array, weights: Floats, width: int) -> Floats:
        return np.array([(y * weights).sum() / weights.sum()])

    def step(self, y: Array, scores: Floats, direction: Floats, weights: Floats) -> float:
        if type(self) is not Squared:  # a subclass may have other formulas
            return super().step(y, scores, direction, weights)
        size = (weights * direction**2).sum()
        return float((weights * direction * (y - scores)).sum() / size) if size else 0.0

    def differentiate(self, y: Array, scores: Floats, weights: Floats | None, pairs: Floats) -> float:
        from ensemblekit_plugins.losses.derivative_kernels import run, squared

        if type(self) is not Squared:
            return super().differentiate(y, scores, weights, pairs)
        return run(squared, np.require(y, np.float64, ["C", "W"]), scores, weights, pairs)


@attrs.frozen(kw_only=True)
class Quantile(_OfResidual):
    """The pinball loss. It predicts a quantile.

    Options:
        alpha: The share of targets that should fall below the prediction.
    """

    alpha: ek.Probability = 0.5

    def value(self, y: Array, scores: Floats) -> Floats:
        return (scores - y) * self.gradient(y, scores)

    def gradient(self, y: Array, scores: Floats) -> Floats:
        # Zero at a tie, so that a tree can tell the rows that are right from those that are not.
        return np.asarray((y < scores) * (1 - self.alpha) - (y > scores) * self.alpha)

    def hessian(self, y: Array, scores: Floats) -> Floats:
        return np.zeros_like(scores)

    def start(self, y: Array, weights: Floats, width: int) -> Floats:
        return np.array([_quantile(y, weights, self.alpha)])

    def leaf_values(self, y: Array, scores: Floats, weights: Floats, leaves: Ints, count: int) -> Floats:
        values = np.zeros(count)
        for leaf, residuals, own in _by_leaf(y - scores, weights, leaves, count):
            values[leaf] = _quantile(residuals, own, self.alpha)
        return values

    def own_metric(self) -> ek.Metric:
        return Pinball(alpha=self.alpha)

    def describe(self, asked: ek.Outputs) -> ek.Outputs:
        statistic = None if self.alpha == 0.5 else f"the {self.alpha:g} quantile"
        return attrs.evolve(super().describe(asked), statistic=statistic)


@attrs.frozen(kw_only=True)
class Absolute(Quantile):
    """The size of the residual. It predicts the median."""

    alpha: float = attrs.field(default=0.5, init=False, repr=False)

    def gradient(self, y: Array, scores: Floats) -> Floats:
        return 2 * super().gradient(y, scores)

    def own_metric(self) -> ek.Metric:
        return Mae()


@attrs.frozen(kw_only=True)
class Huber(_OfResidual):
    """Squared for small residuals and absolute for large ones, so that outliers pull little.

    Options:
        delta: Where the one turns into the other. By default, 1.345 robust standard deviations of the target.
    """

    delta: ek.Positive | None = None

    def value(self, y: Array, scores: Floats) -> Floats:
        slope = self.gradient(y, scores)
        return slope * (scores - y - slope / 2)

    def gradient(self, y: Array, scores: Floats) -> Floats:
        return np.clip(scores - y, -(self.delta or 1), self.delta or 1)

    def hessian(self, y: Array, scores: Floats) -> Floats:
        return (np.abs(y - scores) <= (self.delta or 1)).astype(float)

    def leaf_values(self, y: Array, scores: Floats, weights: Floats, leaves: Ints, count: int) -> Floats:
        """One step from each leaf's median (Friedman 2001, section 4.4)."""
        values = np.zeros(count)
        for leaf, residuals, own in _by_leaf(y - scores, weights, leaves, count):
            median = _quantile(residuals, own, 0.5)
            values[leaf] = median - np.average(self.gradient(residuals, np.full(1, median)), weights=own)
        return values

    def prepare(self, rows: ek.Rows) -> tuple[Self, Floats]:
        if self.delta is not None:
            return self, rows.weights
        distances = np.abs(rows.target.values - _quantile(rows.target.values, rows.weights, 0.5))
        spread = 1.4826 * _quantile(distances, rows.weights, 0.5) or float(distances.mean()) or 1.0
        return attrs.evolve(self, delta=1.345 * spread), rows.weights

    def own_metric(self) -> ek.Metric | None:
        return None if self.delta is None else HuberError(delta=self.delta)


def _quantile(values: Floats, weights: Floats, alpha: float) -> float:
    """Return the least value with at least `alpha` of the weight at or below it."""
    alpha *= 1 - 1e-12  # rounding must not push an exact share on to the next value
    if ek.is_unweighted(weights):
        rank = int(alpha * len(values))
        return float(np.partition(values, rank)[rank])
    order = np.argsort(values)
    ends = np.cumsum(weights[order])
    return float(values[order[np.searchsorted(ends, alpha * ends[-1])]])


def _by_leaf(
    values: Floats, weights: Floats, leaves: Ints, count: int
) -> Iterator[tuple[int, Floats, Floats]]:
    order = np.argsort(leaves, kind="stable")
    ends = np.cumsum(np.bincount(leaves, minlength=count))
    for leaf, rows in enumerate(np.split(order, ends[:-1])):
        if len(rows):
            yield leaf, values[rows], weights[: len(rows)] if ek.is_unweighted(weights) else weights[rows]
