"""Partial dependence: the mean prediction when every row is given the same value in one column."""

from typing import Any

import attrs
import numpy as np

from ensemblekit.base.arrays import Array, Floats, Ints
from ensemblekit.base.errors import DataError, check_count
from ensemblekit.base.threads import thread_budget
from ensemblekit.data.user_columns import Columns, is_date
from ensemblekit.explain.explanation_data import random_rows
from ensemblekit.model.trained import TrainedModel
from ensemblekit.table.columns import Table
from ensemblekit.workflows.predicting import as_model


@attrs.frozen(eq=False)
class Dependence:
    column: str
    values: Array  # numbers, dates, or the names of categories
    means: Floats  # (values, outputs): a probability for each class, or one number


def partial_dependence(
    model: Any,
    data: Any,
    column: str,
    *,
    points: int = 25,
    rows: int = 1000,
    exposure: Any = None,
    offset: Any = None,
    threads: int | None = None,
) -> Dependence:
    """Return the mean prediction as one column moves through its values, and the others stay as they are.

    Args:
        model: A trained model, or its file.
        data: An array, a data frame or a path. It needs no target.
        column: The column's name. An array's are x0, x1 and so on.
        points: The most values to try: evenly spaced quantiles, or the commonest categories.
        rows: A larger table is sampled down to this many.
        exposure: As for `predict`. The means are of rates.
        offset: As for `predict`.
        threads: The most threads to use.
    """
    model = as_model(model)
    check_count("points", points)
    check_count("rows", rows)
    with thread_budget(threads):
        table = model.schema.encode(data, exposure=exposure, offset=offset)
        if (found := dependence(model, table, column, points, rows)) is None:
            raise DataError(f"Column `{column}` has no values in these rows.")
    return found


def dependence(model: TrainedModel, table: Table, column: str, points: int, rows: int) -> Dependence | None:
    own = Columns(table.features).positions(column)
    feature, cells = table.features[own[0]], table.select(own).matrix()
    cells = cells[np.isfinite(cells[:, 0])]
    if not len(cells):
        return None
    # Values come from real rows, so that a date's month and weekday go with it.
    grid = cells[_chosen(cells[:, 0], points, feature.categories is not None)]
    sampled = table.take(random_rows(len(table), rows))
    matrix, means = sampled.matrix(), []
    for each in grid:
        matrix[:, own] = each
        means.append(model.outputs(sampled.with_values(matrix, table.features)).mean(axis=0))

    values: Array = grid[:, 0]
    if feature.categories is not None:
        values = np.array(feature.categories, object)[values.astype(np.intp)]
    elif is_date(feature):
        values = values.astype(np.int64).astype("datetime64[s]")
    return Dependence(column, values, np.array(means))


def _chosen(values: Floats, points: int, categorical: bool) -> Ints:
    """Return a row for each value to try."""
    _, first, counts = np.unique(values, return_index=True, return_counts=True)
    if categorical:
        return first[np.argsort(-counts, kind="stable")[:points]]
    if len(first) <= points:
        return first
    for _ in range(points):  # a common value, such as zero, must not use up several points
        counts = np.minimum(counts, counts.sum() / points)
    ranks = (np.arange(points) + 0.5) * counts.sum() / points
    return np.asarray(first[np.unique(np.searchsorted(counts.cumsum(), ranks))])
