"""Which columns matter: by what their splits gained in training, and by what shuffling them costs."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ensemblekit.base.errors import EnsembleKitError, check_count
from ensemblekit.base.threads import thread_budget
from ensemblekit.data.user_columns import Columns, column_of
from ensemblekit.engine.ensemble_model import EnsembleModel
from ensemblekit.engine.wrappers import Encoded, FoldAverage, Selection, Steps, Wrapper
from ensemblekit.explain.explanation_data import ExplanationData
from ensemblekit.model.trained import TrainedModel
from ensemblekit.parts.metric import Metric
from ensemblekit.parts.model import Model
from ensemblekit.trees import LEAF
from ensemblekit.workflows.predicting import as_model

Gains = Mapping[str, float]


def gain_importance(model: Any) -> dict[str, float]:
    """Return each column's share of what the splits of a model of trees gained in training, largest first."""
    if (shares := gain_shares(as_model(model))) is None:
        raise EnsembleKitError(
            "Only a model made wholly of trees on your own columns has gains. Use `permutation_importance`."
        )
    return shares


def permutation_importance(
    model: Any,
    data: Any,
    target: Any = None,
    *,
    metric: Any = None,
    repeats: int = 3,
    rows: int = 10_000,
    weight: Any = None,
    exposure: Any = None,
    offset: Any = None,
    group: Any = None,
    threads: int | None = None,
) -> dict[str, float]:
    """Return how much worse a metric gets when each column is shuffled, largest first.

    Args:
        metric: By default the loss's own; failing that, the Brier score or RMSE.
        repeats: How many shuffles to average.
        rows: A larger table is sampled down to this many.

    The other arguments are those of `evaluate`.
    """
    check_count("repeats", repeats)
    check_count("rows", rows)
    with thread_budget(threads):
        explained = ExplanationData(
            model, data, target, weight=weight, exposure=exposure, offset=offset, group=group
        )
        return shuffling_costs(explained, explained.metric(metric), repeats, rows)


def shuffling_costs(explained: ExplanationData, metric: Metric, repeats: int, size: int) -> dict[str, float]:
    rows, random = explained.sample(size), np.random.default_rng(0)
    original = rows.table.matrix()
    matrix, shuffles = original.copy(), [random.permutation(len(rows)) for _ in range(repeats)]

    def cost() -> float:
        score = explained.measure(
            metric, rows, explained.model.outputs(rows.table.with_values(matrix, rows.table.features))
        )
        return metric.to_minimise(score)

    unshuffled, costs = cost(), dict.fromkeys(explained.columns.names, 0.0)
    for name in costs:
        own = explained.columns.positions(name)
        for shuffle in shuffles:
            matrix[:, own] = original[np.ix_(shuffle, own)]
            costs[name] += (cost() - unshuffled) / repeats
        matrix[:, own] = original[:, own]
    return ranked(costs)


def gain_shares(model: TrainedModel) -> dict[str, float] | None:
    if (gains := _gains(model.fitted)) is None:
        return None
    total = sum(gains.values()) or 1.0
    return ranked({name: gains.get(name, 0.0) / total for name in Columns(model.schema.features).names})


def ranked(scores: Mapping[str, float]) -> dict[str, float]:
    return dict(sorted(scores.items(), key=lambda item: -item[1]))


def _gains(model: Model) -> Gains | None:
    if isinstance(model, Encoded) and not isinstance(model.encoder, Selection):
        return None
    if isinstance(model, Wrapper | Steps | FoldAverage):
        return _total([(each, 1.0) for each in model.children()], same_units=True)
    if isinstance(model, EnsembleModel):
        recipe, members = model.recipe, model.children()
        weights = recipe.combiner.member_weights(model.combined, model.record)
        # Members that are added up as numbers each gain some of one loss. Voters' gains cannot be compared.
        added = (
            recipe.combiner.reads_contributions and recipe.updater.member_kind(recipe.kind) == "regression"
        )
        return _total(zip(members, np.abs(weights).tolist(), strict=False), same_units=added)
    if (trees := model.score_trees()) is None:
        return None
    splits = trees.nodes["feature"] != LEAF
    totals = np.bincount(trees.nodes["feature"][splits], trees.statistics[splits, 1])
    gains: dict[str, float] = {}
    for feature in np.flatnonzero(totals > 0):
        name = column_of(trees.features[feature])
        gains[name] = gains.get(name, 0.0) + float(totals[feature])
    return gains


def _total(members: Iterable[tuple[Model, float]], same_units: bool) -> Gains | None:
    total: Counter[str] = Counter()
    for member, weight in members:
        if (gains := _gains(member)) is None:
            return None
        scale = weight if same_units else weight / (sum(gains.values()) or 1.0)
        total.update({name: gain * scale for name, gain in gains.items()})
    return total
