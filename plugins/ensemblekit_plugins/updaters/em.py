"""Expectation-maximisation for a mixture of experts. Each round:

1. every expert is fitted to the rows, weighted by its responsibility for them;
2. the gate is fitted to predict those responsibilities;
3. a row's new responsibilities are the gate's trust in each expert times how well that explains the row.
"""

import math
from collections.abc import Sequence
from typing import Annotated

import attrs
import numpy as np

import ensemblekit as ek
from ensemblekit import Floats
from ensemblekit_plugins.checks import only_typical, require_probabilities
from ensemblekit_plugins.combiners.held_out import truth_of
from ensemblekit_plugins.combiners.mixture import Mixture
from ensemblekit_plugins.learners.linear import Linear
from ensemblekit_plugins.numeric.regimes import find_regimes

_NEGLIGIBLE = 1e-4  # a row is left out below this, since a deep tree would learn it however light it was
_FLOOR = 1e-6  # on a probability, so that an expert can win a row back


@attrs.define(eq=False)
class Responsibilities(ek.State):
    shares: Floats  # (experts, rows)
    likelihood: float = -math.inf
    models: Sequence[ek.Model] = ()  # the last round's


@attrs.frozen(kw_only=True)
class Em(ek.Updater[Responsibilities]):
    """Train experts and their gate together (Jordan and Jacobs 1994). A round replaces the one before.

    Options:
        experts: How many experts, taken from the listed learners in turn. By default one each, or two.
        gate: The classifier that says which expert to trust with a row. It is the last member.
        tolerance: Stop once a round changes the mean log-likelihood by less than this.
    """

    experts: Annotated[int, ek.Range(at_least=2, at_most=1000)] | None = None
    gate: ek.Learner = attrs.Factory(Linear)
    tolerance: ek.NonNegative = 1e-4
    combiner = "mixture"
    takes_turns = False

    def usual_rounds(self, learners: int) -> int:
        return 30

    def check(self, recipe: ek.Recipe) -> None:
        if not isinstance(recipe.combiner, Mixture):
            raise ek.SpecError("`em` trains a gate, which only the combiner `mixture` can use.", "combiner")
        if self.experts is not None and self.experts < len(recipe.learners):
            raise ek.SpecError("There are more learners than `experts`.", "updater")
        self.gate.check("classification")
        if self.gate.abilities("classification").monotone:
            raise ek.SpecError("A monotone constraint on the gate would not hold in the mixture.", "updater")
        require_probabilities(self, (self.gate, *recipe.learners * (recipe.kind == "classification")))

    def describe(self, outputs: ek.Outputs) -> ek.Outputs:
        return only_typical(self, outputs)

    def start(self, task: ek.Task) -> Responsibilities:
        count = self.experts or max(2, len(task.recipe.learners))
        regime = find_regimes(task.job, count, task.random(-1))
        return Responsibilities(task, 0.98 * (regime == np.arange(count)[:, None]) + 0.02 / count)

    def plan(self, state: Responsibilities, round: int) -> Sequence[ek.Job]:
        task, jobs = state.task, []
        kept = state.shares >= _NEGLIGIBLE * state.shares.max(axis=1, keepdims=True)
        weights = state.shares * task.job.weights
        for k, rows in enumerate(map(np.flatnonzero, kept)):
            own = weights[k] / weights[k, rows].mean()
            jobs.append(task.member_job(round, k, learner=task.learner(k), weights=own, rows=rows))
        # The gate sees a row once for each expert, labelled with that expert and weighted by its share.
        experts, rows = np.nonzero(kept)
        target = ek.Classes(experts.astype(np.int32), tuple(f"expert {k + 1}" for k in range(len(jobs))))
        gate = task.member_job(round, len(jobs), learner=self.gate, rows=rows)
        jobs.append(attrs.evolve(gate, target=target, weights=weights[kept] / weights[kept].mean()))
        for k, model in enumerate(state.models):
            if isinstance(jobs[k].learner, Linear):  # it starts from where it was, and has little way to go
                jobs[k] = attrs.evolve(jobs[k], resume=model)
        return jobs

    def update(self, state: Responsibilities, fitted: Sequence[ek.Fitted]) -> ek.Round:
        job, models = state.task.job, [each.model for each in fitted]
        *outputs, trust = ek.parallel_map(lambda model: model.predict(job.table), models)
        joint = np.log(trust.T.clip(_FLOOR)) + _log_likelihoods(np.stack(outputs), state.shares, job)
        shares = ek.softmax(joint.T).T
        total = joint.max(axis=0) - np.log(shares.max(axis=0))  # the logarithm of the sum of exp(joint)
        likelihood, earlier = float(np.average(total, weights=job.weights)), state.likelihood
        state.shares, state.likelihood, state.models = shares.clip(1e-100), likelihood, models

        weights = [*np.average(trust, axis=0, weights=job.weights).tolist(), 0.0]
        stop = "the likelihood had settled" if abs(likelihood - earlier) < self.tolerance else None
        members = tuple(ek.Member(model, share) for model, share in zip(models, weights, strict=True))
        return ek.Round(members, replaces=True, notes={"log_likelihood": likelihood}, stop=stop)


def _log_likelihoods(outputs: Floats, shares: Floats, rows: ek.Rows) -> Floats:
    """Return (experts, rows). For numbers, each expert has normal noise of its own size."""
    y = truth_of(rows)
    if isinstance(rows.target, ek.Classes):
        logs: Floats = np.log(outputs[:, np.arange(len(y)), y].clip(_FLOOR))
        return logs
    squares, weights = (outputs[:, :, 0] - y) ** 2, shares * rows.weights
    totals = (weights * squares).sum(axis=1, keepdims=True)
    # One row's worth of everyone's noise keeps an expert from collapsing on to a few rows.
    variances = (totals + totals.sum() / weights.sum()) / (weights.sum(axis=1, keepdims=True) + 1)
    variances += 1e-8 * y.var() + 1e-300
    likelihoods: Floats = -(squares / variances + np.log(2 * np.pi * variances)) / 2
    return likelihoods
