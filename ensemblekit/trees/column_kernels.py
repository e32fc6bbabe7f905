"""Read a block of one column and rank it among thresholds: what binning and prediction both start with."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from ensemblekit.kernels import hot_loop, inline, instruction, macro, pointer, prefetch, stack_ints

BLOCK = 256  # rows
_SIDE = 8  # neighbouring columns that are read together from a table stored by row
_TILE, _STATE = _SIDE * BLOCK, BLOCK + 2
_COMPARED = 16  # thresholds with which every value is compared, which vectorises better than searching


@instruction(lambda values, starts, out: types.void(values, starts, out))
def _transpose(builder: Any, values: Any, starts: Any, out: Any) -> None:
    """Copy 8 values from each of 8 starts, as `out[BLOCK * j + i] = values[starts[i] + j]`."""
    lane, vector = ir.IntType(32), ir.VectorType(values.type.pointee, _SIDE).as_pointer()
    rows = [builder.gep(values, [builder.load(builder.gep(starts, [lane(i)]))]) for i in range(_SIDE)]
    rows = [builder.load(builder.bitcast(row, vector), align=1) for row in rows]
    halves = [
        ir.VectorType(lane, _SIDE)([first + k // 2 + k % 2 * _SIDE for k in range(_SIDE)]) for first in (0, 4)
    ]
    for _ in range(3):  # perfect shuffles
        rows = [builder.shuffle_vector(rows[i], rows[i + 4], half) for i in range(4) for half in halves]
    for j, row in enumerate(rows):
        builder.store(row, builder.bitcast(builder.gep(out, [lane(BLOCK * j)]), vector), align=1)


@hot_loop
def _read_tile(values: Any, starts: Any, count: int, is_wide: bool, tile: Any) -> None:
    for i in range(0, count, _SIDE):
        for k in range(i, i + _SIDE * is_wide):  # long rows defeat the processor's own prefetching
            prefetch(values, starts[k] + 4 * _SIDE)
        _transpose(values, pointer(starts, i), pointer(tile, i))


@macro
def new_reader(table: Any) -> Any:
    """Return what `read_column` needs for a `Table.flat()`. It lasts until the calling kernel returns."""
    state = pointer(stack_ints(_STATE), 0)  # each row's start; then the block and the tile that are held
    state[BLOCK] = -1
    return table, state, pointer(stack_ints(_TILE).view(table[0].dtype), 0)


@inline
def read_column(reader: Any, feature: int, following: int, first: int, count: int) -> Any:
    """Point at up to BLOCK rows of one column. `following` is the column to be read next, or else -1."""
    (values, rows, row_step, column_step), starts, tile = reader
    if row_step == 1 and not len(rows):
        return pointer(values, feature * column_step + first)
    if starts[BLOCK] != first:
        starts[BLOCK], starts[BLOCK + 1] = first, -_SIDE
        for i in range(-(-count // _SIDE) * _SIDE):
            row = first + min(i, count - 1)
            starts[i] = (pointer(rows, 0)[row] if len(rows) else row) * row_step
    if not 0 <= feature - starts[BLOCK + 1] < _SIDE:
        if row_step < _SIDE or not feature <= following < feature + _SIDE:
            column, starts[BLOCK + 1] = pointer(values, feature * column_step), -_SIDE
            for i in range(count):
                tile[i] = column[starts[i]]
            return tile
        starts[BLOCK + 1] = min(feature, row_step - _SIDE)
        _read_tile(pointer(values, starts[BLOCK + 1]), starts, count, row_step > 64, tile)
    return pointer(tile, BLOCK * (feature - starts[BLOCK + 1]))


@instruction(lambda values, _: values.dtype(values, types.float64))
def _rounded_down(builder: Any, values: Any, threshold: Any) -> Any:
    """Return a threshold in the precision of `values`, which it divides just as before."""
    if values.type.pointee == threshold.type:
        return threshold
    near, word = builder.fptrunc(threshold, values.type.pointee), ir.IntType(32)
    bits = builder.bitcast(near, word)
    down = builder.or_(builder.not_(builder.ashr(bits, word(31))), word(1))  # 1 if negative, or else -1
    too_high = builder.sext(builder.fcmp_ordered(">", builder.fpext(near, threshold.type), threshold), word)
    return builder.bitcast(builder.add(bits, builder.and_(down, too_high)), near.type)


@inline
def _four_of(thresholds: Any, step: int, values: Any) -> Any:
    return (
        _rounded_down(values, thresholds[step - 1]),
        _rounded_down(values, thresholds[2 * step - 1]),
        _rounded_down(values, thresholds[3 * step - 1]),
        _rounded_down(values, thresholds[4 * step - 1]),
    )


@inline
def _passed(four: Any, value: float) -> Any:
    return (four[0] < value) + (four[1] < value) + (four[2] < value) + (four[3] < value)


@hot_loop
def count_below(
    thresholds: Any, used: int, values: Any, count: int, least: int, missing: int, codes: Any
) -> None:
    """Write `least` plus the number of sorted thresholds below each value, or `missing` for a missing value.

    Past `used`, thresholds are infinite up to the next power of two, or 16. Some of them narrow it down.
    Then all the values take each step of a binary search together, so that no load waits for the one before.
    """
    step = 1
    while step * _COMPARED <= used:
        step *= 2
    four = _four_of(thresholds, step, values)
    ranks = pointer(stack_ints(BLOCK).view(np.int32), 0)
    for i in range(count):
        ranks[i] = step * _passed(four, values[i])
    for place in range(4 * step, used, 4 * step):
        four = _four_of(pointer(thresholds, place), step, values)
        for i in range(count):
            ranks[i] += step * _passed(four, values[i])
    while step > 1:
        step //= 2
        for i in range(count):
            ranks[i] += step * (thresholds[ranks[i] + step - 1] < values[i])
    for i in range(count):  # a missing value has passed none
        ranks[i] += least + ((missing - least) & -np.int64(values[i] != values[i]))
    for i in range(count):  # joined with the last loop, this would be done in 64 bits
        codes[i] = ranks[i]
