"""Read a block of one column and rank it among thresholds: what binning and prediction both start with."""

from typing import Any

from ensemblekit.kernels import hot_loop, pointer, prefetch

_COMPARED = 16  # thresholds with which every value is compared, which vectorises better than searching


@hot_loop
def read_column(table: Any, feature: int, first: int, count: int, out: Any) -> None:
    """Copy `count` rows of one column of `Table.flat()`."""
    values, rows, row_step, column_step = table
    column = pointer(values, feature * column_step)
    if len(rows):
        for i in range(count):
            out[i] = column[pointer(rows, first)[i] * row_step]
    elif row_step == 1:
        for i in range(count):
            out[i] = column[first + i]
    else:
        # Long rows defeat the processor's own prefetching, so each column fetches ahead for some of them.
        for i in range(feature & 7, count if row_step > 64 else 0, 8):
            prefetch(column, (first + i) * row_step + 24)
        for i in range(count):
            out[i] = column[(first + i) * row_step]


@hot_loop
def count_below(thresholds: Any, used: int, values: Any, count: int, ranks: Any) -> None:
    """Count the sorted thresholds below each value. Past `used`, they are infinite up to `2 * used + 1`.

    Evenly spaced thresholds narrow it down. Then all the values take each step of a binary search together,
    so that no load waits for the one before.
    """
    step = 1
    while step * _COMPARED <= used:
        step *= 2
    for i in range(count):
        ranks[i] = 0
    for place in range(step - 1, used, 2 * step):
        lower, upper = thresholds[place], thresholds[place + step]
        for i in range(count):
            ranks[i] += step * (lower < values[i]) + step * (upper < values[i])
    while step > 1:
        step //= 2
        for i in range(count):
            ranks[i] += step * (thresholds[ranks[i] + step - 1] < values[i])
