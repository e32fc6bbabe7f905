"""What a learner can be asked to predict. Every target has one entry per row of its job."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self, cast

import attrs
import numpy as np

from ensemblekit.base.arrays import Array, Floats, Ints
from ensemblekit.base.errors import SpecError, suggest

Kind = str  # the name of a kind of task
KINDS: tuple[Kind, ...] = ("classification", "regression")  # what a part takes unless it says otherwise


class _EveryKind(tuple[Kind, ...]):
    def __contains__(self, kind: object) -> bool:
        return True


EVERY_KIND: tuple[Kind, ...] = _EveryKind(KINDS)  # for a part that never looks at the target


@attrs.frozen(eq=False)
class Target:
    """The base of all targets. To add a kind of task, subclass `Numbers` and give it a new `kind`."""

    kind: ClassVar[Kind]
    of_kind: ClassVar[dict[Kind, type["Target"]]] = {}  # the class that a table is read into
    metrics: ClassVar[tuple[str, ...]] = ()  # those that are always reported
    default_metrics: ClassVar[tuple[str, ...]] = ()  # the first that a model allows is the one that judges it
    bounded_metric: ClassVar[str | None] = None  # judges a model that one row's error could otherwise sink
    has_offset: bool = attrs.field(default=False, kw_only=True)  # the table's offset is added to its scores

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if isinstance(kind := vars(cls).get("kind"), str) and (kind not in KINDS or cls.metrics):
            Target.of_kind[kind] = cls

    if TYPE_CHECKING:

        @property
        def values(self) -> Array: ...

    @property
    def outputs(self) -> int:
        """How many columns a model answers with, unless its loss has more."""
        return 1

    def take(self, rows: Ints) -> Self:
        """Return the target of the rows at these positions."""
        return attrs.evolve(self, values=self.values[rows])  # type: ignore[call-arg]

    def tamed(self) -> Self:
        """Return the target with any wild value capped."""
        return self

    def baseline(self, weights: Floats | None) -> Floats:
        """Return the outputs of a model that knows only these targets."""
        return np.full(self.outputs, np.nan)


@attrs.frozen(eq=False)
class Classes(Target):
    """Class codes, to be answered with one probability for each label, seen in these rows or not."""

    values: Ints  # each row's code
    labels: tuple[str, ...]  # the user's labels as text, in the order of the codes
    positive: int | None = attrs.field(default=None, kw_only=True)  # the code of the class of interest
    positive_is_named: bool = attrs.field(default=False, kw_only=True)  # by the user
    kind = "classification"
    metrics = ("accuracy", "balanced_accuracy", "auc", "log_loss")
    default_metrics = ("log_loss", "accuracy")
    bounded_metric = "brier"

    @property
    def outputs(self) -> int:
        return len(self.labels)

    def baseline(self, weights: Floats | None) -> Floats:
        totals = np.bincount(self.values, weights, self.outputs)
        return np.asarray(totals / totals.sum())

    def code_of(self, label: str) -> int:
        """Return the code of a label that an option names."""
        return code_among(self.labels, label)

    def balancing(self, weights: Floats) -> Floats:
        """Return the factor for each class that would give all classes the same weight."""
        totals = np.bincount(self.values, weights, self.outputs)
        return np.asarray(np.divide(totals.mean(), totals, out=np.ones(self.outputs), where=totals > 0))

    def with_positive(self, label: str | None, weights: Floats) -> Self:
        """Fix the class of interest. Of two, by default true, 1 or yes; else a rare one; else the last."""
        if label is not None:
            return attrs.evolve(self, positive=self.code_of(label), positive_is_named=True)
        if self.outputs != 2:
            return self
        first, second = (_plain(each) in ("true", "1", "yes") for each in self.labels)
        is_first = first if first != second else self.baseline(weights)[0] < 0.4
        return attrs.evolve(self, positive=int(not is_first))


def code_among(labels: Sequence[str], label: str) -> int:
    """Return the position of a label that an option names. `true` finds `True`, and `1` finds `1.0`."""
    for same in (str, _plain):
        if codes := [code for code, each in enumerate(labels) if same(each) == same(label)]:
            return codes[0]
    raise SpecError(f"There is no class `{label}`.{suggest(label, labels)}")


def _plain(label: str) -> str:
    return label.casefold().removesuffix(".0")


@attrs.frozen(eq=False)
class Numbers(Target):
    """One number per row."""

    values: Floats  # one for each row
    capped: Floats | None = None  # if some are wild: the values with those at the ends of the others' range
    least: float = attrs.field(default=-math.inf, kw_only=True)  # that a prediction may be: zero, for rates
    kind = "regression"
    metrics = ("rmse", "mae", "r2")
    default_metrics = ("rmse",)
    loss_of_counts: ClassVar[str] = "poisson"  # implied by an exposure

    def take(self, rows: Ints) -> Self:
        capped = None if self.capped is None else self.capped[rows]
        return attrs.evolve(self, values=self.values[rows], capped=capped)

    def tamed(self) -> Self:
        return self if self.capped is None else attrs.evolve(self, values=self.capped, capped=None)

    def baseline(self, weights: Floats | None) -> Floats:
        return np.asarray(np.average(self.values, weights=weights, keepdims=True))


@attrs.frozen(eq=False)
class Unlabelled(Target):
    """No target at all, to be answered with one score for each row. Its `values` are zeros."""

    values: Floats  # a zero for each row
    kind = "unsupervised"


@attrs.frozen(eq=False)
class Gradients(Target):
    """A loss's derivatives, to be answered with the Newton step, -gradient / Hessian, for each output.

    `pairs` is (outputs, rows, 2), float32 or float64: the gradient and the Hessian, already multiplied by the
    row's weight. They lie side by side, so that a learner that visits scattered rows fetches both at once.
    """

    pairs: Floats  # (outputs, rows, 2)
    max_step: float = math.inf  # no answer may be further from zero
    l2: float = 0.0  # what to add to a sum of Hessians, for a learner with no penalty of its own
    same_units: bool = attrs.field(default=True, kw_only=True)  # the outputs' gradients can be compared
    kind = "regression"

    @property
    def values(self) -> Floats:
        """(rows, outputs): the gradients."""
        return self.pairs[:, :, 0].T

    @property
    def outputs(self) -> int:
        return len(self.pairs)

    def take(self, rows: Ints) -> Self:
        return attrs.evolve(self, pairs=self.pairs.take(rows, axis=1))


def target_of(kind: Kind, values: Array, labels: tuple[str, ...] = ()) -> Target:
    """Return a column, of codes if there are `labels`, as the target of this kind of task."""
    return Classes(values, labels) if labels else cast(Any, Target.of_kind[kind])(values)
