"""Fit specs on parts of a table, and gather their answers for the rest, for scores, comparing and tuning."""

import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from ensemblekit.base.arrays import Floats, Ints
from ensemblekit.base.errors import EnsembleKitError, SpecError
from ensemblekit.data import Dataset
from ensemblekit.engine.ensemble import Ensemble
from ensemblekit.engine.executor import run_jobs
from ensemblekit.engine.folds import Split, hold_out, k_folds
from ensemblekit.engine.training import train
from ensemblekit.parts.error_attribution import attributing_errors
from ensemblekit.parts.job import Job, derive_seed
from ensemblekit.parts.metric import Metric
from ensemblekit.parts.outputs import Outputs
from ensemblekit.spec import Spec
from ensemblekit.table.columns import Table
from ensemblekit.table.rows import Rows, equal_weights
from ensemblekit.table.targets import Classes
from ensemblekit.workflows.fitting import naming_rows
from ensemblekit.workflows.framing import baseline_of, outputs_of, rows_of

FOLDS = 5
MOST_ROWS_FOR_FOLDS = 5000  # with more, one held-out share is precise enough
HELD_OUT_SHARE = 0.2


def basis_of(table: Table, splits: Sequence[Split]) -> str:
    """Say which rows these splits hold out."""
    how = f"in {len(splits)} folds" if len(splits) > 1 else f"of {len(table):,}"
    how += ", later than those fitted" * (table.times is not None)
    how += ", by whole groups" * (table.groups is not None)
    how += ", with their copies" * (table.store.copies is not None)
    return f"{sum(len(outside) for _, outside in splits):,} rows held out {how}"


def heading_of(basis: str, positive: str | None) -> str:
    return f"On {basis}{'' if positive is None else f', with `{positive}` as the positive class'}:"


def check_folds(folds: int | None) -> None:
    if folds is not None and not (isinstance(folds, int | np.integer) and 2 <= folds <= 10**6):
        raise SpecError(f"`folds` must be a whole number of at least 2, not {folds!r}.")


def splits_for(spec: Spec, rows: Rows, folds: int | None) -> list[Split]:
    seed = derive_seed(spec.seed, -6)
    timed = isinstance(spec.model, Ensemble) and spec.model.time_limit is not None  # each fit may use it all
    if folds is None and (timed or len(rows) > MOST_ROWS_FOR_FOLDS):
        return [hold_out(rows, HELD_OUT_SHARE, seed)]
    return k_folds(rows, folds or FOLDS, seed)


@attrs.frozen(eq=False)
class Answers:
    """What was predicted for some rows of a dataset."""

    described: Outputs
    rows: Ints
    outputs: Floats
    codes: Ints | None
    seconds: float = 0.0

    @classmethod
    def constant(cls, described: Outputs, rows: Ints, outputs: Floats) -> "Answers":
        codes = np.full(len(rows), outputs.argmax()) if described.of_classes else None
        return cls(described, rows, np.broadcast_to(outputs, (len(rows), len(outputs))), codes)

    def take(self, kept: Any) -> "Answers":
        codes = None if self.codes is None else self.codes[kept]
        return attrs.evolve(self, rows=self.rows[kept], outputs=self.outputs[kept], codes=codes)

    def measure(self, dataset: Dataset, metric: Metric) -> float:
        return self.measure_all(dataset, {"": metric})[""]

    def measure_all(self, dataset: Dataset, metrics: Mapping[str, Metric]) -> dict[str, float]:
        """Rates are measured as counts, as the target is."""
        weights, table = dataset.weights, dataset.table.take(self.rows)
        weights = equal_weights(len(table)) if weights is None else weights[self.rows] / weights.max()
        rows, outputs = Rows(table, dataset.target.take(self.rows), weights), self.outputs
        outcome = self.described.outcome(rows, self.described.in_target_units(outputs, table), self.codes)
        with attributing_errors():
            return {name: float(metric.measure(outcome)) for name, metric in metrics.items()}


_Fold = tuple[Floats, Ints | None, float]  # outputs, class codes and seconds


def cross_fit(
    dataset: Dataset, jobs: Sequence[Job], splits: Sequence[Split]
) -> Iterator[Answers | EnsembleKitError]:
    """Fit every job on every split, all side by side. Yield each job's answers, or why it has none."""
    results = run_jobs(_fit_fold, [(job, split) for job in jobs for split in splits], dataset.table)
    for job in jobs:
        folds = [next(results) for _ in splits]
        try:
            with naming_rows(dataset):
                answers = _joined(outputs_of(job, dataset), splits, list(map(_unless_failed, folds)))
        except EnsembleKitError as error:
            yield error
        else:
            yield answers


def answers_of(job: Job, dataset: Dataset, splits: Sequence[Split]) -> Answers:
    (answers,) = cross_fit(dataset, [job], splits)
    if isinstance(answers, EnsembleKitError):
        raise answers
    return answers


def _fit_fold(work: tuple[Job, Split]) -> _Fold | EnsembleKitError:
    job, (inside, outside) = work
    started = time.perf_counter()
    try:
        _check_deadline(job)
        with attributing_errors():
            model = train(job.take(inside)).model
            outputs = model.predict(job.table.take(outside))
            codes = model.decide(outputs) if isinstance(job.target, Classes) else None
        _check_deadline(job)  # a fit that was cut short says nothing about its spec
    except EnsembleKitError as error:
        return error
    return outputs, codes, time.perf_counter() - started


class OutOfTime(EnsembleKitError):
    """A job's deadline passed before its fit was done."""


def _check_deadline(job: Job) -> None:
    if job.is_late():
        raise OutOfTime("The time ran out.")


def _unless_failed(fold: _Fold | EnsembleKitError) -> _Fold:
    if isinstance(fold, EnsembleKitError):
        raise fold
    return fold


def _joined(described: Outputs, splits: Sequence[Split], folds: Sequence[_Fold]) -> Answers:
    outputs, codes, seconds = zip(*folds, strict=True)
    rows = np.concatenate([outside for _, outside in splits])
    all_codes = None if codes[0] is None else np.concatenate(codes)
    return Answers(
        described, rows, described.in_range(np.concatenate(outputs)), all_codes, float(np.median(seconds))
    )


def baseline_answers(dataset: Dataset, described: Outputs, splits: Sequence[Split]) -> Answers:
    """Answer each split's held-out rows with the baseline of its fitted rows."""
    rows, folds = rows_of(dataset), list[_Fold]()
    for inside, outside in splits:
        outputs = np.tile(baseline_of(rows.take(inside), described), (len(outside), 1))
        folds.append((outputs, outputs.argmax(axis=1) if isinstance(rows.target, Classes) else None, 0.0))
    return _joined(described, splits, folds)
