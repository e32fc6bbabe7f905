"""A pool of opinions: one weight for each member, fitted on held-out rows and shrunk towards equal ones."""

from collections.abc import Callable

import attrs
import numpy as np

import ensemblekit as ek
from ensemblekit import Floats
from ensemblekit_plugins.checks import require_probabilities
from ensemblekit_plugins.combiners.bounded import bounded_members
from ensemblekit_plugins.combiners.held_out import OnHeldOut, member_names, truth_of

_FLOOR = 1e-6  # added to a probability, so that one member's "never" is no veto
# The weights give the total loss, its gradient and its Hessian.
Objective = Callable[[Floats], tuple[float, Floats, Floats]]


@attrs.frozen(eq=False)
class Pooled(ek.Model):
    members: tuple[ek.Model, ...]
    weights: Floats
    names: tuple[str, ...]
    of_classes: bool
    of_rates: bool = False  # only in models saved by 0.1.0, whose pool itself kept rates from going negative

    def scores(self, table: ek.Table) -> Floats:
        # A member of no weight is never run.
        answers = ((self.members[k].predict(table), self.weights[k]) for k in np.flatnonzero(self.weights))
        return np.asarray(
            sum(weight * (np.log(own + _FLOOR) if self.of_classes else own) for own, weight in answers)
        )

    def predict(self, table: ek.Table) -> Floats:
        scores = self.scores(table)
        return ek.softmax(scores) if self.of_classes else scores.clip(0) if self.of_rates else scores

    def trees(self) -> ek.Trees | None:
        used = np.flatnonzero(self.weights)
        parts = [None] if self.of_classes or self.of_rates else [self.members[k].trees() for k in used]
        return ek.Trees.weighted_sum(parts, self.weights[used].tolist())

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

    def fit(self, record: ek.Record, task: ek.Task) -> Pooled:
        members, judged, outputs = bounded_members(record, task)
        rows, of_classes = task.job.take(judged), task.recipe.kind == "classification"
        objective = (_log_loss if of_classes else _squared_error)(np.stack(outputs), rows)
        weights = _minimise(objective, len(outputs), self.shrinkage)
        # For classes, the weights' sum sets how sure the pool is. A mean of numbers must stay a mean.
        weights = weights if of_classes else weights / weights.sum()
        return Pooled(members, weights, member_names(task.recipe, len(members)), of_classes)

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
