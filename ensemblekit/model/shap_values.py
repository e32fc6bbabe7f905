"""Compute SHAP values: exactly for a sum of trees, and otherwise by sampling."""

from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import attrs
import numpy as np

from ensemblekit.base.arrays import Floats
from ensemblekit.base.errors import DataError
from ensemblekit.data.user_columns import Columns
from ensemblekit.model.trained import TrainedModel
from ensemblekit.parts.expression import as_trees
from ensemblekit.table.columns import Feature, Table
from ensemblekit.trees.format import Trees

if TYPE_CHECKING:
    from ensemblekit.trees.shap import TreeShap

ORDERS = 16
_PREDICTION_COST = 3000
_CELLS = 2**21  # of made-up rows at a time
_prepared: "WeakKeyDictionary[TrainedModel, TreeShap]" = (
    WeakKeyDictionary()
)  # preparing costs more than a row


class Explainer:
    """Prepared once for a model. A row gets the same values alone as in any batch."""

    def __init__(self, model: TrainedModel, background: Floats | None = None, orders: int = ORDERS) -> None:
        # An offset is explained as one more column, against an offset of zero.
        self._has_offset = model.description.offset
        offset = [Feature(model.schema.inputs.get("offset") or "offset")] * self._has_offset
        self.columns = Columns((*model.schema.features, *offset))
        exact = _tree_shap(model, self.columns) if background is None else None
        self._method = exact or _Sampler(model, self.columns, background, orders)
        self.exact, self.base = exact is not None, self._method.base.copy()
        self.row_cost = self._method.row_cost  # roughly, in visits to a tree's node

    def values(self, table: Table) -> Floats:
        """Return (rows, columns, scores)."""
        values = self._method.values(matrix := self.matrix(table))
        if self.exact and self._has_offset:
            values[:, -1, 0] = matrix[:, -1]
        return values

    def matrix(self, table: Table) -> Floats:
        """Return the rows' values in the features of `columns`."""
        return (
            np.column_stack([table.matrix(), table.field("offset")]) if self._has_offset else table.matrix()
        )


def _tree_shap(model: TrainedModel, columns: Columns) -> "TreeShap | None":
    if (
        model not in _prepared
        and (trees := as_trees(model.fitted.score_formula, offset_is_zero=True)) is not None
    ):
        from ensemblekit.trees.shap import TreeShap

        _prepared[model] = TreeShap(_as_decision(model, trees), columns.owners)
    return _prepared.get(model)


def _decision(model: TrainedModel, scores: Floats) -> Floats:
    """Two classes have one score, as in `decision_function`."""
    two = model.description.of_classes and scores.shape[1] == 2
    return scores[:, 1:] - scores[:, :1] if two else scores


def _as_decision(model: TrainedModel, trees: Trees) -> Trees:
    if len(base := _decision(model, trees.base[None])[0]) == len(trees.base):
        return trees
    signs = np.repeat(2 * trees.first_output - 1, np.diff(trees.roots))[:, None]
    values = _decision(model, trees.values) if trees.values.shape[1] == 2 else trees.values * signs
    return attrs.evolve(trees, values=values, base=base, first_output=np.zeros_like(trees.first_output))


class _Sampler:
    """Turns a background row into the given one, a column at a time, and credits each with the change.

    Every order is also taken backwards, which makes the values exact if columns interact only in pairs.
    """

    def __init__(self, model: TrainedModel, columns: Columns, background: Floats | None, orders: int) -> None:
        self.model, self.columns = model, columns
        random = np.random.default_rng(0)
        if background is None:  # each column is sorted, so they must be made independent
            typical = model.schema.profile.typical
            shuffles = [random.permuted(typical, axis=0) for _ in range(0, orders, len(typical))]
            background = np.concatenate(shuffles)
        if not len(background):
            raise DataError("`background` has no rows.")
        starts = background[np.resize(random.permutation(len(background)), orders)]
        starts = np.pad(starts, [(0, 0), (0, int(model.description.offset))])
        forwards = random.permuted(np.tile(np.arange(len(columns)), (orders, 1)), axis=1)
        self.starts, self.orders = np.vstack([starts, starts]), np.vstack([forwards, forwards[:, ::-1]])
        self.row_cost = self.orders.size * _PREDICTION_COST
        self.start_scores = self._scores(self.starts)
        self.base: Floats = self.start_scores.mean(axis=0)

    def values(self, matrix: Floats) -> Floats:
        values = np.zeros((len(matrix), len(self.columns), len(self.base)))
        size = max(1, _CELLS // self.starts.size)
        for first in range(0, len(matrix), size):
            self._walk(matrix[first : first + size], values[first : first + size])
        return values / len(self.orders)

    def _walk(self, rows: Floats, totals: Floats) -> None:
        mixed = np.repeat(self.starts[:, None], len(rows), axis=1)  # (orders, rows, features)
        before = self.start_scores[:, None]
        for turn in self.orders.T:
            order, feature = np.nonzero(turn[:, None] == self.columns.owners)
            mixed[order, :, feature] = rows.T[feature]
            after = self._scores(mixed.reshape(-1, rows.shape[1])).reshape(len(turn), len(rows), -1)
            for column, change in zip(turn, after - before, strict=True):
                totals[:, column] += change
            before = after

    def _scores(self, matrix: Floats) -> Floats:
        features = self.model.schema.features
        store = Table.of(matrix[:, : len(features)], features).store
        store.fields = {"offset": matrix[:, -1]} if self.model.description.offset else {}
        return _decision(self.model, self.model.scores(Table(store))).copy()
