"""What the updaters that descend a loss share: the training rows' scores, and the derivatives there."""

import math
from collections.abc import Sequence
from typing import Literal

import attrs
import numpy as np

import ensemblekit as ek
from ensemblekit import Array, Floats


@attrs.define(eq=False)
class Scores(ek.State):
    loss: ek.Loss
    y: Array
    weights: Floats
    by_output: Floats  # (width, rows), so that each output's scores lie together
    pairs: Floats  # (width, rows, 2): weighted gradients and Hessians
    step_limit: float
    curved: bool = True  # the Hessians can be trusted to size a step

    @property
    def scores(self) -> Floats:
        """The scores as a loss takes them."""
        return ek.flat(self.by_output.T)

    def differentiate(self) -> float:
        """Bring the derivatives up to date, and return the mean loss."""
        weights = None if ek.is_unweighted(self.weights) else self.weights
        mean = self.loss.differentiate(self.y, self.scores, weights, self.pairs)
        if not self.curved:
            self.pairs[:, :, 1] = self.weights
        if not math.isfinite(mean):
            name = ek.name_of(self.loss)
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
    combiner = "sum"
    keeps_monotone = True

    def search_space(self) -> ek.SearchSpace:
        return {"learning_rate": ek.Span(0.01, max(0.5, self.learning_rate), log=True)}

    def usual_loss(self, kind: ek.Kind) -> str:
        return "log" if kind == "classification" else "squared"

    def member_kind(self, kind: ek.Kind) -> ek.Kind:
        return "regression"

    def begin(self, task: ek.Task, tilt: Floats | None = None, precision: type = np.float64) -> Scores:
        job, loss = task.job, task.recipe.loss
        assert loss is not None and not isinstance(job.target, ek.Gradients)
        y: Array = job.target.values
        width = job.target.outputs if job.target.outputs > 2 else 1
        weights = job.weights if tilt is None else job.weights * tilt[y] / tilt[y].mean()
        start = np.zeros(width) if self.origin == "zero" else np.asarray(loss.start(y, weights, width), float)
        scores = np.repeat(start[:, None], len(y), axis=1)
        pairs: Floats = np.empty((width, len(y), 2), precision)
        state = Scores(
            task, loss, y, weights, scores, pairs, loss.step_limit(y), start=start, tilt=tilt, favour=tilt
        )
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
        return self.add(state, ek.Fitted(state.task.job, members[0].model), members[0].weight)


def is_constrained(recipe: ek.Recipe) -> bool:
    kind = recipe.updater.member_kind(recipe.kind)
    return any(learner.abilities(kind).monotone for learner in recipe.learners)
