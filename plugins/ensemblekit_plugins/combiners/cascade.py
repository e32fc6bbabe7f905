"""The confidence cascade: a row goes from stage to stage until one is sure of it."""

from collections.abc import Callable, Iterator
from typing import Annotated

import attrs
import numpy as np

import ensemblekit as ek
from ensemblekit import Floats, Ints, Mask
from ensemblekit_plugins.checks import require_probabilities
from ensemblekit_plugins.combiners.held_out import Folds, held_out, member_names, truth_of

Ask = Callable[[int, Ints], Floats]  # a stage's outputs for the rows at some positions
_Confidence = Annotated[float, ek.Range(at_least=0, at_most=1)]


def _pass_along(ask: Ask, thresholds: Floats, rows: int) -> Iterator[tuple[Ints, Floats, Mask]]:
    """Yield the rows that reach each stage, its outputs, and which it answers. The last answers all."""
    waiting = np.arange(rows)
    for stage, threshold in enumerate([*thresholds, -np.inf]):
        outputs = ask(stage, waiting)
        sure = outputs.max(axis=1) >= threshold
        yield waiting, outputs, sure
        if not len(waiting := waiting[~sure]):
            return


@attrs.frozen(eq=False)
class Stages(ek.Model):
    stages: tuple[ek.Model, ...]
    thresholds: Floats  # for all stages but the last
    names: tuple[str, ...]
    # For each stage, the shares of the rows that reached it, were right there, were answered, and both.
    shares: Floats
    judged_on: str

    def predict(self, table: ek.Table) -> Floats:
        steps = _pass_along(_asking(self.stages, table), self.thresholds, len(table))
        answers = next(steps)[1].copy()
        for rows, outputs, _ in steps:
            answers[rows] = outputs
        return answers

    def diagnostics(self) -> ek.Tables:
        reached, _, answered, right = self.shares.T
        columns = {
            "stage": self.names,
            "confidence": np.append(self.thresholds, 0.0),
            "share reached": reached,
            "share answered": answered,
            "accuracy": np.divide(right, answered, out=np.full(len(right), np.nan), where=answered > 0),
        }
        return {f"Cascade stages, on {self.judged_on} rows": columns}

    def verify(self) -> None:
        if self.thresholds.shape != (len(self.stages) - 1,) or self.shares.shape != (len(self.stages), 4):
            raise ValueError("a cascade does not have one threshold between each two stages")


def _asking(stages: tuple[ek.Model, ...], table: ek.Table) -> Ask:
    return lambda stage, rows: stages[stage].predict(table if len(rows) == len(table) else table.take(rows))


@attrs.frozen(kw_only=True)
class Cascade(ek.Combiner):
    """Ask the members in order, and stop at the first that is sure (Alpaydin and Kaynak 1998).

    Options:
        confidence: A stage answers a row whose most probable class has at least this probability. One
            number, or one for each stage but the last. By default 0.95.
        accuracy_loss: In place of `confidence`, fit the lowest thresholds that lose at most this much
            held-out accuracy against the last stage alone. 0.005 is half a point.
        folds: The folds that give held-out outputs. By default 5 where those are needed; otherwise none, and
            the stages' shares and accuracies are those of the training rows.
    """

    confidence: _Confidence | tuple[_Confidence, ...] | None = None
    accuracy_loss: Annotated[float, ek.Range(at_least=0, below=1)] | None = None
    folds: Folds | None = None
    kinds = ("classification",)
    passes_on = ("offset",)

    def validate(self) -> None:
        if self.confidence is not None and self.accuracy_loss is not None:
            raise ek.SpecError("Give `confidence` or `accuracy_loss`, not both.", "accuracy_loss")

    def held_out_folds(self) -> int:
        return self.folds or (0 if self.accuracy_loss is None else 5)

    def check(self, recipe: ek.Recipe) -> None:
        require_probabilities(self, recipe.learners[: recipe.rounds - 1])
        if isinstance(self.confidence, tuple) and len(self.confidence) < recipe.rounds - 1:
            message = (
                f"`confidence` needs one number, or one for each of the first {recipe.rounds - 1} stages."
            )
            raise ek.SpecError(message, "combiner")
        if isinstance(self.confidence, tuple) and len(self.confidence) >= max(
            recipe.rounds, len(recipe.learners)
        ):
            raise ek.SpecError("The last stage answers every row, so it takes no `confidence`.", "combiner")

    def given_threshold(self, stage: int) -> float:
        if isinstance(self.confidence, tuple):
            return self.confidence[stage] if stage < len(self.confidence) else 0.0
        return 0.95 if self.confidence is None else self.confidence

    def fit(self, record: ek.Record, task: ek.Task) -> Stages:
        stages, rows = tuple(member.model for member in record.members), task.job
        thresholds = np.array([self.given_threshold(stage) for stage in range(len(stages) - 1)], float)
        ask, judged_on = _asking(stages, rows.table), "training"
        if self.held_out_folds():
            if self.accuracy_loss is not None:
                judged, outputs = held_out(record)
                thresholds = _fit_thresholds(outputs, rows.take(judged), self.accuracy_loss)
            judged, ask = _recalling(record, thresholds)
            rows, judged_on = rows.take(judged), "held-out"
        shares = _tally(ask, thresholds, rows)
        return Stages(stages, thresholds, member_names(task.recipe, len(stages)), shares, judged_on)

    def shorten(self, model: ek.Model, record: ek.Record, recipe: ek.Recipe) -> Stages:
        assert isinstance(model, Stages)
        count = len(record.members)
        shares = model.shares[:count].copy()
        shares[-1, 2:] = shares[-1, :2]
        return Stages(
            model.stages[:count], model.thresholds[: count - 1], model.names[:count], shares, model.judged_on
        )

    def member_weights(self, model: ek.Model, record: ek.Record) -> Floats:
        assert isinstance(model, Stages)
        return model.shares[:, 2]

    def diagnose(self, model: ek.EnsembleModel, rows: ek.Rows) -> ek.Tables:
        own = model.combined
        assert isinstance(own, Stages)
        shares = _tally(_asking(own.stages, rows.table), own.thresholds, rows)
        return attrs.evolve(own, shares=shares, judged_on="these").diagnostics()


def _tally(ask: Ask, thresholds: Floats, rows: ek.Rows) -> Floats:
    shares, truth = np.zeros((len(thresholds) + 1, 4)), truth_of(rows)
    for stage, (reached, answers, sure) in enumerate(_pass_along(ask, thresholds, len(rows))):
        right, weights = answers.argmax(axis=1) == truth[reached], rows.weights[reached]
        shares[stage] = [weights[among].sum() for among in (slice(None), right, sure, right & sure)]
    shares /= shares[0, 0] or 1
    return shares


def _recalling(record: ek.Record, thresholds: Floats) -> tuple[Ints, Ask]:
    """Return the rows that have held-out outputs at every stage that they reach, and a way to get those."""
    known = [member.held_out for member in record.members if member.held_out is not None]
    judged = waiting = known[0].rows
    for each, threshold in zip(known, [*thresholds, -np.inf], strict=True):
        covered = np.isin(waiting, each.rows)
        judged, waiting = np.setdiff1d(judged, waiting[~covered]), waiting[covered]
        waiting = waiting[each.outputs[np.searchsorted(each.rows, waiting)].max(axis=1) < threshold]
    return judged, lambda stage, rows: known[stage].outputs[np.searchsorted(known[stage].rows, judged[rows])]


def _fit_thresholds(outputs: list[Floats], rows: ek.Rows, allowed: float) -> Floats:
    """Let each stage in turn answer all that it can within its part of the allowed loss of accuracy."""
    truth, weights = truth_of(rows), rows.weights / rows.weights.sum()
    last_is_right = outputs[-1].argmax(axis=1) == truth
    thresholds, waiting, lost = np.full(len(outputs) - 1, np.inf), np.arange(len(rows)), 0.0
    for stage, own in enumerate(outputs[:-1]):
        costs = weights * (last_is_right.astype(float) - (own.argmax(axis=1) == truth))
        doubts, level = np.unique(-own[waiting].max(axis=1), return_inverse=True)
        losses = lost + np.cumsum(np.bincount(level, costs[waiting]))
        if len(affordable := np.flatnonzero(losses <= allowed * (stage + 1) / len(thresholds) + 1e-12)):
            thresholds[stage], lost = -doubts[affordable[-1]], losses[affordable[-1]]
            waiting = waiting[level > affordable[-1]]
    return thresholds
