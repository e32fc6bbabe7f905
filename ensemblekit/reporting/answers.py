"""Plots of a model's answers against the truth."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ensemblekit.base.arrays import Floats, Ints, Mask
from ensemblekit.base.errors import DataError, EnsembleKitError
from ensemblekit.data.user_columns import quantity_of
from ensemblekit.explain.explanation_data import ExplanationData, random_rows
from ensemblekit.parts.metric import Outcome
from ensemblekit.reporting.canvas import (
    COLOURS,
    FAINT,
    INK,
    SIZE,
    chart,
    class_colours,
    figure_text,
    label,
    lines,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_CONFUSED, _MOST_DOTS = 12, 1500


def roc(explained: ExplanationData) -> Figure:
    outcome, labels = _classified(explained), explained.model.schema.labels
    if len(present := np.unique(outcome.truth)) < 2 or outcome.positive not in (None, *present):
        raise DataError("An ROC curve needs rows of at least two classes, and of the class of interest.")
    scores = (
        outcome.outputs if explained.model.has_probabilities else explained.model.scores(explained.many.table)
    )
    hardest = _hardest(outcome, present, len(COLOURS)).tolist()
    codes = hardest if outcome.positive is None else [outcome.positive]
    scores = np.hstack([-scores, scores]) if scores.shape[1] == 1 else scores
    curves = {
        labels[code]: roc_curve(outcome.truth == code, scores[:, code], outcome.weights) for code in codes
    }
    colours = COLOURS if len(labels) == 2 else class_colours(codes)
    return lines(curves, "false positive rate", "true positive rate", colours=colours, diagonal=True)


def roc_curve(positive: Mask, scores: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Return the false and true positive rates at each threshold."""
    _, level = np.unique(-scores, return_inverse=True)
    false, true = (
        np.append(0, np.bincount(level, weights * side).cumsum()) for side in (~positive, positive)
    )
    return false / false[-1], true / true[-1]


def calibration(explained: ExplanationData) -> Figure:
    outcome, labels = _classified(explained), explained.model.schema.labels
    if not explained.model.has_probabilities:
        raise EnsembleKitError("This model has no probabilities, so it has no calibration curve.")
    if (positive := outcome.positive) is not None:
        stated, happened = outcome.outputs[:, positive], outcome.truth == positive
        x, y = f"predicted probability of {label(labels[positive])}", "share that were"
    else:
        stated, happened = outcome.outputs.max(axis=1), outcome.outputs.argmax(axis=1) == outcome.truth
        x, y = "probability of the likeliest class", "share that were right"
    curve = calibration_curve(happened, stated, outcome.weights)
    return lines({"": curve}, x, y, diagonal=True, marker="o", markersize=4)


def calibration_curve(happened: Mask, stated: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Return the mean probability, and the share that happened, in up to ten bins of equally many rows."""
    count = int(np.clip(len(stated) // 20, 2, 10))
    bins = np.searchsorted(np.quantile(stated, np.arange(1, count) / count), stated)
    total, said, seen = (np.bincount(bins, weights * each) for each in (1, stated, happened))
    return said[total > 0] / total[total > 0], seen[total > 0] / total[total > 0]


def confusion(explained: ExplanationData) -> Figure:
    counts, names = confusion_counts(_classified(explained), explained.model.schema.labels)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    with chart("predicted", "true", (SIZE[0], max(SIZE[1], 0.33 * len(names)))) as (figure, axes):
        places = np.arange(len(names))
        axes.grid(False)
        axes.pcolormesh(places, places, shares, cmap="Blues", vmin=0, vmax=1.15, edgecolor="white")
        for true, predicted in np.argwhere((counts > 0) | (len(names) <= 4)):
            colour = "white" if shares[true, predicted] > 0.62 else INK
            text, size = figure_text(counts[true, predicted]), 10 if len(names) <= 6 else 7.5
            if len(names) > 6 and counts[true, predicted] >= 1000:  # or it would overflow its cell
                text = f"{counts[true, predicted] / 1000:.0f}k"
            axes.text(predicted, true, text, ha="center", va="center", color=colour, size=size)
        texts = [label(name, 24) for name in names]
        crowded = max(map(len, texts)) * len(texts) > 34
        axes.set_xticks(places, texts, rotation=40 * crowded, ha="right" if crowded else "center")
        axes.set_yticks(places, texts)
        axes.invert_yaxis()
    return figure


def confusion_counts(outcome: Outcome, labels: Sequence[str]) -> tuple[Ints, list[str]]:
    """Count rows by true and predicted class. Of many classes, only the most often mistaken stand alone."""
    assert outcome.labels is not None
    apart = _hardest(outcome, np.arange(len(labels)), _MOST_CONFUSED)
    place = np.full(len(labels), len(apart))
    place[apart] = np.arange(len(apart))
    names = [labels[code] for code in apart] + ["(others)"] * (len(apart) < len(labels))
    counts = np.zeros((len(names), len(names)), np.int64)
    np.add.at(counts, (place[outcome.truth], place[outcome.labels]), 1)
    return counts, names


def predicted(explained: ExplanationData) -> Figure:
    guess, truth, name = _regressed(explained)
    with chart(f"predicted {name}", f"true {name}") as (figure, axes):
        axes.plot(guess, truth, ".", color=COLOURS[0], alpha=0.35, markeredgewidth=0)
        axes.plot(*[[guess.min(), guess.max()]] * 2, color=INK, linewidth=1, linestyle="--")
        axes.locator_params(nbins=5)
    return figure


def residuals(explained: ExplanationData) -> Figure:
    guess, truth, name = _regressed(explained)
    with chart(f"predicted {name}", "true less predicted") as (figure, axes):
        axes.plot(guess, truth - guess, ".", color=COLOURS[0], alpha=0.35, markeredgewidth=0)
        axes.axhline(0, color=FAINT, linewidth=1, linestyle="--")
        # Counts and other lumpy targets hide their trend in the dots, so draw it, from all the rows.
        outcome = explained.outcome
        order, guesses = np.argsort(outcome.outputs[:, 0], kind="stable"), outcome.outputs[:, 0]
        pairs = np.column_stack([guesses, outcome.truth - guesses])
        bins = np.array_split(order, int(np.clip(len(order) // 20, 1, 10)))
        means = np.array([np.average(pairs[rows], axis=0, weights=outcome.weights[rows]) for rows in bins])
        axes.plot(*means.T, color=COLOURS[1], linewidth=1.7)
        axes.locator_params(nbins=5)
    return figure


def _hardest(outcome: Outcome, codes: Ints, count: int) -> Ints:
    """Return, in order, the `count` of these classes that have the most mistaken rows."""
    mistakes = np.bincount(outcome.truth[outcome.truth != outcome.labels], minlength=codes.max() + 1)
    return np.sort(codes[np.argsort(-mistakes[codes], kind="stable")[:count]])


def _classified(explained: ExplanationData) -> Outcome:
    if explained.model.schema.kind != "classification":
        raise EnsembleKitError("This plot is for classes, but the model predicts numbers. Try `residuals`.")
    return explained.outcome


def _regressed(explained: ExplanationData) -> tuple[Floats, Floats, str]:
    schema = explained.model.schema
    if schema.kind != "regression":
        raise EnsembleKitError(
            "This plot is for numbers, which this model does not predict. Try `confusion`."
        )
    rows = random_rows(len(explained.outcome.truth), _MOST_DOTS)
    return explained.outcome.outputs[rows, 0], explained.outcome.truth[rows], quantity_of(schema)
