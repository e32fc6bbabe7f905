"""Stacking: one more learner, fitted to what the members said about rows that they had not seen."""

from collections.abc import Sequence
from typing import Self, cast

import attrs
import numpy as np

import ensemblekit as ek
from ensemblekit import Array, Floats, Ints
from ensemblekit_plugins.combiners.bounded import Bounded, bounded, bounded_members
from ensemblekit_plugins.combiners.held_out import OnHeldOut, member_names
from ensemblekit_plugins.learners.linear import Linear

_FLOOR = 1e-3  # added to a probability, so that a member's flat "never" is no outlier to the top learner


@attrs.frozen(eq=False)
class StackInputs(ek.Stored):
    """How the members' answers become the top learner's table."""

    forms: tuple[str, ...]  # what each member gives: "numbers", "amounts", "probabilities" or "scores"
    features: tuple[ek.Feature, ...]
    passthrough: bool
    least_amount: float = 0.0  # that a logarithm is taken of

    def table(self, answers: Sequence[Floats], table: ek.Table) -> ek.Table:
        columns = [self._evidence(own, form) for own, form in zip(answers, self.forms, strict=True)]
        return table.with_values(
            np.hstack([*columns, table.matrix()] if self.passthrough else columns), self.features
        )

    def _evidence(self, answers: Floats, form: str) -> Floats:
        """Return one column for numbers or for two classes, and otherwise one for each class."""
        if form in ("probabilities", "amounts"):
            answers = np.log(answers + _FLOOR if form == "probabilities" else answers.clip(self.least_amount))
        return answers[:, 1:] - answers[:, :1] if answers.shape[1] == 2 else answers


@attrs.frozen(eq=False)
class Stack(ek.Model):
    members: tuple[ek.Model, ...]
    inputs: StackInputs
    top: ek.Model
    names: tuple[str, ...]
    weights: Floats | None  # if the top is linear
    intercept: Floats | None  # if the prediction is just this plus the members' weighted sum

    def predict(self, table: ek.Table) -> Floats:
        return self.top.predict(self._lifted(table))

    def scores(self, table: ek.Table) -> Floats:
        return self.top.scores(self._lifted(table))

    def decide(self, outputs: Floats) -> Ints:
        return self.top.decide(outputs)

    def decision_weights(self) -> Floats | None:
        return self.top.decision_weights()

    def extra_outputs(self, table: ek.Table) -> dict[str, Array]:
        return {} if self.weights is not None else self.top.extra_outputs(self._lifted(table))

    def formula(self, features: ek.Expression) -> ek.Expression:
        if self.weights is None or self.intercept is None:
            raise ek.NoFormula
        total = (
            ek.Expression.weighted_sum([*map(features.through, self.members)], self.weights) + self.intercept
        )
        return cast(
            ek.Expression, total.clip(self.top.low, self.top.high) if isinstance(self.top, Bounded) else total
        )

    def diagnostics(self) -> ek.Tables:
        if self.weights is None:
            return self.top.diagnostics()
        return {"Stacking weights": {"member": self.names, "weight": self.weights}}

    def _lifted(self, table: ek.Table) -> ek.Table:
        pairs = zip(self.members, self.inputs.forms, strict=True)
        answers = [each.scores(table) if form == "scores" else each.predict(table) for each, form in pairs]
        return self.inputs.table(answers, table)


@attrs.frozen(kw_only=True)
class Stacking(OnHeldOut):
    """Fit a learner to the members' held-out numbers or log-probabilities (Wolpert 1992).

    Options:
        learner: The learner on top. For numbers, unless it names a loss, it takes the members' own.
        passthrough: Let the learner on top see the table's own columns too.
    """

    learner: ek.Learner = attrs.Factory(Linear)
    passthrough: bool = False

    def gives_probabilities(self, recipe: ek.Recipe) -> bool:
        return self.learner.abilities(recipe.kind).probabilities

    def check(self, recipe: ek.Recipe) -> None:
        self.learner.check(recipe.kind)
        if self.learner.abilities(recipe.kind).monotone:
            raise ek.SpecError(
                "The members could break a monotone constraint of the learner on top.", "combiner"
            )

    def with_loss(self, loss: ek.BaseLoss) -> Self:
        return attrs.evolve(self, learner=ek.under_loss(self.learner, loss))

    def describe(self, members: ek.Outputs, recipe: ek.Recipe) -> ek.Outputs:
        members = super().describe(members, recipe)
        top = self._top(members).describe(members.plain())
        if members.loss is not None and members.statistic and not top.statistic and top.loss is None:
            raise ek.SpecError(
                f"The members estimate {members.statistic}, but `{ek.name_of(self.learner)}` on top takes no "
                "loss, and would give the mean.",
                "combiner",
            )
        shiftable = members.shiftable and top.shiftable
        return attrs.evolve(top, shiftable=shiftable, decision=top.decision or members.decision)

    def fit(self, record: ek.Record, task: ek.Task) -> Stack:
        members, rows, answers = bounded_members(record, task, scores=True)
        target, names = task.job.target, member_names(task.recipe, len(answers))
        described = task.outputs
        job, least = task.member_job(-2, learner=self._top(described), rows=rows).tamed(), 0.0
        if isinstance(target, ek.Classes):
            able = (task.learner(k).abilities(target.kind).probabilities for k in range(len(names)))
            forms = tuple("probabilities" if each else "scores" for each in able)
            suffixes = [f", {label}" for label in target.labels] if target.outputs > 2 else [""]
        else:
            # Under a log link, the top can pass a member's prediction on only if it is given its logarithm.
            forms, suffixes = ("amounts" if described.link == "log" else "numbers",) * len(names), [""]
            least = _FLOOR * float(np.average(job.target.values, weights=job.weights)) + 1e-300
        features = tuple(ek.Feature(f"member {name}{suffix}") for name in names for suffix in suffixes)
        inputs = StackInputs(forms, features + job.table.features * self.passthrough, self.passthrough, least)
        table = inputs.table(answers, job.table)
        top = ek.train(attrs.evolve(job, table=table)).model

        weights = intercept = None
        if isinstance(linear := job.learner, Linear) and not linear.transform:
            weights, intercept = _read_linear(top, table, len(names), len(suffixes))
            if self.passthrough or target.kind != "regression" or (linear.loss and linear.loss.has_link):
                intercept = None
        if self.passthrough or any(isinstance(each, Bounded) for each in members):
            top = bounded(top, task.job)
        return Stack(members, inputs, top, names, weights, intercept)

    def _top(self, outputs: ek.Outputs) -> ek.Learner:
        """Under any other link, the members' outputs would be on the wrong scale for the top."""
        inherits = not outputs.of_classes and outputs.link in ("identity", "log")
        return ek.under_loss(self.learner, outputs.loss if inherits else None)

    def member_weights(self, model: ek.Model, record: ek.Record) -> Floats:
        assert isinstance(model, Stack)
        return super().member_weights(model, record) if model.weights is None else model.weights


def _read_linear(top: ek.Model, table: ek.Table, members: int, width: int) -> tuple[Floats, Floats]:
    """Return each member's weight in a linear model, and the intercept, by moving one input at a time.

    With many classes, a weight is how far the member's evidence for a class lifts that class above the rest.
    """
    count = members * width
    steps = np.abs(table.matrix()[:, :count]).max(axis=0) + 1e-100
    probes = np.zeros((count + 1, len(table.features)))
    probes[np.arange(count), np.arange(count)] = steps
    scores = top.scores(ek.Table.of(probes, table.features))
    slopes = ((scores[:-1] - scores[-1]) / steps[:, None]).reshape(members, width, width)
    own = np.trace(slopes, axis1=1, axis2=2)
    return own if width == 1 else (own - slopes.sum(axis=(1, 2)) / width) / (width - 1), scores[-1]
