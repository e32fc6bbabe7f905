"""Read a block of one column and rank it among thresholds: what binning and prediction both start with."""

from typing import Any

import numpy as np

from ensemblekit.kernels import hot_loop, inline


@inline
def read_column(table: Any, feature: int, first: int, count: int, out: Any) -> None:
    """Copy `count` rows of one column of `Table.flat()`."""
    values, rows, row_step, column_step = table
    for i in range(np.uint64(count)):
        row = rows[np.uint64(first) + i] if len(rows) else first + np.int64(i)
        out[i] = values[np.uint64(row * row_step + feature * column_step)]


@hot_loop
def count_below(thresholds: Any, used: int, values: Any, count: int, ranks: Any) -> None:
    """Count the sorted thresholds below each value. Past `used`, they are infinite up to a power of two.

    All the values take each step of the binary search together, so no load waits for the one before.
    """
    step = 1
    while 2 * step <= used:
        step *= 2
    for i in range(np.uint64(count)):
        ranks[i] = 0
    while step:
        for i in range(np.uint64(count)):
            ranks[i] += step * (thresholds[np.uint64(ranks[i] + step - 1)] < values[i])
        step //= 2
