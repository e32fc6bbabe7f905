"""Choosing a metric, and ranking held-out answers by it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ensemblekit.base.arrays import Floats, Ints
from ensemblekit.base.errors import DataError
from ensemblekit.data import Dataset
from ensemblekit.engine.ensemble import Ensemble
from ensemblekit.engine.folds import Split
from ensemblekit.parts.loss import Loss
from ensemblekit.parts.metric import Metric
from ensemblekit.parts.options.building import Named
from ensemblekit.parts.registry import create, name_of
from ensemblekit.spec import Spec
from ensemblekit.table.targets import Kind
from ensemblekit.workflows import evaluation
from ensemblekit.workflows.comparing.margins import jackknife_margin, partitions_of
from ensemblekit.workflows.comparing.standings import BASELINE, Comparison, Standing
from ensemblekit.workflows.cross_fitting import Answers, baseline_answers, basis_of


def choose_metrics(specs: Sequence[Spec], kind: Kind, wanted: Any) -> tuple[str, dict[str, Metric]]:
    """Return the name of the metric that ranks these specs, and every metric that all of them have."""
    each = [evaluation.metrics_for(spec, kind, [] if wanted is None else [wanted]) for spec in specs]
    metrics = {name: metric for name, metric in each[0].items() if all(o.get(name) == metric for o in each)}
    if wanted is not None:
        ranking = Named(Metric).take(wanted)
    elif len(own := {_own_metric(spec, kind) for spec in specs}) > 1 or (ranking := own.pop()) is None:
        ranking = create(Metric, next(name for name in ("log_loss", "accuracy", "rmse") if name in metrics))
    return name_of(ranking), metrics | {name_of(ranking): ranking}


def _own_metric(spec: Spec, kind: Kind) -> Metric | None:
    model = spec.model
    loss = model.recipe(kind).loss if isinstance(model, Ensemble) else getattr(model, "loss", None)
    return loss.own_metric() if isinstance(loss, Loss) else None


def rank(
    dataset: Dataset,
    splits: Sequence[Split],
    answers: Mapping[str, Answers],
    ranking: str,
    metrics: Mapping[str, Metric],
) -> Comparison:
    """Rank these answers and the baseline's by the metric named `ranking`."""
    answers, metric = {**answers, BASELINE: baseline_answers(dataset, splits)}, metrics[ranking]
    figures = {
        name: {title: each.measure(dataset, metrics[title]) for title in metrics}
        for name, each in answers.items()
    }
    order = sorted(answers, key=lambda name: metric.to_minimise(figures[name][ranking]))
    if not math.isfinite(top := figures[order[0]][ranking]):
        raise DataError(f"The held-out rows leave `{ranking}` undefined. Choose another metric.")
    partitions = partitions_of(dataset, splits)

    def without_each_block(each: Answers, blocks: Ints) -> Floats:
        return np.array([each.measure(dataset, metric, blocks != block) for block in np.unique(blocks)])

    best, standings = [without_each_block(answers[order[0]], blocks) for blocks, _ in partitions], []
    for name in order:
        with np.errstate(invalid="ignore", over="ignore"):
            margins = [
                jackknife_margin(without_each_block(answers[name], blocks) - theirs) * widening
                for (blocks, widening), theirs in zip(partitions, best, strict=True)
            ]
        margin = 0.0 if name == order[0] else float(np.max(margins)) if margins else math.nan
        score = figures[name][ranking]
        standings.append(Standing(name, score, score - top, margin, answers[name].seconds, figures[name]))
    return Comparison(ranking, tuple(standings), basis_of(dataset.table, splits))
