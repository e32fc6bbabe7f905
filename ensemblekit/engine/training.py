"""Fit one job, whatever its learner lacks: the only place that calls `Learner.fit`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import attrs
import numpy as np

from ensemblekit.base.arrays import Ints
from ensemblekit.base.errors import PluginError, SpecError
from ensemblekit.base.threads import Cancelled, cancel_when, raise_if_cancelled
from ensemblekit.engine.describing import description_of
from ensemblekit.engine.ensemble_model import EnsembleModel
from ensemblekit.engine.executor import run_jobs
from ensemblekit.engine.folds import k_folds
from ensemblekit.engine.imputation import fit_filler
from ensemblekit.engine.wrappers import (
    Encoded,
    FoldAverage,
    Selection,
    Shifted,
    Steps,
    innermost,
    with_innermost,
)
from ensemblekit.parts.job import FOLDS, OUTPUTS, Fitted, HeldOut, Job, derive_seed
from ensemblekit.parts.model import Encoder, Model
from ensemblekit.parts.outputs import Outputs
from ensemblekit.parts.progress import Callback, Progress
from ensemblekit.parts.registry import name_of
from ensemblekit.table.columns import Table
from ensemblekit.table.rows import Rows, equal_weights
from ensemblekit.table.targets import Classes, Gradients, Numbers

T = TypeVar("T")
R = TypeVar("R", bound=Rows)
_PREDICTED_AT_ONCE = 4096  # held-out rows, between looks at the clock


def train(job: Job) -> Fitted:
    """Fit the job's learner, and compute any held-out outputs that the job asks for."""
    fitted = _cross_fit(job, needed=True) if job.folds else complete(_fit(job))
    assert fitted is not None
    return fitted


def train_in_time(job: Job) -> Fitted | None:
    """As `train`, but return None rather than a model that the job's deadline has cut short."""
    return _cross_fit(job, needed=False) if job.folds else _unless_late(job, partial(train, job))


def complete(fitted: Fitted) -> Fitted:
    """Add the held-out outputs that the job of an already fitted model asks for."""
    job = fitted.job
    if job.folds:
        folds = _cross_fit(job, needed=True, whole=fitted.model)
        assert folds is not None
        return attrs.evolve(fitted, held_out=folds.held_out)
    if job.left_out is not None:
        rows, table = job.left_out
        return attrs.evolve(fitted, held_out=HeldOut(rows, fitted.model.predict(table)))
    return fitted


def _unless_late(job: Job, work: Callable[[], T]) -> T | None:
    if job.deadline is None:
        return work()
    try:
        with cancel_when(job.is_late):
            raise_if_cancelled()
            result = work()
    except Cancelled:
        raise_if_cancelled()  # for any other reason than the time
        return None
    return None if job.is_late() else result


@attrs.frozen(eq=False)
class _Piece:
    """One of the fits of a job with folds."""

    job: Job
    held_out: tuple[Ints, Table] | None  # None for the fit on all the rows
    needed: bool = False  # if time runs out, it is cut short rather than dropped


def _cross_fit(job: Job, needed: bool, whole: Model | None = None) -> Fitted | None:
    """Fit the folds and, if need be, all the rows. A deadline leaves only the fits that it did not cut short.

    If the member is `needed`, one fold is kept whatever the time.
    """
    in_time, tamed = job.table.times is not None, job.tamed()
    pieces = [
        _Piece(
            attrs.evolve(
                tamed.take(inside),
                seed=derive_seed(job.seed, FOLDS, index),
                validation=None if job.refit else tamed.take(outside),
                callbacks=(),
                resume=None,
            ),
            (outside, job.table.take(outside)),
        )
        for index, (inside, outside) in enumerate(k_folds(job, job.folds, seed=job.fold_seed))
    ]
    # Folds in time have seen only earlier rows, so they cannot stand in for a fit on all.
    refits = whole is None and (job.refit or in_time)
    pieces = pieces[::-1] if in_time else pieces
    pieces[1:1] = [_Piece(job, None)] * refits
    essential, results = 1 + (refits and in_time), []
    if job.deadline is not None:  # the fits that it cannot do without come first, each on all the threads
        for k, piece in enumerate(pieces[:essential]):
            own = piece.job.with_share_of_time(1 / (essential - k)) if needed else piece.job
            results.append(_fit_piece(_Piece(own, piece.held_out, needed)))
        if None in results:
            return None
    results += run_jobs(_fit_piece, pieces[len(results) :], job.table)

    whole = next((model for model, own in filter(None, results) if own is None), whole)
    folds = [own for _, own in filter(None, results) if own is not None][:: -1 if in_time else 1]
    held_out = _joined(folds)
    return Fitted(job, whole or FoldAverage(held_out.models), held_out=held_out)


def _fit_piece(piece: _Piece) -> tuple[Model, HeldOut | None] | None:
    def fit_and_predict() -> tuple[Model, HeldOut | None]:
        model = _fit(piece.job).model
        return model, piece.held_out and _held_out(piece.job, model, *piece.held_out)

    return fit_and_predict() if piece.needed else _unless_late(piece.job, fit_and_predict)


def _held_out(job: Job, model: Model, rows: Ints, table: Table) -> HeldOut:
    """Predict the rows or, past the deadline, a sample of them: some models are slow only now."""
    only_votes = not job.learner.abilities(job.target.kind).probabilities and isinstance(job.target, Classes)
    turns, parts = 1 if job.deadline is None else -(-len(rows) // _PREDICTED_AT_ONCE), []
    for turn in range(turns):
        some = table if turns == 1 else table.take(np.arange(turn, len(rows), turns))
        parts.append(
            HeldOut(rows[turn::turns], model.predict(some), (), model.scores(some) if only_votes else None)
        )
        if job.is_late():
            break
    return attrs.evolve(_joined(parts), models=(model,))


def _joined(parts: Sequence[HeldOut]) -> HeldOut:
    rows = np.concatenate([each.rows for each in parts])
    order, scores = np.argsort(rows), [each.scores for each in parts if each.scores is not None]
    return HeldOut(
        rows[order],
        np.concatenate([each.outputs for each in parts])[order],
        tuple(model for each in parts for model in each.models),
        np.concatenate(scores)[order] if scores else None,
    )


def _fit(job: Job, stage: int = 0) -> Fitted:
    """Take the first step that stands between the job and its learner, and come back for the rest.

    Stage 0 selects columns, and stage k applies the kth transform.
    """
    learner = job.learner
    if stage == 0:
        if job.weighted and not job.weights.all():
            return Fitted(job, _fit(job.take(np.flatnonzero(job.weights))).model)
        if job.target.has_offset and not description_of(learner, Outputs.of(job.target)).offset:
            return _fit_shifted(job)
        if learner.columns is not None or job.columns is not None:
            return _fit_encoded(job, _selection(job), stage + 1)
        stage = 1
    if stage <= len(learner.transform):
        transform = learner.transform[stage - 1]
        if not transform.needs_numbers or _is_imputed(job):
            return _fit_encoded(job, transform.fit(job), stage + 1)
        return _fit_encoded(job, fit_filler(job), stage, imputed=True)

    abilities = learner.abilities(job.target.kind)
    if not ((abilities.gaps and (abilities.categories or _all_numbers(job))) or _is_imputed(job)):
        return _fit_encoded(job, fit_filler(job), stage, imputed=True)
    if isinstance(job.target, Gradients) and not abilities.gradients:
        models = run_jobs(_fit_prepared, _newton_jobs(job, job.target), job.table)
        return Fitted(job, Steps(tuple(models), job.target.max_step))
    if job.weighted and not abilities.weights and np.ptp(job.weights) > 0:
        return Fitted(job, _fit(_resampled(job), stage).model)
    fitted = learner.fit(job)
    if not isinstance(fitted, Fitted | Model):
        raise PluginError(
            f"`{name_of(learner)}` must return an `ek.Model` from `fit`, not {type(fitted).__name__}."
        )
    return fitted if isinstance(fitted, Fitted) else Fitted(job, fitted)


def _fit_prepared(job: Job) -> Model:
    return _fit(job, len(job.learner.transform) + 1).model


def _fit_encoded(job: Job, encoder: Encoder, stage: int, imputed: bool = False) -> Fitted:
    table = encoder.apply(job.table)
    if imputed or (_is_imputed(job) and table.store is not job.table.store):
        table.store.imputed = True
    validation = job.validation and attrs.evolve(job.validation, table=encoder.apply(job.validation.table))
    resume = job.resume.model if isinstance(job.resume, Encoded) else None
    wrap: tuple[Callable[[Model], Model], ...] = (partial(Encoded, encoder), *job.wrappers)
    inner = _fit(attrs.evolve(job, table=table, validation=validation, resume=resume, wrappers=wrap), stage)
    if inner.trees is not None and isinstance(encoder, Selection):
        return Fitted(job, inner.trees.renumbered(encoder.columns, encoder.features), inner.leaves)
    return Fitted(job, Encoded(encoder, inner.model))


def _fit_shifted(job: Job) -> Fitted:
    """Fit what is left of the targets without their offsets."""
    validation = job.validation

    def with_offset(callback: Callback, progress: Progress) -> bool | str | None:
        if validation is not None and progress.validation is not None:
            shifted = progress.validation + validation.table.field("offset")[:, None]
            progress = attrs.evolve(progress, validation=shifted)
        return callback(progress)

    inner = attrs.evolve(
        less_offset(job),
        validation=validation and less_offset(validation),
        callbacks=tuple(partial(with_offset, each) for each in job.callbacks),
        resume=job.resume.model if isinstance(job.resume, Shifted) else None,
        wrappers=(Shifted, *job.wrappers),
    )
    model = Shifted(_fit(inner).model)
    if isinstance(ensemble := innermost(model), EnsembleModel) and ensemble.out_of_bag is not None:
        ensemble = attrs.evolve(ensemble, out_of_bag=model.coming_out(ensemble.out_of_bag, job.table))
        return Fitted(job, with_innermost(model, ensemble))
    return Fitted(job, model)


def less_offset(rows: R) -> R:
    target, offset = rows.target, rows.table.field("offset")
    assert isinstance(target, Numbers)
    capped = None if target.capped is None else target.capped - offset
    left = attrs.evolve(target, values=target.values - offset, capped=capped, least=-np.inf, has_offset=False)
    return attrs.evolve(rows, target=left)


def _is_imputed(job: Job) -> bool:
    return job.table.store.imputed


def _all_numbers(job: Job) -> bool:
    return all(feature.categories is None for feature in job.table.features)


def _selection(job: Job) -> Selection:
    columns = job.columns
    if job.learner.columns is not None:
        own = job.table.positions(job.learner.columns)
        sampled = own if columns is None else own[np.isin(own, columns)]
        columns = sampled if len(sampled) else own
    if columns is None or not len(columns):
        raise SpecError("A learner's `columns` leave it none to learn from.", "columns")
    return Selection(columns, job.table.features)


def _newton_jobs(job: Job, target: Gradients) -> list[Job]:
    """A Newton step is the least-squares fit to -gradient / Hessian, weighted by the Hessian."""
    jobs = []
    for index, (gradient, hessian) in enumerate(target.pairs.transpose(0, 2, 1).astype(np.float64)):
        hessian = np.maximum(hessian, np.abs(gradient) / target.max_step).clip(1e-100)
        steps, weights = Numbers(-gradient / hessian), hessian / hessian.mean()
        jobs.append(
            attrs.evolve(job, target=steps, weights=weights, seed=derive_seed(job.seed, OUTPUTS, index))
        )
    return jobs


def _resampled(job: Job) -> Job:
    """Draw rows in proportion to their weights, systematically: whole-number weights become repeats."""
    ends = np.cumsum(job.weights)
    are_repeats = ends[-1] <= 16 * len(job) and (job.weights == np.round(job.weights)).all()
    draws = round(ends[-1]) if are_repeats else len(job)
    points = (np.arange(draws) + job.random().random()) * (ends[-1] / draws)
    rows = np.searchsorted(ends, points, side="right").clip(max=len(job) - 1)
    return attrs.evolve(job.take(rows), weights=equal_weights(draws))
