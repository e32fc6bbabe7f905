"""Fit one job, whatever its learner lacks: the only place that calls `Learner.fit`."""

import attrs
import numpy as np

from ensemblekit.arrays import Floats
from ensemblekit.errors import PluginError, SpecError
from ensemblekit.executor import run_jobs
from ensemblekit.filling import fit_filler
from ensemblekit.folds import k_folds
from ensemblekit.job import FOLDS, OUTPUTS, Fitted, HeldOut, Job, derive_seed, equal_weights
from ensemblekit.parts.learner import Encoder, Model
from ensemblekit.registry import name_of
from ensemblekit.table import Table
from ensemblekit.targets import Classes, Gradients, Numbers
from ensemblekit.wrappers import Encoded, FoldAverage, Selection, Steps


def train(job: Job) -> Fitted:
    """Fit the job's learner, and compute any held-out outputs that the job asks for."""
    if not job.folds:
        return complete(_fit(job))
    held_out, whole = _cross_fit(job, job.refit)
    return Fitted(job, whole or FoldAverage(held_out.models), held_out=held_out)


def complete(fitted: Fitted) -> Fitted:
    """Add the held-out outputs that the job of an already fitted model asks for."""
    job = fitted.job
    if job.folds:
        return attrs.evolve(fitted, held_out=_cross_fit(job, whole=False)[0])
    if job.left_out is not None:
        rows, table = job.left_out
        return attrs.evolve(fitted, held_out=HeldOut(rows, fitted.model.predict(table)))
    return fitted


def _cross_fit(job: Job, whole: bool) -> tuple[HeldOut, Model | None]:
    splits = k_folds(job, job.folds, seed=job.fold_seed)
    parts = [
        (
            attrs.evolve(
                job.take(inside),
                seed=derive_seed(job.seed, FOLDS, index),
                validation=None if job.refit else job.take(outside),
                callbacks=(),
                resume=None,
            ),
            job.table.take(outside),
        )
        for index, (inside, outside) in enumerate(splits)
    ]
    models, outputs, scores = zip(
        *run_jobs(_fit_and_predict, [*parts, *[(job, None)] * whole], job.table), strict=True
    )
    rows = np.concatenate([outside for _, outside in splits])
    order, count = np.argsort(rows), len(splits)
    all_scores = None if scores[0] is None else np.concatenate(scores[:count])[order]
    held_out = HeldOut(rows[order], np.concatenate(outputs[:count])[order], models[:count], all_scores)
    return held_out, models[-1] if whole else None


def _fit_and_predict(work: tuple[Job, Table | None]) -> tuple[Model, Floats | None, Floats | None]:
    job, table = work
    model = _fit(job).model
    if table is None:
        return model, None, None
    only_votes = not job.learner.abilities(job.target.kind).probabilities and isinstance(job.target, Classes)
    return model, model.predict(table), model.scores(table) if only_votes else None


def _fit(job: Job, stage: int = 0) -> Fitted:
    """Take the first step that stands between the job and its learner, and come back for the rest.

    Stage 0 selects columns, and stage k applies the kth transform.
    """
    learner = job.learner
    if stage == 0:
        if job.weighted and not job.weights.all():
            return Fitted(job, _fit(job.take(np.flatnonzero(job.weights))).model)
        if learner.columns is not None or job.columns is not None:
            return _fit_encoded(job, _selection(job), stage + 1)
        stage = 1
    if stage <= len(learner.transform):
        transform = learner.transform[stage - 1]
        if not transform.needs_numbers or _is_filled(job):
            return _fit_encoded(job, transform.fit(job), stage + 1)
        return _fit_encoded(job, fit_filler(job), stage, filled=True)

    abilities = learner.abilities(job.target.kind)
    if not ((abilities.gaps and (abilities.categories or _all_numbers(job))) or _is_filled(job)):
        return _fit_encoded(job, fit_filler(job), stage, filled=True)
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


def _fit_encoded(job: Job, encoder: Encoder, stage: int, filled: bool = False) -> Fitted:
    table = encoder.apply(job.table)
    if filled or (_is_filled(job) and table.store is not job.table.store):
        table.store.filled = True
    validation = job.validation and attrs.evolve(job.validation, table=encoder.apply(job.validation.table))
    resume = job.resume.model if isinstance(job.resume, Encoded) else None
    wrap = (encoder, *job.encoders)
    inner = _fit(attrs.evolve(job, table=table, validation=validation, resume=resume, encoders=wrap), stage)
    if inner.trees is not None and isinstance(encoder, Selection):
        return Fitted(job, inner.trees.renumbered(encoder.columns, encoder.features), inner.leaves)
    return Fitted(job, Encoded(encoder, inner.model))


def _is_filled(job: Job) -> bool:
    return job.table.store.filled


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
