"""What the loop keeps: the members that each round accepted."""

from collections.abc import Mapping
from typing import Self

import attrs

from ensemblekit.base.arrays import Floats, Ints
from ensemblekit.base.stored import Stored, transient
from ensemblekit.parts.job import HeldOut
from ensemblekit.parts.model import Model


@attrs.frozen(eq=False)
class Member(Stored):
    """A fitted model, and how much it counts."""

    model: Model  # as it was fitted
    weight: float = 1.0  # in the sum or the vote
    held_out: HeldOut | None = transient()  # for the combiner; not saved


@attrs.frozen(eq=False)
class Round(Stored):
    """The result of one round. A round with no members is not kept, and ends the fit."""

    members: tuple[Member, ...] = ()  # those that it adds
    replaces: bool = False  # these members take the place of all earlier ones
    notes: Mapping[str, float] | None = transient()  # a row of the history
    stop: str | None = transient()  # why there should be no further round
    # The positions of some earlier members, among those that stand, and their new weights.
    reweighs: tuple[Ints, Floats] | None = attrs.field(default=None, kw_only=True)

    def apply_to(self, members: list[Member]) -> None:
        """Change a list of the members before this round into that of those after it."""
        if self.replaces:
            members.clear()
        if self.reweighs is not None:
            for position, weight in zip(*(each.tolist() for each in self.reweighs), strict=True):
                members[position] = Member(members[position].model, weight, members[position].held_out)
        members += self.members


@attrs.frozen(eq=False)
class Record(Stored):
    """All the rounds so far."""

    outputs: int  # how many the model has
    start: Floats | None = None  # the scores before any member
    rounds: tuple[Round, ...] = ()  # in order
    offset: bool = False  # each row's offset is added to its first score

    @property
    def members(self) -> tuple[Member, ...]:
        """The members that no later round has replaced, at their latest weights."""
        members = list[Member]()
        for each in self.rounds:
            each.apply_to(members)
        return tuple(members)

    def first(self, rounds: int) -> Self:
        """Return the record as it stood after this many rounds."""
        return attrs.evolve(self, rounds=self.rounds[:rounds])
