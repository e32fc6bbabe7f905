"""A combiner makes one model of the members."""

from typing import TYPE_CHECKING, ClassVar, Protocol, runtime_checkable

import attrs
import numpy as np

from ensemblekit.base.arrays import Floats, Ints
from ensemblekit.base.errors import SpecError
from ensemblekit.parts.model import Model, Tables
from ensemblekit.parts.outputs import Outputs
from ensemblekit.parts.part import Part
from ensemblekit.parts.recipe import Recipe, Task
from ensemblekit.parts.record import Record
from ensemblekit.parts.registry import name_of, offered_by
from ensemblekit.table.rows import Rows
from ensemblekit.table.targets import KINDS, Kind

if TYPE_CHECKING:
    from ensemblekit.engine.ensemble_model import EnsembleModel


class Accumulator(Protocol):
    """Combines members one at a time, for validation, staged prediction and out-of-bag scores alike."""

    def add(self, outputs: Floats, weight: float, rows: Ints | slice = ...) -> None:
        """Take in one member's outputs, for all the rows or for those at `rows`."""

    def scores(self) -> Floats:
        """Return what the combined model's `scores` would."""

    def outputs(self) -> Floats:
        """Return what the combined model's `predict` would."""


class Offsettable(Accumulator, Protocol):
    """The accumulator of a combiner that reads contributions and passes on an offset."""

    def set_offset(self, offset: Floats) -> None:
        """Add these numbers to the rows' first scores, before the link."""


@offered_by("combiners")
class Combiner(Part):
    """Define `combine` if the members are all that you need, and `fit` if you need the rows too."""

    __slots__ = ()
    kinds: ClassVar[tuple[Kind, ...]] = KINDS
    updater: ClassVar[str] = "each"  # used when the spec names none
    keeps_monotone: ClassVar[bool] = False  # the result rises wherever all the members do
    reads_contributions: ClassVar[bool] = False  # it adds up the updater's contributions, under a link
    passes_on: ClassVar[tuple[str, ...]] = ()  # which of its members' "offset", "parameters" and "extras"

    def held_out_folds(self) -> int:
        """Return the folds whose held-out outputs `fit` needs on each member, or 0."""
        return 0

    def gives_probabilities(self, recipe: Recipe) -> bool:
        return all(learner.abilities(recipe.kind).probabilities for learner in recipe.learners)

    def check(self, recipe: Recipe) -> None:
        """Raise a `SpecError` if the other parts do not suit this one."""

    def describe(self, members: Outputs, recipe: Recipe) -> Outputs:
        """Say what it predicts, given what its members do. It refuses what `passes_on` does not list."""
        further = {"parameters": members.parameters, "extras": members.extras}
        if lost := [name for kind, names in further.items() if kind not in self.passes_on for name in names]:
            raise SpecError(
                f"The combiner `{name_of(self)}` would lose its members' `{'` and `'.join(lost)}`. "
                "What gives an interval, or any further column, must be the outermost ensemble.",
                "combiner",
            )
        return members if "offset" in self.passes_on else attrs.evolve(members, offset=False)

    def fit(self, record: Record, task: Task) -> Model:
        return self.combine(record, task.recipe)

    def combine(self, record: Record, recipe: Recipe) -> Model:
        raise SpecError(
            f"`{name_of(self)}` was fitted to all the members together, so it cannot predict from only the "
            "first rounds. Fit again with fewer."
        )

    def finish(self, model: "EnsembleModel", task: Task) -> "EnsembleModel":
        """Return the model to keep. Unlike `fit`, this is called only once, after the last round."""
        return model

    def shorten(self, model: Model, record: Record, recipe: Recipe) -> Model:
        """Return what `model`, which `fit` gave, becomes when only the rounds in `record` are left."""
        return self.combine(record, recipe)

    def member_weights(self, model: Model, record: Record) -> Floats:
        """Return how much each member counts in `model`, which `fit` gave."""
        return np.array([member.weight for member in record.members], float)

    def accumulator(self, record: Record, recipe: Recipe, rows: int) -> Accumulator | None:
        """Return an empty accumulator for this many rows, if members can be added one at a time."""
        return None


@runtime_checkable
class Diagnosing(Protocol):
    """An updater or a combiner that can show itself at work."""

    def diagnose(self, model: "EnsembleModel", rows: Rows) -> Tables:
        """Return titled tables about these rows, for the report to draw."""
