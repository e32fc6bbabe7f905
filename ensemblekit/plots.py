"""Each of the report's plots, as a function that returns a matplotlib figure. Needs the `report` extra.

`model`, `data` and `target` are as `ek.evaluate` takes them, and `roles` are its `weight` and the like.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ensemblekit.base.errors import EnsembleKitError
from ensemblekit.explain.dependence import partial_dependence
from ensemblekit.explain.explanation_data import ExplanationData
from ensemblekit.reporting import answers, effects, tables
from ensemblekit.reporting import boundary as regions
from ensemblekit.workflows.predicting import as_model

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def roc(model: Any, data: Any, target: Any = None, **roles: Any) -> Figure:
    """The class of interest against the rest, or each of the eight hardest classes against the rest."""
    return answers.roc(ExplanationData(model, data, target, **roles))


def calibration(model: Any, data: Any, target: Any = None, **roles: Any) -> Figure:
    """How often what was given each probability came true."""
    return answers.calibration(ExplanationData(model, data, target, **roles))


def confusion(model: Any, data: Any, target: Any = None, **roles: Any) -> Figure:
    """Rows by true and predicted class."""
    return answers.confusion(ExplanationData(model, data, target, **roles))


def predicted(model: Any, data: Any, target: Any = None, **roles: Any) -> Figure:
    """True numbers against predicted ones."""
    return answers.predicted(ExplanationData(model, data, target, **roles))


def residuals(model: Any, data: Any, target: Any = None, **roles: Any) -> Figure:
    """Errors against predicted numbers, and their mean."""
    return answers.residuals(ExplanationData(model, data, target, **roles))


def learning_curve(model: Any, data: Any, target: Any = None, **roles: Any) -> Figure:
    """How the model did on these rows after each round."""
    return effects.learning_curve(ExplanationData(model, data, target, **roles))


def history(model: Any) -> Figure:
    """The training and validation figures that the fit recorded."""
    return effects.history(as_model(model))


def boundary(
    model: Any, data: Any, target: Any = None, *, rounds: Sequence[int] | None = None, **roles: Any
) -> Figure:
    """The regions of a classifier of two columns after each of `rounds`: by default, four of them."""
    return regions.boundary(ExplanationData(model, data, target, **roles), rounds)


def importance(figures: Mapping[str, float], unit: str = "importance") -> Figure:
    """The largest of what `ek.gain_importance` or `ek.permutation_importance` returned."""
    return effects.importance(figures, unit)


def dependence(model: Any, data: Any, column: str, **options: Any) -> Figure:
    """What `ek.partial_dependence` returns for the same arguments."""
    model = as_model(model)
    return effects.dependence(model, partial_dependence(model, data, column, **options))


def diagnostic(table: Mapping[str, Any]) -> Figure:
    """One of the tables that `ek.diagnose` returned, as lines or bars."""
    if (figure := tables.drawn(tables.columns_of(table))) is None:
        raise EnsembleKitError(
            "Only two shapes of table can be drawn: numbers against a rising first column, "
            "and one number for each of a few names."
        )
    return figure
