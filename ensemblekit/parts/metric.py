"""A metric says how good held-out predictions are."""

import math
from typing import ClassVar

import attrs

from ensemblekit.base.arrays import Array, Floats, Ints
from ensemblekit.parts.part import Part
from ensemblekit.table.targets import KINDS, Kind


@attrs.frozen(eq=False)
class Outcome:
    """A model's answers for some rows, beside the truth."""

    truth: Array  # numbers, or class codes; -1 is a class that training never saw
    outputs: Floats  # (rows, outputs)
    weights: Floats
    labels: Ints | None = None  # the class codes that the model decided on


class Metric(Part):
    __slots__ = ()
    kinds: ClassVar[tuple[Kind, ...]] = KINDS
    higher_is_better: ClassVar[bool] = False
    needs_probabilities: ClassVar[bool] = False

    def measure(self, outcome: Outcome) -> float:
        """Return the figure, or NaN where these rows leave it undefined."""
        raise NotImplementedError

    def to_minimise(self, figure: float) -> float:
        """Return a number that is least for the best figure, and greatest for an undefined one."""
        return math.inf if math.isnan(figure) else -figure if self.higher_is_better else figure
