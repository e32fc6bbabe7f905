"""The search, and the rows that are kept from it."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import attrs

from ensemblekit.base.errors import DataError, EnsembleKitError, SpecError, warn
from ensemblekit.base.files import PathLike, atomic_write
from ensemblekit.base.threads import thread_budget
from ensemblekit.data import Dataset
from ensemblekit.data.screening import with_copies
from ensemblekit.engine.backend import use_cluster
from ensemblekit.engine.folds import Split, hold_out
from ensemblekit.parts.job import derive_seed
from ensemblekit.parts.metric import Metric
from ensemblekit.parts.part import Count, Part, Positive, SearchSpace
from ensemblekit.parts.registry import name_of
from ensemblekit.spec import Spec, as_spec
from ensemblekit.workflows.comparing import Comparison
from ensemblekit.workflows.comparing.ranking import choose_metrics, rank
from ensemblekit.workflows.cross_fitting import (
    HELD_OUT_SHARE,
    Answers,
    OutOfTime,
    answers_of,
    check_folds,
    cross_fit,
    splits_for,
)
from ensemblekit.workflows.fitting import read_for_spec
from ensemblekit.workflows.framing import job_for, outputs_of, rows_of
from ensemblekit.workflows.tuning.proposing import Proposer
from ensemblekit.workflows.tuning.space import space_of

TRIALS = 40
_AT_ONCE = 4  # trials proposed together. It must not follow the threads, or the result would


@attrs.frozen
class Trial:
    """One spec that the search tried. Its score steered the search, so the best one flatters."""

    number: int  # from 1, which is the spec as given
    values: dict[str, Any]  # by dotted path
    score: float  # NaN if it failed
    error: str | None = None


@attrs.frozen(eq=False, repr=False)
class Tuning:
    """The best spec that a search found, and how it did on rows that the search had not seen."""

    spec: Spec
    best: Trial
    held_out: Comparison  # of `tuned`, `untuned` and `baseline`
    trials: tuple[Trial, ...]
    space: SearchSpace
    notes: tuple[str, ...] = ()

    @property
    def score(self) -> float:
        return self.held_out["tuned"].score

    @property
    def untuned_score(self) -> float:
        return self.held_out["untuned"].score

    def save(self, path: PathLike) -> None:
        """Write the tuned spec as YAML, atomically."""
        text = self.spec.to_yaml()
        with atomic_write(path) as temporary:
            temporary.write_text(text, encoding="utf-8")

    def __repr__(self) -> str:
        lines = [f"  {path}: {value}" for path, value in self.best.values.items()]
        found = f"The best of {len(self.trials):,} trials was number {self.best.number:,}"
        found += ":" if lines else ", the spec as given."
        return "\n".join([found, *lines, "The search did not see the rows below.", repr(self.held_out)])


@attrs.frozen
class _Budget(Part):
    trials: Count | None
    seconds: Positive | None


def tune(
    spec: Any,
    data: Any,
    target: Any = None,
    *,
    trials: int | None = None,
    seconds: float | None = None,
    metric: Any = None,
    folds: int | None = None,
    seed: int | None = None,
    threads: int | None = None,
    client: Any = None,
    on_trial: Callable[[Trial], object] | None = None,
    **options: Any,
) -> Tuning:
    """Search the ranges in the spec's `tune` section, or else its parts' own. Needs the `tune` extra.

    A fifth of the rows are kept from the search, to measure its result. The other arguments are `compare`'s.

    Args:
        trials: The most specs to try, the first being the spec as given. With no `seconds`, 40.
        seconds: When to stop searching. The first trial always finishes, and one more fit follows the last.
        folds: The folds that score a trial. By default 5, or one held-out share of a large table.
        on_trial: Called with each finished `Trial`.
    """
    budget = _Budget(TRIALS if trials is None and seconds is None else trials, seconds)
    deadline = None if budget.seconds is None else time.time() + budget.seconds
    check_folds(folds)
    if on_trial is not None and not callable(on_trial):
        raise EnsembleKitError(f"`on_trial` must be callable, but {on_trial!r} is not.")
    spec = as_spec(spec).override(seed=seed)
    space = space_of(spec)
    proposer = Proposer(space, derive_seed(spec.seed, -8))
    with thread_budget(threads):
        spec, dataset = read_for_spec(attrs.evolve(spec, tune={}), data, target, **options)
        warn(*(dataset := with_copies(dataset)).cautions)
        job = job_for(spec, dataset)
        ranking, metrics = choose_metrics([outputs_of(job, dataset)], metric)
        seen, _ = last = hold_out(rows_of(dataset), HELD_OUT_SHARE, derive_seed(spec.seed, -7))
        splits = [(seen[a], seen[b]) for a, b in splits_for(spec, job.take(seen), folds)]
        search = _Search(spec, dataset, splits, metrics[ranking], proposer)
        with use_cluster(client):
            untuned, tried = answers_of(job, dataset, [last]), []
            for trial in search.run(budget.trials or math.inf, deadline):
                tried.append(trial)
                if on_trial is not None:
                    on_trial(trial)
            best = min(tried, key=lambda trial: search.metric.to_minimise(trial.score))
            found = spec.override(best.values)
            tuned = answers_of(job_for(found, dataset), dataset, [last]) if best.values else untuned
        held_out = rank(dataset, [last], {"untuned": untuned, "tuned": tuned}, ranking, metrics)
    notes = list(dataset.notes)
    if failures := [trial.error for trial in tried if trial.error]:
        notes.append(f"{len(failures):,} of {len(tried):,} trials failed. The first: {failures[0]}")
        warn(notes[-1])
    return Tuning(found, best, held_out, tuple(tried), space, tuple(notes))


@attrs.frozen
class _Search:
    spec: Spec
    dataset: Dataset
    splits: Sequence[Split]
    metric: Metric
    proposer: Proposer

    def run(self, most: float, deadline: float | None) -> Iterator[Trial]:
        """Yield the spec as given, and then further trials until the budget or the space is used up."""
        as_given = answers_of(job_for(self.spec, self.dataset), self.dataset, self.splits)
        score = as_given.measure(self.dataset, self.metric)
        if math.isnan(score):
            raise DataError(f"These rows leave `{name_of(self.metric)}` undefined. Choose another metric.")
        yield Trial(done := 1, {}, score)
        while done < most and (deadline is None or time.time() < deadline):
            wanted = int(min(_AT_ONCE, most - done))
            proposals = [each for _ in range(wanted) if (each := self.proposer.ask())]
            outcomes = self._try([values for _, values in proposals], deadline)
            for (ticket, values), outcome in zip(proposals, outcomes, strict=True):
                if isinstance(outcome, OutOfTime):
                    return
                done += 1
                if isinstance(outcome, EnsembleKitError):
                    trial = Trial(done, values, math.nan, str(outcome))
                else:
                    trial = Trial(done, values, outcome.measure(self.dataset, self.metric))
                self.proposer.tell(ticket, self.metric.to_minimise(trial.score))
                yield trial
            if len(proposals) < wanted:
                return

    def _try(
        self, proposals: Sequence[dict[str, Any]], deadline: float | None
    ) -> Iterator[Answers | EnsembleKitError]:
        specs = [self._changed(values) for values in proposals]
        jobs = [job_for(spec, self.dataset) for spec in specs if isinstance(spec, Spec)]
        answers = cross_fit(self.dataset, [attrs.evolve(job, deadline=deadline) for job in jobs], self.splits)
        return (next(answers) if isinstance(spec, Spec) else spec for spec in specs)

    def _changed(self, values: dict[str, Any]) -> Spec | SpecError:
        """Values that are each allowed may still not go together, or suit this task and metric."""
        try:
            spec = self.spec.override(values)
            spec.model.check(self.dataset.schema.kind)
            outputs_of(job_for(spec, self.dataset), self.dataset).check_metric(self.metric)
        except SpecError as error:
            return error
        return spec
