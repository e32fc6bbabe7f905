"""The one loop that every ensemble method runs on."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import chain
from typing import Any

import attrs

from ensemblekit.base.arrays import Floats
from ensemblekit.base.threads import raise_if_cancelled
from ensemblekit.engine.ensemble_model import ClassBalance, EnsembleModel, cautions_of
from ensemblekit.engine.executor import run_jobs
from ensemblekit.engine.monitor import EarlyStopping, Monitor, Peers
from ensemblekit.engine.training import complete, train, train_in_time
from ensemblekit.parts.error_attribution import attributing_errors
from ensemblekit.parts.job import Fitted
from ensemblekit.parts.model import Model
from ensemblekit.parts.progress import Progress
from ensemblekit.parts.recipe import Task
from ensemblekit.parts.record import Member, Record, Round
from ensemblekit.parts.updater import Replaying, State, Updater

OUT_OF_TIME = Round(stop="the time limit was reached")


class Loop:
    """One ensemble being fitted. With `stopping`, the task's job must have validation rows.

    `results` are the rounds, if they are fitted where the rows are, as on the partitions of a large table.
    `ahead` is a model that this fit is to catch up with, and that a checkpoint keeps until it has.
    """

    def __init__(
        self,
        task: Task,
        balance: ClassBalance,
        stopping: EarlyStopping | None = None,
        *,
        peers: Peers | None = None,
        results: Iterable[Round] | None = None,
        ahead: Model | None = None,
    ) -> None:
        job = (
            task.job if task.job.validation is None else task.job.tamed()
        )  # or one row would pick the rounds
        self.task = Task(task.recipe, attrs.evolve(job, weights=balance.weights(job)))
        self.rounds, self.ahead = list[Round](), ahead or job.resume
        self.reason: str | None = None  # why there are no more rounds
        self.was_stopped = False  # by a callback
        with self._attributing():
            state = task.recipe.updater.start(self.task)
            factors = balance.sampling_prior, balance.decision_weights
            self.balance = ClassBalance(*(_product(each, state.sampling_prior) for each in factors))
            has_offset = job.target.has_offset and task.recipe.loss is not None
            self.opening = Record(len(self.task.outputs.names), state.start, offset=has_offset)
            self.monitor = Monitor(self.task, self.opening, stopping, self.balance, peers)
        self._results = _rounds(task.recipe.updater, state, results)

    def run(self) -> EnsembleModel:
        """Fit all the rounds, and return the model of the best."""
        with closing(self), self._attributing():
            while self.step():
                raise_if_cancelled()
            if self.monitor.stopping and (best := self.monitor.best_round) < len(self.rounds):
                del self.rounds[best:]
                return self._model(f"{self.reason}; round {best} was the best")
            return attrs.evolve(self._model(self.reason or ""), out_of_bag=self.monitor.out_of_bag())

    def step(self) -> bool:
        """Fit one more round, and say whether another may follow."""
        recipe = self.task.recipe
        if (result := next(self._results, None)) is None:
            run = f"all {recipe.rounds} rounds were run" if recipe.rounds > 1 else "its one round was run"
            self.reason = OUT_OF_TIME.stop if self.task.job.is_late() else run
        elif not result.members:
            self.reason = result.stop or "a round gave no member"
        else:
            self.rounds.append(result)
            asked = self._call_back(self.monitor.observe(self.rounds, self._combined))
            self.reason = result.stop or asked or self.monitor.reason_to_stop()
            if not recipe.combiner.held_out_folds():
                self.rounds[-1] = _without_held_out(result)
        return self.reason is None

    def close(self) -> None:
        """Abandon any rounds that other threads have begun."""
        self._results.close()

    def _call_back(self, validation: Floats | None) -> str | None:
        for callback in self.task.job.callbacks:
            ahead, done = self.ahead, len(self.rounds)
            is_behind = isinstance(ahead, EnsembleModel) and done < len(ahead.record.rounds)
            best = partial(self._snapshot, ahead if is_behind else None)
            notes = self.monitor.history[-1]
            if reason := callback(
                Progress(done, self.task.recipe.rounds, notes, self._snapshot, validation, best)
            ):
                self.was_stopped = True
                return reason if isinstance(reason, str) else "a callback asked to stop"
        return None

    def _combined(self) -> Model:
        return self.task.recipe.combiner.fit(attrs.evolve(self.opening, rounds=tuple(self.rounds)), self.task)

    def _model(self, reason: str) -> EnsembleModel:
        record = attrs.evolve(self.opening, rounds=tuple(map(_without_held_out, self.rounds)))
        combined, members = self._combined(), [member.model for member in record.members]
        return EnsembleModel(
            self.task.recipe,
            record,
            combined,
            self.balance.inheriting(record, combined),
            self.monitor.columns(),
            reason,
            len(self.task.job),
            cautions=(
                *self.monitor.cautions(len(self.rounds)),
                *next(filter(None, map(cautions_of, members)), ())[:1],
            ),
        )

    def _snapshot(self, model: Model | None = None) -> Model:
        model = model or self._model("saved while still training")
        for wrap in self.task.job.wrappers:
            model = wrap(model)
        return model

    def _attributing(self) -> Any:
        return attributing_errors(lambda: len(self.rounds) + 1)


def _rounds(
    updater: Updater[Any], state: State, given: Iterable[Round] | None
) -> Generator[Round, None, None]:
    """Yield each round's result: first those of the model being continued, then new ones."""
    if given is not None:
        yield from given
        return
    task, earlier = state.task, state.task.job.resume
    # Early stopping may fit twice, first without its held-out rows. Only the same fit can be continued.
    done = 0
    if isinstance(earlier, EnsembleModel) and earlier.rows == len(task.job):
        for done, each in enumerate(earlier.record.rounds[: task.recipe.rounds], start=1):
            result = _replay(updater, state, done - 1, each.members)
            yield attrs.evolve(result, notes={**earlier.notes(done - 1), **(result.notes or {})})
    for fitted in _fit_rounds(updater, state, range(done, task.recipe.rounds)):
        result = OUT_OF_TIME if fitted is None else updater.update(state, fitted)
        del fitted  # free its rows before the next round allocates its own
        yield result


def _replay(updater: Updater[Any], state: State, index: int, members: Sequence[Member]) -> Round:
    if isinstance(updater, Replaying):
        return updater.replay(state, index, members)
    pairs = zip(updater.plan(state, index), members, strict=True)
    return updater.update(state, [complete(Fitted(job, each.model)) for job, each in pairs])


def _fit_rounds(updater: Updater[Any], state: State, indices: range) -> Iterator[Sequence[Fitted] | None]:
    fit, job = partial(fit_round, updater, state), state.task.job
    if not updater.independent:
        return map(fit, indices)
    alone = job.deadline is not None  # the first round may be all that there is time for
    return chain(map(fit, indices[:alone]), run_jobs(fit, indices[alone:], job.table))


def fit_round(updater: Updater[Any], state: State, index: int) -> Sequence[Fitted] | None:
    """Return None if the deadline came first. Only in the first round may it cut a member short."""
    job = state.task.job
    if not index or job.deadline is None:
        return list(run_jobs(train, updater.plan(state, index), job.table))
    fitted = [None] if job.is_late() else list(run_jobs(train_in_time, updater.plan(state, index), job.table))
    return None if None in fitted else [each for each in fitted if each is not None]


def _without_held_out(result: Round) -> Round:
    if all(member.held_out is None for member in result.members):
        return result
    return attrs.evolve(result, members=tuple(attrs.evolve(each, held_out=None) for each in result.members))


def _product(first: Floats | None, second: Floats | None) -> Floats | None:
    return second if first is None else first if second is None else first * second
