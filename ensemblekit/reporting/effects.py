"""Plots of what the rounds and the columns do."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ensemblekit.base.errors import EnsembleKitError
from ensemblekit.data.user_columns import quantity_of
from ensemblekit.explain.dependence import Dependence
from ensemblekit.explain.explanation_data import ExplanationData
from ensemblekit.explain.importance import ranked
from ensemblekit.model.trained import TrainedModel
from ensemblekit.parts.registry import name_of
from ensemblekit.reporting.canvas import COLOURS, MOST_BARS, bars, class_colours, label, lines

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_POINTS, _MOST_CLASSES, _MOST_GROUPED_BARS = 200, 4, 24


def learning_curve(explained: ExplanationData) -> Figure:
    rows, metric, last = explained.sample(5000), explained.metric(), explained.model.rounds
    rounds = np.unique(np.linspace(1, last, _MOST_POINTS).round().astype(int))
    staged = enumerate(explained.model.staged_outputs(rows.table), start=1)
    figures = [explained.measure(metric, rows, outputs) for done, outputs in staged if done in rounds]
    if len(figures) < len(rounds):
        raise EnsembleKitError(
            "This model was fitted to all its members together, so it has no learning curve."
        )
    return lines({name_of(metric): (rounds, figures)}, "round", marker="o" if last < 10 else "")


def history_names(model: TrainedModel) -> list[str]:
    """Name the history's training and validation figures: those of one kind, which can share an axis."""
    names = [name for name in model.history.dtype.names or () if name.startswith(("train_", "validation_"))]
    return [name for name in names if name.partition("_")[2] == names[-1].partition("_")[2]]


def history(model: TrainedModel) -> Figure:
    if not (names := history_names(model)):
        raise EnsembleKitError("This model's history has no losses to draw. Fit it with `validation` rows.")
    columns = model.history
    series = {name.partition("_")[0]: (columns["round"], columns[name]) for name in names}
    return lines(series, "round", names[0].partition("_")[2])


def importance(figures: Mapping[str, float], unit: str) -> Figure:
    top = dict(list(ranked(figures).items())[:MOST_BARS])
    return bars(list(top), {unit: np.array(list(top.values()))}, unit)


def dependence(model: TrainedModel, found: Dependence) -> Figure:
    labels, means, categorical = model.schema.labels, found.means, found.values.dtype == object
    series, quantity = (
        {"": means[:, model.description.positive or 0]},
        f"mean predicted {quantity_of(model.schema)}",
    )
    colours: Sequence[str] = COLOURS
    if len(labels) > 2:  # the classes that this column moves most
        room = max(1, _MOST_GROUPED_BARS // len(means)) if categorical else _MOST_CLASSES
        moved = np.sort(np.argsort(-np.ptp(means, axis=0), kind="stable")[: min(room, _MOST_CLASSES)])
        series, colours = {labels[code]: means[:, code] for code in moved}, class_colours(moved)
    if labels:
        quantity = "probability" if model.has_probabilities else "share predicted"
        if len(series) == 1:
            quantity += (
                f" of {label(model.description.positive_label if len(labels) == 2 else next(iter(series)))}"
            )
    if categorical:
        return bars(found.values.tolist(), series, quantity, colours)
    curves = {name: (found.values, each) for name, each in series.items()}
    return lines(curves, found.column, quantity, colours=colours, marker="o", markersize=3)
