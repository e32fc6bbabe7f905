"""Choosing a metric, and ranking held-out answers by it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from ensemblekit.base.arrays import Floats, Ints
from ensemblekit.base.errors import DataError, SpecError
from ensemblekit.data import Dataset
from ensemblekit.engine.folds import Split
from ensemblekit.parts.metric import Metric
from ensemblekit.parts.outputs import Outputs
from ensemblekit.parts.registry import name_of
from ensemblekit.workflows.comparing.margins import jackknife_margin, partitions_of
from ensemblekit.workflows.comparing.standings import BASELINE, Comparison, Standing
from ensemblekit.workflows.cross_fitting import Answers, baseline_answers, basis_of
from ensemblekit.workflows.evaluation import metric_named, metrics_for


def choose_metrics(described: Sequence[Outputs], wanted: Any) -> tuple[str, dict[str, Metric]]:
    """Return the name of the metric that ranks these outputs, and every metric that all of them have."""
    each = [metrics_for(outputs, [] if wanted is None else [wanted]) for outputs in described]
    metrics = {name: metric for name, metric in each[0].items() if all(o.get(name) == metric for o in each)}
    ranking = _shared(described).default_metric() if wanted is None else metric_named(described[0], wanted)
    if ranking is None:
        raise SpecError("These models have no metric in common. Name one as `metric`.")
    return name_of(ranking), metrics | {name_of(ranking): ranking}


def _shared(described: Sequence[Outputs]) -> Outputs:
    """Return the first's outputs if all are judged alike, and otherwise the plain task."""
    first = described[0]
    if any(each.metric != first.metric for each in described):
        names = first.names if first.of_classes else first.names[:1]
        first = attrs.evolve(first.plain(), names=names, rates=first.rates)
    return attrs.evolve(first, probabilities=all(each.probabilities for each in described))


def rank(
    dataset: Dataset,
    splits: Sequence[Split],
    answers: Mapping[str, Answers],
    ranking: str,
    metrics: Mapping[str, Metric],
) -> Comparison:
    """Rank these answers and the baseline's by the metric named `ranking`."""
    shared, metric = _shared([each.described for each in answers.values()]), metrics[ranking]
    answers = {  # all are measured on one class of interest
        name: attrs.evolve(each, described=attrs.evolve(each.described, positive=shared.positive))
        for name, each in {**answers, BASELINE: baseline_answers(dataset, shared, splits)}.items()
    }
    measured = {name: each.measure_all(dataset, metrics) for name, each in answers.items()}
    order = sorted(answers, key=lambda name: metric.to_minimise(measured[name][ranking]))
    if not math.isfinite(top := measured[order[0]][ranking]):
        raise DataError(f"The held-out rows leave `{ranking}` undefined. Choose another metric.")
    partitions = partitions_of(dataset, splits)

    def without_each_block(each: Answers, blocks: Ints) -> Floats:
        return np.array([each.take(blocks != block).measure(dataset, metric) for block in np.unique(blocks)])

    best, standings = [without_each_block(answers[order[0]], blocks) for blocks, _ in partitions], []
    for name in order:
        with np.errstate(invalid="ignore", over="ignore"):
            margins = [
                jackknife_margin(without_each_block(answers[name], blocks) - theirs) * widening
                for (blocks, widening), theirs in zip(partitions, best, strict=True)
            ]
        margin = 0.0 if name == order[0] else float(np.max(margins)) if margins else math.nan
        score = measured[name][ranking]
        standings.append(Standing(name, score, score - top, margin, answers[name].seconds, measured[name]))
    return Comparison(
        ranking, tuple(standings), basis_of(dataset.table, splits), positive=shared.positive_label
    )
