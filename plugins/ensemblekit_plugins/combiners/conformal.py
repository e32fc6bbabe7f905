"""Conformal intervals: as wide as the held-out errors say that they must be."""

import math
from typing import Any

import attrs
import numpy as np

import ensemblekit as ek
from ensemblekit import Array, Floats
from ensemblekit_plugins.combiners.held_out import held_out, truth_of
from ensemblekit_plugins.combiners.over_one import Around, OverOne


@attrs.frozen(eq=False)
class Intervals(Around):
    coverage: float
    reach: float  # either side of the prediction; with `spread`, as a multiple of that
    spread: ek.Model | None
    least_spread: float
    mean_width: float
    least: float = -math.inf  # of a target: zero, for counts

    def extra_outputs(self, table: ek.Table) -> dict[str, Array]:
        centre, reach = self.model.predict(table)[:, 0] * _exposure(table), self.reach
        if self.spread is not None:
            reach = reach * self.spread.predict(table)[:, 0].clip(self.least_spread) * _exposure(table)
        ends = {"lower": (centre - reach).clip(self.least), "upper": (centre + reach).clip(self.least)}
        return self.model.extra_outputs(table) | ends

    def diagnostics(self) -> ek.Tables:
        table = {"coverage": np.array([self.coverage]), "mean width": np.array([self.mean_width])}
        return {**self.model.diagnostics(), "Conformal intervals": table}


def _exposure(table: ek.Table) -> Any:
    """Learners predict rates, but an interval is about the count."""
    return 1.0 if table.exposure is None else table.exposure


@attrs.frozen(kw_only=True)
class Conformal(OverOne):
    """Give one learner's numbers a `lower` and an `upper` end, from its held-out errors (Vovk 2015).

    Options:
        coverage: The share of new rows whose target should lie between the ends.
        spread: A learner that predicts the size of a row's error, so that hard rows get wider intervals.
    """

    coverage: ek.Probability = 0.9
    spread: ek.Learner | None = None
    kinds = ("regression",)

    def check(self, recipe: ek.Recipe) -> None:
        super().check(recipe)
        if self.spread is not None:
            self.spread.check("regression")

    def describe(self, members: ek.Outputs, recipe: ek.Recipe) -> ek.Outputs:
        extras = tuple(dict.fromkeys((*members.extras, "lower", "upper")))
        return attrs.evolve(super().describe(members, recipe), extras=extras, shiftable=False)

    def fit(self, record: ek.Record, task: ek.Task) -> Intervals:
        judged, (outputs,) = held_out(record)
        job = task.member_job(-2, learner=self.spread, rows=judged, folds=self.folds)
        errors, spread = np.abs(truth_of(job) - outputs[:, 0]), None
        least = 0.1 * float(np.average(errors, weights=job.weights)) + 1e-300
        units = np.ones(len(job)) / _exposure(job.table)
        if self.spread is not None:
            fitted = ek.train(attrs.evolve(job, target=ek.Numbers(errors)))
            assert fitted.held_out is not None
            spread, units = fitted.model, fitted.held_out.outputs[:, 0].clip(least)
            job, errors = job.take(fitted.held_out.rows), errors[fitted.held_out.rows]
        weights = job.weights / _exposure(job.table)
        reach = self._reach(errors / units, weights)
        width = 2 * reach * float(np.average(units * _exposure(job.table), weights=weights))
        model = record.members[0].model
        return Intervals(model, self.coverage, reach, spread, least, width, task.outputs.least)

    def _reach(self, errors: Floats, weights: Floats) -> float:
        """Return the error that `coverage` of the rows stay within, counting one new row as further out."""
        share = self.coverage * (1 + 1 / len(errors)) * (1 - 1e-12)
        if share > 1:
            needed = math.ceil(round(self.coverage / (1 - self.coverage), 6))
            raise ek.DataError(
                f"A coverage of {self.coverage:g} needs {needed:,} held-out rows, "
                f"but there are {len(errors):,}."
            )
        order = np.argsort(errors)
        ends = np.cumsum(weights[order])
        return float(errors[order[np.searchsorted(ends, share * ends[-1])]])
