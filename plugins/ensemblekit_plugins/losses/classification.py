"""Losses for classes. Two classes have one score; more have one each."""

from functools import cache
from types import ModuleType
from typing import ClassVar, cast

import attrs
import numpy as np

import ensemblekit as ek
from ensemblekit import Array, Floats


def _probabilities(log_odds: Floats) -> Floats:
    if log_odds.ndim == 1:
        return cast(Floats, 1 / (1 + np.exp(np.minimum(-log_odds, 700))))
    return ek.softmax(log_odds)


def _prior_log_odds(y: Array, weights: Floats, width: int) -> Floats:
    shares = np.bincount(y, weights, max(width, 2))
    logs = np.log((shares / shares.sum()).clip(1e-12))
    return np.asarray(logs[1:] - logs[:1] if width == 1 else logs - logs.mean())


def _indicators(y: Array, scores: Floats) -> Array:
    return y if scores.ndim == 1 else (y == np.arange(scores.shape[1])[:, None]).T


@cache
def _kernels() -> ModuleType:
    from ensemblekit_plugins.losses import derivative_kernels  # imports Numba

    return derivative_kernels


class _OnLogOdds(ek.Loss):
    __slots__ = ()
    kinds = ("classification",)
    many_classes = True
    two_class_scale: ClassVar[float]  # turns the one score of two classes into log-odds

    def link(self, scores: Floats) -> Floats:
        return _probabilities(self.two_class_scale * scores if scores.ndim == 1 else scores)

    def start(self, y: Array, weights: Floats, width: int) -> Floats:
        return _prior_log_odds(y, weights, width) / (self.two_class_scale if width == 1 else 1)

    def outputs(self, scores: Floats, kind: ek.Kind) -> Floats:
        if type(self).link is not _OnLogOdds.link:
            return super().outputs(scores, kind)
        rows, width = scores.shape
        outputs, scale = np.empty((rows, max(width, 2))), self.two_class_scale if width == 1 else 1.0
        _kernels().write_probabilities(np.ascontiguousarray(scores, np.float64), scale, outputs)
        return outputs


@attrs.frozen
class Log(_OnLogOdds):
    """Minus the log of the true class's probability. Scores are log-odds."""

    two_class_scale = 1.0

    def value(self, y: Array, scores: Floats) -> Floats:
        if scores.ndim == 1:
            against = (1 - 2 * y) * scores  # this is `logaddexp(0, against)`, which is not vectorised
            return np.asarray(np.maximum(against, 0) + np.log1p(np.exp(-np.abs(against))))
        by_class = np.ascontiguousarray(scores.T)
        top = by_class.max(axis=0)
        losses: Floats = np.log(np.exp(by_class - top).sum(axis=0)) + (top - scores[np.arange(len(y)), y])
        return losses

    def gradient(self, y: Array, scores: Floats) -> Floats:
        return self.link(scores) - _indicators(y, scores)

    def hessian(self, y: Array, scores: Floats) -> Floats:
        probabilities = self.link(scores)
        return probabilities * (1 - probabilities)

    def differentiate(self, y: Array, scores: Floats, weights: Floats | None, pairs: Floats) -> float:
        if type(self) is not Log:  # a subclass may have other formulas
            return super().differentiate(y, scores, weights, pairs)
        kernel = _kernels().logistic if scores.ndim == 1 else _kernels().softmax
        return float(_kernels().run(kernel, np.ascontiguousarray(y, np.int32), scores, weights, pairs))

    def mean(self, y: Array, scores: Floats, weights: Floats | None) -> float:
        if type(self) is not Log:
            return super().mean(y, scores, weights)
        return self.differentiate(
            y, scores, weights, np.empty((scores.size // len(y), len(y), 2), np.float32)
        )


@attrs.frozen
class Exponential(_OnLogOdds):
    """exp(-margin), which AdaBoost minimises. With two classes, the score is half the log-odds."""

    two_class_scale = 2.0

    def value(self, y: Array, scores: Floats) -> Floats:
        return np.exp(np.minimum(-margins(y, scores), 600))

    def gradient(self, y: Array, scores: Floats) -> Floats:
        return -(self.value(y, scores) * _directions(y, scores).T).T

    def hessian(self, y: Array, scores: Floats) -> Floats:
        return (self.value(y, scores) * _directions(y, scores).T ** 2).T


def margins(y: Array, scores: Floats) -> Floats:
    """Return how far the true class's score is above the mean of the classes' scores."""
    if scores.ndim == 1:
        return np.asarray((2 * y - 1) * scores)
    above: Floats = scores[np.arange(len(y)), y] - np.einsum("ij->i", scores) / scores.shape[1]
    return above


def _directions(y: Array, scores: Floats) -> Floats:
    """Return the derivative of the margin by each score."""
    return 2.0 * y - 1 if scores.ndim == 1 else _indicators(y, scores) - 1 / scores.shape[1]
