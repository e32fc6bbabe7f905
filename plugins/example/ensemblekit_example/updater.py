from collections.abc import Sequence

import attrs

import ensemblekit as ek


@attrs.define(eq=False)
class Mistakes(ek.State):
    counts: ek.Ints | int = 0  # for each row, the members that got it wrong


class Arcing(ek.Updater[Mistakes]):
    """Breiman's arc-x4: a row that was wrong m times weighs 1 + m ** 4, and each member has one vote."""

    kinds = ("classification",)
    combiner = "vote"

    def start(self, task: ek.Task) -> Mistakes:
        return Mistakes(task)

    def plan(self, state: Mistakes, round: int) -> list[ek.Job]:
        weights = state.task.job.weights * (1 + state.counts**4.0)
        return [state.task.member_job(round, weights=weights / weights.mean())]

    def update(self, state: Mistakes, fitted: Sequence[ek.Fitted]) -> ek.Round:
        member, target = fitted[0], state.task.job.target
        assert isinstance(target, ek.Classes)
        wrong = member.outputs().argmax(axis=1) != target.values
        state.counts += wrong
        return ek.Round((ek.Member(member.model),), notes={"error": wrong.mean()})
