"""What the combiners that are fitted to held-out outputs share."""

from collections.abc import Callable
from functools import reduce
from typing import Annotated

import attrs
import numpy as np

import ensemblekit as ek
from ensemblekit import Floats, Ints

Folds = Annotated[int, ek.Range(at_least=2, at_most=1000)]


@attrs.frozen(kw_only=True)
class OnHeldOut(ek.Combiner):
    """The base of combiners that are fitted to what their members said about rows that they had not seen.

    Options:
        folds: The folds that give held-out outputs.
    """

    folds: Folds = 5

    def held_out_folds(self) -> int:
        return self.folds


def held_out(record: ek.Record, *, scores: bool = False) -> tuple[Ints, list[Floats]]:
    """Return the rows that every member has held-out outputs for, and those outputs.

    With `time`, the earliest rows have none. With `scores`, a member that only votes gives its scores.
    """
    known = [member.held_out for member in record.members if member.held_out is not None]
    rows = reduce(np.intersect1d, (each.rows for each in known))
    answers = [each.scores if scores and each.scores is not None else each.outputs for each in known]
    return rows, [own[np.searchsorted(each.rows, rows)] for each, own in zip(known, answers, strict=True)]


def truth_of(rows: ek.Rows) -> ek.Array:
    """Return the rows' class codes, or their numbers with any wild one capped."""
    return rows.target.tamed().values


def member_names(recipe: ek.Recipe, count: int) -> tuple[str, ...]:
    """Name the members that the listed learners gave in turn, for tables."""

    def describe(learner: ek.Learner) -> str:
        if not isinstance(learner, ek.Ensemble):
            return ek.name_of(learner)
        return ek.name_of(learner.combiner or learner.updater or learner)

    return tuple(f"{k + 1}: {describe(recipe.learners[k % len(recipe.learners)])}" for k in range(count))


def cost_of(
    metric: ek.Metric, rows: ek.Rows, described: ek.Outputs
) -> Callable[[Floats, Ints | None], float]:
    """Return the metric of outputs and labels as a cost to lower. By default, a label is the likeliest."""
    rows = rows.tamed()

    def cost(outputs: Floats, labels: Ints | None) -> float:
        return metric.to_minimise(metric.measure(described.outcome(rows, outputs, labels)))

    return cost


def shifts_of(outputs: list[Floats], rows: ek.Rows, described: ek.Outputs) -> Floats:
    """Return the constant that best moves each member to what the loss estimates, such as a quantile."""
    if (
        described.loss is None
        or described.metric is None
        or described.link != "identity"
        or described.of_classes
    ):
        return np.zeros(len(outputs))
    objective = described.loss.bind(rows.tamed())
    return np.array([objective.step(each[:, 0], np.ones(len(rows))) for each in outputs])
