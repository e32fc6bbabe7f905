"""AdaBoost for numbers."""

import math
from collections.abc import Sequence
from typing import Literal

import attrs
import numpy as np

import ensemblekit as ek
from ensemblekit_plugins.checks import only_typical
from ensemblekit_plugins.updaters.reweighting import Weights


@attrs.frozen(kw_only=True)
class AdaBoostR2(ek.Updater[Weights]):
    """AdaBoost.R2: members see rows drawn by weight, and rows with large errors gain weight (Drucker 1997).

    Options:
        learning_rate: Multiplies every vote.
        shape: How an error, as a share of the largest, becomes a loss from 0 to 1.
    """

    learning_rate: ek.Positive = 1.0
    shape: Literal["linear", "square", "exponential"] = "linear"
    kinds = ("regression",)
    combiner = "median"
    keeps_monotone = True

    def search_space(self) -> ek.SearchSpace:
        return {"learning_rate": ek.Span(0.02, 1.5, log=True), "shape": ("linear", "square", "exponential")}

    def describe(self, outputs: ek.Outputs) -> ek.Outputs:
        return only_typical(self, outputs)

    def start(self, task: ek.Task) -> Weights:
        task = attrs.evolve(task, job=task.job.tamed())  # a wild row would soon have all the weight
        return Weights(task, task.job.weights / task.job.weights.mean())

    def plan(self, state: Weights, round: int) -> Sequence[ek.Job]:
        counts = state.task.random(round).multinomial(len(state.weights), state.weights / state.weights.sum())
        rows = np.flatnonzero(counts)
        return [
            state.task.member_job(round, weights=counts.astype(float) * (len(rows) / len(counts)), rows=rows)
        ]

    def update(self, state: Weights, fitted: Sequence[ek.Fitted]) -> ek.Round:
        job, model = state.task.job, fitted[0].model
        assert isinstance(job.target, ek.Numbers)
        errors = np.abs(model.predict(job.table)[:, 0] - job.target.values)
        if errors.max() <= 1e-12 * np.ptp(job.target.values):
            return ek.Round((ek.Member(model, state.votes + 1),), stop="a member made no mistakes")
        losses = errors / errors.max()
        losses = (
            losses if self.shape == "linear" else losses**2 if self.shape == "square" else -np.expm1(-losses)
        )
        error = float((state.weights * losses).mean())
        if error >= 0.5:
            # With no member there would be no prediction, so a first one stays.
            members = () if state.votes else (ek.Member(model),)
            return ek.Round(members, stop=f"a member's weighted loss, {error:.4g}, was not below one half")
        alpha = self.learning_rate * math.log((1 - error) / max(error, 1e-300))
        state.normalise(state.weights * np.exp(alpha * (losses - losses.max())))
        state.votes += alpha
        return ek.Round(
            (ek.Member(model, alpha),), notes={"error": error, "edge": 0.5 - error, "alpha": alpha}
        )
