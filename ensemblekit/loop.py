"""The one loop that every ensemble method runs on."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import attrs

from ensemblekit.arrays import Floats
from ensemblekit.blame import blame_parts
from ensemblekit.ensemble_model import ClassBalance, EnsembleModel
from ensemblekit.executor import run_jobs
from ensemblekit.job import Fitted
from ensemblekit.monitor import EarlyStopping, Monitor
from ensemblekit.parts.learner import Model
from ensemblekit.parts.recipe import Task
from ensemblekit.parts.record import Record, Round
from ensemblekit.parts.updater import State, Updater
from ensemblekit.threads import raise_if_cancelled
from ensemblekit.training import train
from ensemblekit.wrappers import Encoded


def run(
    task: Task, stopping: EarlyStopping | None, balance: ClassBalance, verdicts: Iterable[Round] | None = None
) -> EnsembleModel:
    """Fit an ensemble. With `stopping`, the task's job must have validation rows.

    `verdicts` are the rounds, if they are fitted where the rows are, as on the partitions of a large table.
    """
    recipe, rounds = task.recipe, list[Round]()
    task = Task(recipe, attrs.evolve(task.job, weights=balance.weights(task.job)))
    with blame_parts(lambda: len(rounds) + 1):
        state = recipe.updater.start(task)
        balance = ClassBalance(_product(balance.tilt, state.tilt), _product(balance.favour, state.favour))
        opening = Record(task.job.target.outputs, state.start)
        monitor = Monitor(task, opening, stopping, balance)

        def combine() -> Model:
            return recipe.combiner.fit(attrs.evolve(opening, rounds=tuple(rounds)), task)

        def finish(reason: str) -> EnsembleModel:
            record = attrs.evolve(opening, rounds=tuple(map(_without_held_out, rounds)))
            combined = combine()
            return EnsembleModel(
                recipe,
                record,
                combined,
                balance.inheriting(record, combined),
                monitor.columns(),
                reason,
                len(task.job),
            )

        def snapshot() -> Model:
            model: Model = finish("saved while still training")
            for encoder in task.job.encoders:
                model = Encoded(encoder, model)
            return model

        reason = None
        for verdict in _rounds(recipe.updater, state) if verdicts is None else verdicts:
            if verdict.members:
                rounds.append(verdict)
                reason = monitor.observe(rounds, combine, snapshot)
                if not recipe.combiner.held_out_folds():
                    rounds[-1] = _without_held_out(verdict)
            if reason := verdict.stop or reason or (None if verdict.members else "a round gave no member"):
                break
            raise_if_cancelled()

        reason = reason or (
            f"all {recipe.rounds} rounds were run" if recipe.rounds > 1 else "its one round was run"
        )
        if stopping and monitor.best_round < len(rounds):
            del rounds[monitor.best_round :]
            return finish(f"{reason}; round {monitor.best_round} was the best")
        return attrs.evolve(finish(reason), out_of_bag=monitor.out_of_bag())


def _rounds(updater: Updater[Any], state: State) -> Iterator[Round]:
    """Yield each round's verdict: first those of the model being continued, then new ones."""
    task, earlier = state.task, state.task.job.resume
    # Early stopping may fit twice, first without its held-out rows. Only the same fit can be continued.
    done = 0
    if isinstance(earlier, EnsembleModel) and earlier.rows == len(task.job):
        for done, each in enumerate(earlier.record.rounds[: task.recipe.rounds], start=1):
            verdict = updater.replay(state, done - 1, each.members)
            yield attrs.evolve(verdict, notes={**earlier.notes(done - 1), **(verdict.notes or {})})
    remaining = range(done, task.recipe.rounds)
    run_all = partial(run_jobs, table=task.job.table) if updater.independent else map
    for fitted in run_all(partial(_fit_round, updater, state), remaining):
        verdict = updater.update(state, fitted)
        del fitted  # free its rows before the next round allocates its own
        yield verdict


def _fit_round(updater: Updater[Any], state: State, index: int) -> Sequence[Fitted]:
    return list(run_jobs(train, updater.plan(state, index), state.task.job.table))


def _without_held_out(verdict: Round) -> Round:
    if all(member.held_out is None for member in verdict.members):
        return verdict
    return attrs.evolve(verdict, members=tuple(attrs.evolve(each, held_out=None) for each in verdict.members))


def _product(first: Floats | None, second: Floats | None) -> Floats | None:
    return second if first is None else first if second is None else first * second
