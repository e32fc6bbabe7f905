"""A metric says how good held-out predictions are."""

import math
from typing import ClassVar

import attrs

from ensemblekit.base.arrays import Array, Floats, Ints
from ensemblekit.parts.part import Part
from ensemblekit.parts.registry import offered_by
from ensemblekit.table.columns import Table, field_in
from ensemblekit.table.targets import KINDS, Kind


@attrs.frozen(eq=False)
class Outcome:
    """A model's answers for some rows, beside the truth."""

    truth: Array  # numbers, or class codes; -1 is a class that training never saw
    outputs: Floats  # (rows, outputs)
    weights: Floats  # one for each row
    labels: Ints | None = None  # the class codes that the model decided on
    positive: int | None = None  # the code of the class of interest; left out, the second of two
    table: Table | None = None  # the rows, for their fields

    def field(self, name: str) -> Array:
        """Return a column that is not a feature, such as `group`, or refuse rows that lack it."""
        return field_in({}, name) if self.table is None else self.table.field(name)


@offered_by("metrics")
class Metric(Part):
    """Define `measure`."""

    __slots__ = ()
    kinds: ClassVar[tuple[Kind, ...]] = KINDS
    higher_is_better: ClassVar[bool] = False
    needs_probabilities: ClassVar[bool] = False

    def measure(self, outcome: Outcome) -> float:
        """Return the score, or NaN where these rows leave it undefined."""
        raise NotImplementedError

    def to_minimise(self, score: float) -> float:
        """Return a number that is least for the best score, and greatest for an undefined one."""
        return math.inf if math.isnan(score) else -score if self.higher_is_better else score
