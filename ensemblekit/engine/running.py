"""An ensemble's outputs on some rows, kept up to date round by round."""

from typing import cast

from ensemblekit.parts.combiner import Accumulator, Offsettable
from ensemblekit.parts.recipe import Recipe
from ensemblekit.parts.record import Member, Record, Round
from ensemblekit.table.columns import Table


class RunningOutputs:
    """Runs each member once, and again only when a round reweighs it."""

    def __init__(self, recipe: Recipe, opening: Record, table: Table) -> None:
        self._recipe, self._opening, self._table = recipe, opening, table
        self._members: list[Member] = []
        self.accumulator = new_accumulator(recipe, opening, table)  # None if the combiner offers none

    def add(self, round: Round) -> None:
        """Take in a round. There must be an accumulator."""
        terms = list(round.members)
        # A sum can take a change of weight as one more term. Anything else starts again.
        restarts = round.replaces or (
            round.reweighs is not None and not self._recipe.combiner.reads_contributions
        )
        if round.reweighs is not None and not restarts:
            reweighed = ((self._members[k], weight) for k, weight in zip(*round.reweighs, strict=True))
            terms += [Member(each.model, weight - each.weight) for each, weight in reweighed]
        round.apply_to(self._members)
        if restarts:
            self.accumulator, terms = new_accumulator(self._recipe, self._opening, self._table), self._members
        assert self.accumulator is not None
        for term in terms:
            self.accumulator.add(term.model.predict(self._table), term.weight)


def new_accumulator(recipe: Recipe, opening: Record, table: Table) -> Accumulator | None:
    accumulator = recipe.combiner.accumulator(opening, recipe, len(table))
    if accumulator is not None and opening.offset:
        cast(Offsettable, accumulator).set_offset(table.field("offset"))
    return accumulator
