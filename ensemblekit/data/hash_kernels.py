"""The rows' hashes of `hashing`, in one pass over a large matrix."""

import numpy as np

from ensemblekit.base.arrays import Array
from ensemblekit.kernels import inline, parallel, portion_of

_BLOCK = 2048  # rows whose hashes stay in the cache while the columns go by


@inline
def _bits(cell: float) -> np.uint64:
    value = np.float64(cell) + 0.0
    bits = np.float64(value if value == value else np.inf).view(np.uint64)
    return bits ^ (bits >> np.uint64(32))


@parallel
def sum_terms(
    portion: int, portions: int, flat: Array, row_step: int, column_step: int, factors: Array, hashes: Array
) -> None:
    first, end = portion_of(len(hashes), portion, portions)
    width = len(factors)
    if row_step > 1:
        for row in range(first, end):
            cells, total = flat[row * row_step : row * row_step + width], np.uint64(0)
            for j in range(width):
                total += _bits(cells[j]) * factors[j]
            hashes[row] = total
        return
    for start in range(first, end, _BLOCK):
        totals = hashes[start : min(start + _BLOCK, end)]
        for i in range(len(totals)):
            totals[i] = 0
        for j in range(width):
            cells, factor = flat[j * column_step + start :], factors[j]
            for i in range(len(totals)):
                totals[i] += _bits(cells[i]) * factor
