"""What the updaters that descend a loss share: the training rows' scores, and the derivatives there."""

import math
from collections.abc import Sequence
from typing import Literal

import attrs
import numpy as np

import ensemblekit as ek
from ensemblekit import Array, Floats
from ensemblekit_plugins.numeric.calibration import rising_curve

_NEAR_TIE = 0.01  # of the mean residual


@attrs.define(eq=False)
class Scores(ek.State):
    objective: ek.Objective
    by_output: Floats  # (width, rows), with any offset, so that each output's scores lie together
    pairs: Floats  # (width, rows, 2): weighted gradients and Hessians
    step_limit: float
    curved: bool = True  # the Hessians can be trusted to size a step
    kinked: bool = False  # the loss turns sharply at the target, as a quantile's does

    @property
    def y(self) -> Array:
        return self.objective.rows.target.values

    @property
    def weights(self) -> Floats:
        return self.objective.rows.weights

    @property
    def pointwise(self) -> ek.Loss | None:
        """The loss, if it takes each row alone."""
        return loss if isinstance(loss := self.task.recipe.loss, ek.Loss) else None

    @property
    def in_units(self) -> bool:
        return self.pointwise is not None and self.pointwise.in_units(self.y)

    @property
    def scores(self) -> Floats:
        """The scores as a loss takes them."""
        return ek.flat(self.by_output.T)

    def differentiate(self) -> float:
        """Bring the derivatives up to date, and return the mean loss."""
        mean = self.objective.differentiate(self.scores, self.pairs)
        if not self.curved:
            self.pairs[:, :, 1] = self.weights
        if self.kinked:
            # Shrunken steps bring a score ever nearer to its target, but its slope stays whole until it ties.
            misses = np.abs(self.y - self.by_output[0])
            self.pairs[0, misses < _NEAR_TIE * misses[:: 1 + len(misses) // 1000].mean(), 0] = 0
        if not math.isfinite(mean):
            name = ek.name_of(self.task.recipe.loss)
            raise ek.EnsembleKitError(
                f"The loss `{name}` is no longer finite. Lower the learning rate, or rescale the target."
            )
        return mean


@attrs.frozen(kw_only=True)
class Descent(ek.Updater[Scores]):
    """The base of updaters that add members to a score, so as to lower any loss.

    Options:
        learning_rate: Multiplies every step.
        origin: The scores before any member: the best constant, or zero.
    """

    learning_rate: ek.Positive = 0.1
    origin: Literal["constant", "zero"] = "constant"
    kinds = ek.EVERY_KIND
    combiner = "sum"
    keeps_monotone = True

    def search_space(self) -> ek.SearchSpace:
        return {"learning_rate": ek.Span(0.01, max(0.5, self.learning_rate), log=True)}

    def usual_loss(self, kind: ek.Kind) -> str:
        return "log" if kind == "classification" else "squared"

    def member_kind(self, kind: ek.Kind) -> ek.Kind:
        return "regression"

    def describe(self, outputs: ek.Outputs) -> ek.Outputs:
        return outputs

    def begin(self, task: ek.Task, prior: Floats | None = None, precision: type = np.float64) -> Scores:
        job, loss = task.job.tamed(), task.recipe.loss
        assert loss is not None
        if prior is not None:
            job = attrs.evolve(
                job, weights=job.weights * prior[job.target.values] / prior[job.target.values].mean()
            )
        objective = loss.bind(job)
        start = np.zeros(objective.width) if self.origin == "zero" else objective.start()
        scores, limit = objective.initial_scores(start), objective.step_limit()
        pairs: Floats = np.empty((objective.width, len(job), 2), precision)
        state = Scores(task, objective, scores, pairs, limit, start=start, sampling_prior=prior)
        state.differentiate()
        return state

    def add(self, state: Scores, member: ek.Fitted, weight: float) -> ek.Round:
        """Add a member, fitted or at least applied to all the rows, to the scores."""
        if member.leaves is not None and member.trees is not None and not member.trees.base.any():
            member.trees.add_leaves(state.by_output, member.leaves, weight)
        else:
            state.by_output += weight * member.outputs(self.contribution).T
        return ek.Round((ek.Member(member.model, weight),), notes={"train_loss": state.differentiate()})

    def replay(self, state: Scores, round: int, members: Sequence[ek.Member]) -> ek.Round:
        result = self.add(state, ek.Fitted(state.task.job, members[0].model), members[0].weight)
        return attrs.evolve(result, members=tuple(members))


def is_constrained(recipe: ek.Recipe) -> bool:
    kind = recipe.updater.member_kind(recipe.kind)
    return any(learner.abilities(kind).monotone for learner in recipe.learners)


def is_curved(state: Scores) -> bool:
    """Say whether Newton steps are safe, judging by a sample of the rows at the start."""
    if state.pointwise is None:  # a row that is coupled to no other has no curvature, and needs none
        return bool(state.pairs[:, :, 1].any())
    some = slice(None, None, 1 + len(state.y) // 2000)
    gradient, hessian = state.pairs[:, some].T / state.weights[some, None]
    if not (hessian > 1e-6 * np.abs(gradient) / state.step_limit).mean() > 0.999:
        return False
    if not state.in_units:
        return True
    # In the target's own units, no row's step should pass its residual by much.
    reach = 2 * np.abs(state.y[some, None] - state.by_output[:, some].T)
    return bool((np.abs(gradient) <= hessian * reach).all() and hessian.mean() > 1e-2)


def with_best_leaves(state: Scores, member: ek.Fitted) -> ek.Fitted | None:
    """Give each leaf of a tree the value that lowers the loss most. Return None for any other member.

    One step for all the leaves would be zero wherever most targets tie with their scores.
    """
    trees, leaves, loss = member.trees, member.leaves, state.pointwise
    if loss is None or trees is None or not trees.is_single or len(trees.base) > 1:
        return None
    if leaves is None:
        numbered = trees.with_values(np.arange(len(trees.nodes), dtype=float)[:, None])
        leaves = numbered.predict(member.job.table).T.astype(np.int32)
    values = loss.leaf_values(state.y, state.scores, state.weights, leaves[0], len(trees.nodes))
    if is_constrained(state.task.recipe):  # a rising function of the tree's own values keeps its constraints
        weights = np.asarray(np.bincount(leaves[0], state.weights, len(values)), float)
        own, reached = trees.values[:, 0], weights > 0
        unit = np.abs(values).max() or 1.0
        values = unit * np.interp(own, *rising_curve(own[reached], values[reached] / unit, weights[reached]))
    values = values.clip(-state.step_limit, state.step_limit)
    return ek.Fitted(member.job, trees.with_values(values[:, None]), leaves)
