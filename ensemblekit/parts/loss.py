"""A loss says what a wrong score costs, and how a score becomes a prediction."""

from typing import ClassVar, Self

import numpy as np

from ensemblekit.base.arrays import Array, Floats, Ints, Mask
from ensemblekit.base.threads import parallel_map
from ensemblekit.parts.line_search import first_minimum
from ensemblekit.parts.metric import Metric
from ensemblekit.parts.part import Part, Range
from ensemblekit.table.rows import Rows
from ensemblekit.table.targets import Kind

_CHUNK = 2**16  # scores at a time: NumPy's temporaries stay in cache, yet threads seldom wait for the GIL
_SAMPLE = 2048  # rows on which the default `differentiate` reports the loss
_PRECISION, _NUDGE = 1e-12, 1e-5


class Loss(Part):
    """Define `value` and `gradient`; all the rest has numerical defaults.

    `y` holds numbers, or class codes (0 and 1 for two classes). `scores` is a vector, except for three or
    more classes, where it is (rows, classes).
    """

    __slots__ = ()
    kinds: ClassVar[tuple[Kind, ...]] = ("regression",)
    many_classes: ClassVar[bool] = False
    targets: ClassVar[Range] = Range()

    def value(self, y: Array, scores: Floats) -> Floats:
        """Return each row's loss."""
        raise NotImplementedError

    def gradient(self, y: Array, scores: Floats) -> Floats:
        """Return the derivative of each row's loss by each of its scores."""
        raise NotImplementedError

    def link(self, scores: Floats) -> Floats:
        """Return predictions: numbers, the probability of class 1, or those of all classes."""
        return scores

    @property
    def has_link(self) -> bool:
        return type(self).link is not Loss.link

    def hessian(self, y: Array, scores: Floats) -> Floats:
        """Return the second derivatives. By default, differences of the gradient: in a fit, one-sided."""
        gradient = self.gradient(y, scores)
        return (self._slopes(y, scores, gradient, _NUDGE) + self._slopes(y, scores, gradient, -_NUDGE)) / 2

    def step_limit(self, y: Array) -> float:
        """Return the most that one member may move a score, before the learning rate."""
        return (4 * float(np.abs(y).max()) or 1.0) if self.in_units(y) else 10.0

    def start(self, y: Array, weights: Floats, width: int) -> Floats:
        """Return the `width` constant scores of least loss."""
        if y.dtype.kind != "f":  # one row can stand for a whole class
            weights = np.asarray(np.bincount(y, weights), float)
            y, weights = np.flatnonzero(weights), weights[weights > 0]
        group, limit = np.zeros(len(y), np.intp), self.step_limit(y) if self.in_units(y) else 40.0

        def mean_at(constants: Floats) -> float:
            return self.mean(y, flat(np.tile(constants, (len(y), 1))), weights)

        def descend(best: Floats) -> Floats:
            for k in list(range(width)) * (1 if width == 1 else 8):
                scores = np.tile(best, (len(y), 1))
                direction = np.broadcast_to(np.eye(width)[k], scores.shape)
                best[k] += self._search(y, flat(scores), flat(direction), weights, group, 1, limit, 0)[0]
            return best

        best = descend(np.zeros(width))
        if self.in_units(y):  # a loss that is not convex may have a dip at every outlier
            median = np.median(y, keepdims=True)
            if mean_at(median) < (found := mean_at(best)) - 1e-9 * abs(found):
                return descend(median)
        return best

    def step(self, y: Array, scores: Floats, direction: Floats, weights: Floats) -> float:
        """Return the multiple of `direction` that, added to the scores, lowers the total loss most."""
        limit = self.step_limit(y) / max(float(np.abs(direction).max()), 1e-200)
        group = np.zeros(len(y), np.intp)
        return float(self._search(y, scores, direction, weights, group, 1, limit, _PRECISION)[0])

    def leaf_values(self, y: Array, scores: Floats, weights: Floats, leaves: Ints, count: int) -> Floats:
        """Return, for each of `count` leaves, the constant to add to its rows' (single) scores."""
        return self._search(y, scores, 1.0, weights, leaves, count, self.step_limit(y), _PRECISION)

    def own_metric(self) -> Metric | None:
        """Return a metric of the same quantity, to be reported beside the usual ones."""
        return None

    def prepare(self, rows: Rows) -> tuple[Self, Floats]:
        """Return this loss with any option that follows the data resolved, and the weights to fit with."""
        return self, rows.weights

    def differentiate(self, y: Array, scores: Floats, weights: Floats | None, pairs: Floats) -> float:
        """Write weighted gradients and Hessians into `pairs`, (width, rows, 2), and return the mean loss.

        Override this to do it in one compiled pass. The default measures the loss on at most 2,048 evenly
        spaced rows, since it serves only the history.
        """
        size = -(-len(y) // -(-len(y) * len(pairs) // _CHUNK))

        def write(first: int) -> None:
            rows = slice(first, first + size)
            gradient = self.gradient(y[rows], scores[rows])
            if type(self).hessian is Loss.hessian:  # with the gradient at hand, one more is enough
                hessian = self._slopes(y[rows], scores[rows], gradient, _NUDGE)
            else:
                hessian = self.hessian(y[rows], scores[rows])
            pairs[:, rows, 0] = gradient.T if weights is None else gradient.T * weights[rows]
            # Where a loss is concave, the size of its curvature still says how far to trust a step.
            np.abs(hessian.T if weights is None else hessian.T * weights[rows], out=pairs[:, rows, 1])

        for _ in parallel_map(write, range(0, len(y), size)):
            pass
        some = slice(None, None, -(-len(y) // _SAMPLE))
        return self.mean(y[some], scores[some], None if weights is None else weights[some])

    def mean(self, y: Array, scores: Floats, weights: Floats | None) -> float:
        """Return the weighted mean of `value`."""
        losses = self.value(y, scores)
        return float(losses.sum() / len(y) if weights is None else (losses * weights).sum() / weights.sum())

    def outputs(self, scores: Floats, kind: Kind) -> Floats:
        """Turn (rows, width) scores into a model's outputs. With no link, a class gets the whole vote."""
        if scores.shape[1] > 1:
            return self.link(scores) if self.has_link else np.eye(scores.shape[1])[scores.argmax(axis=1)]
        if kind == "regression":
            return self.link(scores[:, 0])[:, None]
        outputs = np.empty((len(scores), 2))
        outputs[:, 1] = self.link(scores[:, 0]) if self.has_link else scores[:, 0] > 0
        outputs[:, 0] = 1 - outputs[:, 1]
        return outputs

    def in_units(self, y: Array) -> bool:
        """Say whether scores are in the target's own units, rather than on a scale such as log-odds."""
        if y.dtype.kind != "f" or not self.has_link:
            return y.dtype.kind == "f"
        with np.errstate(all="ignore"):
            return bool(np.allclose(self.link(np.array([300.0])), 300, rtol=0.01))

    def _slopes(self, y: Array, scores: Floats, gradient: Floats, nudge: float) -> Floats:
        """Return how each gradient changes with its own score, judging by one nudge."""
        if scores.ndim == 2:
            nudged = (self.gradient(y, scores + each) for each in np.eye(scores.shape[1]) * nudge)
            return (np.stack([each[:, k] for k, each in enumerate(nudged)], axis=1) - gradient) / nudge
        if not self.in_units(y):
            return (self.gradient(y, scores + nudge) - gradient) * (1 / nudge)
        # In the target's own units, a nudge smaller than the residual never crosses a kink.
        moved = scores + nudge * (np.abs(y - scores) + 1e-6 * np.abs(scores) + 1e-290)
        return (self.gradient(y, moved) - gradient) / (moved - scores)

    def _search(
        self,
        y: Array,
        scores: Floats,
        direction: Floats | float,
        weights: Floats,
        groups: Ints,
        count: int,
        limit: float,
        precision: float,
    ) -> Floats:
        def by_group(values: Floats) -> Floats:
            return np.asarray(values.sum(keepdims=True) if count == 1 else np.bincount(groups, values, count))

        def still_falling(steps: Floats) -> Mask:
            moves = steps[0] if count == 1 else steps[groups]
            with np.errstate(all="ignore"):  # the far end of the search may overflow
                slopes = self.gradient(y, scores + moves * direction) * direction
                slopes = weights * (slopes if slopes.ndim == 1 else slopes.sum(axis=1))
                total, size = by_group(slopes), by_group(np.abs(slopes))
                # Along a flat stretch, rounding must not decide where the search ends.
                return np.where(np.isfinite(size), total < -_PRECISION * size, steps < 0)

        steps = first_minimum(still_falling, count, limit, precision)
        with np.errstate(all="ignore"):
            before = by_group(weights * self.value(y, scores))
            after = by_group(
                weights * self.value(y, scores + (steps[0] if count == 1 else steps[groups]) * direction)
            )
        # Where a loss is not convex, the search may have ended in a dip that is higher than where it began.
        worse = after > before + 1e-9 * np.abs(before)
        return np.where(worse | (by_group(weights) == 0), 0.0, steps)


def flat(scores: Floats) -> Floats:
    """Return (rows, width) scores as a loss takes them: a vector, if there is one to a row."""
    return scores[:, 0] if scores.shape[1] == 1 else scores
