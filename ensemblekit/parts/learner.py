"""A learner fits one member to weighted rows, and returns a model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import ClassVar, Protocol, Self, TypeVar, runtime_checkable

import attrs

from ensemblekit.base.errors import SpecError
from ensemblekit.parts.job import Fitted, Job
from ensemblekit.parts.loss import BaseLoss
from ensemblekit.parts.model import Encoder, Model
from ensemblekit.parts.outputs import Outputs
from ensemblekit.parts.part import Part
from ensemblekit.parts.registry import name_of, offered_by
from ensemblekit.table.columns import Feature
from ensemblekit.table.targets import KINDS, Kind

P = TypeVar("P", bound=Part)


@offered_by("transforms")
class Transform(Part):
    """A change of representation, fitted on the rows of the learner that has it."""

    __slots__ = ()
    needs_numbers: ClassVar[bool] = True  # missing values are imputed and categories encoded first

    def fit(self, job: Job) -> Encoder:
        raise NotImplementedError


@attrs.frozen(kw_only=True)
class Abilities:
    """What a learner takes and gives. The core makes up for what it cannot take."""

    kinds: tuple[Kind, ...] = KINDS
    weights: bool = True  # otherwise its rows are resampled
    gaps: bool = False  # otherwise they are imputed
    categories: bool = False  # otherwise they are one-hot encoded
    gradients: bool = False  # otherwise it is fitted to each output's Newton steps, as numbers
    probabilities: bool = True  # False: its outputs for classes are only votes
    monotone: Mapping[str, int] = attrs.field(
        factory=dict
    )  # its output only rises (1) or falls (-1) in these


@offered_by("learners")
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
        abilities = self.abilities(kind)
        if kind not in abilities.kinds:
            raise SpecError(f"`{name_of(self)}` cannot do {kind}.")
        if abilities.monotone and self.transform:
            raise SpecError("A monotone constraint may not hold through a `transform`.", "transform")

    def describe(self, asked: Outputs) -> Outputs:
        """Say what the model will predict, if that is more than the plain outputs that its task asks for."""
        return attrs.evolve(asked, offset=False, probabilities=self.abilities(asked.kind).probabilities)

    def fit(self, job: Job) -> Model | Fitted:
        """Return the model, or a `Fitted` that also says which leaf each row fell in."""
        raise NotImplementedError


@runtime_checkable
class TakesLoss(Protocol):
    """A learner or a combiner that can be fitted under a loss that an ensemble names, or a task implies."""

    def with_loss(self, loss: BaseLoss) -> Self:
        """Return this part under that loss, unless it names its own."""


def under_loss(part: P, loss: BaseLoss | None) -> P:
    """Return a part under this loss if it takes one, and otherwise as it is."""
    return part.with_loss(loss) if loss is not None and isinstance(part, TakesLoss) else part
