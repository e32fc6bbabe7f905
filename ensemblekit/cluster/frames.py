"""Tables in partitions: opening one, and reading a single partition as any other table is read."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from typing import Any

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow.dataset
import pyarrow.parquet as pq

from ensemblekit.base.arrays import Array
from ensemblekit.base.errors import DataError, EnsembleKitError
from ensemblekit.cluster.workers import Workers, explaining_losses
from ensemblekit.data import DataOptions, Dataset, Schema
from ensemblekit.data.columns import Place
from ensemblekit.data.labels import missing_targets
from ensemblekit.data.notation import NUMBERS, Parser
from ensemblekit.data.sources import Source, open_source
from ensemblekit.engine.executor import current_executor
from ensemblekit.table.columns import Store, Table

ROW_BITS = 40  # an origin is a row's partition, shifted by this, plus its position there
_DIGESTED_COLUMNS = 8


def open_frame(data: Any, given: Mapping[str, Any]) -> tuple[Any, dict[str, str]]:
    """Return a Dask data frame that has a column for each `given` role, and the names of those columns."""
    if isinstance(data, str | os.PathLike):
        data = _read_folder(os.fspath(data))
    if not isinstance(data, dd.DataFrame):
        raise DataError(
            f"Data in partitions must be a Dask data frame, not a Dask {type(data).__name__}. "
            "`dask.dataframe.from_dask_array` makes one of an array."
        )
    names = {}
    for role, values in given.items():
        if isinstance(values, str | int):
            names[role] = str(values)
        elif not isinstance(values, dd.Series):
            raise DataError(f"With data in partitions, the {role} must be a column's name or a Dask series.")
        elif values.name in data.columns and dask.tokenize.tokenize(values) == dask.tokenize.tokenize(
            data[values.name]
        ):
            names[role] = str(values.name)
        else:
            name = values.name if isinstance(values.name, str) else role
            while name in data.columns:
                name += f" ({role})"
            data, names[role] = data.assign(**{name: values}), name
    return data, names


def each_partition(data: Any) -> Iterator[Any]:
    """Yield the partitions as pandas frames, one at a time."""
    if isinstance(
        data, str | os.PathLike
    ):  # or a missing value would turn a kept column's integers into floats
        data = _read_folder(os.fspath(data), dtype_backend="numpy_nullable")
    for partition in open_frame(data, {})[0].to_delayed():
        yield compute(partition)[0]


@contextlib.contextmanager
def reading() -> Iterator[None]:
    """Explain a failure to produce a partition, which may come from any reader, or from the user's code."""
    try:
        with explaining_losses():
            yield
    except (EnsembleKitError, MemoryError):
        raise
    except Exception as error:
        raise DataError(f"Cannot read one of the partitions: {type(error).__name__}: {error}") from error


@reading()
def compute(*values: Any) -> tuple[Any, ...]:
    """Compute on the cluster that is in use, or else wherever Dask would."""
    workers = current_executor()
    return tuple(dask.compute(*values, scheduler=workers.client if isinstance(workers, Workers) else None))


def placed(frame: Any, options: DataOptions, place: Place) -> Source:
    """Open a pandas frame, so that messages say where its rows are in the whole table."""
    source = open_source(frame, options, ())
    source.place = place  # type: ignore[method-assign, assignment]
    return source


def place_of(origin: int) -> str:
    partition, row = divmod(int(origin), 1 << ROW_BITS)
    return f"partition {partition}, row {row}"


def read_partition(frame: Any, number: int, schema: Schema, roles: Mapping[str, str]) -> Dataset | None:
    """Return a partition's rows that have a target and some weight, or None if it has no such row."""
    source = placed(frame, schema.options, lambda row: place_of((number << ROW_BITS) + row))
    usable = np.ones(len(frame), bool)
    for role in ("target", "weight"):
        name = roles.get(role) or getattr(schema.options, role)
        if name is not None and len(frame) and (found := source.names.matches(name)):
            column = source.read({found[0]: "labels" if role == "target" else "values"}).columns[found[0]]
            parser = Parser([column], schema.options, source.place)
            if role == "weight":
                usable &= parser.values(name, column, NUMBERS) != 0
            elif (gaps := missing_targets(column, parser, schema.labels)) is not None:
                usable &= ~gaps
    return schema.encode_labelled(source, roles) if usable.any() else None


def shape_only(rows: int, schema: Schema, fields: Mapping[str, Array] | None = None) -> Table:
    """Return a table that takes no memory, to stand for rows whose features stay on the workers."""
    gaps = np.broadcast_to(np.nan, (rows, len(schema.features)))
    return Table(Store(gaps, schema.features, fields))


def digest_of(dataset: Dataset) -> int:
    """Return a digest of some rows. Those of a table's parts add up to the same, however it is divided."""
    values = dataset.table.store.values
    cells = np.column_stack([values[:, :: values.shape[1] // _DIGESTED_COLUMNS + 1], dataset.target.values])
    cells = np.nan_to_num(cells.astype(np.float64))  # there is more than one NaN
    return int(pd.util.hash_pandas_object(pd.DataFrame(cells), index=False).to_numpy().sum())


def fingerprint_of_parts(rows: int, digests: list[int]) -> str:
    return f"{rows}:{sum(digests) % 2**64:016x}"


def _read_folder(folder: str, **options: str) -> Any:
    path = os.path.abspath(os.path.expanduser(folder))
    try:
        frame = dd.read_parquet(path, **options)
        held = {
            os.path.relpath(file, path): set(pq.read_schema(file).names)
            for file in pyarrow.dataset.dataset(path, schema=pyarrow.schema([])).files
            if file.endswith((".parquet", ".parq", ".pq"))
        }
    except (OSError, ValueError) as error:
        raise DataError(
            f"Cannot read {folder} as a folder of Parquet files: {error.__cause__ or error}"
        ) from None
    if not len(frame.columns):
        raise DataError(f"There are no Parquet files in the folder {folder}.")
    needed = set().union(*held.values()).intersection(frame.columns)  # not those that subfolders name
    for file, names in held.items():
        if absent := needed - names:
            other = next(each for each in held if min(absent) in held[each])
            raise DataError(
                f"The Parquet files in {folder} have different columns: {file} lacks `{min(absent)}`, which "
                f"{other} has. Give them all the same columns, or move one out of the folder."
            )
    return frame
