"""Between Arrow's arrays and ours. PyArrow's own conversions import pandas, so these go by the buffers."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ensemblekit.base.arrays import Array, Mask
from ensemblekit.data.columns import Coded, Column, column_of


def _view(array: Any, dtype: Any) -> Array:
    """Return an array's values without a copy. Those of nulls are arbitrary."""
    dtype = np.dtype(dtype)
    return np.frombuffer(array.buffers()[1] or b"", dtype, len(array), array.offset * dtype.itemsize)


def joined(chunks: Sequence[Any], dtype: Any, null: Any, out: Array | None = None) -> Array:
    """Return chunks whose values have this type as one array, with `null` for each null."""
    out = np.empty(sum(map(len, chunks)), dtype) if out is None else out
    start = 0
    for chunk in filter(len, chunks):
        part = out[start : start + len(chunk)]
        part[:] = _view(chunk, dtype)
        if chunk.null_count:
            valid = np.unpackbits(np.frombuffer(chunk.buffers()[0], np.uint8), bitorder="little")
            part[valid[chunk.offset :][: len(chunk)] == 0] = null
        start += len(chunk)
    return out


def to_column(values: Any, exact: bool, declared: bool = False) -> Column:
    """Return a chunked array as a column. Unless `exact`, whatever is a quantity may become floats."""
    kind, types = values.type, pa.types
    if types.is_dictionary(kind):
        chunks = values.cast(pa.dictionary(pa.int32(), kind.value_type)) if kind.bit_width != 32 else values
        chunks = chunks.unify_dictionaries().chunks
        cells = chunks[0].dictionary.to_pylist() if chunks else []
        codes = joined([chunk.indices for chunk in chunks], np.int32, len(cells))
        return Coded(codes, [*cells, None], declared).compact()
    if types.is_floating(kind):
        return joined(values.chunks, f"f{kind.byte_width}", np.nan)
    if types.is_integer(kind) and not values.null_count:
        return joined(values.chunks, str(kind), 0)
    if types.is_boolean(kind) and not values.null_count:
        return joined(values.cast(pa.uint8()).chunks, bool, 0)
    if types.is_date(kind):
        return joined(values.cast(pa.date32()).cast(pa.int32()).cast(pa.int64()).chunks, "M8[D]", "NaT")
    if types.is_timestamp(kind) and not (exact and kind.tz):
        return joined(values.chunks, f"M8[{kind.unit}]", "NaT")
    if not exact:
        if types.is_duration(kind):
            return np.asarray(joined(values.chunks, f"m8[{kind.unit}]", "NaT") / np.timedelta64(1, "s"))
        if types.is_decimal(kind):  # by way of text, to round as every other source does
            return to_column(values.cast(pa.string()).cast(pa.float64()), exact)
        if types.is_integer(kind) or types.is_boolean(kind):
            return to_column(values.cast(pa.float64(), safe=False), exact)
    with contextlib.suppress(ValueError):  # Python's own times have no nanoseconds
        if kind == pa.time64("ns"):
            values.cast(pa.time64("us"))
        return column_of(values.to_pylist())
    return column_of(values.cast(pa.string()).to_pylist())


def from_array(values: Array) -> Any:
    """Return an array as Arrow's, with a null for each missing value. Cells of mixed types become text."""
    kind = values.dtype.kind
    if kind == "O":
        cells = values.tolist()
        if not set(map(type, cells)) <= {str, type(None)}:
            whole = set(map(type, cells)) <= {int, type(None)}
            for kind_to_try in (None, pa.uint64())[: 1 + whole]:
                with contextlib.suppress(pa.ArrowException, OverflowError):
                    return pa.array(cells, kind_to_try)
            cells = [None if cell is None else str(cell) for cell in cells]
        present = np.not_equal(values, np.array(None))
        return from_texts([cell or "" for cell in cells], present) if present.any() else pa.nulls(len(cells))
    if kind not in "biufM":
        return pa.array(values)
    valid = _bits(~np.isnan(values)) if kind in "fM" else None
    raw = values.astype(np.int32) if values.dtype == "M8[D]" else np.ascontiguousarray(values)
    data = _bits(values) if kind == "b" else pa.py_buffer(raw.view(np.uint8))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [valid, data])


def from_texts(texts: Sequence[str], present: Mask | None = None) -> Any:
    data = "".join(texts).encode(errors="backslashreplace")
    sized = (
        texts if len(data) == sum(map(len, texts)) else [t.encode(errors="backslashreplace") for t in texts]
    )
    offsets = np.zeros(len(texts) + 1, np.int64)
    np.cumsum(np.fromiter(map(len, sized), np.int64, len(texts)), out=offsets[1:])
    buffers = [None if present is None else _bits(present), pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_string(), len(texts), buffers)


def _bits(mask: Mask) -> Any:
    return pa.py_buffer(np.packbits(mask, bitorder="little"))
