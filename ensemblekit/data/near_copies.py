"""Copies that differ in a few columns, as after a one-to-many join, or only in their last digits.

Pairs of rows that share two measurements show which columns the copies have in common. The usual search for
copies then runs on those columns alone.
"""

import itertools

import numpy as np

from ensemblekit.base.arrays import Array, Floats, Ints
from ensemblekit.data.hashing import comparable, mix, own_columns, term_of
from ensemblekit.data.sampling import sample_rows
from ensemblekit.data.sketch import is_sampled
from ensemblekit.table.columns import Store
from ensemblekit.table.targets import Numbers, Target

_SAMPLE = 4096  # rows
_FEWEST_PAIRS = 0.02  # of the rows
_ALWAYS = 0.98  # of the pairs


def common_columns(store: Store, target: Target) -> tuple[Store, Target] | None:
    """Return, in single precision, the columns in which near copies agree, and the target. None if few do."""
    own = np.array(list(own_columns(store).values()))
    sample = _single(store.values[sample_rows(len(store.values), 512)][:, own])
    distinct = np.array([len(np.unique(each[each != np.round(each)])) for each in sample.T])
    measured = own[np.argsort(-distinct, kind="stable")[: min(4, np.count_nonzero(distinct >= 20))]]
    for keys in itertools.pairwise(measured):
        if (pairs := _pairs(store.values, keys)) is None:
            continue
        first, second = (_single(store.values[rows][:, own]) for rows in pairs)
        common = own[(first == second).mean(axis=0) >= _ALWAYS]
        ours, theirs = (_single(target.values[rows]) for rows in pairs)
        # Rows of one customer share columns too, but their targets differ about as often as any two do.
        if (ours != theirs).mean() < (1 - _ALWAYS) * (ours != np.roll(theirs, len(ours) // 2)).mean():
            values, features = _single(store.values[:, common]), tuple(store.features[j] for j in common)
            rounded = Numbers(_single(target.values)) if isinstance(target, Numbers) else target
            return store.but(values=values, features=features), rounded
    return None


def _pairs(values: Array, keys: tuple[int, int]) -> tuple[Ints, Ints] | None:
    """Return a sample of the pairs of rows that match in two columns, if there are enough to matter."""
    hashes = mix(term_of(_single(values[:, keys[0]]), 0) + term_of(_single(values[:, keys[1]]), 1))
    rows = np.flatnonzero(is_sampled(hashes, min(1.0, _SAMPLE / len(values))))
    rows = rows[np.argsort(hashes[rows], kind="stable")]
    cells = values[rows[:, None], keys]
    is_measured = (np.isfinite(cells) & (cells != np.round(cells))).all(axis=1)
    at = np.flatnonzero((hashes[rows[1:]] == hashes[rows[:-1]]) & is_measured[1:])
    return (rows[at], rows[at + 1]) if len(at) >= max(20, _FEWEST_PAIRS * len(rows)) else None


def _single(values: Array) -> Floats:
    with np.errstate(over="ignore"):
        return comparable(values.astype(np.float32))
