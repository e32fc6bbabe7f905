"""A loss says what wrong scores cost, and how they become predictions. Bound to rows, it is an objective."""

from typing import Any, ClassVar, cast

import attrs
import numpy as np

from ensemblekit.base.arrays import Floats
from ensemblekit.parts.expression import Expression, traced
from ensemblekit.parts.line_search import best_steps
from ensemblekit.parts.metric import Metric
from ensemblekit.parts.outputs import Outputs
from ensemblekit.parts.part import Part
from ensemblekit.parts.registry import name_of, offered_by
from ensemblekit.table.rows import Rows
from ensemblekit.table.targets import Classes, Kind


@attrs.frozen(eq=False)
class Objective:
    """A loss on some rows, which it may couple, as a query's are. Define `value` and `derivatives`.

    `scores` is a vector, or (rows, width) if a row has several. Any offset has been added to them.
    """

    rows: Rows  # their target, weights and fields

    @property
    def width(self) -> int:
        """How many scores a row has."""
        return 1

    def value(self, scores: Floats) -> Floats:
        """Return each row's part of the loss, before its weight."""
        raise NotImplementedError

    def derivatives(self, scores: Floats) -> tuple[Floats, Floats]:
        """Return the gradient of the total of `value` by each score, and the diagonal of its Hessian."""
        raise NotImplementedError

    def start(self) -> Floats:
        """Return the constant scores to begin from. By default, zeros."""
        return np.zeros(self.width)

    def step_limit(self) -> float:
        """Return the most that one member may move a score, before the learning rate."""
        return 10.0

    def mean(self, scores: Floats) -> float:
        """Return the weighted mean of `value`."""
        return float(np.average(self.value(scores), weights=self.rows.weights))

    def differentiate(self, scores: Floats, pairs: Floats) -> float:
        """Write weighted gradients and Hessians into `pairs`, (width, rows, 2), and return the mean loss."""
        gradient, hessian = self.derivatives(scores)
        pairs[:, :, 0], pairs[:, :, 1] = gradient.T * self.rows.weights, np.abs(hessian.T) * self.rows.weights
        return self.mean(scores)

    def step(self, scores: Floats, direction: Floats) -> float:
        """Return the multiple of `direction` that, added to the scores, lowers the total loss most."""
        limit = self.step_limit() / max(float(np.abs(direction).max()), 1e-200)
        return self._search(scores, direction, limit)

    def initial_scores(self, start: Floats) -> Floats:
        """Return (width, rows) scores: these constants, and any offset."""
        scores = np.repeat(start[:, None], len(self.rows), axis=1)
        if (offset := self.rows.offset) is not None:
            scores[0] += offset
        return scores

    def _search(self, scores: Floats, direction: Floats, limit: float) -> float:
        def gradient(scores: Floats) -> Floats:
            return self.derivatives(scores)[0]

        return float(best_steps(self.value, gradient, scores, direction, self.rows.weights, limit)[0])


@offered_by("losses")
class BaseLoss(Part):
    """All that the core asks of a loss. Define `bind`, or subclass `Loss` if rows can be taken one by one."""

    __slots__ = ()
    kinds: ClassVar[tuple[Kind, ...]] = ("regression",)

    def bind(self, rows: Rows) -> Objective:
        """Return this loss on these rows, or raise a `DataError` if they do not suit it."""
        raise NotImplementedError

    def link(self, scores: Floats) -> Floats:
        """Turn scores into numbers or probabilities. Statisticians call this the inverse link."""
        return scores

    @property
    def has_link(self) -> bool:
        return type(self).link is not BaseLoss.link

    def own_metric(self) -> Metric | None:
        """Return the metric that judges a model under this loss."""
        return None

    def describe(self, asked: Outputs) -> Outputs:
        """Say what a model under this loss predicts."""
        return attrs.evolve(
            asked,
            loss=self,
            metric=self.own_metric(),
            link=name_of(self) if self.has_link else "identity",
            shiftable=False,
            probabilities=self.has_link or not asked.of_classes,
        )

    def outputs(self, scores: Floats, kind: Kind) -> Floats:
        """Turn (rows, width) scores into a model's outputs. With no link, a class gets the whole vote."""
        width, of_classes = scores.shape[1], kind == Classes.kind
        if width > 1:
            return (
                np.eye(width)[scores.argmax(axis=1)]
                if of_classes and not self.has_link
                else self.link(scores)
            )
        if not of_classes:
            return self.link(scores[:, 0])[:, None]
        second = self.link(scores[:, 0]) if self.has_link else (scores[:, 0] > 0).astype(float)
        return np.column_stack([1 - second, second])


def outputs_formula(loss: BaseLoss, scores: Expression, width: int, kind: Kind) -> Expression:
    """Return the expression of `loss.outputs`, for scores of this width."""
    if not loss.has_link and kind != Classes.kind:
        return scores
    if width > 1:
        votes = np.equal(scores.argmax(axis=1, keepdims=True), np.arange(width))
        return traced(loss, loss.link, scores) if loss.has_link else cast(Expression, votes)
    last: Any = traced(loss, loss.link, scores[:, 0]) if loss.has_link else scores[:, 0] > 0
    return cast(Expression, np.column_stack([1 - last, last] if kind == Classes.kind else [last]))


def flat(scores: Floats) -> Floats:
    """Return (rows, width) scores as a loss takes them: a vector, if there is one to a row."""
    return scores[:, 0] if scores.shape[1] == 1 else scores
