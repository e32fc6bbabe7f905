"""Where the label changes from one class to another. Probabilities are left as they are."""

from collections.abc import Callable

import attrs
import numpy as np

import ensemblekit as ek
from ensemblekit import Floats, Ints
from ensemblekit_plugins.checks import check_metric, require_probabilities
from ensemblekit_plugins.combiners.held_out import cost_of, held_out, truth_of
from ensemblekit_plugins.combiners.over_one import Around, OverOne
from ensemblekit_plugins.numeric.classes import named_positive

_TRIALS = 48  # cuts tried at once, before looking closer around the best
_TINY = 1e-100  # lets a factor outweigh a probability of zero


@attrs.frozen(eq=False)
class Decision(Around):
    """Chooses the class with the greatest probability over its threshold."""

    thresholds: Floats  # one for each class; they add up to one
    labels: tuple[str, ...]

    def decide(self, outputs: Floats) -> Ints:
        ratios = (outputs + _TINY) / self.thresholds
        codes: Ints = ratios.argmax(axis=1)
        return codes

    def decision_weights(self) -> Floats:
        return 1 / self.thresholds

    def diagnostics(self) -> ek.Tables:
        table = {"class": self.labels, "threshold": self.thresholds}
        return {**self.model.diagnostics(), "Decision thresholds": table}

    def verify(self) -> None:
        if self.thresholds.shape != (len(self.labels),) or not (self.thresholds > 0).all():
            raise ValueError("a decision does not have one positive threshold for each class")


@attrs.frozen(kw_only=True)
class Threshold(OverOne):
    """Choose one learner's labels by thresholds: given, or fitted to a metric or to the costs of errors.

    Options:
        metric: A metric of labels, to be made best on held-out rows. By default, `balanced_accuracy`.
        costs: For each label, the cost of getting a row of that class wrong. A label left out costs one.
        at: With two classes, choose `positive` where its probability is above this. Nothing is fitted.
        positive: The label that `at` is about. By default the data's `positive`, if that is given, or else
            the second.
    """

    metric: ek.Metric | None = None
    costs: dict[str, ek.Positive] | None = None
    at: ek.Probability | None = None
    positive: str | None = None
    kinds = ("classification",)

    def validate(self) -> None:
        if sum(each is not None for each in (self.metric, self.costs, self.at)) > 1:
            raise ek.SpecError("Give only one of `metric`, `costs` and `at`.")
        if self.positive is not None and self.at is None:
            raise ek.SpecError("`positive` goes with `at`.", "positive")
        if self.metric is not None and not _reads_labels(self.metric):
            raise ek.SpecError(f"No threshold changes `{ek.name_of(self.metric)}`. Try `f1`.", "metric")

    def held_out_folds(self) -> int:
        return self.folds if self.at is None else 0

    def check(self, recipe: ek.Recipe) -> None:
        super().check(recipe)
        require_probabilities(self, recipe.learners)
        if self.metric is not None:
            check_metric(self.metric, recipe)

    def describe(self, members: ek.Outputs, recipe: ek.Recipe) -> ek.Outputs:
        return attrs.evolve(super().describe(members, recipe), decision="`threshold`").with_positive(
            self.positive
        )

    def fit(self, record: ek.Record, task: ek.Task) -> Decision:
        model = record.members[0].model
        if self.at is not None:
            return self.around(model, np.empty((0, record.outputs)), task.job, task.outputs)
        judged, (outputs,) = held_out(record)
        return self.around(model, outputs, task.job.take(judged), task.outputs)

    def around(self, model: ek.Model, outputs: Floats, rows: ek.Rows, described: ek.Outputs) -> Decision:
        """Return the model with thresholds that suit its held-out `outputs` for these rows."""
        target = rows.target
        assert isinstance(target, ek.Classes)
        if self.at is not None:
            if target.outputs != 2:
                raise ek.DataError(f"`at` takes two classes, but there are {target.outputs}. Give `costs`.")
            positive = named_positive(self.positive, target, 1)
            return Decision(model, np.where(np.arange(2) == positive, self.at, 1 - self.at), target.labels)
        costs = np.ones(target.outputs)
        for label, each in (self.costs or {}).items():
            costs[target.code_of(label)] = each
        stakes = rows.weights * costs[target.values]
        by_metric = cost_of(self.metric or ek.create(ek.Metric, "balanced_accuracy"), rows, described)

        def cost(labels: Ints) -> float:
            return (
                by_metric(outputs, labels) if self.costs is None else stakes[labels != truth_of(rows)].sum()
            )

        # The search starts where calibrated probabilities would put the thresholds.
        lifts = _search(np.log(outputs + _TINY), np.log(costs), cost)
        thresholds = np.exp(lifts.min() - lifts).clip(1e-200)
        return Decision(model, thresholds / thresholds.sum(), target.labels)


def _reads_labels(metric: ek.Metric) -> bool:
    """Say whether a metric of classes tells right labels from wrong ones, given the same probabilities."""
    if "classification" not in metric.kinds:
        return True  # refused later, for that reason
    truth, outputs = np.array([0, 1]), np.full((2, 2), 0.5)
    right, wrong = (
        metric.measure(ek.Outcome(truth, outputs, np.ones(2), each)) for each in (truth, 1 - truth)
    )
    return right != wrong


def _search(logs: Floats, lifts: Floats, cost: Callable[[Ints], float]) -> Floats:
    """Move what is added to one class's log-probability at a time, for as long as that lowers the cost."""
    classes, best = logs.shape[1], cost((logs + lifts).argmax(axis=1))
    for code in [1] if classes == 2 else [*range(classes)] * 2:
        others = np.where(np.arange(classes) == code, -np.inf, logs + lifts)
        rival, needed = others.argmax(axis=1), others.max(axis=1) - logs[:, code]
        levels = np.unique(needed.round(9))
        cuts = np.concatenate([levels[:1] - 1, (levels[1:] + levels[:-1]) / 2, levels[-1:] + 1])
        while True:
            # Evenly by rank and by value, since a rare class has few ranks but a long stretch of values.
            by_value = np.searchsorted(cuts, np.linspace(cuts[0], cuts[-1], _TRIALS)).clip(max=len(cuts) - 1)
            tried = np.union1d(by_value, np.linspace(0, len(cuts) - 1, 2 * _TRIALS).round().astype(int))
            costs = [cost(np.where(needed < cut, code, rival)) for cut in cuts[tried]]
            at = int(np.lexsort((np.abs(cuts[tried] - lifts[code]), costs))[0])
            if costs[at] < best:
                best, lifts[code] = costs[at], cuts[tried[at]]
            if len(tried) == len(cuts):
                break
            cuts = cuts[tried[max(at - 1, 0)] : tried[min(at + 1, len(tried) - 1)] + 1]
    return lifts
