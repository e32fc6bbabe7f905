"""SHAP values: each row's score, shared out among its columns."""

from typing import Any

import attrs

from ensemblekit.base.arrays import Floats
from ensemblekit.base.errors import check_count
from ensemblekit.base.threads import thread_budget
from ensemblekit.model.shap_values import ORDERS, Explainer
from ensemblekit.workflows.predicting import as_model


@attrs.frozen(eq=False)
class Shap:
    """`base + values.sum(axis=1)` is the model's `decision_function`."""

    values: Floats  # (rows, columns), or (rows, columns, classes) for three classes or more
    base: float | Floats
    columns: tuple[str, ...]
    exact: bool  # False: they were sampled


def shap(
    model: Any,
    data: Any,
    *,
    background: Any = None,
    orders: int = ORDERS,
    exposure: Any = None,
    offset: Any = None,
    threads: int | None = None,
) -> Shap:
    """Share each row's score out among its columns: exactly for a sum of trees, and otherwise by sampling.

    Args:
        model: A trained model, or its file.
        data: An array, a data frame or a path.
        background: Rows to compare with, which makes the values sampled for any model. By default, each
            column's quantiles in training.
        orders: When sampling, how many random orders of the columns to try, each with one background row.
        exposure: As for `predict`. The values explain the rate's score.
        offset: As for `predict`. It is the last of the columns.
        threads: The most threads to use.
    """
    model = as_model(model)
    check_count("orders", orders)
    with thread_budget(threads):
        table = model.lookout.read(data, exposure if "exposure" in model.schema.inputs else None, offset)
        unread = dict.fromkeys(model.schema.inputs, 1.0)
        others = None if background is None else model.schema.encode(background, None, **unread).matrix()
        explainer = Explainer(model, others, orders)
        values, base = explainer.values(table), explainer.base
    if len(base) == 1:
        return Shap(values[:, :, 0], float(base[0]), explainer.columns.names, explainer.exact)
    return Shap(values, base, explainer.columns.names, explainer.exact)
