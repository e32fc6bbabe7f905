"""Putting columns side by side in one matrix, with as little copying as can be."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import attrs
import numpy as np
from numpy.lib.stride_tricks import as_strided

from ensemblekit.base.arrays import Array, Ints
from ensemblekit.base.threads import parallel_map

T = TypeVar("T")

SMALL_CELLS = 1 << 18  # fewer are not worth narrowing, nor sharing among threads
_STEP = 1 << 15  # rows that stay in the cache between being copied and being checked
_EXACT = 2**24  # float32 holds every whole number below this


@attrs.define(eq=False)
class Lookups:
    """The column `values[codes]`, which is never made but in its place in the matrix."""

    values: Array  # float32
    codes: Ints


def stack(columns: Sequence[Array | Lookups], rows: int) -> Array:
    """Return the columns as a contiguous matrix. A large copy is float32 if that changes no value."""
    if rows * len(columns) < SMALL_CELLS:
        whole = [each.values.take(each.codes) if isinstance(each, Lookups) else each for each in columns]
        return np.concatenate(whole, dtype=np.float64).reshape(len(columns), rows).T
    if (shared := _shared_matrix(columns)) is not None:
        return shared
    narrow = _filled(columns, rows, np.float32)
    return _filled(columns, rows, np.float64) if narrow is None else narrow  # type: ignore[return-value]


def by_columns(function: Callable[[slice], T], rows: int, width: int) -> list[T]:
    """Return `function` of each run of columns, computed on the free threads."""
    step = SMALL_CELLS // max(rows, 1) + 1
    return list(parallel_map(function, [slice(start, start + step) for start in range(0, width, step)]))


def _shared_matrix(columns: Sequence[Array | Lookups]) -> Array | None:
    """Return the matrix of floats whose columns these already are, as in a frame of one type."""
    first = columns[0]
    if not isinstance(first, np.ndarray) or first.base is None or first.dtype not in (np.float32, np.float64):
        return None
    starts = []
    for each in columns:
        alike = isinstance(each, np.ndarray) and (each.dtype, each.strides) == (first.dtype, first.strides)
        if not alike or not isinstance(each, np.ndarray) or each.base is not first.base:
            return None
        starts.append(each.ctypes.data)
    if len(steps := set(np.diff(starts).tolist())) != 1:
        return None
    matrix = as_strided(first, (len(first), len(columns)), (first.strides[0], steps.pop()))
    return matrix if matrix.flags.forc and matrix.flags.aligned else None


def _filled(columns: Sequence[Array | Lookups], rows: int, dtype: type) -> Array | None:
    """Return a matrix of this type in Fortran order, or None if float32 would change a value."""
    narrow = dtype is np.float32
    with np.errstate(over="ignore", invalid="ignore"):
        heads = (
            each[:64]
            for each in columns
            if narrow and isinstance(each, np.ndarray) and each.dtype.kind == "f"
        )
        if not all(_survived(head, head.astype(np.float32)) for head in heads):
            return None
    matrix: Array = np.empty((rows, len(columns)), dtype, order="F")
    lost: list[bool] = []

    def fill(run: slice) -> None:
        with np.errstate(over="ignore", invalid="ignore"):
            for column, home in zip(columns[run], matrix.T[run], strict=True):
                for start in range(0, 0 if lost else rows, _STEP):
                    part = slice(start, start + _STEP)
                    values = (
                        column.values.take(column.codes[part])
                        if isinstance(column, Lookups)
                        else column[part]
                    )
                    home[part] = values
                    if narrow and not _survived(values, home[part]):
                        lost.append(True)

    by_columns(fill, rows, len(columns))
    return None if lost else matrix


def _survived(values: Array, narrowed: Array) -> bool:
    if values.dtype == np.float32 or values.dtype.itemsize <= 2:
        return True
    if values.dtype.kind in "iu" and narrowed.min() > -_EXACT and narrowed.max() < _EXACT:
        return True
    changed = narrowed != values
    return not changed.any() or bool(np.count_nonzero(changed) == np.count_nonzero(np.isnan(narrowed)))
