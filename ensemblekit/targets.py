"""What a learner can be asked to predict. Every target has one entry per row of its job."""

from typing import ClassVar, Literal

import attrs

from ensemblekit.arrays import Floats, Ints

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


@attrs.frozen(eq=False)
class Numbers:
    """One number per row."""

    values: Floats
    kind: ClassVar[Kind] = "regression"
    outputs: ClassVar[int] = 1

    def take(self, rows: Ints) -> "Numbers":
        return Numbers(self.values[rows])


@attrs.frozen(eq=False)
class Gradients:
    """A loss's derivatives, to be answered with the Newton step, -gradient / Hessian, for each output.

    `pairs` is (outputs, rows, 2): the gradient and the Hessian, already multiplied by the row's weight. They
    lie side by side so that a learner that visits scattered rows fetches both at once.
    """

    pairs: Floats
    max_step: float = float("inf")  # no answer may be further from zero
    kind: ClassVar[Kind] = "regression"

    @property
    def outputs(self) -> int:
        return len(self.pairs)

    def take(self, rows: Ints) -> "Gradients":
        return Gradients(self.pairs.take(rows, axis=1), self.max_step)


Target = Classes | Numbers | Gradients
