"""A pool of opinions: one weight for each member, fitted on held-out rows and shrunk towards equal ones."""

import math
from collections.abc import Callable
from typing import Any, Self, TypeVar, cast

import attrs
import numpy as np

import ensemblekit as ek
from ensemblekit import Floats
from ensemblekit_plugins.checks import require_probabilities
from ensemblekit_plugins.combiners.bounded import bounded_members
from ensemblekit_plugins.combiners.held_out import OnHeldOut, cost_of, member_names, shifts_of, truth_of

_FLOOR = 1e-6  # added to a probability, so that one member's "never" is no veto
Values = TypeVar("Values", Floats, ek.Expression)
# The weights give the total loss, its gradient and its Hessian.
Objective = Callable[[Floats], tuple[float, Floats, Floats]]


@attrs.frozen(eq=False)
class Pooled(ek.Model):
    members: tuple[ek.Model, ...]
    weights: Floats
    names: tuple[str, ...]
    of_classes: bool
    least: float = -math.inf  # of a number
    intercept: float = 0.0

    def scores(self, table: ek.Table) -> Floats:
        # A member of no weight is never run.
        answers = ((self.members[k].predict(table), self.weights[k]) for k in np.flatnonzero(self.weights))
        return np.asarray(sum(weight * self._term(own) for own, weight in answers) + self.intercept)

    def predict(self, table: ek.Table) -> Floats:
        return self._linked(self.scores(table))

    def score_formula(self, features: ek.Expression) -> ek.Expression:
        used = np.flatnonzero(self.weights)
        terms = [self._term(features.through(self.members[k])) for k in used]
        return cast(ek.Expression, ek.Expression.weighted_sum(terms, self.weights[used]) + self.intercept)

    def formula(self, features: ek.Expression) -> ek.Expression:
        return self._linked(self.score_formula(features))

    def _term(self, outputs: Values) -> Values:
        return cast(Values, np.log(outputs + _FLOOR)) if self.of_classes else outputs

    def _linked(self, scores: Values) -> Values:
        return cast(Values, ek.softmax(cast(Any, scores))) if self.of_classes else scores.clip(self.least)

    def diagnostics(self) -> ek.Tables:
        return {"Pooled members": {"member": self.names, "weight": self.weights}}


@attrs.frozen(kw_only=True)
class Pool(OnHeldOut):
    """A weighted mean of the members' numbers, or of their log-probabilities, whose weights are fitted.

    Options:
        shrinkage: The pull towards equal weights, in units of total log-likelihood. It matters on few rows.
    """

    shrinkage: ek.Positive = 20.0
    keeps_monotone = True

    def check(self, recipe: ek.Recipe) -> None:
        if recipe.kind == "classification":
            require_probabilities(self, recipe.learners)

    def with_loss(self, loss: ek.BaseLoss) -> Self:
        return self  # the task's outputs bring the loss

    def describe(self, members: ek.Outputs, recipe: ek.Recipe) -> ek.Outputs:
        # The weights of log-probabilities need not add up to one, and would scale an offset.
        return attrs.evolve(
            super().describe(members, recipe), offset=members.offset and not members.of_classes
        )

    def fit(self, record: ek.Record, task: ek.Task) -> Pooled:
        members, judged, outputs = bounded_members(record, task)
        rows, described = task.job.take(judged), task.outputs
        names, shifts = member_names(task.recipe, len(members)), shifts_of(outputs, rows, described)
        answers = np.stack(outputs) + shifts[:, None, None]
        if described.metric is not None:
            weights = _minimise_cost(cost_of(described.metric, rows, described), answers, self.shrinkage)
        elif described.of_classes:  # the weights' sum sets how sure the pool is
            weights = _minimise(_log_loss(answers, rows), len(answers), self.shrinkage)
        else:
            weights = _minimise(_squared_error(answers, rows), len(answers), self.shrinkage)
            weights /= weights.sum()
        return Pooled(members, weights, names, described.of_classes, described.least, float(weights @ shifts))

    def member_weights(self, model: ek.Model, record: ek.Record) -> Floats:
        assert isinstance(model, Pooled)
        return model.weights


def _log_loss(outputs: Floats, rows: ek.Rows) -> Objective:
    logs, own = np.log(outputs + _FLOOR), (np.arange(len(rows)), truth_of(rows))  # (members, rows, classes)

    def objective(weights: Floats) -> tuple[float, Floats, Floats]:
        chances = ek.softmax(np.einsum("m,mik->ik", weights, logs))
        centred = logs - np.einsum("mik,ik->mi", logs, chances)[:, :, None]
        hessian = np.einsum("mik,nik->mn", centred, centred * (chances * rows.weights[:, None]))
        loss = -(rows.weights * np.log(chances[own].clip(1e-300))).sum()
        return loss, -(centred[:, *own] * rows.weights).sum(axis=1), hessian

    return objective


def _squared_error(outputs: Floats, rows: ek.Rows) -> Objective:
    """The errors of a mean are the mean of the errors. One more term keeps the weights' sum near one."""
    errors = outputs[:, :, 0] - truth_of(rows)
    errors /= np.abs(errors).max() or 1
    products = np.einsum("mi,ni->mn", errors, errors * rows.weights)
    products *= len(rows) / max(products.diagonal().min(), 1e-12 * products.max(), 1e-300)
    stiffness = 10 * len(rows)

    def objective(weights: Floats) -> tuple[float, Floats, Floats]:
        excess, pull = weights.sum() - 1, products @ weights
        return (weights @ pull + stiffness * excess**2) / 2, pull + stiffness * excess, products + stiffness

    return objective


def _minimise(objective: Objective, count: int, shrinkage: float) -> Floats:
    """Newton's method on weights of at least zero. One at zero stays there while the slope pushes it down."""
    equal = np.full(count, 1 / count)

    def shrunk(weights: Floats) -> tuple[float, Floats, Floats]:
        (loss, gradient, hessian), away = objective(weights), weights - equal
        return (
            loss + shrinkage * (away @ away) / 2,
            gradient + shrinkage * away,
            hessian + shrinkage * np.eye(count),
        )

    weights, (loss, gradient, hessian) = equal, shrunk(equal)
    for _ in range(50):
        free, step = (weights > 0) | (gradient < 0), np.zeros(count)
        step[free] = -np.linalg.solve(hessian[np.ix_(free, free)], gradient[free])
        for size in 0.5 ** np.arange(20):
            trial = (weights + size * step).clip(0)
            if trial.any() and (found := shrunk(trial))[0] < loss - 1e-9:
                break
        else:
            break
        weights, (loss, gradient, hessian) = trial, found
    return weights


def _minimise_cost(cost: Callable[[Floats, None], float], answers: Floats, shrinkage: float) -> Floats:
    """Return weights that add up to one. As a log-likelihood, the best member costs a half for each row."""
    from scipy.optimize import minimize

    count, rows = answers.shape[:2]
    unit, equal = abs(min(cost(each, None) for each in answers)) or 1.0, np.full(count, 1 / count)

    def shrunk(weights: Floats) -> float:
        pooled = np.einsum("m,mik->ik", weights, answers)
        return float(cost(pooled, None) / unit + shrinkage * np.square(weights - equal).sum() / rows)

    adds_up = {"type": "eq", "fun": lambda weights: weights.sum() - 1}
    found = minimize(shrunk, equal, method="SLSQP", bounds=[(0, 1)] * count, constraints=adds_up, tol=1e-9).x
    best = min([found, *np.eye(count)], key=shrunk)  # a member that predicts zero can stall the search
    weights: Floats = np.where(best > 1e-6, best, 0)
    return np.asarray(weights / weights.sum())
