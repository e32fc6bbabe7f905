from collections.abc import Sequence

import attrs
import numpy as np

import ensemblekit as ek


@attrs.define(eq=False)
class Mistakes(ek.State):
    counts: ek.Floats  # for each row, the members that got it wrong


@attrs.frozen(kw_only=True)
class Arcing(ek.Updater[Mistakes]):
    """Breiman's arc-x4: weigh each row by how often it has been wrong, and give all members one vote.

    Options:
        power: A row that was wrong m times weighs 1 + m ** power.
    """

    power: ek.Positive = 4.0
    kinds = ("classification",)
    combiner = "vote"

    def start(self, task: ek.Task) -> Mistakes:
        return Mistakes(task, np.zeros(len(task.job)))

    def plan(self, state: Mistakes, round: int) -> list[ek.Job]:
        weights = state.task.job.weights * (1 + state.counts**self.power)
        return [state.task.member_job(round, weights=weights / weights.mean())]

    def update(self, state: Mistakes, fitted: Sequence[ek.Fitted]) -> ek.Round:
        member, target = fitted[0], state.task.job.target
        assert isinstance(target, ek.Classes)
        wrong = member.outputs().argmax(axis=1) != target.values
        state.counts += wrong
        return ek.Round((ek.Member(member.model),), notes={"error": wrong.mean()})
