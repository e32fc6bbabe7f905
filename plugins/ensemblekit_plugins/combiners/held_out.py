"""What the combiners that are fitted to held-out outputs share."""

from functools import reduce
from typing import Annotated

import numpy as np

import ensemblekit as ek
from ensemblekit import Floats, Ints

Folds = Annotated[int, ek.Range(at_least=2, at_most=1000)]


def held_out(record: ek.Record, *, scores: bool = False) -> tuple[Ints, list[Floats]]:
    """Return the rows that every member has held-out outputs for, and those outputs.

    With `time`, the earliest rows have none. With `scores`, a member that only votes gives its scores.
    """
    known = [member.held_out for member in record.members if member.held_out is not None]
    rows = reduce(np.intersect1d, (each.rows for each in known))
    answers = [each.scores if scores and each.scores is not None else each.outputs for each in known]
    return rows, [own[np.searchsorted(each.rows, rows)] for each, own in zip(known, answers, strict=True)]


def truth_of(rows: ek.Rows) -> ek.Array:
    """Return the rows' numbers or class codes."""
    assert not isinstance(rows.target, ek.Gradients)
    return rows.target.values


def member_names(recipe: ek.Recipe, count: int) -> tuple[str, ...]:
    """Name the members that the listed learners gave in turn, for tables."""

    def describe(learner: ek.Learner) -> str:
        if not isinstance(learner, ek.Ensemble):
            return ek.name_of(learner)
        return ek.name_of(learner.combiner or learner.updater or learner)

    return tuple(f"{k + 1}: {describe(recipe.learners[k % len(recipe.learners)])}" for k in range(count))


def require_probabilities(part: ek.Part, learners: tuple[ek.Learner, ...]) -> None:
    for learner in learners:
        if not learner.abilities("classification").probabilities:
            raise ek.SpecError(
                f"`{ek.name_of(part)}` needs probabilities, which `{ek.name_of(learner)}` lacks. "
                "Put it under the combiner `calibrated`.",
                "learner",
            )
