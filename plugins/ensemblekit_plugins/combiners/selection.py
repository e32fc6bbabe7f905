"""Greedy selection: an average of members, built up by adding whichever helps most."""

from typing import Annotated

import attrs
import numpy as np

import ensemblekit as ek
from ensemblekit import Floats
from ensemblekit_plugins.checks import check_metric
from ensemblekit_plugins.combiners.bounded import bounded_members
from ensemblekit_plugins.combiners.held_out import OnHeldOut, cost_of, member_names
from ensemblekit_plugins.combiners.sums import Mean, WeightedSum


@attrs.frozen(eq=False)
class Selected(ek.Model):
    average: WeightedSum  # of the chosen members only, so that the others are never run
    names: tuple[str, ...]
    weights: Floats
    metric: str
    figures: Floats  # each member's alone, and then that of them all

    def predict(self, table: ek.Table) -> Floats:
        return self.average.predict(table)

    def trees(self) -> ek.Trees | None:
        return self.average.trees()

    def diagnostics(self) -> ek.Tables:
        columns = {"member": (*self.names, "together"), "weight": np.append(self.weights, 1.0)}
        return {"Selected members": {**columns, f"held-out {self.metric}": self.figures}}


@attrs.frozen(kw_only=True)
class Selection(OnHeldOut):
    """Add to an average, again and again, the member that most helps it on held-out rows (Caruana 2004).

    Options:
        metric: What to improve. By default log loss, or RMSE.
        steps: The most additions. A member may be added many times, which gives its weight.
    """

    metric: ek.Metric | None = None
    steps: Annotated[int, ek.Range(at_least=1, at_most=10_000)] = 25
    keeps_monotone = True

    def check(self, recipe: ek.Recipe) -> None:
        check_metric(self._metric(recipe), recipe)

    def fit(self, record: ek.Record, task: ek.Task) -> Selected:
        models, judged, outputs = bounded_members(record, task)
        metric = self._metric(task.recipe)
        cost = cost_of(metric, task.job.take(judged))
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
        average = WeightedSum(members, weights[kept], np.zeros(record.outputs), Mean(), task.recipe)
        figures = np.array([*(cost(each, None) for each in outputs), min(costs)])
        figures = np.where(np.isinf(figures), np.nan, -figures if metric.higher_is_better else figures)
        return Selected(
            average, member_names(task.recipe, len(outputs)), weights, ek.name_of(metric), figures
        )

    def member_weights(self, model: ek.Model, record: ek.Record) -> Floats:
        assert isinstance(model, Selected)
        return model.weights

    def _metric(self, recipe: ek.Recipe) -> ek.Metric:
        for_classes = "log_loss" if self.gives_probabilities(recipe) else "brier"
        return self.metric or ek.create(ek.Metric, for_classes if recipe.kind == "classification" else "rmse")
