"""Training a rejection cascade. Each round is one stage:

1. it is fitted to all the positives, and to the negatives that the earlier stages let through;
2. after each of its own rounds, its threshold is lowered until enough held-out positives pass;
3. it stops growing as soon as few enough held-out negatives pass too.
"""

from collections.abc import Sequence

import attrs
import numpy as np

import ensemblekit as ek
from ensemblekit import Floats, Ints
from ensemblekit_plugins.checks import require_probabilities
from ensemblekit_plugins.combiners.held_out import truth_of
from ensemblekit_plugins.combiners.rejection import Rejection, Sieve, balanced
from ensemblekit_plugins.numeric.calibration import evidence_of, fit_sigmoid, floor_of
from ensemblekit_plugins.numeric.classes import named_positive


@attrs.frozen(eq=False)
class Goal:
    """A stage's targets, on the held-out rows that reach it. As a callback, it stops the stage's growth."""

    rows: ek.Rows
    positive: int
    recall: float
    false_positives: float

    def __call__(self, progress: ek.Progress) -> str | None:
        if progress.validation is None or self.measure(progress.validation)[2] > self.false_positives:
            return None
        return "the stage met its targets"

    def measure(self, outputs: Floats) -> tuple[float, float, float]:
        """Return the threshold that meets the recall, and the shares of positives and negatives passed."""
        chances, wanted = outputs[:, self.positive], truth_of(self.rows) == self.positive
        order = np.flatnonzero(wanted)[np.argsort(-chances[wanted])]
        found = np.cumsum(self.rows.weights[order])
        last = chances[order[np.searchsorted(found, self.recall * found[-1] * (1 - 1e-12))]]
        recall, false = (
            np.average(chances[own] >= last, weights=self.rows.weights[own]) for own in (wanted, ~wanted)
        )
        # Halfway down to the next row, the same held-out rows pass, and new positives have some room.
        below = chances[chances < last].max(initial=0.0)
        return float(max((last + below) / 2, min(np.nextafter(below, 1), last))), float(recall), float(false)


@attrs.define(eq=False)
class Survivors(ek.State):
    positive: int
    training: Ints
    held_out: Ints
    stages: int = 0
    overall: Floats = attrs.Factory(lambda: np.ones(2))  # the recall and false positives of all the stages


@attrs.frozen(kw_only=True)
class ViolaJones(ek.Updater[Survivors]):
    """Grow each stage of a rejection cascade until it meets its targets on held-out rows.

    Options:
        recall: The least share of the positives that reach a stage which it must pass.
        false_positives: The greatest share of the negatives that reach a stage which it may pass.
        positive: The label to be found. By default the data's `positive`, if given, or else the rarer.
        share: The share of the rows that is held out to set the thresholds.
    """

    recall: ek.Share = 0.99
    false_positives: ek.Probability = 0.5
    positive: str | None = None
    share: ek.Probability = 0.3
    kinds = ("classification",)
    combiner = "rejection"

    def usual_rounds(self, learners: int) -> int:
        return max(learners, 10)

    def check(self, recipe: ek.Recipe) -> None:
        if not isinstance(recipe.combiner, Rejection):
            raise ek.SpecError("`viola_jones` trains the stages of the combiner `rejection`.", "combiner")
        require_probabilities(self, recipe.learners)

    def describe(self, outputs: ek.Outputs) -> ek.Outputs:
        return outputs.with_positive(self.positive)

    def start(self, task: ek.Task) -> Survivors:
        job, target = task.job, task.job.target
        assert isinstance(target, ek.Classes)
        if target.outputs != 2:
            raise ek.DataError(f"A rejection cascade takes two classes, but there are {target.outputs}.")
        totals = np.bincount(target.values, job.weights, 2)
        positive = named_positive(self.positive, target, int(totals[1] <= totals[0]))
        sides = ek.hold_out(job, self.share, ek.derive_seed(job.seed, -1))
        for rows in sides:
            if len(absent := np.setdiff1d([0, 1], target.values[rows])):
                raise ek.DataError(
                    f"There are too few rows of the class `{target.labels[absent[0]]}` both to train a stage "
                    "and to hold some out for its threshold."
                )
        return Survivors(task, positive, *sides)

    def plan(self, state: Survivors, round: int) -> Sequence[ek.Job]:
        job, goal = state.task.member_job(round, rows=state.training), self._goal(state)
        return [attrs.evolve(balanced(job), validation=goal.rows, callbacks=(goal,))]

    def update(self, state: Survivors, fitted: Sequence[ek.Fitted]) -> ek.Round:
        model, goal = fitted[0].model, self._goal(state)
        outputs = model.predict(goal.rows.table)
        threshold, recall, false = goal.measure(outputs)
        if false > self.false_positives and state.stages:
            return ek.Round(
                stop=f"{self._missed(state.stages + 1, false)}, so only those before it were kept"
            )

        passed, y, weights = outputs[:, state.positive] >= threshold, truth_of(goal.rows), goal.rows.weights
        lost = (weights[~passed & (y == state.positive)].sum() + 0.5) / (weights[~passed].sum() + 1)
        floor = floor_of(outputs)
        curve = fit_sigmoid(evidence_of(outputs[passed], floor), y[passed], weights[passed])
        overall = (state.overall * [recall, false]).tolist()
        measured = {"size": float(len(model.record.rounds) if isinstance(model, ek.EnsembleModel) else 1)}
        measured |= {"recall": recall, "false_positives": false}
        measured |= {"overall_recall": overall[0], "overall_false_positives": overall[1]}
        return self._add(state, Sieve(model, state.positive, threshold, measured, float(lost), curve, floor))

    def replay(self, state: Survivors, round: int, members: Sequence[ek.Member]) -> ek.Round:
        assert isinstance(members[0].model, Sieve)
        return self._add(state, members[0].model)

    def _add(self, state: Survivors, stage: Sieve) -> ek.Round:
        table, negative = state.task.job.table, truth_of(state.task.job) != state.positive
        training, held_out, false = state.training, state.held_out, stage.measured["false_positives"]
        state.training = training[stage.passes(stage.predict(table.take(training))) | ~negative[training]]
        state.held_out = held_out[stage.passes(stage.predict(table.take(held_out)))]
        state.stages, state.overall = state.stages + 1, state.overall * [stage.measured["recall"], false]
        stop = None
        if false > self.false_positives:
            stop = f"{self._missed(1, false)}, and was kept only because a cascade needs one"
        elif not (negative[state.training].any() and negative[state.held_out].any()):
            stop = f"the negatives ran out after stage {state.stages}, and the finished stages were kept"
        return ek.Round((ek.Member(stage),), notes=stage.measured, stop=stop)

    def _goal(self, state: Survivors) -> Goal:
        return Goal(state.task.job.take(state.held_out), state.positive, self.recall, self.false_positives)

    def _missed(self, stage: int, false: float) -> str:
        return f"stage {stage} missed its target by passing {false:.1%} of the negatives"
