"""Run packed trees on blocks of rows."""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from ensemblekit.kernels import (
    hot_loop,
    in_every_lane,
    inline,
    instruction,
    kernel,
    pointer,
    portion_of,
    share_out,
    shared,
)
from ensemblekit.trees.column_kernels import BLOCK, count_below, new_reader, read_column

RANKS = 256
PLANE = np.dtype([("feature", np.int64), ("first_category", np.int64), ("thresholds", np.int64)])
STEP = np.dtype(
    [("plane", np.uint32), *[(name, np.uint8) for name in ("shift", "mask", "cut", "source", "destination")]],
    align=True,
)


class Program(NamedTuple):
    planes: Any
    thresholds: Any  # (numeric planes, RANKS), padded with infinity
    steps: Any
    step_starts: Any
    leaf_values: Any  # (width, leaves), each tree's by label
    leaf_starts: Any
    first_output: Any
    base: Any


@hot_loop
def _write_flags(column: Any, first_category: int, count: int, codes: Any) -> None:
    for i in range(count):
        bit = column[i] - first_category
        inside = (bit >= 0) & (bit < 8)
        codes[i] = np.int32(inside) << np.int32(bit if inside else 0.0)


@inline
def _encode(reader: Any, program: Any, first: int, count: int, codes: Any) -> None:
    for p in range(len(program.planes)):
        plane, own = program.planes[p], pointer(codes, p * BLOCK)
        following = program.planes[p + 1].feature if p + 1 < len(program.planes) else -1
        column = read_column(reader, plane.feature, following, first, count)
        if plane.first_category < 0:
            count_below(pointer(program.thresholds, p * RANKS), plane.thresholds, column, count, 0, 255, own)
        else:
            _write_flags(column, plane.first_category, count, own)


@instruction(lambda labels, codes, steps, count: types.void(labels, codes, steps, types.int64))
def _take_steps(builder: Any, labels: Any, codes: Any, steps: Any, count: Any) -> None:
    """Label a block of rows, from zero. In vectors as wide as the block, the labels stay in registers:

    for step in steps:
        passes = ((codes[step.plane] + step.shift) & step.mask) > step.cut
        labels[passes & (labels == step.source)] = step.destination
    """
    byte, int32 = ir.IntType(8), ir.IntType(32)
    lanes = ir.VectorType(byte, BLOCK)
    held = cgutils.alloca_once_value(builder, lanes(None))
    with cgutils.for_range(builder, count) as loop:
        step = builder.bitcast(builder.gep(steps, [loop.index]), byte.as_pointer())

        def spread(field: str) -> Any:
            value = builder.load(builder.gep(step, [int32(STEP.fields[field][1])]))  # type: ignore[index]
            return in_every_lane(builder, value, BLOCK)

        plane = builder.zext(builder.load(builder.bitcast(step, int32.as_pointer())), ir.IntType(64))
        code = builder.load(builder.gep(builder.bitcast(codes, lanes.as_pointer()), [plane]), align=1)
        code = builder.and_(builder.add(code, spread("shift")), spread("mask"))
        passes, before = builder.icmp_unsigned(">", code, spread("cut")), builder.load(held)
        moves = builder.and_(passes, builder.icmp_unsigned("==", before, spread("source")))
        builder.store(builder.select(moves, spread("destination"), before), held)
    builder.store(builder.load(held), builder.bitcast(labels, lanes.as_pointer()), align=1)


@hot_loop
def _add_leaves(total: Any, leaves: Any, labels: Any, count: int) -> None:
    for i in range(count):
        total[i] += leaves[labels[i]]


@shared
def _run_portion(
    portion: int, portions: int, table: Any, program: Any, all_codes: Any, all_totals: Any, out: Any
) -> None:
    codes, totals = all_codes[portion], all_totals[portion]
    labels, reader = codes[len(codes) - 1], new_reader(table)
    start, end = portion_of(len(out), portion, portions)
    for first in range(start, end, BLOCK):
        count = min(BLOCK, end - first)
        _encode(reader, program, first, count, codes)
        for k in range(len(program.base)):
            for i in range(BLOCK):
                totals[k, i] = program.base[k]
        for tree in range(len(program.first_output)):
            first_step, last_step = program.step_starts[tree], program.step_starts[tree + 1]
            _take_steps(labels, codes, program.steps[first_step:], last_step - first_step)
            for k in range(len(program.leaf_values)):
                leaves = pointer(program.leaf_values[k], program.leaf_starts[tree])
                _add_leaves(
                    pointer(totals[program.first_output[tree] + k], 0), leaves, pointer(labels, 0), count
                )
        for i in range(count):
            for k in range(out.shape[1]):
                out[first + i, k] = totals[k, i]


@kernel
def run_lanes(board: Any, portions: int, arguments: Any) -> None:
    share_out(board, portions, _run_portion(arguments))
