"""Choose how to run trees: many rows through small trees go in byte lanes, and all else walks."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ensemblekit.base.arrays import Array, Floats
from ensemblekit.base.caching import cached_property
from ensemblekit.base.errors import DataError
from ensemblekit.kernels.sharing import team
from ensemblekit.table.columns import Table
from ensemblekit.trees.walk_kernels import FORK, walk, write_forks

if TYPE_CHECKING:
    from ensemblekit.trees.format import Trees
    from ensemblekit.trees.lanes import LanePredictor

_FEWEST_ROWS, _FEWEST_TREES = 32, 8  # for lanes to be faster
_PACKING = 40_000  # walks that take about as long as packing does


class Predictor:
    """Both ways add the leaves in the same order, so a row scores the same alone as in any batch."""

    def __init__(self, trees: Trees) -> None:
        self.width, self.count, self.outputs = len(trees.features), trees.count, len(trees.base)
        self.asked = 0  # walks so far that lanes could have done
        self.arrays = (
            trees.nodes,
            trees.category_sets,
            trees.roots,
            trees.first_output,
            trees.values,
            trees.base,
        )

    @cached_property
    def lanes(self) -> LanePredictor | None:
        from ensemblekit.trees.lanes import pack

        return pack(*self.arrays)

    @cached_property
    def forks(self) -> Array:
        write_forks(self.arrays[0], forks := np.empty(len(self.arrays[0]), FORK))
        return forks

    def predict(self, table: Table) -> Floats:
        table = self._checked(table)
        rows = len(table)
        out = np.empty((rows, self.outputs))
        work, suits_lanes = rows * self.count, rows >= _FEWEST_ROWS and self.count >= _FEWEST_TREES
        self.asked += work * suits_lanes
        if suits_lanes and self.asked >= _PACKING and self.lanes:
            self.lanes.predict(table, out)
        else:
            walk(*team(min(rows, work >> 11)), *table.flat(), self.forks, *self.arrays, 1.0, out)
        return out

    def add_to(self, total: Floats, table: Table, weight: float) -> None:
        table = self._checked(table)
        if total.shape != (len(table), self.outputs) or total.dtype != np.float64:
            raise ValueError(f"a total must be {(len(table), self.outputs)} floats, not {total.shape}")
        *arrays, base = self.arrays
        if base.any():
            total += weight * base
        board = team(min(len(table), len(table) * self.count >> 8))
        walk(*board, *table.flat(), self.forks, *arrays, base[:0], weight, total)

    def _checked(self, table: Table) -> Table:
        if not isinstance(table, Table):
            raise DataError("A member reads an encoded table: give it `model.schema.encode(data)`.")
        if table.columns is not None:
            table = Table.of(table.matrix())
        if table.store.values.shape[1] != self.width:
            raise DataError(f"These trees read {self.width} columns, not {table.store.values.shape[1]}.")
        return table
