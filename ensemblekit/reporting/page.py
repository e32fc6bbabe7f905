"""One HTML page about a model, which needs no script, no network and no other file."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import resources
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np

from ensemblekit.base.errors import EnsembleKitError, import_extra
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
    offset: Any = None,
    group: Any = None,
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
        explained = ExplanationData(
            model, data, target, weight=weight, exposure=exposure, offset=offset, group=group
        )
        figures = evaluate_dataset(model, explained.dataset, metrics_for(model.description))
        sheet = _Sheet(explained)
        sections = {
            "Predictions": sheet.predictions(),
            "Inside the model": sorted(
                [*sheet.rounds(), *sheet.diagnostics()], key=lambda each: not each.wide
            ),
            "Columns that matter": sheet.importances(),
            "How the prediction depends on them": sheet.dependences(),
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
        left_out=sheet.left_out,
        structure=structure(model),
        spec=model.spec.to_yaml(strict=False).splitlines(),
        columns=Grid.of(columns_of({"column": names, "taken as": uses}), 500),
        version=__version__,
    )
    with atomic_write(out) as temporary:
        temporary.write_text(page, "utf-8")
    return figures


class _Sheet:
    """Draws the panels of each section. One that cannot be drawn is left out, and listed with the reason."""

    def __init__(self, explained: ExplanationData) -> None:
        self.explained, self.model = explained, explained.model
        self.left_out: list[str] = []
        self.ranked = list(explained.columns.names)  # the columns, by importance once that is known

    def predictions(self) -> list[Panel]:
        explained, described = self.explained, self.model.description
        if described.kind == "regression":
            return [
                *self._drawn("True against predicted", answers.predicted, "A perfect model is on the line."),
                *self._drawn("Residuals", answers.residuals, "The solid line is their mean."),
            ]
        if not described.of_classes:
            return []
        sampled = len(explained.many) < len(explained.dataset.table)
        counts = f"Counts among {len(explained.many):,} of the rows" if sampled else "Counts of rows"
        each = "Each class shown against all others, at every threshold. Guessing is on the dashed line."
        honest = "Probabilities that mean what they say are on the dashed line."
        return [
            *self._drawn("Confusion", answers.confusion, f"{counts}, shaded by share of the true class."),
            *self._drawn("ROC", answers.roc, each),
            *(self._drawn("Calibration", answers.calibration, honest) if described.probabilities else ()),
        ]

    def rounds(self) -> list[Panel]:
        model, panels = self.model, []
        if model.rounds >= _FEWEST_ROUNDS:
            caption = f"On these rows. Training stopped because {model.stop_reason}."
            panels += self._drawn("Learning curve", effects.learning_curve, caption)
            if effects.history_names(model):
                caption = "From the model's own history."
                panels += self._drawn("During training", lambda _: effects.history(model), caption)
        return panels + (
            self._drawn("Decision boundary", boundary.boundary) if boundary.suits(self.explained) else []
        )

    def diagnostics(self) -> list[Panel]:
        tables, panels = {}, []
        with self._attempting("The parts' own tables"):
            tables = tables_of(self.explained)
        for title, columns in tables.items():
            with self._attempting(title):
                figure, wide = drawn(columns), len(columns) > 4
                panels.append(
                    Panel.of(title, figure) if figure else Panel(title, grid=Grid.of(columns), wide=wide)
                )
        return panels

    def importances(self) -> list[Panel]:
        explained, panels = self.explained, []
        with self._attempting("By SHAP value"):
            explainer = Explainer(self.model)
            if (size := min(_SHAP_COST // explainer.row_cost, 256)) >= 10:
                rows = explained.sample(size)
                sizes = np.average(
                    np.abs(explainer.values(rows.table)).mean(axis=2), axis=0, weights=rows.weights
                )
                means = dict(zip(explainer.columns.names, sizes, strict=True))
                self.ranked.sort(key=lambda name: -means[name])
                how = "Exact" if explainer.exact else "Sampled"
                caption = f"{how} effects on the score, for {len(rows):,} rows."
                panels.append(
                    Panel.of("By SHAP value", effects.importance(means, "mean size of effect"), caption)
                )
        with self._attempting("By permutation"):
            metric, count = (
                explained.metric(),
                int(np.clip(_SHUFFLED_CELLS // len(explained.columns), 200, 5000)),
            )
            self.ranked = list(costs := shuffling_costs(explained, metric, 1, count))
            unit = f"{'fall' if metric.higher_is_better else 'rise'} in {name_of(metric)}"
            caption = "How much worse the model does on these rows when the column is shuffled."
            panels.insert(0, Panel.of("By permutation", effects.importance(costs, unit), caption))
        if (gains := gain_shares(self.model)) is not None:
            caption = "What the column's splits gained on the training rows."
            panels += self._drawn(
                "By gain", lambda _: effects.importance(gains, "share of the gain"), caption
            )
        return panels

    def dependences(self) -> list[Panel]:
        columns, panels = self.explained.columns, []
        for name in self.ranked[:_DEPENDENCES]:
            points = 32 if columns.features[columns.positions(name)[0]].categories is None else 10
            with self._attempting(name):
                if found := dependence(self.model, self.explained.many.table, name, points, 300):
                    panels.append(Panel.of(name, effects.dependence(self.model, found)))
        return panels

    def _drawn(self, title: str, draw: Callable[[ExplanationData], Figure], caption: str = "") -> list[Panel]:
        with self._attempting(title):
            return [Panel.of(title, draw(self.explained), caption)]
        return []

    @contextmanager
    def _attempting(self, title: str) -> Iterator[None]:
        try:
            yield
        except (
            EnsembleKitError,
            ValueError,
            ArithmeticError,
        ) as error:  # matplotlib refuses what is not finite
            self.left_out.append(f"{title}: {error}")
