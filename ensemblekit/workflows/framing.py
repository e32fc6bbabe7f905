"""From a dataset to the job that fits it, and the description of what that model will predict."""

import attrs
import numpy as np

from ensemblekit.base.arrays import Floats
from ensemblekit.base.errors import DataError, SpecError
from ensemblekit.data.schema import Dataset
from ensemblekit.engine.describing import description_of
from ensemblekit.parts.error_attribution import attributing_errors
from ensemblekit.parts.job import Job
from ensemblekit.parts.learner import under_loss
from ensemblekit.parts.loss import BaseLoss
from ensemblekit.parts.outputs import Outputs
from ensemblekit.parts.pointwise import MeanLoss
from ensemblekit.parts.registry import create
from ensemblekit.spec.plain import found_in
from ensemblekit.spec.spec import Spec
from ensemblekit.table.rows import Rows, equal_weights
from ensemblekit.table.targets import Classes, Numbers


def job_for(spec: Spec, dataset: Dataset) -> Job:
    """Return the job that fits the spec's model to all the rows, or on a cluster to a summary of them."""
    rows = dataset.partitions.summary if dataset.partitions else rows_of(dataset)
    rows.table.store.fingerprint = dataset.schema.fingerprint
    target = rows.target
    if isinstance(target, Classes):
        target = target.with_positive(spec.data.positive, rows.weights)
    elif spec.data.positive is not None:
        raise SpecError(f"`positive` names a class, but the task is {target.kind}.", "positive")
    elif isinstance(target, Numbers) and _are_amounts(dataset):
        target = attrs.evolve(target, least=0.0)
    return Job(rows.table, target, rows.weights, spec.model, spec.seed)


def outputs_of(job: Job, dataset: Dataset) -> Outputs:
    """Return what the job's model will predict, or refuse a spec that would lose any of its meaning."""
    asked = Outputs.of(job.target)
    if asked.offset and len(asked.names) > 2:
        raise DataError(
            f"An `offset` shifts one score, but these {len(asked.names):,} classes have one each."
        )
    with attributing_errors():
        outputs = description_of(job.learner, asked)
    rates, metric = "exposure" in dataset.schema.inputs, outputs.metric
    if rates and outputs.parameters:
        raise SpecError("An `exposure` cannot scale a loss's several parameters. Give an `offset`.")
    implied = None if outputs.loss else _implied_loss(dataset)
    if implied and all(each == implied for each in found_in(job.learner, BaseLoss)):
        metric = implied.own_metric()
    least = max(outputs.least, asked.least)
    return attrs.evolve(outputs, offset=asked.offset, rates=rates, least=least, metric=metric)


def with_implied_loss(spec: Spec, dataset: Dataset) -> Spec:
    """Counts that have an exposure imply a loss, unless the spec names one anywhere."""
    if (loss := _implied_loss(dataset)) is None or found_in(spec.model, BaseLoss):
        return spec
    return attrs.evolve(spec, model=under_loss(spec.model, loss))


def _implied_loss(dataset: Dataset) -> BaseLoss | None:
    target = dataset.target
    if (
        isinstance(target, Numbers)
        and _are_amounts(dataset)
        and (target.values == np.floor(target.values)).all()
    ):
        return create(BaseLoss, target.loss_of_counts)
    return None


def _are_amounts(dataset: Dataset) -> bool:
    return "exposure" in dataset.schema.inputs and target_range(dataset)[0] >= 0


def target_range(dataset: Dataset) -> tuple[float, float]:
    """Return the least and the greatest of the targets or, given an exposure, of the rates."""
    if dataset.partitions:
        ends: tuple[float, float] = dataset.partitions.target_range
        return ends
    values, exposure = dataset.target.values, dataset.table.exposure
    with np.errstate(over="ignore"):
        values = values if exposure is None else values / exposure
    return float(values.min()), float(values.max())


def baseline_of(rows: Rows, described: Outputs) -> Floats:
    """Return the outputs of a model that knows only these targets: class shares, a mean or a quantile."""
    loss = described.loss
    if loss and (described.statistic or described.parameters or isinstance(described.metric, MeanLoss)):
        start = loss.bind(attrs.evolve(rows, target=attrs.evolve(rows.target, has_offset=False))).start()
        return np.asarray(loss.outputs(start[None], described.kind)[0])
    return np.resize(rows.target.baseline(rows.weights if rows.weighted else None), len(described.names))


def rows_of(dataset: Dataset) -> Rows:
    """Return the rows as learners see them: weights of mean one and, given an exposure, rates.

    Fitting rates weighted by exposure is, for the Poisson loss, the same as an offset of its logarithm,
    and it is right for every other learner too.
    """
    if dataset.partitions:
        raise DataError(
            "Rows in partitions cannot be held out. Keep some files apart, and evaluate on those."
        )
    target, weights, exposure = dataset.target, dataset.weights, dataset.table.exposure
    if weights is not None:
        weights = weights / weights.max()  # so that the mean cannot overflow
        weights = None if weights.min() == 1 else weights / weights.mean()
    if exposure is not None and isinstance(target, Numbers):
        capped = None if target.capped is None else target.capped / exposure
        target = attrs.evolve(target, values=target.values / exposure, capped=capped)
        weights = exposure * (1 if weights is None else weights)
        weights = weights / weights.mean()
    target = attrs.evolve(target, has_offset="offset" in dataset.schema.inputs)
    return Rows(dataset.table, target, equal_weights(len(dataset.table)) if weights is None else weights)
