"""A model and some labelled rows, read once for all that is measured or drawn from them."""

from typing import Any

import attrs
import numpy as np

from ensemblekit.base.arrays import Floats, Ints
from ensemblekit.base.caching import cached_property
from ensemblekit.base.errors import DataError, EnsembleKitError, suggest
from ensemblekit.data.options import ROLES
from ensemblekit.data.user_columns import Columns
from ensemblekit.parts.error_attribution import attributing_errors
from ensemblekit.parts.metric import Metric, Outcome
from ensemblekit.table.columns import Store, Table
from ensemblekit.table.rows import Rows
from ensemblekit.table.targets import Classes
from ensemblekit.workflows.evaluation import metric_named
from ensemblekit.workflows.framing import rows_of
from ensemblekit.workflows.predicting import as_model

_MOST_CELLS = 2**25


class ExplanationData:
    """The arguments are those of `ek.evaluate`. Counts with an exposure are explained as rates."""

    def __init__(self, model: Any, data: Any, target: Any = None, **roles: Any) -> None:
        self.model = as_model(model)
        if unknown := [role for role in roles if role not in ROLES]:
            raise EnsembleKitError(f"There is no keyword `{unknown[0]}`.{suggest(unknown[0], ROLES)}")
        given = {role: value for role, value in {"target": target, **roles}.items() if value is not None}
        self.dataset = self.model.schema.encode_labelled(data, given)
        self.columns = Columns(self.model.schema.features)
        self._rows = rows = rows_of(self.dataset)
        is_known = rows.target.values >= 0 if isinstance(rows.target, Classes) else np.ones(len(rows), bool)
        self._known = np.flatnonzero(is_known)
        if not len(self._known):
            raise DataError("No row has a label that the training rows have.")

    def sample(self, size: int) -> Rows:
        """Return at most `size` rows, whose `table.ids` are their positions in the user's data."""
        chosen = self._known[random_rows(len(self._known), size)]
        rows, source_rows = self._rows.take(chosen), self.dataset.source_rows
        origin = chosen if source_rows is None else source_rows[chosen]
        store = Store(rows.table.matrix(), rows.table.features, rows.table.fields, origin)
        return attrs.evolve(rows, table=Table(store))

    @cached_property
    def many(self) -> Rows:
        """As many rows as any plot needs."""
        return self.sample(min(100_000, _MOST_CELLS // len(self.columns.features)))

    @cached_property
    def outcome(self) -> Outcome:
        return self.outcome_of(self.many, self.model.outputs(self.many.table))

    def outcome_of(self, rows: Rows, outputs: Floats) -> Outcome:
        return self.model.description.outcome(rows, outputs, self.model.label_codes(outputs))

    def measure(self, metric: Metric, rows: Rows, outputs: Floats) -> float:
        with attributing_errors():
            return float(metric.measure(self.outcome_of(rows, outputs)))

    def metric(self, chosen: Any = None) -> Metric:
        """Return the chosen metric: by default that of the model's loss, or else the Brier score or RMSE."""
        described = self.model.description
        if chosen is not None:
            return metric_named(described, chosen)
        # With no loss behind them, probabilities may be zero.
        metric = described.default_metric(bounded=described.loss is None and described.probabilities)
        if metric is None:
            raise EnsembleKitError("This model has no metric of its own. Name one as `metric`.")
        return metric


def random_rows(rows: int, size: int) -> Ints:
    """Return, in order, at most `size` positions: the same ones every time."""
    return np.sort(np.random.default_rng(0).choice(rows, min(rows, size), replace=False))
