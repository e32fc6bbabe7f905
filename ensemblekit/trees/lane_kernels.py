"""Run packed trees on blocks of rows. No inner loop has an `if`, which would vectorise only on AVX-512."""

from typing import Any, NamedTuple

import numpy as np

from ensemblekit.kernels import inline, kernel, share_of, share_out, shared, stack_ints
from ensemblekit.trees.column_kernels import count_below, read_column

BLOCK = 512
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


@inline
def _encode(table: Any, program: Any, first: int, count: int, column: Any, codes: Any) -> None:
    ranks, loaded = stack_ints(BLOCK), -1
    for p in range(len(program.planes)):
        plane, code = program.planes[p], codes[p]
        if plane.feature != loaded:
            read_column(table, plane.feature, first, count, column)
            loaded = plane.feature
        if plane.first_category < 0:
            count_below(program.thresholds[p], plane.thresholds, column, count, ranks)
            for i in range(np.uint64(count)):
                code[i] = ranks[i] | 255 * (column[i] != column[i])
        else:
            for i in range(np.uint64(count)):
                bit = column[i] - plane.first_category
                inside = (bit >= 0) & (bit < 8)
                code[i] = np.int32(inside) << np.int32(bit if inside else 0.0)


@inline
def _take_step(labels: Any, code: Any, step: Any) -> None:
    shift, mask, cut, source = step.shift, step.mask, step.cut, step.source
    change = np.uint8(step.destination ^ source)
    for i in range(BLOCK):
        passes = (np.uint8(np.uint8(code[i] + shift) & mask) > cut) & (labels[i] == source)
        labels[i] ^= np.uint8(change * np.uint8(passes))


@shared
def _run_share(
    share: int, shares: int, table: Any, program: Any, all_codes: Any, all_totals: Any, out: Any
) -> None:
    codes, totals = all_codes[share], all_totals[share]
    labels = codes[len(codes) - 1]
    start, end = share_of(len(out), share, shares)
    for first in range(start, end, BLOCK):
        count = min(BLOCK, end - first)
        _encode(table, program, first, count, totals[len(totals) - 1], codes)
        for k in range(len(program.base)):
            for i in range(BLOCK):
                totals[k, i] = program.base[k]
        for tree in range(len(program.first_output)):
            for i in range(BLOCK):
                labels[i] = 0
            for s in range(np.uint64(program.step_starts[tree]), np.uint64(program.step_starts[tree + 1])):
                _take_step(labels, codes[program.steps[s].plane], program.steps[s])
            for k in range(len(program.leaf_values)):
                leaves = program.leaf_values[k][program.leaf_starts[tree] :]
                total = totals[program.first_output[tree] + k]
                for i in range(np.uint64(count)):
                    total[i] += leaves[labels[i]]
        for i in range(count):
            for k in range(out.shape[1]):
                out[first + i, k] = totals[k, i]


@kernel
def run_lanes(board: Any, shares: int, arguments: Any) -> None:
    share_out(board, shares, _run_share(arguments))
