"""`ek.fit`: from a spec and the user's data to a trained model."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import attrs
import numpy as np

from ensemblekit.base.errors import DataError, EnsembleKitError, RowError, SpecError, suggest, warn
from ensemblekit.base.threads import thread_budget
from ensemblekit.data import DataOptions, Dataset, read_training
from ensemblekit.data.options import ROLES
from ensemblekit.data.outliers import with_caps
from ensemblekit.data.screening import screened, with_copies
from ensemblekit.data.sketch import share_text
from ensemblekit.data.sources import is_partitioned
from ensemblekit.engine.backend import backend, use_cluster
from ensemblekit.engine.ensemble import Ensemble
from ensemblekit.engine.ensemble_model import cautions_of
from ensemblekit.engine.training import train
from ensemblekit.model.trained import TrainedModel
from ensemblekit.parts.error_attribution import attributing_errors
from ensemblekit.parts.learner import Learner
from ensemblekit.parts.loss import BaseLoss
from ensemblekit.parts.model import Model
from ensemblekit.parts.outputs import Outputs
from ensemblekit.parts.progress import Callback, Progress
from ensemblekit.spec import Spec, as_spec
from ensemblekit.spec.plain import found_in
from ensemblekit.spec.sources import bundled_specs
from ensemblekit.table.columns import Feature
from ensemblekit.table.rows import Rows
from ensemblekit.table.targets import Classes, Numbers
from ensemblekit.workflows.framing import (
    baseline_of,
    job_for,
    outputs_of,
    rows_of,
    target_range,
    with_implied_loss,
)

_SCALES = 1e-120, 1e120  # of a target, so that sums of its squares neither vanish nor overflow


class _CallbackFailed(BaseException):
    """Carries a callback's exception out of the fit, past the handlers that would attribute it to a part."""


def fit(
    spec: Any,
    data: Any,
    target: Any = None,
    *,
    validation: Any = None,
    seed: int | None = None,
    threads: int | None = None,
    client: Any = None,
    callbacks: Sequence[Callback] = (),
    resume: TrainedModel | None = None,
    **options: Any,
) -> TrainedModel:
    """Train a model.

    Args:
        spec: A bundled spec's name, a path, a dict, a `Spec` or a learner.
        data: An array, a data frame or a path. On a cluster, a Dask data frame or a Parquet folder too.
        target: A column's name, or an array.
        validation: Rows for the history and for early stopping: a table that has the target's column, or
            a tuple `(data, target)`, to which a dict of arrays such as `weight` may be added.
        seed: Overrides the spec's.
        threads: The most threads to use. The model is the same with any number.
        client: A Dask client, or a scheduler's address, whose workers fit the independent members.
        callbacks: Each is called with a `Progress` after every round.
        resume: A model of the same spec and data with fewer rounds, to be continued.
        **options: Any key of a spec's `data`. `weight`, `exposure`, `offset`, `group` and `time` take
            arrays too.
    """
    inputs = _input_files(spec, data, validation)
    with thread_budget(threads), use_cluster(client):
        spec, dataset = read_for_spec(spec, data, target, seed=seed, resume=resume, **options)
        dataset, held_out = with_validation(dataset, validation)
        warn(*dataset.cautions)
        return fit_dataset(
            spec, dataset, validation=held_out, callbacks=callbacks, resume=resume, inputs=inputs
        )


def read_for_spec(
    spec: Any, data: Any, target: Any = None, *, seed: int | None = None, resume: Any = None, **options: Any
) -> tuple[Spec, Dataset]:
    """Return the spec with these overrides in it, checked, and then the data read as it says."""
    resolved = as_spec(spec)
    options = {name: value for name, value in {"target": target, **options}.items() if value is not None}
    for name in options:
        if name not in (known := attrs.fields_dict(DataOptions)):
            valid = [*known, "validation", "seed", "threads", "client", "callbacks", "resume"]
            if name in valid:
                raise SpecError(f"`{name}` is a keyword of `ek.fit`, but not of this function.")
            raise SpecError(f"There is no keyword `{name}`.{suggest(name, valid)}")
    given = {name: options[name] for name in ROLES if not isinstance(options.get(name, ""), str)}
    resolved = resolved.override(seed=seed, data=options | dict.fromkeys(given))
    needed = needed_features(resolved)
    if isinstance(resume, TrainedModel):
        needed += [Feature(feature.name) for feature in resume.schema.features]
    if is_partitioned(data):
        resolved, dataset = backend().read_partitioned(resolved, data, given, needed)
    else:
        dataset = read_training(data, resolved.data, given, resolved.kinds, needed)
    _check_scale(dataset)
    if not isinstance(resume, TrainedModel) or found_in(resume.spec.model, BaseLoss):
        resolved = with_implied_loss(resolved, dataset)
    return resolved, dataset if dataset.partitions else screened(dataset)


def needed_features(spec: Spec) -> list[Feature]:
    """Return the features that any learner in the spec needs the table to have."""
    return [feature for learner in found_in(spec.model, Learner) for feature in learner.needs()]


def fit_dataset(
    spec: Spec,
    dataset: Dataset,
    *,
    validation: Rows | None = None,
    callbacks: Sequence[Callback] = (),
    resume: TrainedModel | None = None,
    inputs: tuple[str, ...] = (),
) -> TrainedModel:
    """Train on data that `read_for_spec` has read. The model will refuse to be saved over `inputs`."""
    partitions, job = dataset.partitions, job_for(spec, dataset)
    described, places = outputs_of(job, dataset), dataset.places
    with attributing_errors():
        baseline = baseline_of(job, described)

    def trained(model: Model) -> TrainedModel:
        known = with_copies(dataset) if dataset.search and dataset.search.is_done else dataset
        notes = (*known.notes, *cautions_of(model))
        return TrainedModel(
            spec, known.schema, model, described, baseline, notes, inputs=inputs, places=places
        )

    if not isinstance(callbacks, Iterable):
        callbacks = [callbacks] if callbacks else []
    if resume is not None:
        _check_resumable(resume, spec, dataset)
    job = attrs.evolve(
        job,
        validation=validation,
        callbacks=tuple(_for_user(callback, trained, described) for callback in callbacks),
        resume=None if resume is None else resume.fitted,
    )
    try:
        with naming_rows(dataset), attributing_errors():
            model = partitions.fit(job) if partitions else train(job).model
    except _CallbackFailed as carrier:
        (error,) = carrier.args
    else:
        result = trained(model)
        warn(*(note for note in result.notes if note not in dataset.notes))
        return result
    raise error


@contextmanager
def naming_rows(dataset: Dataset) -> Iterator[None]:
    """Add, to an error about a row, that row's place in the user's data."""
    try:
        yield
    except RowError as error:
        raise DataError(f"{dataset.place(error.row)}: {error}") from None


def with_validation(dataset: Dataset, validation: Any) -> tuple[Dataset, Rows | None]:
    """Return the dataset with any cautions about `fit`'s `validation`, and those rows."""
    if validation is None:
        return dataset, None
    data, *rest = validation if isinstance(validation, tuple) and validation else (validation,)
    if isinstance(data, float):
        raise DataError(
            "`validation` takes rows. To hold out a share, set `early_stopping.share` in the spec."
        )
    if _is_list_of_pairs(data) or len(rest) > 2 or (len(rest) == 2 and not isinstance(rest[1], Mapping)):
        raise DataError("`validation` must be a table, (data, target), or (data, target, {'weight': ...}).")
    given = {**dict(zip(["target"], rest, strict=False)), **(rest[1] if len(rest) == 2 else {})}
    held_out = dataset.schema.encode_labelled(data, given)
    cautions = [f"In the validation rows: {caution}" for caution in held_out.cautions]
    if (sketch := dataset.schema.sketch) and (share := sketch.share_in(held_out.hashes())):
        cautions.append(
            f"Of the validation rows, {share_text(share)} are training rows, which flatters each round."
        )
    if isinstance(held_out.target, Numbers) and isinstance(dataset.target, Numbers):
        held_out = attrs.evolve(held_out, target=with_caps(held_out.target, dataset.target.values))
    rows = rows_of(held_out)
    if isinstance(rows.target, Classes) and (rows.target.values < 0).any():
        rows = rows.take(np.flatnonzero(rows.target.values >= 0))  # no round could get an unseen class right
    if not len(rows):
        raise DataError("No validation row has a label that the training rows have.")
    return dataset.cautioned(*cautions), rows


def _check_scale(dataset: Dataset) -> None:
    if (size := max(map(abs, target_range(dataset)))) and not _SCALES[0] <= size <= _SCALES[1]:
        name = "target" + " divided by the exposure" * ("exposure" in dataset.schema.inputs)
        raise DataError(
            f"The largest {name} has the size {size:.3g}, but must be from {_SCALES[0]:g} to {_SCALES[1]:g}. "
            "Give it in another unit, or take its logarithm."
        )


def _is_list_of_pairs(data: Any) -> bool:
    """Recognise `[(X, y)]`, which is how other libraries take validation rows."""
    first = data[0] if isinstance(data, list) and data else None
    return isinstance(first, tuple) and len(first) == 2 and len(getattr(first[0], "shape", ())) == 2


def _input_files(spec: Any, data: Any, validation: Any) -> tuple[str, ...]:
    given = [data, *(validation[:1] if isinstance(validation, tuple) else [validation])]
    given += [] if isinstance(spec, str) and spec in bundled_specs() else [spec]
    paths = [os.path.expanduser(each) for each in given if isinstance(each, str | os.PathLike)]
    return tuple(os.path.abspath(path) for path in paths if os.path.isfile(path))


def _for_user(callback: Callback, trained: Callable[[Model], TrainedModel], described: Outputs) -> Callback:
    if not callable(callback):
        raise EnsembleKitError(f"A callback must be callable, but {callback!r} is not.")

    def call(progress: Progress) -> bool | str | None:
        if progress.validation is not None:
            progress = attrs.evolve(progress, validation=described.in_range(progress.validation))
        try:
            return callback(progress.with_models(trained))
        except Exception as error:
            raise _CallbackFailed(error) from None

    return call


def _check_resumable(earlier: TrainedModel, spec: Spec, dataset: Dataset) -> None:
    if not isinstance(earlier, TrainedModel) or earlier.ensemble is None:
        raise EnsembleKitError("`resume` must be an ensemble that `ek.fit` or `ek.load` returned.")
    ours, theirs = dataset.schema, earlier.schema
    if ours.fingerprint != theirs.fingerprint or theirs.digest not in (None, ours.digest):
        raise DataError(
            "A model can be continued only on the data that it was trained on: the same rows in the same "
            "order, with the same targets, weights, groups and times."
        )
    same_type = isinstance(spec.model, Ensemble) and type(spec.model) is type(earlier.spec.model)
    free: dict[str, Any] = {"rounds": None, "time_limit": None}
    same = same_type and attrs.evolve(spec.model, **free) == attrs.evolve(earlier.spec.model, **free)
    if not same or spec.seed != earlier.spec.seed or spec.data != earlier.spec.data:
        paths = _differences(spec.to_dict(defaults=True), earlier.spec.to_dict(defaults=True))
        named = ", ".join(f"`{path}`" for path in paths if path.removeprefix("model.") not in (*free, "tune"))
        raise SpecError(
            "To continue a model, give its own spec and seed. Only `rounds` and `time_limit` may differ"
            f"{f', not {named}' if named else ''}. `describe` prints its spec, which is also `model.spec`."
        )


def _differences(ours: Any, theirs: Any, path: str = "") -> Iterator[str]:
    """Yield the dotted paths at which two plain specs differ."""
    if isinstance(ours, dict) and isinstance(theirs, dict) and ours.get("type") == theirs.get("type"):
        for key in ours | theirs:
            yield from _differences(ours.get(key), theirs.get(key), f"{path}.{key}" if path else key)
    elif ours != theirs:
        yield path
