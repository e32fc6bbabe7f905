"""The decision boundary of a two-column problem, round by round."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ensemblekit.base.arrays import Floats
from ensemblekit.base.errors import DataError, EnsembleKitError
from ensemblekit.explain.explanation_data import ExplanationData
from ensemblekit.reporting.canvas import COLOURS, GRID, INK, canvas, label, legend
from ensemblekit.table.columns import Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_STEPS, _ACROSS, _MOST_PANELS = 200, 4, 40


def suits(explained: ExplanationData) -> bool:
    schema = explained.model.schema
    numbers = [feature.categories is None for feature in schema.features]
    return (
        numbers == [True, True] and 2 <= len(schema.labels) <= len(COLOURS) and "offset" not in schema.inputs
    )


def boundary(explained: ExplanationData, rounds: Sequence[int] | None = None) -> Figure:
    model, rows = explained.model, explained.sample(1500)
    if not suits(explained):
        raise EnsembleKitError(
            f"A boundary needs two columns of numbers, at most {len(COLOURS)} classes and no offset."
        )
    if rounds is None:
        rounds = np.unique(np.geomspace(1, model.rounds, _ACROSS).round().astype(int)).tolist()
    if np.ndim(rounds) != 1 or not 1 <= len(rounds) <= _MOST_PANELS:
        raise EnsembleKitError(f"`rounds` must list from 1 to {_MOST_PANELS} rounds, not {rounds!r}.")
    points, features = rows.table.matrix(), rows.table.features
    x, y = _steps(points[:, 0]), _steps(points[:, 1])
    grid = Table.of(np.stack(np.meshgrid(x, y), axis=-1).reshape(-1, 2), features)

    across, down = min(len(rounds), _ACROSS), -(-len(rounds) // _ACROSS)
    with canvas((max(2.6 * across, 5.2), 2.5 * down + 0.55)) as figure:
        for panel, done in enumerate(rounds):
            early, axes = model.first(done), figure.add_subplot(down, across, panel + 1, xticks=[], yticks=[])
            regions = np.reshape(np.asarray(early.label_codes(early.outputs(grid))), (_STEPS, _STEPS))
            outcome, dots = explained.outcome_of(rows, early.outputs(rows.table)), []
            for code, colour in enumerate(COLOURS[: len(model.schema.labels)]):
                axes.contourf(x, y, (regions == code) * 1.0, [0.5, 1.5], colors=[colour], alpha=0.2)
                own = points[outcome.truth == code]
                dots += axes.plot(*own.T, ".", color=colour, markersize=5, markeredgewidth=0)
            right = np.average(outcome.labels == outcome.truth, weights=outcome.weights)
            axes.set_title(f"round {done}: {right:.1%} right", size=10, color=INK)
            axes.set_xlabel(label(features[0].name), size=9, color=INK)
            axes.set_ylabel("" if panel % across else label(features[1].name), size=9, color=INK)
            axes.spines[:].set_color(GRID)
        legend(figure, dots, model.schema.labels)
    return figure


def _steps(values: Floats) -> Floats:
    if not len(values := values[np.isfinite(values)]):
        raise DataError("A boundary needs values in both columns.")
    room = 0.06 * np.ptp(values) or 1.0
    return np.linspace(values.min() - room, values.max() + room, _STEPS)
