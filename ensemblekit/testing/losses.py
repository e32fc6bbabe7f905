"""The rules for losses and metrics."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import attrs
import numpy as np

from ensemblekit.base.arrays import Array, Floats, Ints
from ensemblekit.engine.ensemble import Ensemble
from ensemblekit.parts.job import Job
from ensemblekit.parts.loss import BaseLoss, flat
from ensemblekit.parts.metric import Metric, Outcome
from ensemblekit.parts.part import Part, Range
from ensemblekit.parts.pointwise import Loss
from ensemblekit.table.columns import Store, Table
from ensemblekit.table.targets import Target
from ensemblekit.testing.models import SAVES, check_boosted, check_nested, reloaded
from ensemblekit.testing.rules import Rules, require, require_array, require_close, require_probabilities
from ensemblekit.testing.samples import ROWS, Bands, Sample, samples

_NUDGE = 1e-6


def check_loss(
    loss: BaseLoss, *, calibrated: bool = True, exact_hessian: bool = True, fields: Sequence[str] = ()
) -> None:
    """Test a loss's derivatives numerically, its start, link and faster overrides, and a booster under it.

    Args:
        loss: The loss.
        calibrated: Say false for a loss, such as the focal loss, whose probabilities are skewed by design.
        exact_hessian: Say false if it gives another curvature by design, such as the Fisher information.
        fields: The fields that it reads, which are then columns of 0 and 1. The rows always have groups.
    """
    rules = Rules.of(loss, BaseLoss)
    with rules("kinds", 'Set `kinds` to ("classification",), ("regression",), both, or a task of your own.'):
        require(
            chosen := list(samples([k for k in loss.kinds if k in Target.of_kind])),
            "it takes no kind of task",
        )
    for sample in chosen:
        sample, here = sample.with_fields(fields), rules.on(sample.title)
        if isinstance(loss, Loss):
            if sample.kind == "classification" and sample.y.max() > 1 and not loss.many_classes:
                continue
            if sample.kind != "classification":
                sample = attrs.evolve(sample, y=_within(loss.targets, sample.y))
            _check_pointwise(here, loss, sample, calibrated, exact_hessian)
        else:
            _check_objective(here, loss, sample, exact_hessian)
        if booster := check_boosted(here, sample, Bands(), loss=loss):
            check_nested(here, sample, booster.spec.model)
    _check_saved(rules, loss)


def _job(loss: BaseLoss, sample: Sample) -> Job:
    booster: Any = {"updater": "gradient", "loss": loss}
    return sample.job(Ensemble(learner=Bands(), **booster))


def _check_objective(rules: Rules, loss: BaseLoss, sample: Sample, exact_hessian: bool) -> None:
    """Rows may be coupled, so some of the scores are nudged one at a time."""
    with rules("bind", "Return an `ek.Objective` of the rows, whose `value` gives one number for each."):
        objective = loss.bind(_job(loss, sample))
        scores = flat(objective.start() + np.random.default_rng(0).normal(size=(ROWS, objective.width)))
        require_array("`value`", objective.value(scores), (ROWS,))
        gradient, hessian = objective.derivatives(scores)
    for at in range(0, scores.size, 7):
        nudge = _NUDGE * 10 * (np.arange(scores.size) == at).reshape(scores.shape)
        with rules("gradient", "Return the derivative of the total of `value` by each score."):
            change = objective.value(scores + nudge).sum() - objective.value(scores - nudge).sum()
            require_close(
                "the gradient", gradient.flat[at], "the slope of `value`", change / 2 / nudge.sum(), 1e-5
            )
        with rules(
            "hessian", "Return each gradient's derivative by its own score, or pass `exact_hessian=False`."
        ):
            change = objective.derivatives(scores + nudge)[0] - objective.derivatives(scores - nudge)[0]
            slope = change.flat[at] / 2 / nudge.sum() if exact_hessian else abs(hessian.flat[at])
            require_close("the Hessian", hessian.flat[at], "the gradient's slope", slope, 1e-4)


def _check_pointwise(rules: Rules, loss: Loss, sample: Sample, calibrated: bool, exact_hessian: bool) -> None:
    job = _job(loss, sample)
    width = loss.bind(job).width
    with rules("prepare", "Return the loss to fit with, and one weight for each row."):
        resolved, weights = loss.prepare(job)
        require_array("the weights", weights, (ROWS,))
    y: Array = job.target.values
    scores = flat(np.random.default_rng(0).normal(size=(ROWS, width)))
    if loss.in_units(y):
        scores = y + scores * np.minimum(np.abs(y) / 4, 2)
    elif loss.parameters:
        scores = loss.start(y, weights, width) + scores / 2
    _check_derivatives(rules, resolved, y, scores, exact_hessian)
    _check_overrides(rules, resolved, y, scores, weights)
    weights = weights * np.where(y > y.mean(), 3, 1)  # so that a `start` that ignores them shows
    start = _check_start(rules, resolved, y, weights, width)
    with rules("link", "`link` turns scores into numbers on the target's scale, or into probabilities."):
        require_array("`link`", resolved.link(scores), scores.shape)
        best = resolved.outputs(start[None], sample.kind)[0]
        if sample.kind == "regression":
            span = f"{y.min():.3g} to {y.max():.3g}"
            require(y.min() <= best[0] <= y.max(), f"for targets from {span} it predicts {best[0]:.3g}")
        elif sample.kind == "classification":
            require_probabilities("`link`", resolved.outputs(scores.reshape(ROWS, width), sample.kind))
    if sample.kind == "classification" and loss.has_link and calibrated:
        with rules("link", "Mend `link`. If this loss skews them by design, pass `calibrated=False`."):
            shares = np.bincount(y, weights) / weights.sum()
            require_close("the best constant's probability", best, "the class's share", shares, 1e-3)


def check_metric(metric: Metric, *, fields: Sequence[str] = ()) -> None:
    """Test that a metric prefers better predictions, as it declares, and counts a weight as repeated rows.

    `fields` are as for `check_loss`.
    """
    rules = Rules.of(metric, Metric)
    for sample in samples(metric.kinds):
        is_classes, here = sample.kind == "classification", rules.on(sample.title)
        perfect = np.eye(sample.y.max() + 1)[sample.y] if is_classes else sample.y[:, None]
        wrong = np.roll(perfect, 1, axis=1) if is_classes else perfect[::-1]
        rows, ones = np.arange(ROWS), np.ones(ROWS)
        measure = partial(_measure, metric, sample.with_fields(fields))
        with here("direction", "Set `higher_is_better` to match `measure`."):
            gain = measure(perfect, ones, rows) - measure(wrong, ones, rows)
            if np.isnan(gain) and perfect.shape[1] > 2:
                continue  # it is for two classes
            is_better = gain > 0 if metric.higher_is_better else gain < 0
            require(is_better or not sample.is_labelled, "wrong predictions do no worse")
        with here("weights", "Use `outcome.weights`."):
            is_heavy = rows // 8 % 3 == 0
            mixed = np.where((is_heavy & (rows % 4 > 0))[:, None], wrong, perfect)
            again = np.concatenate([rows, *[rows[is_heavy]] * 3])
            repeated = measure(mixed, np.ones(len(again)), again)
            require_close(
                "weighting rows", measure(mixed, 1 + 3.0 * is_heavy, rows), "repeating them", repeated
            )
    _check_saved(rules, metric)


def _measure(metric: Metric, sample: Sample, outputs: Floats, weights: Floats, rows: Ints) -> float:
    """Each run of eight rows is a group."""
    fields = {name: sample.columns[name][rows] for name in sample.roles["fields"]}
    table = Table(Store(np.zeros((len(rows), 0)), (), fields | {"group": np.arange(len(rows)) // 8}))
    labels = outputs[rows].argmax(axis=1) if outputs.shape[1] > 1 else None
    return metric.measure(Outcome(sample.y[rows], outputs[rows], weights, labels, table=table))


def _within(bounds: Range, y: Floats) -> Floats:
    """Return targets in range, and far from zero, so that a missing link shows."""
    if bounds.holds(y).all():
        return y
    low = next((each for each in (bounds.at_least, bounds.above) if each is not None), None)
    high = next((each for each in (bounds.at_most, bounds.below) if each is not None), None)
    if low is None or high is None:
        return y + low if low is not None else (high or 0.0) - y
    return np.interp(y, (y.min(), y.max()), (low + 0.7 * (high - low), low + 0.95 * (high - low)))


def _check_derivatives(rules: Rules, loss: Loss, y: Array, scores: Floats, exact_hessian: bool) -> None:
    def slopes(function: Callable[[Array, Floats], Floats]) -> Floats:
        """Return the derivative by each score: of a row's one value, or of that score's own column."""
        columns = []
        for k, nudge in enumerate(np.eye(scores.size // ROWS) * _NUDGE):
            change = (function(y, scores + nudge) - function(y, scores - nudge)) / (2 * _NUDGE)
            columns.append(change if change.ndim == 1 else change[:, k])
        return flat(np.stack(columns, axis=1))

    with rules("value", "Return one loss for each row, from that row alone. Do not sum or average."):
        require_array("`value`", values := loss.value(y, scores), (ROWS,))
        require_close("`value` of a few rows", loss.value(y[:7], scores[:7]), "that of all", values[:7])
    with rules("gradient", "Return the derivative of `value` by the score. Check its sign and its factors."):
        require_array("`gradient`", gradient := loss.gradient(y, scores), scores.shape)
        require_close("`gradient`", gradient, "the slope of `value`", slopes(loss.value), 1e-5)
    with rules("hessian", "Return the derivative of `gradient`, or remove `hessian` to have it computed."):
        require_array("`hessian`", hessian := loss.hessian(y, scores), scores.shape)
        if exact_hessian:
            require_close("`hessian`", hessian, "the slope of `gradient`", slopes(loss.gradient), 1e-4)


def _check_start(rules: Rules, loss: Loss, y: Array, weights: Floats, width: int) -> Floats:
    def mean(constant: Floats) -> float:
        return Loss.mean(loss, y, flat(np.tile(constant, (ROWS, 1))), weights)

    with rules("start", "Return the constant scores of least weighted loss, or remove `start` to search."):
        start = np.asarray(loss.start(y, weights, width), float)
        require_array("`start`", start, (width,))
        for nudge in np.concatenate([np.eye(width), -np.eye(width)]) * 0.02:
            better = mean(start + nudge) < mean(start) - 1e-9
            require(not better, f"the scores {start + nudge} have less loss than its {start}")
    return start


def _check_overrides(rules: Rules, loss: Loss, y: Array, scores: Floats, weights: Floats) -> None:
    with rules(
        "differentiate", "`differentiate` and `mean` must agree with `value`, `gradient` and `hessian`."
    ):
        for given in (weights, None):
            ours = np.zeros((scores.size // ROWS, ROWS, 2))
            mean = Loss.mean(loss, y, scores, given)
            require_close(
                "`differentiate`", loss.differentiate(y, scores, given, ours), "`value`", mean, 1e-6
            )
            if type(loss).differentiate is not Loss.differentiate:
                plain = np.stack([loss.gradient(y, scores).T, np.abs(loss.hessian(y, scores)).T], axis=-1)
                plain = plain.reshape(ours.shape) * (1 if given is None else given[:, None])
                require_close("`differentiate`", ours, "`gradient` or `hessian`", plain, 1e-6)
            require_close("`mean`", loss.mean(y, scores, given), "`value`", mean, 1e-6)
    with rules("step", "`step` and `leaf_values` must lower the loss. Remove them to have it searched."):
        before, downhill = Loss.mean(loss, y, scores, weights), -loss.gradient(y, scores)
        moves = {"step": loss.step(y, scores, downhill, weights) * downhill}
        if scores.ndim == 1:
            leaves = (downhill > 0).astype(np.intp)
            moves["leaf_values"] = loss.leaf_values(y, scores, weights, leaves, 2)[leaves]
        for name, move in moves.items():
            require(Loss.mean(loss, y, scores + move, weights) < before, f"`{name}` did not lower the loss")


def _check_saved(rules: Rules, part: Part) -> None:
    with rules("saved", SAVES):
        model = next(samples(["regression"])).fit(Bands(carries=part))
        require(reloaded(model).spec == model.spec, "it is not the same after saving and loading")
