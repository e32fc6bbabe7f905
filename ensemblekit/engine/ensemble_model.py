"""A fitted ensemble: its members, how they combine, and how training went."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, Self

import attrs
import numpy as np

from ensemblekit.base.arrays import Array, Floats, Ints
from ensemblekit.base.errors import SpecError
from ensemblekit.base.stored import Stored, transient
from ensemblekit.engine.wrappers import Encoded, FoldAverage
from ensemblekit.parts.learner import Model
from ensemblekit.parts.recipe import Recipe
from ensemblekit.parts.record import Record
from ensemblekit.parts.registry import name_of
from ensemblekit.table.columns import Table
from ensemblekit.table.rows import Rows
from ensemblekit.table.targets import Classes
from ensemblekit.trees import Trees


@attrs.frozen(eq=False)
class ClassBalance(Stored):
    """Factors by class: those that skewed training, to be undone, and those that sway the choice of label."""

    tilt: Floats | None = None
    favour: Floats | None = None

    def weights(self, rows: Rows) -> Floats:
        """Return the rows' weights as training saw them."""
        if self.tilt is None or not isinstance(rows.target, Classes):
            return rows.weights
        weights = rows.weights * self.tilt[rows.target.values]
        return np.asarray(weights / weights.mean())

    def inheriting(self, record: Record, combined: Model) -> "ClassBalance":
        """Favour classes as all the members do, unless this ensemble has its own way to choose a label."""
        if self.favour is not None or type(combined).decide is not Model.decide:
            return self
        return ClassBalance(self.tilt, _shared_favour([member.model for member in record.members]))

    def corrected(self, outputs: Floats) -> Floats:
        if self.tilt is None:
            return outputs
        outputs = outputs / self.tilt
        corrected: Floats = outputs / outputs.sum(axis=1, keepdims=True)
        return corrected

    def favoured(self, outputs: Floats) -> Floats:
        return outputs if self.favour is None else outputs * self.favour


@attrs.frozen(eq=False, repr=False)
class EnsembleModel(Model):
    recipe: Recipe
    record: Record
    combined: Model
    balance: ClassBalance
    history: dict[str, Floats]
    stop_reason: str
    rows: int  # that it was fitted to
    out_of_bag: Floats | None = transient()
    cautions: tuple[str, ...] | None = transient()  # about how the fit went, its members' fits included

    def predict(self, table: Table) -> Floats:
        return self.balance.corrected(self.combined.predict(table))

    def scores(self, table: Table) -> Floats:
        return self.combined.scores(table)

    def decide(self, outputs: Floats) -> Ints:
        return self.combined.decide(self.balance.favoured(outputs))

    def trees(self) -> Trees | None:
        return self.combined.trees() if self.balance.tilt is None else None

    def score_trees(self) -> Trees | None:
        return self.combined.score_trees()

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
        accumulator = None
        for done, each in enumerate(self.record.rounds, start=1):
            if done == 1 or each.replaces:
                accumulator = self.recipe.combiner.accumulator(self.record.first(0), self.recipe, len(table))
            if accumulator is None:
                with suppress(SpecError):  # what was fitted to all the members has only its last stage
                    yield self.first(done).predict(table)
                continue
            for member in each.members:
                accumulator.add(member.model.predict(table), member.weight)
            yield self.balance.corrected(accumulator.outputs())

    def __repr__(self) -> str:
        learners = ", ".join(dict.fromkeys(name_of(learner) for learner in self.recipe.learners))
        updater, combiner = name_of(self.recipe.updater), name_of(self.recipe.combiner)
        return (
            f"<ensemble of {len(self.record.members)} ({learners}): updater {updater}, combiner {combiner}>"
        )


def cautions_of(models: Iterable[Model]) -> list[str]:
    """Return the cautions of the ensembles among these models, inside any of the core's wrappers."""
    cautions = list[str]()
    for model in models:
        if isinstance(model, EnsembleModel):
            cautions += model.cautions or ()
        elif isinstance(model, Encoded | FoldAverage):
            cautions += cautions_of([model.model] if isinstance(model, Encoded) else model.models[:1])
    return cautions


def _shared_favour(models: Sequence[Model]) -> Floats | None:
    favours = []
    for model in models:
        if isinstance(model, Encoded | FoldAverage):
            favour = _shared_favour([model.model] if isinstance(model, Encoded) else model.models)
        else:
            favour = model.balance.favour if isinstance(model, EnsembleModel) else None
        if favour is None:
            return None
        favours.append(favour)
    return np.asarray(np.mean(favours, axis=0)) if favours else None
