"""A cascade's later stages, trained only on what the earlier ones found hard."""

from collections.abc import Sequence

import attrs
import numpy as np

import ensemblekit as ek
from ensemblekit import Ints
from ensemblekit_plugins.combiners.cascade import Cascade
from ensemblekit_plugins.combiners.held_out import truth_of


@attrs.define(eq=False)
class Remaining(ek.State):
    cascade: Cascade
    rows: Ints
    stage: int = 0


@attrs.frozen
class HardRows(ek.Updater[Remaining]):
    """Fit each stage of a cascade to the rows that the one before, held out, got wrong or was unsure of."""

    kinds = ("classification",)
    combiner = "cascade"
    gives_held_out = True

    def usual_rounds(self, learners: int) -> int:
        return max(learners, 2)

    def check(self, recipe: ek.Recipe) -> None:
        if not isinstance(recipe.combiner, Cascade):
            raise ek.SpecError("`hard_rows` trains the stages of the combiner `cascade`.", "combiner")
        if recipe.combiner.accuracy_loss is not None:
            message = (
                "`hard_rows` must know each threshold before the next stage is trained. Give `confidence`."
            )
            raise ek.SpecError(message, "combiner")

    def start(self, task: ek.Task) -> Remaining:
        assert isinstance(task.recipe.combiner, Cascade)
        return Remaining(task, task.recipe.combiner, np.arange(len(task.job)))

    def plan(self, state: Remaining, round: int) -> Sequence[ek.Job]:
        task, asked = state.task, state.cascade.held_out_folds()
        weights = task.job.weights / task.job.weights[state.rows].mean() if task.job.weighted else None
        folds = asked or (5 if round + 1 < task.recipe.rounds else 0)
        return [task.member_job(round, weights=weights, rows=state.rows, folds=folds)]

    def update(self, state: Remaining, fitted: Sequence[ek.Fitted]) -> ek.Round:
        member, notes = fitted[0], {"training_rows": len(state.rows)}
        if (own := member.held_out) is None:
            return ek.Round((ek.Member(member.model),), notes=notes)
        judged = attrs.evolve(own, rows=state.rows[own.rows])
        sure = own.outputs.max(axis=1) >= state.cascade.given_threshold(state.stage)
        right = own.outputs.argmax(axis=1) == truth_of(member.job)[own.rows]
        # With `time`, the earliest rows cannot be judged, and so stay.
        state.rows, state.stage = np.setdiff1d(state.rows, judged.rows[sure & right]), state.stage + 1
        stop = None
        if state.stage < state.task.recipe.rounds and not _can_train(state.task.job.take(state.rows)):
            stop = f"stage {state.stage} left too few hard rows to train another"
        kept = judged if state.cascade.held_out_folds() else None
        return ek.Round((ek.Member(member.model, held_out=kept),), notes=notes, stop=stop)


def _can_train(rows: ek.Rows) -> bool:
    """Say whether the rows have two classes to tell apart, and can be cut into folds."""
    varied = (truth_of(rows), rows.table.groups, rows.table.times)
    return all(len(np.unique(values)) > 1 for values in varied if values is not None)
