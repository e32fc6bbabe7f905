"""What a few hundred rows can say about a table of any size."""

import hashlib

import numpy as np

from ensemblekit.base.arrays import Array, Ints
from ensemblekit.table.targets import Classes, Target

_GOLDEN = 0.6180339887498949
_NEARLY_NONE = 0.02  # of the disagreement that unrelated rows would show


def sample_rows(rows: int, size: int) -> Ints:
    """Return distinct rows from all over a table, in an order that has nothing to do with the table's own."""
    size = min(rows, size)
    steps = np.arange(size)
    return (steps * rows // size)[np.argsort(steps * _GOLDEN % 1)]


def fingerprint_of(values: Array, target: Target) -> str:
    """Return a digest of a table's size and of 64 of its rows."""
    rows = np.arange(0, len(values), len(values) // 64 + 1)
    cells = np.column_stack([values[rows], target.values[rows]]).astype(np.float64, order="C")
    cells[np.isnan(cells)] = np.nan  # there is more than one NaN
    return f"{len(values)}:{hashlib.blake2b(cells.tobytes(), digest_size=12).hexdigest()}"


def _orders(sample: Array) -> Ints:
    """Return each column's rows in order, NaN last. A row in a value's last bits beats `argsort`."""
    keys = np.fmin(sample.T, 1e308, dtype=np.float64, order="C")
    np.maximum(keys, -1e308, out=keys)
    bits, mask = keys.view(np.int64), (1 << len(sample).bit_length()) - 1
    bits &= ~mask
    bits |= np.arange(len(sample))
    keys.sort(axis=1)
    bits &= mask
    return bits


def giveaways(sample: Array, target: Target) -> Ints:
    """Return the columns that alone predict the target almost perfectly.

    Sorted by such a column, nearly every row has the same target as its neighbour.
    """
    size, order = len(sample), _orders(sample)
    if isinstance(target, Classes):
        counts = np.bincount(target.values)
        unavoidable = np.count_nonzero(counts) - 1
        by_chance = size - counts @ counts / size - unavoidable
        ordered = target.values.take(order)
        disagreement = np.count_nonzero(ordered[:, 1:] != ordered[:, :-1], axis=1) - unavoidable
        enough = by_chance >= 15 + unavoidable
    else:  # ranks, so that an outlier decides nothing
        ranks = np.searchsorted(np.sort(target.values), target.values)
        by_chance = 2 * size * ranks.var()
        disagreement = np.square(np.diff(ranks.take(order), axis=1)).sum(axis=1)
        enough = size >= 30 and by_chance > size**3 / 100
    return np.flatnonzero((disagreement <= _NEARLY_NONE * by_chance) & enough)
