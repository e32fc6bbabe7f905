"""The rules for losses and metrics."""

from collections.abc import Callable

import attrs
import numpy as np

from ensemblekit.base.arrays import Array, Floats
from ensemblekit.parts.loss import Loss, flat
from ensemblekit.parts.metric import Metric, Outcome
from ensemblekit.parts.part import Part, Range
from ensemblekit.table.targets import Gradients, Numbers
from ensemblekit.testing.models import SAVES, reloaded
from ensemblekit.testing.rules import Rules, require, require_array, require_close, require_probabilities
from ensemblekit.testing.samples import ROWS, Bands, samples, targets_of

_NUDGE = 1e-6


def check_loss(loss: Loss, *, calibrated: bool = True) -> None:
    """Test a loss's gradient and Hessian numerically, and its start value, link and faster overrides.

    Args:
        loss: The loss.
        calibrated: Say false for a loss, such as the focal loss, whose probabilities are skewed by design.
    """
    rules = Rules.of(loss, Loss)
    with rules("kinds", 'Set `kinds` to ("classification",), ("regression",) or both.'):
        require(chosen := list(samples(loss.kinds)), "it takes no kind of task")
    for sample in chosen:
        job, here = sample.job(Bands()), rules.on(sample.title)
        if sample.kind == "regression":
            job = attrs.evolve(job, target=Numbers(_within(loss.targets, sample.y)))
        if (width := job.target.outputs if job.target.outputs > 2 else 1) > 1 and not loss.many_classes:
            continue
        with here("prepare", "Return the loss to fit with, and one weight for each row."):
            resolved, weights = loss.prepare(job)
            require_array("the weights", weights, (ROWS,))
        assert not isinstance(job.target, Gradients)
        y: Array = job.target.values
        scores = flat(np.random.default_rng(0).normal(size=(ROWS, width)))
        if sample.kind == "regression" and not loss.has_link:
            scores = y + scores * np.minimum(np.abs(y) / 4, 2)
        _check_derivatives(here, resolved, y, scores)
        _check_overrides(here, resolved, y, scores, weights)
        weights = weights * np.where(y > y.mean(), 3, 1)  # so that a `start` that ignores them shows
        start = _check_start(here, resolved, y, weights, width)
        with here("link", "`link` turns scores into numbers on the target's scale, or into probabilities."):
            require_array("`link`", resolved.link(scores), scores.shape)
            best = resolved.outputs(start[None], sample.kind)[0]
            if sample.kind == "regression":
                span = f"{y.min():.3g} to {y.max():.3g}"
                require(y.min() <= best[0] <= y.max(), f"for targets from {span} it predicts {best[0]:.3g}")
            else:
                require_probabilities("`link`", resolved.outputs(scores.reshape(ROWS, width), sample.kind))
        if sample.kind == "classification" and loss.has_link and calibrated:
            with here("link", "Mend `link`. If this loss skews them by design, pass `calibrated=False`."):
                shares = np.bincount(y, weights) / weights.sum()
                require_close("the best constant's probability", best, "the class's share", shares, 1e-3)
    _check_saved(rules, loss)


def check_metric(metric: Metric) -> None:
    """Test that a metric prefers better predictions, as it declares, and counts a weight as repeated rows."""
    rules = Rules.of(metric, Metric)
    for sample in samples(metric.kinds):
        perfect, classes = targets_of(sample.job(Bands())), sample.kind == "classification"
        wrong = np.roll(perfect, 1, axis=1) if classes else perfect[::-1]
        mixed = np.where(np.arange(ROWS)[:, None] % 3 == 0, wrong, perfect)

        def measure(outputs: Floats, weights: Array, rows: Array, truth: Array = sample.y) -> float:
            labels = outputs[rows].argmax(axis=1) if outputs.shape[1] > 1 else None
            return metric.measure(Outcome(truth[rows], outputs[rows], weights.astype(float), labels))

        here, rows, ones = rules.on(sample.title), np.arange(ROWS), np.ones(ROWS)
        with here("direction", "Set `higher_is_better` to match `measure`."):
            gain = measure(perfect, ones, rows) - measure(wrong, ones, rows)
            if np.isnan(gain) and perfect.shape[1] > 2:
                continue  # it is for two classes
            require(gain > 0 if metric.higher_is_better else gain < 0, "wrong predictions do no worse")
        with here("weights", "Use `outcome.weights`."):
            counts = np.where(rows % 3 == 0, 4, 1)
            repeated = measure(mixed, np.ones(counts.sum()), np.repeat(rows, counts))
            require_close("weighting rows", measure(mixed, counts, rows), "repeating them", repeated)
    _check_saved(rules, metric)


def _within(bounds: Range, y: Floats) -> Floats:
    """Return targets in range, and far from zero, so that a missing link shows."""
    if bounds.holds(y).all():
        return y
    low = next((each for each in (bounds.at_least, bounds.above) if each is not None), None)
    high = next((each for each in (bounds.at_most, bounds.below) if each is not None), None)
    if low is None or high is None:
        return y + low if low is not None else (high or 0.0) - y
    return np.interp(y, (y.min(), y.max()), (low + 0.7 * (high - low), low + 0.95 * (high - low)))


def _check_derivatives(rules: Rules, loss: Loss, y: Array, scores: Floats) -> None:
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
