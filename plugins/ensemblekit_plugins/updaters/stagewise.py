"""Forward stagewise additive modelling: each round adds the member and step that lower the loss most."""

from collections.abc import Sequence
from typing import Literal

import attrs
import numpy as np

import ensemblekit as ek
from ensemblekit import Floats
from ensemblekit_plugins.numeric.classes import whole_vote
from ensemblekit_plugins.updaters.descent import Descent, Scores, is_constrained, is_curved, with_best_leaves


@attrs.frozen(kw_only=True)
class Stagewise(Descent):
    """Fit every listed learner to the gradient, search for each one's best step, and keep the best of them.

    With the exponential loss and classifiers this is AdaBoost (Hastie, Tibshirani and Friedman, 10.4).

    Options:
        members: For classes, whether members are classifiers, which vote, or regressors of the gradient.
    """

    learning_rate: ek.Positive = 1.0
    origin: Literal["constant", "zero"] = "zero"
    members: Literal["classifiers", "regressors"] = "classifiers"
    takes_turns = False

    def usual_loss(self, kind: ek.Kind) -> str:
        return "exponential" if kind == "classification" else "squared"

    def member_kind(self, kind: ek.Kind) -> ek.Kind:
        return kind if (kind, self.members) == ("classification", "classifiers") else "regression"

    def describe(self, outputs: ek.Outputs) -> ek.Outputs:
        if outputs.parameters and self.members == "classifiers":
            raise ek.SpecError(
                "For a loss of several scores, give `stagewise` `members: regressors`.", "updater"
            )
        return outputs

    def start(self, task: ek.Task) -> Scores:
        state = self.begin(task)
        state.curved, state.kinked = False, state.in_units and not is_curved(state)
        state.differentiate()
        return state

    def plan(self, state: Scores, round: int) -> Sequence[ek.Job]:
        task, own = state.task, state.task.job.target
        target: ek.Classes | ek.Gradients = ek.Gradients(state.pairs, same_units=not task.outputs.parameters)
        weights = None
        if isinstance(own, ek.Classes) and self.members == "classifiers":
            # A classifier is fitted to the way downhill, weighted by how steep it is.
            downhill = -state.pairs[:, :, 0]
            codes = downhill[0] > 0 if len(downhill) == 1 else downhill.argmax(axis=0)
            steepness = np.abs(downhill.max(axis=0)).clip(1e-150)
            target, weights = ek.Classes(codes.astype(np.int32), own.labels), steepness / steepness.mean()
        learners = enumerate(task.recipe.learners)
        return [
            task.member_job(round, k, learner=each, target=target, weights=weights) for k, each in learners
        ]

    def update(self, state: Scores, fitted: Sequence[ek.Fitted]) -> ek.Round:
        objective, scores = state.objective, state.scores
        trials: list[tuple[float, int, float]] = []
        if state.kinked:
            fitted = [with_best_leaves(state, member) or member for member in fitted]
        for member in fitted:
            direction = ek.flat(member.outputs(self.contribution))
            step = objective.step(scores, direction)
            step = max(step, 0.0) if is_constrained(state.task.recipe) else step
            trials.append((objective.mean(scores + step * direction), len(trials), step))
        lowest, chosen, step = min(trials)
        if not lowest < (now := objective.mean(scores)) - 1e-14 * abs(now):
            return ek.Round(stop="no learner could lower the loss")
        member = fitted[chosen]
        if isinstance(member.job.target, ek.Classes):  # its leaves hold probabilities, not scores
            member = ek.Fitted(member.job, member.model)
        result = self.add(state, member, self.learning_rate * step)
        return attrs.evolve(result, notes={**(result.notes or {}), "step": step, "learner": chosen})

    def contribution(self, outputs: Floats) -> Floats:
        if self.members == "regressors" or outputs.shape[1] == 1:
            return outputs
        votes = whole_vote(outputs)
        return votes[:, 1:] - votes[:, :1] if votes.shape[1] == 2 else votes
