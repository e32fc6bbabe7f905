"""The steps that every AdaBoost rule shares."""

import math
from collections.abc import Sequence
from typing import ClassVar

import attrs
import numpy as np

import ensemblekit as ek
from ensemblekit import Floats
from ensemblekit_plugins.combiners.sums import whole_vote
from ensemblekit_plugins.diagnostics import boosting_tables
from ensemblekit_plugins.losses.classification import Exponential
from ensemblekit_plugins.updaters.sampling import balancing_chances, draw_rows

LIGHTEST = 1e-150  # no weight reaches zero, so every row can come back


@attrs.define(eq=False)
class Weights(ek.State):
    weights: Floats  # of mean one
    bound: float = 1.0  # the product of the Z
    votes: float = 0.0

    def multiply(self, factors: Floats) -> float:
        """Multiply the weights by factors of at most one, divide by their mean, and return that mean."""
        weights = self.weights * factors
        mean = float(weights.sum()) / len(weights)
        weights *= 1 / mean
        self.weights = weights if weights.min() >= LIGHTEST else weights.clip(LIGHTEST)
        return mean


@attrs.frozen(kw_only=True)
class Reweighting(ek.Updater[Weights]):
    """The base of the AdaBoost rules: override `class_scores`, and `vote` unless every vote is one.

    Options:
        learning_rate: Multiplies every vote.
        balanced: Show each member as many rows of each class as the rarest has. Probabilities stay true.
    """

    learning_rate: ek.Positive = 1.0
    balanced: bool = False
    kinds = ("classification",)
    combiner = "sum"
    metric = "accuracy"
    keeps_monotone = True
    many_classes: ClassVar[bool] = True
    needs_probabilities: ClassVar[bool] = False  # members add their confidence, so need not beat guessing

    def search_space(self) -> ek.SearchSpace:
        return {"learning_rate": ek.Span(0.02, 1.5, log=True)}

    def vote(self, error: float, classes: int) -> float:
        return 1.0

    def class_scores(self, probabilities: Floats) -> Floats:
        """Return a member's score for each class, on the scale of log-probabilities."""
        raise NotImplementedError

    def update(self, state: Weights, fitted: Sequence[ek.Fitted]) -> ek.Round:
        job = state.task.job
        assert isinstance(job.target, ek.Classes)
        member = ek.Fitted(job, fitted[0].model) if self.balanced else fitted[0]
        classes = job.target.outputs
        # A tree has few answers, so all is worked out by answer and class, and then looked up for each row.
        answers, answer_of_row = member.distinct_outputs()
        cells = answer_of_row.astype(np.intp) * classes + job.target.values

        wrong = 1 - whole_vote(answers)
        error = float(np.einsum("i,i", state.weights, wrong.take(cells)) / len(cells))
        edge = 1 - 1 / classes - error
        if edge < 1e-12 and not self.needs_probabilities:
            return ek.Round(stop=f"a member was no better than guessing: its weighted error was {error:.4g}")
        alpha = self.learning_rate * self.vote(min(error or 2.0**-52, 1 - 2.0**-52), classes)
        if error == 0 and not self.needs_probabilities:
            alpha += state.votes  # in place of an infinite vote, one that outweighs all the others
        scores = self.class_scores(answers)
        exponents = -alpha * (scores - scores.mean(axis=1, keepdims=True))
        top = float(exponents.max())
        z = state.multiply(np.exp(exponents - top).clip(LIGHTEST).take(cells)) * math.exp(min(top, 700))

        state.bound, state.votes = state.bound * z, state.votes + alpha
        notes = {"error": error, "edge": edge, "alpha": alpha} | (
            {"z": z, "bound": state.bound} if classes == 2 else {}
        )
        stop = "a member made no mistakes" if error == 0 else None
        return ek.Round((ek.Member(member.model, alpha),), notes=notes, stop=stop)

    def contribution(self, outputs: Floats) -> Floats:
        scores = self.class_scores(outputs)
        return (scores[:, 1:] - scores[:, :1]) / 2 if scores.shape[1] == 2 else scores

    def start(self, task: ek.Task) -> Weights:
        job = task.job
        assert isinstance(job.target, ek.Classes)
        classes = job.target.outputs
        if classes > 2 and not self.many_classes:
            raise ek.DataError(
                f"`{ek.name_of(self)}` takes two classes, but there are {classes}. Use `samme`."
            )
        tilt = balancing_chances(job) if self.balanced else None
        weights = job.weights if tilt is None else job.weights * tilt[job.target.values]
        weights = weights / weights.mean()
        return Weights(
            task,
            weights,
            start=np.zeros(1 if classes == 2 else classes),
            tilt=tilt,
            favour=tilt,
        )

    def plan(self, state: Weights, round: int) -> Sequence[ek.Job]:
        task = state.task
        if state.tilt is None:
            return [task.member_job(round, weights=state.weights)]
        assert isinstance(task.job.target, ek.Classes)
        rows = np.flatnonzero(draw_rows(task.job, 1, task.random(round), replace=False, chances=state.tilt))
        weights = state.weights / state.tilt[task.job.target.values]  # a drawn row stands for those left out
        return [task.member_job(round, weights=weights / weights[rows].mean(), rows=rows)]

    def usual_loss(self, kind: ek.Kind) -> str:
        return "exponential"

    def check(self, recipe: ek.Recipe) -> None:
        name = ek.name_of(self)
        if not isinstance(recipe.loss, Exponential):
            raise ek.SpecError(
                f"`{name}` minimises the `exponential` loss. For another, use `stagewise`.", "loss"
            )
        for learner in recipe.learners:
            if self.needs_probabilities and not learner.abilities(recipe.kind).probabilities:
                raise ek.SpecError(
                    f"`{name}` needs probabilities, which `{ek.name_of(learner)}` lacks.", "learner"
                )

    def diagnose(self, model: ek.EnsembleModel, rows: ek.Rows) -> ek.Tables:
        return boosting_tables(model, rows)
