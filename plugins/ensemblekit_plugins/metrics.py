"""Metrics, which say how good held-out predictions are. All are weighted.

A row whose class training never saw (-1) was given probability zero, and counts as wrong.
"""

import math
from typing import Annotated, ClassVar

import attrs
import numpy as np

import ensemblekit as ek
from ensemblekit import Array, Floats, Mask

_TINY = float(np.finfo(np.float64).eps)  # the least probability or mean that a logarithm is taken of


class _OfClasses(ek.Metric):
    __slots__ = ()
    kinds = ("classification",)
    higher_is_better = True


class _OfNumbers(ek.Metric):
    """The mean of each row's cost."""

    __slots__ = ()
    kinds = ("regression",)

    def cost(self, y: Floats, predicted: Floats) -> Floats:
        raise NotImplementedError

    def measure(self, outcome: ek.Outcome) -> float:
        with np.errstate(over="ignore", invalid="ignore"):
            return _mean(self.cost(outcome.truth, outcome.outputs[:, 0]), outcome.weights)


@attrs.frozen
class Accuracy(_OfClasses):
    """The share of rows that get their own label."""

    def measure(self, outcome: ek.Outcome) -> float:
        return _mean(_labels(outcome) == outcome.truth, outcome.weights)


@attrs.frozen
class BalancedAccuracy(_OfClasses):
    """The mean, over the classes present, of the share of a class's rows that get its label."""

    def measure(self, outcome: ek.Outcome) -> float:
        right, actual, _ = _class_totals(outcome)
        return _ratio(right[actual > 0], actual[actual > 0])


class _ShareOfRight(_OfClasses):
    """The rows rightly given a class, over a blend of those that have it and those that were given it."""

    __slots__ = ()
    of_actual: ClassVar[float]

    def measure(self, outcome: ek.Outcome) -> float:
        right, actual, given = _class_totals(outcome)
        counted = actual + given > 0
        if (positive := _positive(outcome)) is not None:
            counted &= np.arange(len(counted)) == positive + 1
        whole = self.of_actual * actual + (1 - self.of_actual) * given
        return _ratio(right[counted], np.where(whole > 0, whole, 1)[counted])


@attrs.frozen
class Precision(_ShareOfRight):
    """The share of the rows given a class that have it: for the `positive` class, or averaged over many."""

    of_actual = 0.0


@attrs.frozen
class Recall(_ShareOfRight):
    """The share of a class's rows that are given it: for the `positive` class, or averaged over many."""

    of_actual = 1.0


@attrs.frozen
class F1(_ShareOfRight):
    """The harmonic mean of precision and recall: for the `positive` class, or averaged over many."""

    of_actual = 0.5


@attrs.frozen
class Auc(_OfClasses):
    """The area under the ROC curve: for the `positive` class, or the mean of each one's against the rest."""

    needs_probabilities = True

    def measure(self, outcome: ek.Outcome) -> float:
        areas = []
        for hits, misses in _curves(outcome):
            if misses[-1] > 0:  # trapezoids, so that tied rows count half
                areas.append(np.trapezoid(hits / hits[-1], misses / misses[-1]))
        return float(np.mean(areas)) if areas else math.nan


@attrs.frozen
class AveragePrecision(_OfClasses):
    """Precision, averaged over recall: for the `positive` class, or the mean over many."""

    needs_probabilities = True

    def measure(self, outcome: ek.Outcome) -> float:
        areas = [
            _mean(hits[1:] / np.maximum(hits + misses, 1e-300)[1:], np.diff(hits))
            for hits, misses in _curves(outcome)
        ]
        return float(np.mean(areas)) if areas else math.nan


@attrs.frozen
class MeanLogLoss(_OfClasses):
    """Minus the logarithm of the probability given to the true class."""

    higher_is_better = False
    needs_probabilities = True

    def measure(self, outcome: ek.Outcome) -> float:
        return _mean(-np.log(_true_probability(outcome).clip(_TINY, 1 - _TINY)), outcome.weights)


@attrs.frozen
class Brier(_OfClasses):
    """The squared error of the probabilities, summed over the classes; halved when there are two."""

    higher_is_better = False

    def measure(self, outcome: ek.Outcome) -> float:
        outputs = outcome.outputs
        errors = np.einsum("ij,ij->i", outputs, outputs) - 2 * _true_probability(outcome) + 1
        return _mean(errors, outcome.weights) / (2 if outputs.shape[1] == 2 else 1)


@attrs.frozen
class Rmse(_OfNumbers):
    """The root of the mean squared error."""

    def measure(self, outcome: ek.Outcome) -> float:
        return _root_mean_square(outcome.truth - outcome.outputs[:, 0], outcome.weights)


@attrs.frozen
class Mae(_OfNumbers):
    """The mean absolute error."""

    def cost(self, y: Floats, predicted: Floats) -> Floats:
        return np.abs(y - predicted)


@attrs.frozen
class R2(_OfNumbers):
    """The share of the target's variance that the predictions explain."""

    higher_is_better = True

    def measure(self, outcome: ek.Outcome) -> float:
        y, weights = outcome.truth, outcome.weights
        if not len(y) or not np.ptp(y):
            return math.nan
        spread = _root_mean_square(y - _mean(y, weights), weights)
        ratio = Rmse().measure(outcome) / spread if spread else math.nan
        return 1 - ratio * ratio


@attrs.frozen
class Pinball(_OfNumbers):
    """The loss whose least is at a quantile.

    Options:
        alpha: The quantile.
    """

    alpha: ek.Probability = 0.5

    def cost(self, y: Floats, predicted: Floats) -> Floats:
        return np.maximum(self.alpha * (y - predicted), (self.alpha - 1) * (y - predicted))


@attrs.frozen
class HuberError(_OfNumbers):
    """Half the squared error near zero, and linear beyond.

    Options:
        delta: The size of error at which it turns linear.
    """

    delta: ek.Positive = 1.0

    def cost(self, y: Floats, predicted: Floats) -> Floats:
        size = np.abs(y - predicted)
        inner = np.minimum(size, self.delta)
        return inner * (size - inner / 2)


@attrs.frozen
class PoissonDeviance(_OfNumbers):
    """The mean Poisson deviance, for counts."""

    def cost(self, y: Floats, predicted: Floats) -> Floats:
        return _deviance(y, predicted, 1)


@attrs.frozen
class GammaDeviance(_OfNumbers):
    """The mean gamma deviance, for positive amounts."""

    def cost(self, y: Floats, predicted: Floats) -> Floats:
        return _deviance(y, predicted, 2)


@attrs.frozen
class TweedieDeviance(_OfNumbers):
    """The mean Tweedie deviance, for amounts that are often zero.

    Options:
        power: The variance grows as this power of the mean: 1 is Poisson, and 2 is gamma.
    """

    power: Annotated[float, ek.Range(at_least=1, at_most=2)] = 1.5

    def cost(self, y: Floats, predicted: Floats) -> Floats:
        return _deviance(y, predicted, self.power)


def _deviance(y: Floats, mean: Floats, power: float) -> Floats:
    """Return each row's Tweedie deviance, which is NaN for a target that the distribution cannot give."""
    y, mean = np.where(y > 0 if power == 2 else y >= 0, y, np.nan), np.where(mean > 0, mean, _TINY)
    if power == 1:
        half = y * np.log(np.where(y > 0, y / mean, 1)) - y + mean
    elif power == 2:
        half = np.log(mean / y) + y / mean - 1
    else:
        one, two = 1 - power, 2 - power
        half = y**two / (one * two) - y * mean**one / one + mean**two / two
    return np.asarray(2 * half)


def _mean(values: Array, weights: Floats) -> float:
    total = float(weights.sum())
    return float((values * weights).sum()) / total if total > 0 else math.nan


def _root_mean_square(values: Floats, weights: Floats) -> float:
    scale = float(np.abs(values).max(initial=0)) or 1.0  # so that squares neither overflow nor vanish
    return scale * math.sqrt(_mean(np.square(values / scale), weights)) if scale < math.inf else scale


def _ratio(above: Floats, below: Floats) -> float:
    return float(np.mean(above / below)) if len(below) else math.nan


def _positive(outcome: ek.Outcome) -> int | None:
    """Return the one class that is measured, or None to average over all."""
    return 1 if outcome.positive is None and outcome.outputs.shape[1] == 2 else outcome.positive


def _labels(outcome: ek.Outcome) -> Array:
    return outcome.outputs.argmax(axis=1) if outcome.labels is None else outcome.labels


def _true_probability(outcome: ek.Outcome) -> Floats:
    truth = outcome.truth
    return np.where(truth >= 0, outcome.outputs[np.arange(len(truth)), truth], 0.0)


def _class_totals(outcome: ek.Outcome) -> tuple[Array, Array, Array]:
    """Return the weight that is rightly labelled, truly in, and labelled as each class; the unseen first."""
    labels, weights, size = _labels(outcome), outcome.weights, outcome.outputs.shape[1] + 1
    truth = outcome.truth.astype(np.intp) + 1
    right = np.bincount(truth, weights * (labels == outcome.truth), size)
    return right, np.bincount(truth, weights, size), np.bincount(labels.astype(np.intp) + 1, weights, size)


def _curves(outcome: ek.Outcome) -> list[tuple[Floats, Floats]]:
    """Return a curve for the class of interest, or else for each class, if any row has that class."""
    codes = range(outcome.outputs.shape[1]) if (positive := _positive(outcome)) is None else [positive]
    wanted = ((code, outcome.truth == code) for code in codes)
    curves = (_curve(outcome.outputs[:, code], mask, outcome.weights) for code, mask in wanted if mask.any())
    return [curve for curve in curves if curve[0][-1] > 0]


def _curve(scores: Floats, positive: Mask, weights: Floats) -> tuple[Floats, Floats]:
    """Return the weight of positives and of negatives at or above each distinct score, from the top down."""
    order = np.argsort(-scores)
    scores, weights = scores[order], weights[order]
    hits = weights * positive[order]
    ends = np.append(np.flatnonzero(scores[1:] != scores[:-1]), len(scores) - 1)
    return np.append(0, np.cumsum(hits)[ends]), np.append(0, np.cumsum(weights - hits)[ends])


METRICS: dict[str, type[ek.Metric]] = {
    "accuracy": Accuracy,
    "auc": Auc,
    "average_precision": AveragePrecision,
    "balanced_accuracy": BalancedAccuracy,
    "brier": Brier,
    "f1": F1,
    "precision": Precision,
    "recall": Recall,
    "gamma_deviance": GammaDeviance,
    "huber": HuberError,
    "log_loss": MeanLogLoss,
    "mae": Mae,
    "pinball": Pinball,
    "poisson_deviance": PoissonDeviance,
    "r2": R2,
    "rmse": Rmse,
    "tweedie_deviance": TweedieDeviance,
}
