"""Tables that are already in memory: arrays, sparse matrices, frames and records."""

import sys
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from ensemblekit.base.arrays import Array
from ensemblekit.base.errors import DataError
from ensemblekit.data.columns import Coded, Column, Original, code_cells, column_of
from ensemblekit.data.sources.base import Sliceable, Source, Want

MAX_SPARSE_CELLS = 1_000_000_000  # a sparse matrix is made dense

_FEW_ROWS = 1000  # up to here, a Python loop is quicker than asking a frame to code its text
_POLARS_INTEGERS = {f"{sign}Int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)}
_CATEGORIES: dict[int, list[Any]] = {}


class Columns(Sliceable):
    """Sequences of equal length, each of which `convert` turns into a column when it is wanted."""

    def __init__(
        self,
        headers: Sequence[object] | None,
        series: Sequence[Any],
        convert: Callable[[Any, Want], Column] = lambda values, _: vector(values, "column"),
        title: str = "the data",
    ) -> None:
        super().__init__(title, len(series), None if headers is None else [*map(str, headers)])
        self.rows, self._series, self._convert = len(series[0]), series, convert
        if len(set(map(len, series))) > 1:
            name, each = next(
                pair for pair in zip(self.names.names, series, strict=True) if len(pair[1]) != self.rows
            )
            raise DataError(f"Column `{name}` has {len(each):,} values, but the first has {self.rows:,}.")

    def slice(self, wanted: Mapping[int, Want], start: int, stop: int) -> dict[int, Column]:
        series, convert = self._series, self._convert
        if stop - start < self.rows:
            return {
                j: convert(getattr(series[j], "iloc", series[j])[start:stop], want)
                for j, want in wanted.items()
            }
        return {j: convert(series[j], want) for j, want in wanted.items()}

    def originals(self, wanted: Mapping[int, Want], start: int, stop: int) -> dict[int, Original]:
        framed = (j for j, want in wanted.items() if want == "cells" and _has_own_type(self._series[j]))
        return {j: partial(_to_arrow, self._series[j], start, stop) for j in framed}


class Matrix(Sliceable):
    """A two-dimensional array or sparse matrix, whose columns have no names."""

    def __init__(self, values: Any) -> None:
        super().__init__("the data", values.shape[1], None)
        self.rows, self._values = values.shape[0], values
        if type(values) is np.ndarray and values.dtype.kind in "biuf":
            if values.dtype not in (np.float32, np.float64):
                values = values.astype(np.float32 if values.dtype.itemsize <= 2 else np.float64)
            self.matrix = values if values.flags.forc else np.ascontiguousarray(values)

    def slice(self, wanted: Mapping[int, Want], start: int, stop: int) -> dict[int, Column]:
        part = self._values[start:stop]
        if not isinstance(part, np.ndarray):
            part = _dense(part)
        return {j: column_of(part[:, j]) for j in wanted}


def open_memory(data: Any, one_record: bool) -> Source:
    """Open anything but a file. With `one_record`, a flat array or a mapping of single values is one row."""
    if not isinstance(data, np.ndarray):
        if _is(data, "pandas", "DataFrame"):
            return Columns(data.columns.tolist(), _arrays_of(data), _from_pandas)
        if _is(data, "polars", "DataFrame"):
            return Columns(data.columns, data.get_columns(), _from_polars)
        if _is(data, "pandas", "Series") and one_record and data.index.inferred_type == "string":
            data = data.to_dict()
        if _is(data, "pyarrow", "RecordBatch"):
            data = sys.modules["pyarrow"].Table.from_batches([data])
        if isinstance(data, Mapping) and not hasattr(data, "tocsr"):  # a dok_matrix is a mapping too
            if all(map(_is_sequence, data.values())):
                return Columns(list(data), list(data.values()))
            return Columns(list(data), [[value] for value in data.values()], _from_field)
        if isinstance(data, Iterator):
            data = list(data)
        if isinstance(data, list | tuple):
            if data and all(isinstance(row, Mapping) or hasattr(row, "_asdict") for row in data):
                records = [row if isinstance(row, Mapping) else row._asdict() for row in data]
                keys = list({key: None for record in records for key in record})
                return Columns(keys, [[record.get(key) for record in records] for key in keys])
        elif hasattr(data, "tocsr"):
            whole = not one_record or np.prod(data.shape, dtype=float) <= MAX_SPARSE_CELLS / 100
            return open_memory(_dense(data), one_record) if whole else Matrix(data.tocsr())
        elif (frame := _as_frame(data)) is not None:
            return Columns(frame.columns, list(frame.iter_columns()), _from_narwhals)
    array = _as_array(data)
    if array.dtype.names:
        return Columns(array.dtype.names, [array.reshape(-1)[name] for name in array.dtype.names])
    if array.ndim == 1 and one_record:
        array = array[np.newaxis]
    if array.ndim != 2:
        found = f"an array of shape {array.shape}" if array.ndim else type(data).__name__
        raise DataError(
            f"The data must be a table of rows and columns (a 2-D array, a data frame or a path), "
            f"not {found}."
            + (" Reshape your data with `reshape(-1, 1)` if it is one column." if array.ndim == 1 else "")
        )
    return Matrix(array)


def vector(values: Any, role: str) -> Column:
    """Return a list, array, series or one-column frame as a column."""
    want: Want = "values" if role in ("weight", "exposure", "offset", "time") else "cells"
    if _is(values, "pandas", "Series"):
        return _from_pandas(_array_of(values), want)
    if not isinstance(values, np.ndarray | list | tuple | range):
        import narwhals

        series = narwhals.from_native(values, series_only=True, pass_through=True)
        if isinstance(series, narwhals.Series):
            return _from_narwhals(series, want)
    array = _as_array(values, role)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise DataError(f"The {role} must be one value per row, but has the shape {array.shape}.")
    return column_of(array)


def _is(value: object, module: str, name: str) -> bool:
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name, ()))


def _has_own_type(series: object) -> bool:
    """Return whether a frame's column has a type that Arrow knows, and NumPy may not."""
    timed = getattr(getattr(series, "dtype", None), "kind", None) in ("m", "M") and not isinstance(
        series, np.ndarray
    )
    return timed or hasattr(type(series), "to_arrow") or hasattr(type(series), "__arrow_array__")


def _to_arrow(series: Any, start: int, stop: int) -> Any:
    import pyarrow

    part = series[start:stop]
    return part.to_arrow() if hasattr(part, "to_arrow") else pyarrow.array(part)


def _is_sequence(value: object) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str | bytes) and getattr(value, "ndim", 1) > 0


def _as_array(values: Any, role: str = "data") -> Array:
    if _is(values, "numpy.ma", "MaskedArray"):
        floats = values.dtype.kind == "f"
        return np.asarray(values.filled(np.nan) if floats else np.array(values.tolist(), object))
    try:
        array = np.asarray(values)
        if array.dtype.kind in "US" and not isinstance(values, np.ndarray):
            array = np.array(values, object)  # or the numbers among them would become text
    except (ValueError, TypeError) as error:
        raise DataError(f"The {role} is not a table whose rows are all the same length: {error}") from error
    if array.dtype.kind == "c":
        raise DataError(f"Complex data not supported: the {role} must hold real numbers.")
    return array / np.timedelta64(1, "s") if array.dtype.kind == "m" else array


def _dense(sparse: Any) -> Array:
    if np.prod(sparse.shape, dtype=float) > MAX_SPARSE_CELLS:
        raise DataError(
            f"A sparse matrix is made dense, and the limit is {MAX_SPARSE_CELLS:,} cells, "
            f"but this one has the shape {sparse.shape}."
        )
    return np.asarray(sparse.toarray())


def _arrays_of(frame: Any) -> list[Any]:
    """Return a pandas frame's columns. Making a series of each would cost more than scoring a small frame."""
    if hasattr(frame, "_iter_column_arrays"):
        return list(frame._iter_column_arrays())
    return [_array_of(series) for _, series in frame.items()]


def _array_of(series: Any) -> Any:
    return series.to_numpy() if isinstance(series.dtype, np.dtype) else series.array


def _from_pandas(values: Any, want: Want) -> Column:
    """Pandas is read directly: its names may repeat, and its object columns may hold anything."""
    if type(values) is np.ndarray and values.dtype.kind in "biuf":
        return values
    dtype = values.dtype
    if dtype.name == "category":
        column = Coded(values.codes, _cells_of(dtype.categories), declared=True)
        return column if want == "cells" else column.compact()
    if dtype.kind in "iufb" and want == "values":
        return np.asarray(values.to_numpy(np.float64, na_value=np.nan))
    if dtype.name in ("str", "string") and len(values) <= _FEW_ROWS:
        return code_cells(values.to_numpy(object, na_value=None).tolist())
    series = sys.modules["pandas"].Series(values, dtype=dtype, copy=False)
    if dtype.kind == "M" and getattr(series.dt, "tz", None) is not None:
        series = series.dt.tz_convert(None)
    if isinstance(series.dtype, np.dtype) and dtype.kind != "O":
        return column_of(_as_array(series.to_numpy()))
    if dtype.kind == "m":
        return np.asarray(series.dt.total_seconds().to_numpy(np.float64, na_value=np.nan))
    try:
        codes, distinct = series.factorize()
    except (TypeError, NotImplementedError):  # lists or mappings in cells
        return column_of(series.tolist())
    return Coded(codes.astype(np.int32), [*distinct.tolist(), None]).compact()


def _cells_of(categories: Any) -> list[Any]:
    """Return the same list for as long as these categories live, so that a model looks them up only once."""
    cells = _CATEGORIES.get(key := id(categories))
    if cells is None:
        cells = _CATEGORIES[key] = [*categories.tolist(), None]
        weakref.finalize(categories, _CATEGORIES.pop, key, None)
    return cells


def _from_field(cell: list[Any], _: Want) -> Column:
    """A record may hold lists, so long as the model reads none of them."""
    if any(map(_is_sequence, cell)):
        raise DataError("A mapping must hold either one record, or a sequence for every column.")
    return vector(cell, "column")


def _from_polars(series: Any, want: Want) -> Column:
    kind = type(series.dtype).__name__
    if kind in ("Float32", "Float64") or (kind in _POLARS_INTEGERS and not series.null_count()):
        return np.asarray(series.to_numpy())
    if kind in ("String", "Categorical", "Enum") and len(series) <= _FEW_ROWS:
        column = code_cells(series.to_list())
        return Coded(column.codes, column.cells, declared=kind != "String")
    import narwhals

    return _from_narwhals(narwhals.from_native(series, series_only=True), want)


def _as_frame(data: Any) -> Any:
    import narwhals

    try:
        frame = narwhals.from_native(data, pass_through=True)
    except narwhals.exceptions.DuplicateError as error:
        raise DataError(f"The data has duplicate column names. {error}") from error
    if isinstance(frame, narwhals.LazyFrame):
        return frame.collect()
    return frame if isinstance(frame, narwhals.DataFrame) else None


def _from_narwhals(series: Any, want: Want) -> Column:
    import narwhals as nw

    if series.implementation.is_pandas():
        return _from_pandas(_array_of(series.to_native()), want)
    dtype = series.dtype
    if dtype in (nw.String, nw.Categorical, nw.Enum):
        text = series.cast(nw.String)
        cells = text.drop_nulls().unique().to_list()
        if not cells:
            return column_of([None] * len(series))
        codes = text.replace_strict(cells, list(range(len(cells))), return_dtype=nw.Int32).fill_null(-1)
        return Coded(codes.to_numpy(), [*cells, None], declared=dtype != nw.String).compact()
    if dtype == nw.Datetime and dtype.time_zone:
        return _as_array(series.dt.convert_time_zone("UTC").dt.replace_time_zone(None).to_numpy())
    if dtype in (nw.Datetime, nw.Date, nw.Duration) or dtype.is_float():
        return _as_array(series.to_numpy())
    if dtype.is_numeric() or dtype == nw.Boolean:
        if not series.null_count() and dtype not in (nw.Decimal, nw.Int128):
            return _as_array(series.to_numpy())
        if want == "values":
            return _as_array(series.cast(nw.Float64).to_numpy())
    return column_of(series.to_list())
