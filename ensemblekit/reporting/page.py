"""One HTML page about a model, which needs no script, no network and no other file."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from importlib import resources
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np

from ensemblekit.base.errors import SpecError, import_extra
from ensemblekit.base.files import PathLike, atomic_write, check_destination
from ensemblekit.base.threads import thread_budget
from ensemblekit.base.version import __version__
from ensemblekit.data.user_columns import printable
from ensemblekit.explain.dependence import dependence
from ensemblekit.explain.explanation_data import ExplanationData
from ensemblekit.explain.importance import gain_shares, shuffling_costs
from ensemblekit.explain.structure import structure, task_of
from ensemblekit.model.shap_values import Explainer
from ensemblekit.parts.registry import name_of
from ensemblekit.reporting import answers, boundary, effects
from ensemblekit.reporting.canvas import SIZE, as_svg
from ensemblekit.reporting.tables import Grid, columns_of, drawn, tables_of
from ensemblekit.workflows.evaluation import Evaluation, evaluate_dataset, metrics_for
from ensemblekit.workflows.predicting import as_model

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SHUFFLED_CELLS, _SHAP_COST = 100_000, 300_000_000  # what importances may cost: each is about a second
_DEPENDENCES = 6
_FEWEST_ROUNDS = 5  # for a curve


@attrs.frozen
class Panel:
    title: str
    caption: str = ""
    svg: str = ""
    grid: Grid | None = None
    wide: bool = False

    @classmethod
    def of(cls, title: str, figure: Figure, caption: str = "") -> Panel:
        return cls(title, caption, as_svg(figure), wide=figure.get_figwidth() > SIZE[0] * 1.2)


def report(
    model: Any,
    data: Any,
    out: PathLike,
    *,
    target: Any = None,
    weight: Any = None,
    exposure: Any = None,
    threads: int | None = None,
) -> Evaluation:
    """Write a page that shows how a model does on labelled rows, and why. Return its metrics.

    `out` is the page's path. The other arguments are those of `evaluate`. The metrics are of all the rows;
    the plots sample a large table.
    """
    jinja2 = import_extra("jinja2", "report")
    import_extra("matplotlib", "report")
    model = as_model(model)
    check_destination(out, [data, model.file])
    with thread_budget(threads):
        explained = ExplanationData(model, data, target, weight=weight, exposure=exposure)
        figures = evaluate_dataset(model, explained.dataset, metrics_for(model.spec, model.schema.kind))
        rows = int(np.clip(_SHUFFLED_CELLS // len(explained.columns), 200, 5000))
        costs = shuffling_costs(explained, explained.metric(), 1, rows)
        sections = {
            "Predictions": list(_predictions(explained)),
            "Inside the model": sorted(
                [*_rounds(explained), *_diagnostics(explained)], key=lambda each: not each.wide
            ),
            "Columns that matter": list(_importances(explained, costs)),
            "How the prediction depends on them": list(_dependences(explained, list(costs))),
        }
    names, uses = zip(*model.schema.describe_columns(), strict=True)
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["printable"] = printable
    template = resources.files(__package__).joinpath("page.html").read_text("utf-8")
    page = environment.from_string(template).render(
        target=model.schema.target,
        task=task_of(model),
        files=[os.path.basename(each) for each in (model.file, data) if isinstance(each, str | os.PathLike)],
        figures=figures,
        sections={title: panels for title, panels in sections.items() if panels},
        structure=structure(model),
        spec=model.spec.to_yaml().splitlines(),
        columns=Grid.of(columns_of({"column": names, "taken as": uses}), 500),
        version=__version__,
    )
    with atomic_write(out) as temporary:
        temporary.write_text(page, "utf-8")
    return figures


def _predictions(explained: ExplanationData) -> Iterator[Panel]:
    if explained.model.schema.kind == "regression":
        yield Panel.of(
            "True against predicted", answers.predicted(explained), "A perfect model is on the line."
        )
        yield Panel.of("Residuals", answers.residuals(explained), "The solid line is their mean.")
        return
    sampled = len(explained.many) < len(explained.dataset.table)
    caption = f"Counts among {len(explained.many):,} of the rows" if sampled else "Counts of rows"
    yield Panel.of(
        "Confusion", answers.confusion(explained), f"{caption}, shaded by share of the true class."
    )
    if len(np.unique(explained.outcome.truth)) > 1:
        caption = "Each class shown against all others, at every threshold. Guessing is on the dashed line."
        yield Panel.of("ROC", answers.roc(explained), caption)
    if explained.model.has_probabilities:
        caption = "Probabilities that mean what they say are on the dashed line."
        yield Panel.of("Calibration", answers.calibration(explained), caption)


def _rounds(explained: ExplanationData) -> Iterator[Panel]:
    model = explained.model
    with suppress(SpecError):  # a combiner that was fitted to all the members has no earlier rounds
        if model.rounds >= _FEWEST_ROUNDS:
            caption = f"On these rows. Training stopped because {model.stop_reason}."
            yield Panel.of("Learning curve", effects.learning_curve(explained), caption)
            if effects.history_names(model):
                yield Panel.of("During training", effects.history(model), "From the model's own history.")
        if boundary.suits(explained) and np.isfinite(explained.sample(1500).table.matrix()).any(axis=0).all():
            yield Panel.of("Decision boundary", boundary.boundary(explained))


def _diagnostics(explained: ExplanationData) -> Iterator[Panel]:
    for title, columns in tables_of(explained).items():
        figure = drawn(columns)
        yield (
            Panel.of(title, figure) if figure else Panel(title, grid=Grid.of(columns), wide=len(columns) > 4)
        )


def _importances(explained: ExplanationData, costs: dict[str, float]) -> Iterator[Panel]:
    metric = explained.metric()
    unit = f"{'fall' if metric.higher_is_better else 'rise'} in {name_of(metric)}"
    caption = "How much worse the model does on these rows when the column is shuffled."
    yield Panel.of("By permutation", effects.importance(costs, unit), caption)

    explainer = Explainer(explained.model)
    if (size := min(_SHAP_COST // explainer.row_cost, 256)) >= 10:
        rows = explained.sample(size)
        means = np.average(np.abs(explainer.values(rows.table)).mean(axis=2), axis=0, weights=rows.weights)
        figure = effects.importance(
            dict(zip(explained.columns.names, means, strict=True)), "mean size of effect"
        )
        how = "Exact" if explainer.exact else "Sampled"
        yield Panel.of("By SHAP value", figure, f"{how} effects on the score, for {len(rows):,} rows.")
    if (gains := gain_shares(explained.model)) is not None:
        caption = "What the column's splits gained on the training rows."
        yield Panel.of("By gain", effects.importance(gains, "share of the gain"), caption)


def _dependences(explained: ExplanationData, names: list[str]) -> Iterator[Panel]:
    for name in names[:_DEPENDENCES]:
        categorical = explained.columns.features[explained.columns.positions(name)[0]].categories is not None
        if found := dependence(explained.model, explained.many.table, name, 10 if categorical else 32, 300):
            yield Panel.of(name, effects.dependence(explained.model, found))
