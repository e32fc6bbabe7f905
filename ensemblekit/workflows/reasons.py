"""Each row's largest SHAP values, in the user's own column names and values."""

import numpy as np

from ensemblekit.base.arrays import Array, Floats, Ints
from ensemblekit.base.errors import check_count
from ensemblekit.data.user_columns import value_text
from ensemblekit.model.shap_values import Explainer
from ensemblekit.model.trained import TrainedModel
from ensemblekit.table.columns import Feature, Table

_CELLS = 2**22  # SHAP values at a time
_ROUNDING = 1e-12  # an effect this much smaller than the row's largest is none


class Reasons:
    """Makes the columns `reason_1`, `effect_1` and so on. Sampled effects are `sampled_effect_1`."""

    def __init__(self, model: TrainedModel, count: int) -> None:
        check_count("reasons", count)
        self.explainer, self.positive = Explainer(model), model.description.positive
        self.count = min(count, len(self.explainer.columns))

    def columns(self, table: Table, codes: Ints | None) -> dict[str, Array]:
        """An effect is positive if it raises the number, or favours the class of interest.

        Of many classes with no such one, it favours the row's own class in `codes`.
        """
        explainer = self.explainer
        codes = codes if self.positive is None else np.full(len(table), self.positive)
        chosen, effects = np.empty((len(table), self.count), np.intp), np.empty((len(table), self.count))
        size = max(1, _CELLS // (len(explainer.columns) * len(explainer.base)))
        for first in range(0, len(table), size):
            rows = np.arange(first, min(first + size, len(table)))
            values = _towards(explainer.values(table.take(rows)), None if codes is None else codes[rows])
            chosen[rows] = np.argsort(-np.abs(values), axis=1, kind="stable")[:, : self.count]
            effects[rows] = np.take_along_axis(values, chosen[rows], axis=1)
        effects[np.abs(effects) <= _ROUNDING * np.abs(effects[:, :1])] = np.nan

        texts, matrix = np.full(chosen.shape, "", object), explainer.matrix(table)
        for column in np.unique(chosen):
            own = explainer.columns.positions(explainer.columns.names[column])[0]
            rows, ranks = np.nonzero((chosen == column) & ~np.isnan(effects))
            distinct, which = np.unique(matrix[rows, own], return_inverse=True)
            feature = explainer.columns.features[own]
            texts[rows, ranks] = np.array([_reason(feature, each) for each in distinct.tolist()], object)[
                which
            ]

        effect = "effect" if explainer.exact else "sampled_effect"
        return {
            f"{name}_{rank + 1}": values[:, rank]
            for rank in range(self.count)
            for name, values in (("reason", texts), (effect, effects))
        }


def _towards(values: Floats, codes: Ints | None) -> Floats:
    if codes is None:
        return values[:, :, 0]
    if values.shape[2] == 1:
        return values[:, :, 0] * np.where(codes == 1, 1.0, -1.0)[:, None]
    return values[np.arange(len(codes)), :, codes]


def _reason(feature: Feature, value: float) -> str:
    if np.isnan(value):
        return f"{feature.name} is {'missing' if feature.categories is None else 'missing or unseen'}"
    return f"{feature.name} = {value_text(feature, value)}"
