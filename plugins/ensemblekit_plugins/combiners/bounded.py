"""Held-out rows say how far to trust a member within the targets' range, and nothing of far outside it."""

import attrs

import ensemblekit as ek
from ensemblekit import Floats, Ints
from ensemblekit_plugins.combiners.held_out import held_out
from ensemblekit_plugins.combiners.over_one import Around


@attrs.frozen(eq=False)
class Bounded(Around):
    low: float
    high: float

    def predict(self, table: ek.Table) -> Floats:
        return self.model.predict(table).clip(self.low, self.high)

    def formula(self, features: ek.Expression) -> ek.Expression:
        return features.through(self.model).clip(self.low, self.high)


def bounded(model: ek.Model, rows: ek.Rows) -> ek.Model:
    """Keep a model of numbers within `bounds_of` these rows. Trees stay there, unless a target is wild."""
    if (bounds := bounds_of(rows)) is None or (rows.tamed() is rows and model.score_trees() is not None):
        return model
    return Bounded(model, *bounds)


def bounded_members(
    record: ek.Record, task: ek.Task, *, scores: bool = False
) -> tuple[tuple[ek.Model, ...], Ints, list[Floats]]:
    """Return the members, and what `held_out` does, all kept within bounds."""
    (rows, outputs), bounds = held_out(record, scores=scores), bounds_of(task.job)
    members = tuple(bounded(member.model, task.job) for member in record.members)
    return members, rows, outputs if bounds is None else [each.clip(*bounds) for each in outputs]


def bounds_of(rows: ek.Rows) -> tuple[float, float] | None:
    """Return the range of the usual targets, widened by its own width on each side.

    There is none for classes, nor where an offset can take a prediction anywhere.
    """
    if not isinstance(rows.target, ek.Numbers) or rows.target.has_offset:
        return None
    values = rows.target.tamed().values
    low, high = float(values.min()), float(values.max())
    return 2 * low - high, 2 * high - low
