"""Read a block of one column and rank it among thresholds: what binning and prediction both start with."""

from typing import Any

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


@inline
def _among_four(thresholds: Any, step: int, value: float) -> Any:
    first, second = thresholds[step - 1] < value, thresholds[2 * step - 1] < value
    return first + second + (thresholds[3 * step - 1] < value) + (thresholds[4 * step - 1] < value)


@hot_loop
def count_below(
    thresholds: Any, used: int, values: Any, count: int, least: int, gap: int, codes: Any
) -> None:
    """Write `least` plus the number of sorted thresholds below each value, or `gap` for a gap.

    Past `used`, thresholds are infinite up to the next power of two, or 16. Some of them narrow it down.
    Then all the values take each step of a binary search together, so that no load waits for the one before.
    """
    step = 1
    while step * _COMPARED <= used:
        step *= 2
    if used <= 4:
        for i in range(count):
            code = least + _among_four(thresholds, 1, values[i])
            codes[i] = code if values[i] == values[i] else gap
        return
    ranks = pointer(stack_ints(BLOCK), 0)
    for i in range(count):
        ranks[i] = step * _among_four(thresholds, step, values[i])
    for place in range(4 * step, used, 4 * step):
        for i in range(count):
            ranks[i] += step * _among_four(pointer(thresholds, place), step, values[i])
    while step > 1:
        step //= 2
        for i in range(count):
            ranks[i] += step * (thresholds[ranks[i] + step - 1] < values[i])
    for i in range(count):
        code = least + ranks[i]
        codes[i] = code if values[i] == values[i] else gap
