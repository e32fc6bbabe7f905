"""What a model predicts. Parts refine this description, ensembles pass it up, and all else reads it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np

from ensemblekit.base.arrays import Array, Floats, Ints
from ensemblekit.base.errors import SpecError
from ensemblekit.base.stored import Stored
from ensemblekit.parts.metric import Metric, Outcome
from ensemblekit.parts.registry import create, name_of
from ensemblekit.table.columns import Table
from ensemblekit.table.rows import Rows
from ensemblekit.table.targets import Classes, Kind, Numbers, Target, code_among

if TYPE_CHECKING:
    from ensemblekit.parts.loss import BaseLoss

MIXED = "mixed"  # members disagree. Unless their ensemble settles the matter, it is refused.


@attrs.frozen(kw_only=True)
class Outputs(Stored):
    """A description of a model's outputs."""

    kind: Kind  # of task
    names: tuple[str, ...]  # of the columns: the labels; or `prediction`, and any other parameters
    extras: tuple[str, ...] = ()  # of further columns in the target's units, such as an interval's ends
    least: float = -math.inf  # that a prediction, or an extra column, can be
    statistic: str | None = None  # what it estimates, such as "the 0.9 quantile", unless a typical value
    loss: BaseLoss | None = None  # that it minimises
    metric: Metric | None = None  # that judges it, if not its task's default
    link: str = "identity"  # names the scale of its scores, such as "log"
    offset: bool = False  # it adds each row's offset to its score
    shiftable: bool = False  # adding a constant to the targets would add it to the predictions
    rates: bool = False  # it predicts rates, which each row's exposure turns into counts
    probabilities: bool = True  # False: its outputs for classes are only votes
    positive: int | None = None  # the code of the class of interest
    positive_is_named: bool = False  # by the user
    decision: str | None = None  # the option by which its label is not just the likeliest class

    @classmethod
    def of(cls, target: Target) -> Outputs:
        """Return what a task asks for, before any part has had its say."""
        if isinstance(target, Classes):
            own: dict[str, Any] = {"positive": target.positive, "positive_is_named": target.positive_is_named}
            return cls(kind=target.kind, names=target.labels, offset=target.has_offset, **own)
        own = {"least": target.least, "shiftable": True} if isinstance(target, Numbers) else {}
        return cls(kind=target.kind, names=("prediction",), offset=target.has_offset, **own)

    @classmethod
    def shared_by(cls, members: Sequence[Outputs]) -> Outputs:
        """Return what an average of these members would predict."""
        first = members[0]

        def common(name: str, otherwise: Any) -> Any:
            value = getattr(first, name)
            return value if all(getattr(each, name) == value for each in members) else otherwise

        if common("names", None) is None:
            listed = " and ".join(dict.fromkeys(f"({', '.join(each.names)})" for each in members))
            raise SpecError(
                f"The members have different outputs, {listed}, so cannot be combined.", "learner"
            )
        link = common("link", MIXED)
        return attrs.evolve(
            first,
            extras=tuple(dict.fromkeys(name for each in members for name in each.extras)),
            least=min(each.least for each in members),
            statistic=common("statistic", MIXED),
            loss=common("loss", None),
            metric=common("metric", None),
            link=link,
            offset=link != MIXED and all(each.offset or each.shiftable for each in members),
            shiftable=all(each.shiftable for each in members),
            probabilities=all(each.probabilities for each in members),
            decision=first.decision if len({each.decision is None for each in members}) == 1 else MIXED,
        )

    @property
    def of_classes(self) -> bool:
        """Whether the columns are classes."""
        return self.kind == Classes.kind

    @property
    def parameters(self) -> tuple[str, ...]:
        """The columns after the prediction, such as a scale. Classes have none."""
        return () if self.of_classes else self.names[1:]

    @property
    def positive_label(self) -> str | None:
        """The class of interest, as the user wrote it."""
        return None if self.positive is None else self.names[self.positive]

    def plain(self) -> Outputs:
        """Return the task alone, as a further learner would be asked it. Only the range is kept."""
        task = {
            name: getattr(self, name) for name in ("kind", "names", "least", "positive", "positive_is_named")
        }
        return Outputs(**task, shiftable=not self.of_classes)

    def with_positive(self, label: str | None) -> Outputs:
        """Take a label that a part's option names as the class of interest, unless the user named one."""
        if label is None or self.positive_is_named:
            return self
        return attrs.evolve(self, positive=code_among(self.names, label))

    def default_metric(self, *, bounded: bool = False) -> Metric | None:
        """Return the metric that judges these outputs. A `bounded` one forgives a probability of zero."""
        target = Target.of_kind[self.kind]
        names = [target.bounded_metric] if bounded and target.bounded_metric else target.default_metrics
        return self.metric or next(self._allowed(names), None)

    def reported_metrics(self) -> list[Metric]:
        """Return the task's metrics that these outputs allow, and then their own."""
        return [*self._allowed(Target.of_kind[self.kind].metrics), *filter(None, [self.metric])]

    def check_metric(self, metric: Metric) -> None:
        """Raise a `SpecError` if a metric cannot measure these outputs."""
        if self.kind not in metric.kinds:
            raise SpecError(f"The metric `{name_of(metric)}` is not for {self.kind}.")
        if metric.needs_probabilities and not self.probabilities:
            raise SpecError(
                f"The metric `{name_of(metric)}` needs probabilities, which this model does not give."
            )

    def outcome(self, rows: Rows, outputs: Floats, labels: Ints | None = None) -> Outcome:
        """Return what a metric measures. By default, a row's label is its likeliest class."""
        labels = outputs.argmax(axis=1) if labels is None and self.of_classes else labels
        return Outcome(
            rows.target.values, self.in_range(outputs), rows.weights, labels, self.positive, rows.table
        )

    def in_range(self, outputs: Floats) -> Floats:
        """Return the outputs, with no prediction below `least`."""
        if self.least == -math.inf:
            return outputs
        return np.maximum(
            outputs, [self.least, *[-math.inf] * len(self.parameters)] if self.parameters else self.least
        )

    def in_target_units(self, outputs: Floats, table: Table) -> Floats:
        """Return the outputs with any rates made counts."""
        return outputs * table.field("exposure")[:, None] if self.rates else outputs

    def columns(self, outputs: Floats, table: Table, labels: Array | None) -> dict[str, Array]:
        """Return the named columns of a table of predictions, but for any `extras`."""
        if labels is not None:
            chances = zip(self.names, outputs.T, strict=True) if self.probabilities else ()
            return {"prediction": labels, **{f"p_{label}": chance for label, chance in chances}}
        columns = dict(zip(self.names, self.in_target_units(outputs, table).T, strict=True))
        return columns | ({"rate": outputs[:, 0]} if self.rates else {})

    def verify(self) -> None:
        if self.kind not in Target.of_kind or self.positive not in (None, *range(len(self.names))):
            raise ValueError("its description of its outputs is inconsistent")

    def _allowed(self, names: Sequence[str]) -> Iterator[Metric]:
        metrics = (create(Metric, name) for name in names)
        return (each for each in metrics if self.probabilities or not each.needs_probabilities)
