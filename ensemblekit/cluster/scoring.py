"""Predicting and measuring on a table in partitions, each where it lies."""

from collections.abc import Mapping
from typing import Any, cast

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd

from ensemblekit.base.arrays import Array, Floats
from ensemblekit.base.errors import DataError
from ensemblekit.base.threads import thread_budget
from ensemblekit.cluster import versions
from ensemblekit.cluster.frames import (
    compute,
    digest_of,
    fingerprint_of_parts,
    open_frame,
    read_partition,
    shape_only,
)
from ensemblekit.cluster.packing import pack, unpack
from ensemblekit.data import Dataset
from ensemblekit.data.columns import counted
from ensemblekit.data.options import INPUTS
from ensemblekit.model.trained import TrainedModel
from ensemblekit.table.targets import target_of

_MOST_NOTES = 10
Given = frozenset[tuple[str, Any]]  # an exposure or an offset, by role. Dask would look inside a dict.


class _Scorer:
    """A model that travels as bytes. A worker unpacks it once, and only if it has the same plugins."""

    def __init__(self, data: bytes, wanted: versions.Versions, model: TrainedModel | None = None) -> None:
        self.data, self.wanted, self._model = data, wanted, model

    @classmethod
    def of(cls, model: TrainedModel) -> "_Scorer":
        packed = pack(model)
        return cls(packed.data, versions.versions_of(packed.modules), model)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Scorer, (self.data, self.wanted)

    @property
    def model(self) -> TrainedModel:
        if self._model is None:
            versions.require_here(self.wanted)
            self._model = cast(TrainedModel, unpack(self.data)[0])
        return self._model

    def shared(self) -> Any:
        """Return this as one task, which all the partitions depend on."""
        return dask.delayed(self, traverse=False)


def _score(data: Any, scorer: _Scorer, method: str, given: Given) -> Array:
    with thread_budget(1):  # Dask runs a partition on each of its threads
        return np.asarray(getattr(scorer.model, method)(data, **dict(given)))


def lazily(model: TrainedModel, method: str, data: Any, given: Mapping[str, Any]) -> Any:
    """Return a Dask collection, partitioned as `data` is, of what the model's method gives for each row."""
    scorer = _Scorer.of(model)
    by_row = {role: values for role, values in given.items() if not isinstance(values, int | float)}
    if isinstance(data, da.Array):
        if by_row:
            raise DataError(
                f"With a Dask array, the {min(by_row)} must be one number. For one in each row, use a frame."
            )
        return _over_array(scorer, method, data, frozenset(given.items()))
    frame, names = open_frame(data, by_row)
    inputs = frozenset({**given, **names}.items())
    # Scoring no rows refuses a missing column at once, and shows the result's type.
    meta = _score_frame(frame._meta, scorer, method, inputs)
    return dd.map_partitions(
        _score_frame, frame, scorer.shared(), method, inputs, meta=meta, enforce_metadata=False
    )


def score_labelled(
    model: TrainedModel, data: Any, given: Mapping[str, Any]
) -> tuple[Dataset, Floats, str, Array]:
    """Return the rows without their features, which stay put, and their outputs, fingerprint and hashes."""
    frame, names = open_frame(data, given)
    sent, parts = _Scorer.of(model).shared(), frame.to_delayed()
    scored = compute(*(dask.delayed(_score_labelled)(each, k, sent, names) for k, each in enumerate(parts)))
    if not (found := [each for each in scored if each is not None]):
        raise DataError("No partition has a row with a target and some weight.")
    columns, digests, notes = zip(*found, strict=True)
    joined = {name: np.concatenate([each[name] for each in columns]) for name in columns[0]}
    rows, schema = len(joined["target"]), model.schema
    told = [note for each in notes for note in each]
    told[_MOST_NOTES:] = [f"There are {counted(len(told) - _MOST_NOTES, 'more note')}."] * (
        len(told) > _MOST_NOTES
    )
    table = shape_only(
        rows, schema, {role: joined[role] for role in joined if role in (*INPUTS, *schema.options.fields)}
    )
    target = target_of(schema.kind, joined["target"], schema.labels)
    dataset = Dataset(schema, table, target, joined.get("weight"), tuple(told), None, "row {}".format)
    return dataset, joined["outputs"], fingerprint_of_parts(rows, list(digests)), joined["hashes"]


def _score_frame(frame: Any, scorer: _Scorer, method: str, given: Given) -> Any:
    answers = _score(frame, scorer, method, given)
    if answers.ndim == 1:
        return pd.Series(
            answers, frame.index, answers.dtype, "prediction" if method == "predict" else "score"
        )
    prefix = "p" if method == "predict_proba" else "score"
    return pd.DataFrame(
        answers, frame.index, [f"{prefix}_{label}" for label in scorer.model.description.names]
    )


def _over_array(scorer: _Scorer, method: str, array: Any, given: Given) -> Any:
    if array.ndim != 2:
        raise DataError(f"The data must be a table of rows and columns, not an array of shape {array.shape}.")
    meta = _score(np.empty((0, array.shape[1]), array.dtype), scorer, method, given)
    sent, score = scorer.shared(), dask.delayed(_score)
    blocks = zip(array.rechunk({1: -1}).to_delayed()[:, 0], array.chunks[0], strict=True)
    return da.concatenate(
        [
            da.from_delayed(score(block, sent, method, given), (rows, *meta.shape[1:]), meta=meta)
            for block, rows in blocks
        ]
    )


def _score_labelled(
    frame: Any, number: int, scorer: _Scorer, roles: Mapping[str, str]
) -> tuple[dict[str, Array], int, list[str]] | None:
    if (dataset := read_partition(frame, number, scorer.model.schema, roles)) is None:
        return None
    with thread_budget(1):
        outputs = scorer.model.outputs(dataset.table)
    columns = {
        "outputs": outputs,
        "hashes": dataset.hashes(),
        "target": dataset.target.values,
        "weight": dataset.weights,
        **dataset.table.fields,
    }
    notes = [f"Partition {number}: {note}" for note in dataset.notes]
    return {name: each for name, each in columns.items() if each is not None}, digest_of(dataset), notes
