"""What the loop keeps: the members that each round accepted."""

from collections.abc import Mapping
from typing import Self

import attrs

from ensemblekit.base.arrays import Floats
from ensemblekit.base.stored import Stored, transient
from ensemblekit.parts.job import HeldOut
from ensemblekit.parts.learner import Model


@attrs.frozen(eq=False)
class Member(Stored):
    model: Model
    weight: float = 1.0
    held_out: HeldOut | None = transient()


@attrs.frozen(eq=False)
class Round(Stored):
    """The result of one round. A round with no members is not kept, and ends the fit."""

    members: tuple[Member, ...] = ()
    replaces: bool = False  # these members take the place of all earlier ones
    notes: Mapping[str, float] | None = transient()  # a row of the history
    stop: str | None = transient()  # why there should be no further round


@attrs.frozen(eq=False)
class Record(Stored):
    """All the rounds so far."""

    outputs: int  # classes, or 1
    start: Floats | None = None  # the scores before any member
    rounds: tuple[Round, ...] = ()

    @property
    def members(self) -> tuple[Member, ...]:
        """The members that no later round has replaced."""
        first = max((index for index, each in enumerate(self.rounds) if each.replaces), default=0)
        return tuple(member for each in self.rounds[first:] for member in each.members)

    def first(self, rounds: int) -> Self:
        return attrs.evolve(self, rounds=self.rounds[:rounds])
