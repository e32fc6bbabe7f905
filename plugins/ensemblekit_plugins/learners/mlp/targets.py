"""What a network is taught."""

import math

import attrs
import numpy as np

import ensemblekit as ek
from ensemblekit import Array, Floats, Ints

_SMOOTHING = 0.004


@attrs.frozen(eq=False)
class Targets:
    """What the network is taught: smoothed classes, or numbers of mean zero and spread one."""

    values: Array
    prior: Floats  # each class's share of the weight; for numbers, empty
    span: tuple[float, float] | None = None
    mean: float = 0.0  # this and the spread are of the numbers once `span` has become -1 to 1
    spread: float = 1.0

    @classmethod
    def of(cls, job: ek.Job) -> "Targets":
        target = job.target
        if isinstance(target, ek.Classes):
            totals = np.bincount(target.values, job.weights / job.weights.mean(), target.outputs) + 0.1
            return cls(target.values, totals / totals.sum())
        spanned = cls(target.values, np.zeros(0), (float(target.values.min()), float(target.values.max())))
        inside = spanned.standardised(target.values)
        mean = float(np.average(inside, weights=job.weights))
        spread = math.sqrt(np.average(np.square(inside - mean), weights=job.weights))
        return attrs.evolve(spanned, mean=mean, spread=max(spread, 1e-6))

    def standardised(self, numbers: Array) -> Floats:
        assert self.span is not None
        low, high = self.span
        inside = (numbers.clip(low, high) - (low / 2 + high / 2)) / max(high / 2 - low / 2, 1e-300)
        return np.asarray((inside - self.mean) / self.spread)

    def wanted(self, rows: Ints) -> Floats:
        if self.span:
            return self.standardised(self.values[rows])[:, None]
        # Smoothing towards the classes' shares, not towards equal ones, leaves a rare class rare.
        wanted = np.tile(_SMOOTHING * self.prior, (len(rows), 1))
        wanted[np.arange(len(rows)), self.values[rows]] += 1 - _SMOOTHING
        return wanted
