"""Work on a table in pieces whose bounds follow from its shape alone, so that threads change no sum."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np

import ensemblekit as ek
from ensemblekit import Array, Floats
from ensemblekit_plugins.numeric.blas import one_thread

T = TypeVar("T")
_CELLS = 2**18


def spans(rows: int, width: int) -> list[slice]:
    """Cut the rows into runs of about `_CELLS` values. No rows give one empty run."""
    size = max(1, _CELLS // max(1, width))
    return [slice(first, min(first + size, rows)) for first in range(0, max(1, rows), size)]


def over_chunks(function: Callable[[Floats, slice], T], table: ek.Table, width: int = 0) -> Iterator[T]:
    """Yield `function(values, rows)` for each run of rows. `width` is that of its widest temporary."""
    runs = spans(len(table), max(width, len(table.features)))

    def of_run(rows: slice) -> T:
        ek.raise_if_cancelled()
        if table.rows is None and table.columns is None:  # a slice copies nothing
            values = np.asarray(table.store.values[rows], np.float64)
        else:
            values = table.take(np.arange(rows.start, rows.stop)).matrix()
        with one_thread:
            return function(values, rows)

    return ek.parallel_map(of_run, runs)


def map_rows(function: Callable[[Floats], Array], table: ek.Table, width: int) -> Array:
    """Return `function` of all the table's values, which must treat each row alone."""
    pieces = over_chunks(lambda values, rows: (function(values), rows), table, width)
    first, rows = next(pieces)
    if len(first) == len(table):
        return first
    result = np.empty((len(table), first.shape[1]), first.dtype)
    result[rows] = first
    for piece, rows in pieces:
        result[rows] = piece
    return result
