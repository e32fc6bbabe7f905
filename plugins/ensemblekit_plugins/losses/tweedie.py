"""Losses for counts and amounts. The score is the logarithm of the predicted mean."""

from typing import Annotated, Self, cast

import attrs
import numpy as np

import ensemblekit as ek
from ensemblekit import Array, Floats
from ensemblekit_plugins.metrics import GammaDeviance, PoissonDeviance, TweedieDeviance


@attrs.frozen(kw_only=True)
class Tweedie(ek.Loss):
    """For amounts that are often exactly zero: the variance grows as a power of the mean.

    Options:
        power: From 1, which is Poisson, towards 2, which is gamma.
    """

    power: Annotated[float, ek.Range(at_least=1, below=2)] = 1.5
    targets = ek.Range(at_least=0)

    def value(self, y: Array, scores: Floats) -> Floats:
        """Minus the log-likelihood, without the terms that the score does not touch."""
        return _integral(scores, 2 - self.power) - y * _integral(scores, 1 - self.power)

    def gradient(self, y: Array, scores: Floats) -> Floats:
        return _grow(scores, 2 - self.power) - y * _grow(scores, 1 - self.power)

    def hessian(self, y: Array, scores: Floats) -> Floats:
        up, down = 2 - self.power, 1 - self.power
        return up * _grow(scores, up) - down * y * _grow(scores, down)

    def link(self, scores: Floats) -> Floats:
        return cast(Floats, np.exp(scores.clip(max=700)))

    def describe(self, asked: ek.Outputs) -> ek.Outputs:
        return attrs.evolve(super().describe(asked), link="log", least=0.0)

    def step_limit(self, y: Array) -> float:
        return 2.0  # upwards, a Newton step is a ratio where its logarithm is wanted

    def start(self, y: Array, weights: Floats, width: int) -> Floats:
        return np.log([(y * weights).sum() / weights.sum() or 1e-30])

    def prepare(self, rows: ek.Rows) -> tuple[Self, Floats]:
        weights, exposure = rows.weights, rows.table.exposure
        if exposure is not None:
            # Rates come weighted in proportion to exposure. This makes that an offset of its logarithm.
            weights = weights * exposure.mean() * exposure ** (1 - self.power)
        # Tiny amounts have tiny Hessians, which a learner's penalties would swamp.
        curvature = weights.mean() * np.average(rows.target.values, weights=weights) ** (2 - self.power)
        return self, weights * (0.01 / curvature) if 0 < curvature < 0.01 else weights

    def own_metric(self) -> ek.Metric:
        return TweedieDeviance(power=self.power)


@attrs.frozen(kw_only=True)
class Poisson(Tweedie):
    """For counts."""

    power: float = attrs.field(default=1.0, init=False, repr=False)

    def own_metric(self) -> ek.Metric:
        return PoissonDeviance()


@attrs.frozen(kw_only=True)
class Gamma(Tweedie):
    """For positive amounts whose spread is in proportion to their mean."""

    power: float = attrs.field(default=2.0, init=False, repr=False)
    targets = ek.Range(above=0)

    def own_metric(self) -> ek.Metric:
        return GammaDeviance()


def _grow(scores: Floats, rate: float) -> Floats | float:
    return np.exp(rate * scores) if rate else 1.0


def _integral(scores: Floats, rate: float) -> Floats:
    return np.exp(rate * scores) / rate if rate else scores
