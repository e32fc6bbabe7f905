"""Early stopping without validation rows: find the rounds on held-out rows, then fit them on all the rows."""

import math
from collections.abc import Sequence
from contextlib import closing
from functools import partial

import attrs
import numpy as np

from ensemblekit.base.threads import raise_if_cancelled
from ensemblekit.engine.ensemble_model import ClassBalance, EnsembleModel
from ensemblekit.engine.executor import run_here
from ensemblekit.engine.folds import hold_outs
from ensemblekit.engine.loop import OUT_OF_TIME, Loop
from ensemblekit.engine.monitor import EarlyStopping
from ensemblekit.parts.job import HOLD_OUT, Job, derive_seed
from ensemblekit.parts.recipe import Task

_FEWEST_HELD_OUT = 8
_ENOUGH_HELD_OUT = 2000  # rows; a smaller table holds out further shares, each from a fit of its own
_MOST_SHARES = 6


def stop_early(task: Task, stopping: EarlyStopping, balance: ClassBalance) -> EnsembleModel:
    recipe, job = task.recipe, task.job

    def on_all_rows(rounds: int, ahead: EnsembleModel | None = None) -> Loop:
        return Loop(Task(attrs.evolve(recipe, rounds=rounds), job), balance, ahead=ahead)

    if len(job) * stopping.share < _FEWEST_HELD_OUT:
        learners = len(recipe.learners)
        model = on_all_rows(min(recipe.rounds, max(recipe.updater.usual_rounds(learners), learners))).run()
        return attrs.evolve(model, stop_reason=f"{model.stop_reason}; the rows were too few to hold any out")

    # A model of the future needs the latest rows, so the second fit must have its share of the time.
    first, *others = _trials(job.with_share_of_time(1 if job.table.times is None else 0.4), stopping)
    with closing(_Peers(Task(recipe, first), others, stopping, balance)) as peers:
        trial = Loop(Task(recipe, first), balance, stopping, peers=peers if others else None)
        found = attrs.evolve(trial.run(), out_of_bag=None)
    reason, best = found.stop_reason, max(1, len(found.record.rounds))
    if stopping.refit and not trial.was_stopped and not job.is_late():
        model = (refit := on_all_rows(best, found)).run()
        is_whole = len(model.record.rounds) == best
        if is_whole or not (refit.was_stopped or model.stop_reason == OUT_OF_TIME.stop):
            reason += f"; then {best} rounds were fitted on all the rows"
            return attrs.evolve(model, history=found.history, stop_reason=reason) if is_whole else model
        reason += f"; then, while they were being fitted on all the rows, {model.stop_reason}"
    return attrs.evolve(found, stop_reason=f"{reason}; the model has {len(first):,} of the {len(job):,} rows")


def _trials(job: Job, stopping: EarlyStopping) -> list[Job]:
    # Far ahead of the rows fitted, the level has moved by luck, and the fewest rounds often look best.
    share = (
        stopping.share if job.table.times is None else max(stopping.share / 3, _FEWEST_HELD_OUT / len(job))
    )
    count = min(math.ceil(_ENOUGH_HELD_OUT / (share * len(job))), _MOST_SHARES)
    splits = hold_outs(job, share, derive_seed(job.seed, HOLD_OUT), count)
    return [attrs.evolve(job.take(inside), validation=job.take(outside)) for inside, outside in splits]


class _Peers:
    """The trial on the other shares. Each runs ahead as far as it is sure to be needed."""

    def __init__(
        self, task: Task, jobs: Sequence[Job], stopping: EarlyStopping, balance: ClassBalance
    ) -> None:
        self._table = task.job.table
        endless = attrs.evolve(stopping, patience=task.recipe.rounds)
        jobs = [  # under a deadline, most of the time goes to the trial whose model may be kept
            attrs.evolve(
                job, seed=derive_seed(job.seed, HOLD_OUT, k), callbacks=(), resume=None
            ).with_share_of_time(0.25)
            for k, job in enumerate(jobs)
        ]
        self._curves = [(Loop(Task(task.recipe, job), balance, endless), list[float]()) for job in jobs]
        self._sizes = [len(job.validation or ()) for job in jobs]

    def pooled(self, score: float, rows: int, round: int, at_least: int) -> float:
        if behind := [each for each in self._curves if len(each[1]) < round and each[0].reason is None]:
            for _ in run_here(partial(_extend, max(round, at_least)), behind, self._table):
                pass
        # A fit that has ended stays at its last score, and one that its rows leave undefined has no say.
        scores = [
            score,
            *(curve[min(round, len(curve)) - 1] if curve else np.nan for _, curve in self._curves),
        ]
        known = [
            (each, size) for each, size in zip(scores, [rows, *self._sizes], strict=True) if each == each
        ]
        return sum(each * size for each, size in known) / sum(size for _, size in known) if known else score

    def close(self) -> None:
        for loop, _ in self._curves:
            loop.close()


def _extend(rounds: int, peer: tuple[Loop, list[float]]) -> None:
    loop, curve = peer
    while len(curve) < rounds and loop.reason is None:
        loop.step()
        curve += [loop.monitor.score] * (len(loop.rounds) - len(curve))
        raise_if_cancelled()
