"""Recognise, from their values alone, how scores become outputs and how outputs become labels."""

from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

from ensemblekit.base.arrays import Floats, Ints, softmax
from ensemblekit.exporting.onnx.graph import Value

_NUDGE = 1e-11  # more than a different order of addition can move a probability


def agree(ours: Floats, theirs: Floats, scale: float = 1.0) -> bool:
    return ours.shape == theirs.shape and bool(np.allclose(ours, theirs, rtol=1e-8, atol=1e-8 * scale))


@attrs.frozen
class Shape:
    """A function of scaled scores, in NumPy and in ONNX."""

    compute: Callable[[Floats], Floats]
    write: Callable[[Value, int], Value]
    inverse: Callable[[Floats], Any]  # from one row of outputs to its last score, if the others were zero
    reach: float = 30.0  # it is compared on scaled scores up to this size


_FOR_NUMBERS = (
    Shape(lambda s: s, lambda s, _: s, lambda out: out[0], reach=1e15),
    Shape(np.exp, lambda s, _: s.apply("Exp"), lambda out: np.log(out[0])),
    Shape(
        lambda s: np.exp(-np.logaddexp(0, -s)),
        lambda s, _: s.graph.apply("Div", 1.0, (s * -1).apply("Exp") + 1),
        lambda out: np.log(out[0] / (1 - out[0])),
    ),
)
_FOR_CLASSES = (
    Shape(softmax, lambda s, _: s.apply("Softmax", axis=1), lambda out: np.log(out[-1] / out[0])),
    Shape(
        lambda s: np.eye(s.shape[1])[s.argmax(axis=1)],
        lambda s, classes: s.apply("ArgMax", axis=1).apply("Equal", np.arange(classes)).as_float(),
        lambda out: 1.0,
    ),
)


@attrs.frozen(eq=False)
class Link:
    shape: Shape
    factors: Floats  # for each output; of two classes with one score, the first has the factor zero

    def compute(self, scores: Floats) -> Floats:
        return self.shape.compute(scores * self.factors)

    def write(self, scores: Value) -> Value:
        return self.shape.write(scores * self.factors, len(self.factors))


def recognise_link(link: Callable[[Floats], Floats], width: int) -> Link | None:
    """Return the link that equals this function of (rows, width) scores, if there is one."""
    random = np.random.default_rng(0)
    with np.errstate(all="ignore"):
        at_one = link(np.eye(width)[-1:])[0]
        for shape in _FOR_NUMBERS if len(at_one) == 1 else _FOR_CLASSES:
            scale = float(shape.inverse(at_one))
            if not np.isfinite(scale) or scale == 0:
                continue
            found = Link(shape, np.array([0.0] * (len(at_one) - width) + [scale] * width))
            scores = random.uniform(-1, 1, (2000, width)) * np.geomspace(1e-4, shape.reach, 2000)[:, None]
            if agree(found.compute(scores / scale), link(scores / scale)):
                return found
    return None


def recognise_choice(decide: Callable[[Floats], Ints], classes: int) -> Floats | None:
    """Return factors such that the label is the class whose output times its factor is largest."""

    def beats_first(shares: Floats) -> Any:
        outputs = np.column_stack([1 - shares, np.diag(shares)])
        return decide(outputs) != 0

    low, high = np.zeros(classes - 1), np.ones(classes - 1)
    for _ in range(60):
        wins = beats_first(middle := (low + high) / 2)
        low, high = np.where(wins, low, middle), np.where(wins, middle, high)
    # Votes often tie exactly, so the factors lean to the side that a tie goes to.
    cut = np.round(high, 14).clip(1e-14, 1 - 1e-14)
    lean = np.where(beats_first(cut), _NUDGE, -_NUDGE) * np.arange(1, classes)
    factors = np.append(1.0, (1 - cut) / cut * (1 + lean))
    outputs = np.random.default_rng(0).dirichlet(np.full(classes, 0.5), 2000)
    return factors if ((outputs * factors).argmax(axis=1) == decide(outputs)).all() else None
