"""Rows with a target and a weight for each."""

from typing import Self

import attrs
import numpy as np

from ensemblekit.base.arrays import Floats, Ints
from ensemblekit.table.columns import Table
from ensemblekit.table.targets import Target


def equal_weights(rows: int) -> Floats:
    """Return ones that take no memory, and that `is_unweighted` recognises."""
    return np.broadcast_to(1.0, rows)


def is_unweighted(weights: Floats) -> bool:
    """Say whether these came from `equal_weights`. They are then one number, which a kernel must not walk."""
    return weights.strides == (0,)


@attrs.frozen(eq=False)
class Rows:
    """Rows of the shared table, with a target and a weight for each."""

    table: Table  # their features and fields
    target: Target  # what is to be predicted
    weights: Floats  # one for each row

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def weighted(self) -> bool:
        """False if the weights are known to be all ones."""
        return not is_unweighted(self.weights)

    @property
    def offset(self) -> Floats | None:
        """What is added to each row's score, if this target has an offset."""
        return self.table.field("offset") if self.target.has_offset else None

    def take(self, rows: Ints) -> Self:
        """Return the rows at these positions."""
        weights = self.weights[rows] if self.weighted else equal_weights(len(rows))
        return attrs.evolve(self, table=self.table.take(rows), target=self.target.take(rows), weights=weights)

    def tamed(self) -> Self:
        """Return the rows with any wild target capped, for work in which one row could sway all the rest."""
        target = self.target.tamed()
        return self if target is self.target else attrs.evolve(self, target=target)
