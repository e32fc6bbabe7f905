"""Losses that take each row alone, and the numerical defaults that make `value` and `gradient` enough."""

from collections.abc import Callable
from functools import partial
from typing import ClassVar, Self

import attrs
import numpy as np

from ensemblekit.base.arrays import Array, Floats, Ints
from ensemblekit.base.errors import DataError, RowError, SpecError
from ensemblekit.base.threads import parallel_map
from ensemblekit.parts.line_search import best_steps
from ensemblekit.parts.loss import BaseLoss, Objective, flat
from ensemblekit.parts.metric import Metric, Outcome
from ensemblekit.parts.outputs import Outputs
from ensemblekit.parts.part import Range
from ensemblekit.parts.registry import name_of, register_own
from ensemblekit.table.rows import Rows
from ensemblekit.table.targets import Classes

_CHUNK = 2**16  # scores at a time: NumPy's temporaries stay in cache, yet threads seldom wait for the GIL
_SAMPLE = 2048  # rows on which the default `differentiate` reports the loss
_NUDGE = 1e-5


class Loss(BaseLoss):
    """Define `value` and `gradient`; all the rest has numerical defaults.

    `y` holds numbers, or class codes (0 and 1 for two classes). `scores` is a vector, but has a column for
    each of three or more classes, or for the prediction and each of its `parameters`.
    """

    __slots__ = ()
    many_classes: ClassVar[bool] = False
    targets: ClassVar[Range] = Range()
    parameters: ClassVar[tuple[str, ...]] = ()  # the names of any scores after the prediction's own

    def value(self, y: Array, scores: Floats) -> Floats:
        """Return each row's loss."""
        raise NotImplementedError

    def gradient(self, y: Array, scores: Floats) -> Floats:
        """Return the derivative of each row's loss by each of its scores."""
        raise NotImplementedError

    def bind(self, rows: Rows) -> Objective:
        return Pointwise(rows, self)

    def describe(self, asked: Outputs) -> Outputs:
        outputs = super().describe(asked)
        if self.parameters:
            return attrs.evolve(outputs, names=(*outputs.names, *self.parameters))
        # A loss that `prepare` completes is not yet the one that is minimised.
        is_whole = asked.kind == "regression" and not self.has_link and type(self).prepare is Loss.prepare
        return (
            attrs.evolve(outputs, metric=MeanLoss(loss=self)) if is_whole and not outputs.metric else outputs
        )

    def hessian(self, y: Array, scores: Floats) -> Floats:
        """Return the second derivatives. By default, differences of the gradient: in a fit, one-sided."""
        gradient = self.gradient(y, scores)
        return (self._slopes(y, scores, gradient, _NUDGE) + self._slopes(y, scores, gradient, -_NUDGE)) / 2

    def step_limit(self, y: Array) -> float:
        """Return the most that one member may move a score, before the learning rate."""
        if self.in_units(y):
            return 4 * float(np.abs(y).max()) or 1.0
        if y.dtype.kind != "f" or self.parameters:  # the first of several is often in the target's units
            return max(10.0, 4 * float(np.abs(y).max()) * bool(self.parameters))
        some = y[:: -(-len(y) // _SAMPLE)]  # under a link such as softplus, scores are as large as targets
        return max(10.0, float(np.abs(self.start(some, np.ones(len(some)), 1)).max()))

    def start(self, y: Array, weights: Floats, width: int) -> Floats:
        """Return the `width` constant scores of least loss."""
        if y.dtype.kind != "f":  # one row can stand for a whole class
            weights = np.asarray(np.bincount(y, weights), float)
            y, weights = np.flatnonzero(weights), weights[weights > 0]
        limit = (
            self.step_limit(y)
            if self.in_units(y)
            else 40.0 + 4 * float(np.abs(y).max()) * (y.dtype.kind == "f")
        )

        def mean_at(constants: Floats) -> float:
            return self.mean(y, flat(np.tile(constants, (len(y), 1))), weights)

        def descend(best: Floats) -> Floats:
            for k in list(range(width)) * (1 if width == 1 else 8):
                scores = np.tile(best, (len(y), 1))
                direction = np.broadcast_to(np.eye(width)[k], scores.shape)
                best[k] += best_steps(
                    *self._on(y), flat(scores), flat(direction), weights, limit, precision=0
                )[0]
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
        return float(best_steps(*self._on(y), scores, direction, weights, limit)[0])

    def leaf_values(self, y: Array, scores: Floats, weights: Floats, leaves: Ints, count: int) -> Floats:
        """Return, for each of `count` leaves, the constant to add to its rows' (single) scores."""
        return best_steps(*self._on(y), scores, 1.0, weights, self.step_limit(y), (leaves, count))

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

    def in_units(self, y: Array) -> bool:
        """Say whether scores are in the target's own units. By default, a number's are unless linked."""
        return y.dtype.kind == "f" and not self.has_link and not self.parameters

    def _on(self, y: Array) -> tuple[Callable[[Floats], Floats], Callable[[Floats], Floats]]:
        return partial(self.value, y), partial(self.gradient, y)

    def _slopes(self, y: Array, scores: Floats, gradient: Floats, nudge: float) -> Floats:
        """Return how each gradient changes with its own score, judging by one nudge."""
        if scores.ndim == 2:
            nudges = nudge * (1 + np.abs(scores[0]) // 1000)  # a parameter may be in the target's units
            nudged = (self.gradient(y, scores + each) for each in np.diag(nudges))
            return np.asarray(
                (np.stack([each[:, k] for k, each in enumerate(nudged)], axis=1) - gradient) / nudges
            )
        if not self.in_units(y):
            return (self.gradient(y, scores + nudge) - gradient) * (1 / nudge)
        # In the target's own units, a nudge smaller than the residual never crosses a kink.
        moved = scores + nudge * (np.abs(y - scores) + 1e-6 * np.abs(scores) + 1e-290)
        return (self.gradient(y, moved) - gradient) / (moved - scores)


@attrs.frozen(eq=False)
class Pointwise(Objective):
    """A `Loss` on some rows."""

    loss: Loss

    @property
    def width(self) -> int:
        outputs = self.rows.target.outputs
        return outputs if outputs > 2 else 1 + len(self.loss.parameters)

    @property
    def y(self) -> Array:
        return self.rows.target.values

    def value(self, scores: Floats) -> Floats:
        return self.loss.value(self.y, scores)

    def derivatives(self, scores: Floats) -> tuple[Floats, Floats]:
        return self.loss.gradient(self.y, scores), self.loss.hessian(self.y, scores)

    def start(self) -> Floats:
        start = np.array(self.loss.start(self.y, self.rows.weights, self.width), float)
        if (offset := self.rows.offset) is not None:
            start[0] -= np.average(offset, weights=self.rows.weights)
            reach = float(np.ptp(offset)) + self.step_limit()
            for k in list(range(self.width)) * (1 if self.width == 1 else 3):
                along = flat(np.broadcast_to(np.eye(self.width)[k], (len(offset), self.width)))
                start[k] += self._search(flat(self.initial_scores(start).T), along, reach)
        return start

    def step_limit(self) -> float:
        limit, offset = self.loss.step_limit(self.y), self.rows.offset
        return (
            limit + 4 * float(np.ptp(offset)) if offset is not None and self.loss.in_units(self.y) else limit
        )

    def mean(self, scores: Floats) -> float:
        return self.loss.mean(self.y, scores, self.rows.weights if self.rows.weighted else None)

    def differentiate(self, scores: Floats, pairs: Floats) -> float:
        return self.loss.differentiate(
            self.y, scores, self.rows.weights if self.rows.weighted else None, pairs
        )

    def step(self, scores: Floats, direction: Floats) -> float:
        return self.loss.step(self.y, scores, direction, self.rows.weights)


@attrs.frozen(kw_only=True)
class MeanLoss(Metric):
    """The mean value of a loss of numbers that has no link.

    Options:
        loss: The loss.
    """

    loss: Loss
    kinds = ("regression",)

    def validate(self) -> None:
        if self.loss.has_link or self.loss.parameters or "regression" not in self.loss.kinds:
            raise SpecError("Only a loss whose score is the predicted number can be a metric.", "loss")

    def measure(self, outcome: Outcome) -> float:
        return self.loss.mean(outcome.truth, outcome.outputs[:, 0], outcome.weights)


register_own("loss", MeanLoss)


def check_target(loss: Loss, rows: Rows) -> None:
    """Refuse a target that the loss cannot take, naming the row."""
    target = rows.target
    if isinstance(target, Classes):
        if target.outputs > 2 and not loss.many_classes:
            raise DataError(f"The loss `{name_of(loss)}` takes two classes, but there are {target.outputs}.")
    elif not (inside := loss.targets.holds(target.values)).all():
        row = int(inside.argmin())
        value = target.values[row] * (1 if rows.table.exposure is None else rows.table.exposure[row])
        message = (
            f"the loss `{name_of(loss)}` needs targets that are {loss.targets}, but this one is {value:g}."
        )
        raise RowError(message, int(rows.table.ids[row]))
