"""A 64-bit hash of each row, which is the same whatever the precision and the layout of the matrix.

A row's hash is a sum of one term for each cell, so subtracting a term gives the hash of the rest of the row.
Saved models hold these hashes, so the formula is part of the model file's format.
"""

import numpy as np
from numpy.typing import NDArray

from ensemblekit.base.arrays import Array
from ensemblekit.table.columns import Store, Table

Hashes = NDArray[np.uint64]
TARGET, EXPOSURE, TIME, WEIGHT, GROUP, OFFSET, FIELD = range(
    -1, -8, -1
)  # stand in for the positions of columns

_WORTH_A_KERNEL = 1 << 16  # cells; a smaller table need not wait for Numba


def mix(hashes: Array) -> Hashes:
    """Return SplitMix64's output for each number, in which every bit depends on every other."""
    mixed: Hashes = hashes.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(factor)
    return mixed ^ mixed >> np.uint64(31)


def comparable(values: Array) -> Array:
    """Return float64 values in which equal cells have equal bits: one zero, and infinity for NaN."""
    values = np.fmin(values, np.inf, dtype=np.float64)
    values += 0.0
    return values


def term_of(values: Array, column: int) -> Hashes:
    """Return what each of a column's cells adds to its row's hash."""
    return _sum_of_terms(values[:, None], _factors(np.array([column])))


def own_columns(store: Store) -> dict[int, int]:
    """Return the position of each of the user's columns, by its number. A date's parts add nothing to it."""
    return dict(enumerate(j for j, each in enumerate(store.features) if each.source in (None, each.name)))


def hash_features(store: Store) -> Hashes:
    own, factors = own_columns(store), np.zeros(len(store.features), np.uint64)
    factors[list(own.values())] = _factors(np.array(list(own)))
    return _sum_of_terms(store.values, factors)


def _sum_of_terms(values: Array, factors: Hashes) -> Hashes:
    if values.size < _WORTH_A_KERNEL:
        bits = comparable(values).view(np.uint64)
        bits ^= bits >> np.uint64(32)  # round numbers differ only in high bits, which a product would lose
        return np.asarray(np.einsum("ij,j->i", bits, factors))
    from ensemblekit.data.hash_kernels import sum_terms

    flat, _, row_step, column_step = Table.of(values, ()).flat()
    sum_terms(
        values.size >> 17, flat, row_step, column_step, factors, hashes := np.empty(len(values), np.uint64)
    )
    return hashes


def _factors(columns: Array) -> Hashes:
    return mix(columns + 8) | np.uint64(1)
