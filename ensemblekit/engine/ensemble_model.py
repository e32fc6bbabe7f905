"""A fitted ensemble: its members, how they combine, and how training went."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, Self, TypeVar, cast

import attrs
import numpy as np

from ensemblekit.base.arrays import Array, Floats, Ints
from ensemblekit.base.errors import SpecError
from ensemblekit.base.stored import Stored, transient
from ensemblekit.engine.running import RunningOutputs
from ensemblekit.engine.wrappers import FoldAverage
from ensemblekit.parts.expression import Expression
from ensemblekit.parts.model import Model
from ensemblekit.parts.recipe import Recipe
from ensemblekit.parts.record import Record
from ensemblekit.parts.registry import name_of
from ensemblekit.table.columns import Table
from ensemblekit.table.rows import Rows
from ensemblekit.table.targets import Classes
from ensemblekit.trees import Trees

Values = TypeVar("Values", Floats, Expression)
_DECIDING = ("decide", "decision_weights")


@attrs.frozen(eq=False)
class ClassBalance(Stored):
    """Factors by class: how training skewed the probabilities, and what multiplies them to choose a label."""

    sampling_prior: Floats | None = None
    decision_weights: Floats | None = None

    def weights(self, rows: Rows) -> Floats:
        """Return the rows' weights as training saw them."""
        if self.sampling_prior is None or not isinstance(rows.target, Classes):
            return rows.weights
        weights = rows.weights * self.sampling_prior[rows.target.values]
        return np.asarray(weights / weights.mean())

    def inheriting(self, record: Record, combined: Model) -> "ClassBalance":
        """Choose labels as the members do, unless this ensemble has its own way."""
        overrides = [getattr(type(combined), name) is not getattr(Model, name) for name in _DECIDING]
        if (
            self.decision_weights is not None
            or combined.decision_weights() is not None
            or overrides == [True, False]
        ):
            return self
        voters = [member.model for member in record.members if member.weight]
        return ClassBalance(self.sampling_prior, _shared_weights(voters))

    def corrected(self, outputs: Values) -> Values:
        """Return probabilities as they would be without the sampling prior."""
        if self.sampling_prior is None:
            return outputs
        odds = outputs / self.sampling_prior
        return cast(Values, odds / odds.sum(axis=1, keepdims=True))

    def weighted(self, outputs: Floats) -> Floats:
        return outputs if self.decision_weights is None else outputs * self.decision_weights


@attrs.frozen(eq=False, repr=False)
class EnsembleModel(Model):
    """A fitted ensemble. `combined` is what its combiner made of the members in `record`."""

    recipe: Recipe  # its parts
    record: Record  # its rounds
    combined: Model  # what predicts
    balance: ClassBalance  # its class weights and sampling prior
    history: dict[str, Floats]  # a column for each note, with a row for each round
    stop_reason: str  # why there are no more rounds
    rows: int  # that it was fitted to
    out_of_bag: Floats | None = transient()  # the training rows' outputs, if asked for; not saved
    cautions: tuple[str, ...] | None = transient()  # about how the fit went, its members' fits included

    def predict(self, table: Table) -> Floats:
        return self.balance.corrected(self.combined.predict(table))

    def scores(self, table: Table) -> Floats:
        return self.combined.scores(table)

    def decide(self, outputs: Floats) -> Ints:
        return self.combined.decide(self.balance.weighted(outputs))

    def decision_weights(self) -> Floats | None:
        inner = self.combined.decision_weights()
        return self.balance.decision_weights if inner is None else self.balance.weighted(inner)

    def formula(self, features: Expression) -> Expression:
        return self.balance.corrected(features.through(self.combined))

    def score_formula(self, features: Expression) -> Expression:
        return features.scores_of(self.combined)

    def children(self) -> Sequence[Model]:
        return [member.model for member in self.record.members]

    def extra_outputs(self, table: Table) -> dict[str, Array]:
        return self.combined.extra_outputs(table)

    def diagnostics(self) -> dict[str, dict[str, Any]]:
        return self.combined.diagnostics()

    def notes(self, round: int) -> dict[str, float]:
        """Return what the updater noted in a round, counted from zero."""
        own = (name for name in self.history if not name.startswith(("round", "validation_", "out_of_bag_")))
        return {name: float(value) for name in own for value in self.history[name][round : round + 1]}

    def first(self, rounds: int) -> Self:
        """Return the model as it stood after this many rounds."""
        if rounds >= len(self.record.rounds):
            return self
        record = self.record.first(rounds)
        return attrs.evolve(
            self,
            record=record,
            combined=self.recipe.combiner.shorten(self.combined, record, self.recipe),
            history={name: column[:rounds] for name, column in self.history.items()},
            stop_reason=f"cut to its first {rounds} rounds",
            out_of_bag=None,
        )

    def staged(self, table: Table) -> Iterator[Floats]:
        """Yield the outputs after each round."""
        running = RunningOutputs(self.recipe, self.record.first(0), table)
        for done, each in enumerate(self.record.rounds, start=1):
            if running.accumulator is None:
                with suppress(SpecError):  # what was fitted to all the members has only its last stage
                    yield self.first(done).predict(table)
            else:
                running.add(each)
                yield self.balance.corrected(running.accumulator.outputs())

    def __repr__(self) -> str:
        learners = ", ".join(dict.fromkeys(name_of(learner) for learner in self.recipe.learners))
        updater, combiner = name_of(self.recipe.updater), name_of(self.recipe.combiner)
        return (
            f"<ensemble of {len(self.record.members)} ({learners}): updater {updater}, combiner {combiner}>"
        )


def cautions_of(model: Model) -> Sequence[str]:
    """Return the cautions of the first ensemble that has any, at or inside this model."""
    if isinstance(model, EnsembleModel):
        return model.cautions or ()
    return () if isinstance(model, Trees) else next(filter(None, map(cautions_of, model.children())), ())


def _shared_weights(models: Sequence[Model]) -> Floats | None:
    """Return the geometric mean of the models' decision weights, if all have some."""
    found = []
    for model in models:
        weights = (
            _shared_weights(model.models) if isinstance(model, FoldAverage) else model.decision_weights()
        )
        if weights is None:
            return None
        found.append(weights)
    return np.asarray(np.exp(np.log(found).mean(axis=0))) if found else None
