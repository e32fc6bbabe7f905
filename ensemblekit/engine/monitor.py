"""Watches the loop: the history, validation and out-of-bag scores, and when to stop."""

import math
from collections.abc import Callable
from functools import partial
from typing import Protocol

import attrs
import numpy as np

from ensemblekit.base.arrays import Floats
from ensemblekit.base.errors import SpecError
from ensemblekit.engine.ensemble_model import ClassBalance
from ensemblekit.engine.running import RunningOutputs, new_accumulator
from ensemblekit.parts.combiner import Accumulator
from ensemblekit.parts.loss import Objective, flat
from ensemblekit.parts.metric import Metric
from ensemblekit.parts.model import Model
from ensemblekit.parts.part import Count, Part, Probability
from ensemblekit.parts.pointwise import Loss
from ensemblekit.parts.recipe import Task
from ensemblekit.parts.record import Record, Round
from ensemblekit.parts.registry import create, name_of
from ensemblekit.table.rows import Rows

# A gain must exceed this share of the first round's score, and what this much of one row adds to it.
_LEAST_GAIN, _LEAST_ROWS = 1e-4, 0.15


@attrs.frozen(kw_only=True)
class EarlyStopping(Part):
    """Stop once held-out rows no longer gain, and keep the best round.

    Options:
        patience: Rounds without a new best before stopping.
        metric: What to watch. By default the loss; for AdaBoost, accuracy; with no loss, the members' own
            metric, or else Brier score or RMSE.
        share: The share of the rows to hold out when no validation data is given.
        refit: After holding rows out, fit again on all the rows for the best number of rounds.
    """

    patience: Count = 30
    metric: Metric | None = None
    share: Probability = 0.15
    refit: bool = True


class Peers(Protocol):
    """The same fit on other splits of the rows."""

    def pooled(self, score: float, rows: int, round: int, at_least: int) -> float:
        """Return the mean of this score and theirs after a round. They will be asked up to `at_least`."""


class Monitor:
    def __init__(
        self,
        task: Task,
        opening: Record,
        stopping: EarlyStopping | None,
        balance: ClassBalance,
        peers: Peers | None = None,
    ) -> None:
        recipe, validation = task.recipe, task.job.validation and task.job.validation.tamed()
        self.validation, self.peers = validation, peers
        self.task, self.opening, self.stopping, self.balance = task, opening, stopping, balance
        self.history: list[dict[str, float]] = []
        self.best_round, self.best, self.least_gain = 0, math.inf, 0.0
        self.score = math.nan  # on the validation rows, after the latest round
        self.metric = (stopping and stopping.metric) or self._default_metric()
        self.metric_name = name_of(self.metric) if self.metric else "loss"
        self.running = RunningOutputs(recipe, opening, validation.table) if validation else None
        self.objective: Objective | None = None
        if validation and recipe.loss and not self.metric:
            self.objective = recipe.loss.bind(attrs.evolve(validation, weights=balance.weights(validation)))
        self.bagged: Accumulator | None = None
        self.times_left_out = np.zeros(0, np.intp)

    def observe(self, rounds: list[Round], combine: Callable[[], Model]) -> Floats | None:
        """Take in the last of `rounds`. Return the validation rows' outputs, if a callback needs them."""
        notes = {"round": len(rounds), **(rounds[-1].notes or {})}
        self.history.append(notes)
        if not self.task.recipe.combiner.held_out_folds():
            self._score_out_of_bag(rounds[-1], notes)
        if self.validation is None:
            return None
        outputs, score = self._validate(self.validation, rounds[-1], combine)
        if self.peers and self.stopping:
            at_least = max(self.best_round, 1) + self.stopping.patience
            score = self.peers.pooled(score, len(self.validation), len(rounds), at_least)
        notes[f"validation_{self.metric_name}"] = self.score = score
        cost = self.metric.to_minimise(score) if self.metric else score
        if not self.best_round and self.task.outputs.of_classes:
            # On classes that can be separated, a loss falls for ever by amounts that mean nothing.
            share = max(_LEAST_GAIN, _LEAST_ROWS / len(self.validation))
            self.least_gain = share * abs(score) if math.isfinite(score) else 0.0
        if cost < self.best - self.least_gain or not self.best_round:
            self.best_round, self.best = len(rounds), math.inf if math.isnan(cost) else cost
        return outputs

    def reason_to_stop(self) -> str | None:
        if self.stopping and len(self.history) - self.best_round >= self.stopping.patience:
            return f"validation {self.metric_name} did not improve for {self.stopping.patience} rounds"
        return None

    def cautions(self, rounds: int) -> list[str]:
        """Say so if the training loss, after this many rounds, has come far back up from its best."""
        losses = np.array([notes.get("train_loss", np.nan) for notes in self.history[:rounds]])
        if len(losses) < 2 or np.isnan(losses).any():
            return []
        best = int(losses.argmin())
        if not losses[-1] - losses[best] > max(
            0.5 * abs(losses[best]), 0.1 * (losses[0] - losses[best]), 1e-12
        ):
            return []
        return [
            f"Under `{name_of(self.task.recipe.updater)}`, the training loss ended at {losses[-1]:.3g}, far "
            f"above its best of {losses[best]:.3g} in round {best + 1:,}. Lower `learning_rate`, make the "
            "members less sure, or add `early_stopping`."
        ]

    def columns(self) -> dict[str, Floats]:
        names = dict.fromkeys(["round", *(name for notes in self.history for name in notes)])
        return {name: np.array([notes.get(name, np.nan) for notes in self.history], float) for name in names}

    def out_of_bag(self) -> Floats | None:
        """Return each row's outputs from the members that left it out, or NaN if none did."""
        if self.bagged is None:
            return None
        return self.balance.corrected(
            np.where(self.times_left_out[:, None] > 0, self.bagged.outputs(), np.nan)
        )

    def _default_metric(self) -> Metric | None:
        """Return None to watch the loss itself, which a `Loss` measures as well as its own metric does."""
        recipe, outputs = self.task.recipe, self.task.outputs
        if self.task.job.validation is None and not recipe.updater.independent:
            return None
        if recipe.updater.metric:
            return create(Metric, recipe.updater.metric)
        if recipe.loss is not None:
            return None if isinstance(recipe.loss, Loss) else outputs.metric
        if (metric := outputs.default_metric(bounded=True)) is None and self.validation:
            raise SpecError("This model has no metric of its own to watch. Give `early_stopping` a `metric`.")
        return metric

    def _validate(
        self, rows: Rows, latest: Round, combine: Callable[[], Model]
    ) -> tuple[Floats | None, float]:
        assert self.running is not None
        if self.running.accumulator is None:
            model = combine()
            scores: Callable[[], Floats] = partial(model.scores, rows.table)
            outputs: Callable[[], Floats] = partial(model.predict, rows.table)
        else:
            self.running.add(latest)
            scores, outputs = self.running.accumulator.scores, self.running.accumulator.outputs
        if self.metric is not None:
            return self._measure(self.metric, rows, outputs())
        assert self.objective is not None
        score = self.objective.mean(flat(scores()))
        return self.balance.corrected(outputs()) if self.task.job.callbacks else None, score

    def _measure(self, metric: Metric, rows: Rows, outputs: Floats) -> tuple[Floats, float]:
        described, outputs = self.task.outputs, self.balance.corrected(outputs)
        labels = self.balance.weighted(outputs).argmax(axis=1) if described.of_classes else None
        return outputs, metric.measure(described.outcome(rows, outputs, labels))

    def _score_out_of_bag(self, latest: Round, notes: dict[str, float]) -> None:
        job, recipe = self.task.job, self.task.recipe
        for member in latest.members:
            if member.held_out is not None:
                if self.bagged is None:
                    self.bagged = new_accumulator(recipe, self.opening, job.table)
                    self.times_left_out = np.zeros(len(job), np.intp)
                if self.bagged is not None:
                    self.bagged.add(member.held_out.outputs, member.weight, member.held_out.rows)
                    self.times_left_out[member.held_out.rows] += 1
        if self.metric and self.bagged and len(rows := np.flatnonzero(self.times_left_out)):
            _, score = self._measure(self.metric, job.take(rows), self.bagged.outputs()[rows])
            notes[f"out_of_bag_{self.metric_name}"] = score
            notes["out_of_bag_coverage"] = len(rows) / len(job)
