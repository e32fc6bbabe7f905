"""Dealing a table's rows, or its groups, at random into blocks that stay on the workers."""

from collections.abc import Mapping
from typing import Any

import attrs
import dask
import numpy as np
import pandas as pd

from ensemblekit.base.arrays import Array, Floats
from ensemblekit.cluster.frames import ROW_BITS, digest_of, place_of, placed, read_partition
from ensemblekit.cluster.workers import result_of
from ensemblekit.data import Dataset, Schema
from ensemblekit.data.columns import coded
from ensemblekit.data.rules import category_of
from ensemblekit.data.screening import screened_partition
from ensemblekit.data.sketch import digest_of_rows
from ensemblekit.parts.job import derive_seed
from ensemblekit.table.columns import Store, Table
from ensemblekit.table.targets import target_of
from ensemblekit.workflows.framing import rows_of, target_range

Block = dict[str, Array]  # `values`, `origin`, `target` and any other role. Dask can weigh and spill a dict.


@attrs.frozen(eq=False)
class Tally:
    """What is needed here of a block that stays on the cluster."""

    rows: int
    weight: float
    baseline: Floats
    target_range: tuple[float, float]
    fingerprint: int
    digest: int  # of all that a fit reads
    cautions: tuple[str, ...]


def deal(client: Any, frame: Any, schema: Schema, seed: int) -> list[tuple[Any, Tally]]:
    """Shuffle partitions into as many blocks. Return the future and the tally of each that has rows."""
    shared = dask.delayed(schema, traverse=False)
    frame = frame.map_partitions(_encode, shared, seed, meta=_no_rows(schema), enforce_metadata=False)
    with dask.config.set(scheduler=client):
        shuffled = frame.shuffle("lot", shuffle_method="p2p", ignore_index=True).to_delayed()
    blocks = [dask.delayed(_block)(part, len(schema.features)) for part in shuffled]
    counted = dask.delayed(list)([dask.delayed(_tally)(block, shared) for block in blocks])
    *futures, last = client.compute([*blocks, counted])
    tallies = result_of(last)
    return [(block, tally) for block, tally in zip(futures, tallies, strict=True) if tally is not None]


def dataset_of(block: Block, schema: Schema) -> Dataset:
    # An array from another worker may be unaligned, or read-only.
    block = {name: np.require(each, requirements=["A", "W"]) for name, each in block.items()}
    fields = {role: block[role] for role in schema.options.roles if role not in ("target", "weight")}
    store = Store(block["values"], schema.features, fields)
    store.fingerprint = schema.fingerprint
    target = target_of(schema.kind, block["target"], schema.labels)
    origin = block["origin"]
    return screened_partition(
        Dataset(
            schema, Table(store), target, block.get("weight"), (), None, lambda row: place_of(origin[row])
        )
    )


def _no_rows(schema: Schema) -> Any:
    types: dict[str, type] = {str(j): np.float32 for j in range(len(schema.features))}
    types |= {role: np.uint64 if role == "group" else np.float64 for role in schema.options.roles}
    types |= {"target": np.int32 if schema.labels else np.float64, "origin": np.int64, "lot": np.uint32}
    return pd.DataFrame({name: np.empty(0, dtype) for name, dtype in types.items()})


def _encode(frame: Any, schema: Schema, seed: int, partition_info: Mapping[str, Any] | None = None) -> Any:
    """Return a partition as numbers, with each row's origin and its `lot`, which decides where it goes."""
    assert partition_info is not None  # Dask fills it in
    roles, empty, number = schema.options.roles, _no_rows(schema), partition_info["number"]
    if (dataset := read_partition(frame, number, schema, roles)) is None:
        return empty
    table, rows = dataset.table, dataset.source_rows
    rows = np.arange(len(frame)) if rows is None else rows
    origin = (number << ROW_BITS) + rows
    unit = _groups(frame, schema)[rows] if "group" in roles else origin.astype(np.uint64)
    others = {
        "target": dataset.target.values,
        "weight": dataset.weights,
        **table.fields,
        "group": unit,
        "origin": origin,
        "lot": pd.util.hash_array(unit ^ np.uint64(derive_seed(seed, -7))).astype(np.uint32),
    }
    width = len(schema.features)
    encoded = pd.DataFrame(_narrowed(table.store.values), columns=empty.columns[:width], copy=False)
    return encoded.assign(**{name: others[name] for name in empty.columns[width:]})


def _narrowed(values: Array) -> Array:
    """Halve what is shuffled and kept, if that changes no value."""
    with np.errstate(over="ignore"):
        narrow = values.astype(np.float32, copy=False)
    return narrow if narrow is values or ((narrow == values) | np.isnan(values)).all() else values


def _groups(frame: Any, schema: Schema) -> Array:
    """Number each row's group by a hash of its name, on which all partitions agree."""
    source = placed(frame, schema.options, str)
    j = source.names.position(schema.options.group or "")
    column = coded(source.read({j: "cells"}).columns[j])
    names = np.array([category_of(text) for text in column.texts], object)
    return np.asarray(pd.util.hash_array(names, categorize=False)[column.codes])


def _block(frame: Any, width: int) -> Block:
    order = np.argsort(frame["origin"].to_numpy())  # rows arrive in no fixed order
    block = {name: frame[name].to_numpy()[order] for name in frame.columns[width:] if name != "lot"}
    if "group" in block:
        block["group"] = np.unique(block["group"], return_inverse=True)[1]
    return block | {"values": frame.iloc[:, :width].to_numpy().T.take(order, axis=1).T}


def _tally(block: Block, schema: Schema) -> Tally | None:
    if not (rows := len(block["origin"])):
        return None
    dataset = dataset_of(block, schema)
    weights = block.get("weight", np.ones(rows)) * (1 if schema.labels else block.get("exposure", 1))
    own = rows_of(dataset)
    baseline = own.target.baseline(own.weights)
    digest = digest_of_rows(dataset.hashes(), dataset.table.store, dataset.weights)
    return Tally(
        rows,
        float(weights.sum()),
        baseline,
        target_range(dataset),
        digest_of(dataset),
        int(digest, 16),
        dataset.cautions,
    )
