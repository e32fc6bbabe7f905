"""What a learner can be asked to predict. Every target has one entry per row of its job."""

from typing import ClassVar, Literal

import attrs
import numpy as np

from ensemblekit.base.arrays import Floats, Ints
from ensemblekit.base.errors import SpecError, suggest

Kind = Literal["classification", "regression"]
KINDS: tuple[Kind, ...] = ("classification", "regression")


@attrs.frozen(eq=False)
class Classes:
    """Class codes, to be answered with one probability for each label, seen in these rows or not."""

    values: Ints
    labels: tuple[str, ...]  # the user's labels as text, in the order of the codes
    kind: ClassVar[Kind] = "classification"

    @property
    def outputs(self) -> int:
        return len(self.labels)

    def take(self, rows: Ints) -> "Classes":
        return Classes(self.values[rows], self.labels)

    def code_of(self, label: str) -> int:
        """Return the code of a label that an option names. `true` finds `True`, and `1` finds `1.0`."""
        for same in (str, lambda text: text.casefold().removesuffix(".0")):
            if codes := [code for code, each in enumerate(self.labels) if same(each) == same(label)]:
                return codes[0]
        raise SpecError(f"There is no class `{label}`.{suggest(label, self.labels)}")

    def balancing(self, weights: Floats) -> Floats:
        """Return the factor for each class that would give all classes the same weight."""
        totals = np.bincount(self.values, weights, self.outputs)
        return np.asarray(np.divide(totals.mean(), totals, out=np.ones(self.outputs), where=totals > 0))


@attrs.frozen(eq=False)
class Numbers:
    """One number per row."""

    values: Floats
    capped: Floats | None = None  # if some are wild: the values with those at the ends of the others' range
    kind: ClassVar[Kind] = "regression"
    outputs: ClassVar[int] = 1

    def take(self, rows: Ints) -> "Numbers":
        return Numbers(self.values[rows], None if self.capped is None else self.capped[rows])

    def tamed(self) -> "Numbers":
        return self if self.capped is None else Numbers(self.capped)


@attrs.frozen(eq=False)
class Gradients:
    """A loss's derivatives, to be answered with the Newton step, -gradient / Hessian, for each output.

    `pairs` is (outputs, rows, 2), float32 or float64: the gradient and the Hessian, already multiplied by the
    row's weight. They lie side by side, so that a learner that visits scattered rows fetches both at once.
    """

    pairs: Floats
    max_step: float = float("inf")  # no answer may be further from zero
    l2: float = 0.0  # what to add to a sum of Hessians, for a learner with no view of its own
    kind: ClassVar[Kind] = "regression"

    @property
    def outputs(self) -> int:
        return len(self.pairs)

    def take(self, rows: Ints) -> "Gradients":
        return Gradients(self.pairs.take(rows, axis=1), self.max_step, self.l2)


Target = Classes | Numbers | Gradients
