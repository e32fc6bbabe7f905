"""A learner fits one member to weighted rows, and returns a model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import attrs
import numpy as np

from ensemblekit.base.arrays import Array, Floats, Ints
from ensemblekit.base.errors import SpecError
from ensemblekit.base.stored import Stored
from ensemblekit.parts.job import Fitted, Job
from ensemblekit.parts.part import Part
from ensemblekit.table.columns import Feature, Table
from ensemblekit.table.targets import KINDS, Kind

if TYPE_CHECKING:
    from ensemblekit.trees import Trees

Tables = dict[str, dict[str, Any]]  # by title; each maps a column's name to its values


class Model(Stored):
    """What fitting gives: an attrs class of arrays and plain values, which need only define `predict`."""

    __slots__ = ()

    def predict(self, table: Table) -> Floats:
        """Return (rows, outputs): a probability for each class, a number, or a step for each gradient."""
        raise NotImplementedError

    def scores(self, table: Table) -> Floats:
        """Return (rows, width): the outputs before any link."""
        return self.predict(table)

    def decide(self, outputs: Floats) -> Ints:
        """Return the class code that a classifier gives to each row of its outputs."""
        return np.asarray(outputs.argmax(axis=1))

    def trees(self) -> Trees | None:
        """Return trees that add up to `predict`, if any do."""
        return None

    def score_trees(self) -> Trees | None:
        """Return trees that add up to `scores`, if any do."""
        return self.trees()

    def extra_outputs(self, table: Table) -> dict[str, Array]:
        """Return further columns for each row, such as the ends of an interval."""
        return {}

    def diagnostics(self) -> Tables:
        """Return titled tables about the fit."""
        return {}


class Encoder(Stored):
    """A fitted change of representation."""

    __slots__ = ()

    def apply(self, table: Table) -> Table:
        """Return the same rows with other columns. Build it with `table.with_values`."""
        raise NotImplementedError


class Transform(Part):
    """A change of representation, fitted on the rows of the learner that has it."""

    __slots__ = ()
    needs_numbers: ClassVar[bool] = True  # gaps are filled and categories encoded first

    def fit(self, job: Job) -> Encoder:
        raise NotImplementedError


@attrs.frozen(kw_only=True)
class Abilities:
    """What a learner takes and gives. The core makes up for what it cannot take."""

    kinds: tuple[Kind, ...] = KINDS
    weights: bool = True  # otherwise its rows are resampled
    gaps: bool = False  # otherwise they are filled
    categories: bool = False  # otherwise they are one-hot encoded
    gradients: bool = False  # otherwise it is fitted to each output's Newton steps, as numbers
    probabilities: bool = True  # False: its outputs for classes are only votes
    monotone: Mapping[str, int] = attrs.field(
        factory=dict
    )  # its output only rises (1) or falls (-1) in these


@attrs.frozen(kw_only=True)
class Learner(Part):
    """Fits one member.

    Options:
        columns: The only columns that this learner sees.
        transform: Changes of representation, applied in order and fitted on this learner's own rows.
    """

    columns: Sequence[str] | None = None
    transform: Sequence[Transform] = ()

    def abilities(self, kind: Kind) -> Abilities:
        """Return what this learner takes and gives when asked for this kind of task."""
        return Abilities()

    def needs(self) -> Sequence[Feature]:
        """Return features, and categories, that the table must keep even if its rows have no use for them."""
        return [Feature(name) for name in self.columns or ()]

    def check(self, kind: Kind) -> None:
        """Raise a `SpecError` if this learner, with these options, cannot do this kind of task."""
        from ensemblekit.parts.registry import name_of

        abilities = self.abilities(kind)
        if kind not in abilities.kinds:
            raise SpecError(f"`{name_of(self)}` cannot do {kind}.")
        if abilities.monotone and self.transform:
            raise SpecError("A monotone constraint may not hold through a `transform`.", "transform")

    def fit(self, job: Job) -> Model | Fitted:
        """Return the model, or a `Fitted` that also says which leaf each row fell in."""
        raise NotImplementedError
