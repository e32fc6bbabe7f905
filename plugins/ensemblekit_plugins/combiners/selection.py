"""Greedy selection: an average of members, built up by adding whichever helps most."""

from typing import Annotated, Self

import attrs
import numpy as np

import ensemblekit as ek
from ensemblekit import Floats
from ensemblekit_plugins.checks import check_metric
from ensemblekit_plugins.combiners.bounded import bounded_members
from ensemblekit_plugins.combiners.held_out import OnHeldOut, cost_of, member_names, shifts_of
from ensemblekit_plugins.combiners.sums import Mean, WeightedSum


@attrs.frozen(eq=False)
class Selected(ek.Model):
    average: WeightedSum  # of the chosen members only, so that the others are never run
    names: tuple[str, ...]
    weights: Floats
    metric: str
    measured: Floats  # each member's alone, and then that of them all

    def predict(self, table: ek.Table) -> Floats:
        return self.average.predict(table)

    def formula(self, features: ek.Expression) -> ek.Expression:
        return features.through(self.average)

    def diagnostics(self) -> ek.Tables:
        columns = {"member": (*self.names, "together"), "weight": np.append(self.weights, 1.0)}
        return {"Selected members": {**columns, f"held-out {self.metric}": self.measured}}


@attrs.frozen(kw_only=True)
class Selection(OnHeldOut):
    """Add to an average, again and again, the member that most helps it on held-out rows (Caruana 2004).

    Options:
        metric: What to improve. By default the metric of the loss, or else log loss or RMSE.
        steps: The most additions. A member may be added many times, which gives its weight.
    """

    metric: ek.Metric | None = None
    steps: Annotated[int, ek.Range(at_least=1, at_most=10_000)] = 25
    keeps_monotone = True
    passes_on = ("offset",)

    def check(self, recipe: ek.Recipe) -> None:
        if self.metric is not None:
            check_metric(self.metric, recipe)

    def with_loss(self, loss: ek.BaseLoss) -> Self:
        return self  # the task's outputs bring the loss's metric

    def fit(self, record: ek.Record, task: ek.Task) -> Selected:
        models, judged, outputs = bounded_members(record, task)
        rows, described = task.job.take(judged), task.outputs
        metric = self.metric or described.default_metric(bounded=not described.probabilities)
        assert metric is not None
        cost, shifts = cost_of(metric, rows, described), shifts_of(outputs, rows, described)
        outputs = [each + shift for each, shift in zip(outputs, shifts, strict=True)]
        total, chosen, costs = np.zeros_like(outputs[0]), list[int](), list[float]()

        def cost_with(candidate: Floats) -> float:
            return cost((total + candidate) / (len(chosen) + 1), None)

        for _ in range(self.steps):
            trials = list(ek.parallel_map(cost_with, outputs))
            chosen.append(int(np.argmin(trials)))
            costs.append(min(trials))
            total += outputs[chosen[-1]]
        counts = np.bincount(chosen[: int(np.argmin(costs)) + 1], minlength=len(outputs))

        weights, kept = counts / counts.sum(), np.flatnonzero(counts)
        members = tuple(models[k] for k in kept)
        start = np.full(record.outputs, weights @ shifts)
        average = WeightedSum(members, weights[kept], start, Mean(), task.recipe)
        measured = np.array([*(cost(each, None) for each in outputs), min(costs)])
        measured = np.where(np.isinf(measured), np.nan, -measured if metric.higher_is_better else measured)
        return Selected(
            average, member_names(task.recipe, len(outputs)), weights, ek.name_of(metric), measured
        )

    def member_weights(self, model: ek.Model, record: ek.Record) -> Floats:
        assert isinstance(model, Selected)
        return model.weights
