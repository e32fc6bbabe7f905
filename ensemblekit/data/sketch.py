"""What a model remembers of its training rows, by which it recognises them in a later table."""

import hashlib
import math

import attrs
import numpy as np

from ensemblekit.base.arrays import Array, Floats, Ints, Mask
from ensemblekit.base.stored import Stored
from ensemblekit.data.hashing import (
    EXPOSURE,
    FIELD,
    GROUP,
    OFFSET,
    TARGET,
    TIME,
    WEIGHT,
    Hashes,
    hash_features,
    mix,
    term_of,
)
from ensemblekit.table.columns import ROLE_FIELDS, Store
from ensemblekit.table.targets import Target

_MOST_ROWS, _MOST_SHARE = 4096, 0.25  # that a saved sketch marks


def hash_rows(store: Store, target: Target) -> Hashes:
    """Return a hash of each row's features, target, exposure and offset."""
    hashes = hash_features(store)
    hashes += term_of(target.values, TARGET)
    for name, column in (("exposure", EXPOSURE), ("offset", OFFSET)):
        if name in store.fields:
            hashes += term_of(store.fields[name], column)
    return hashes


def digest_of_rows(hashes: Hashes, store: Store, weights: Floats | None) -> str:
    """Return a digest of all that a fit reads: the rows in order, and their weights and fields."""
    others = [(FIELD, values) for name, values in store.fields.items() if name not in ROLE_FIELDS]
    fields = [(GROUP, store.fields.get("group")), (TIME, store.fields.get("time")), *others]
    for role, values in ((WEIGHT, weights), *fields):
        hashes = hashes if values is None else hashes + term_of(values, role)
    return hashlib.sha256(hashes.astype("<u8", copy=False).data).hexdigest()[:24]


@attrs.frozen(eq=False)
class RowSketch(Stored):
    """Marks of the rows whose hashes are low. In a later table, those that hash as low can be looked up."""

    rate: float  # the share of all hashes that are low
    marks: Array  # uint32: part of each one's hash, unless its row recurs by chance
    chance: float  # that a new row matches a mark, judging by how often training rows recur
    total: str  # a digest of all the rows, in any order

    @classmethod
    def of(cls, hashes: Hashes, copies: Ints | None = None, whole: bool = False) -> "RowSketch":
        """Rows recur by chance unless they are `copies`. A `whole` sketch has all, and is never saved."""
        rate = 1.0 if whole else sampling_rate(len(hashes))
        sampled = is_sampled(hashes, rate)
        distinct, first, counts = np.unique(hashes[sampled], return_index=True, return_counts=True)
        if (repeats := np.gcd.reduce(counts)) > 1:  # of the whole table, whose rows may also recur by chance
            counts //= repeats
        elif copies is not None:
            counts = np.where(np.bincount(copies)[copies[sampled][first]] > 1, 1, counts)
        # Good and Turing: new rows match lone rows about twice as often as training rows come in pairs.
        chance = (2 * np.count_nonzero(counts == 2) + 1) / max(len(distinct), 1)
        return cls(rate, np.sort(_marks(distinct[counts == 1])), float(chance), _total_of(hashes))

    def is_of(self, hashes: Hashes) -> bool:
        """Say whether these are the very rows that were sketched, in any order."""
        return _total_of(hashes) == self.total

    def share_in(self, hashes: Hashes) -> float:
        """Return the share of some rows that are training rows, or 0 if chance explains those that match."""
        if self.is_of(hashes):
            return 1.0
        distinct, counts = np.unique(hashes[is_sampled(hashes, self.rate)], return_counts=True)
        matches, expected = np.isin(_marks(distinct), self.marks), self.chance * len(distinct)
        if matches.sum() <= 1.25 * expected + 4 * math.sqrt(expected):
            return 0.0
        return float(counts[matches].sum() / counts.sum())


def sampling_rate(rows: int) -> float:
    return min(_MOST_SHARE, _MOST_ROWS / rows)


def is_sampled(hashes: Hashes, rate: float) -> Mask:
    """A row and its copies are sampled together or not at all."""
    return hashes <= np.uint64(max(int(rate * 2**64) - 1, 0))


def _marks(hashes: Hashes) -> Array:
    return mix(hashes).astype(np.uint32)


def _total_of(hashes: Hashes) -> str:
    folded = hashes >> np.uint64(32)
    folded ^= hashes  # a plain sum would not change if two rows swapped targets
    return f"{len(hashes)}:{int(folded.sum()):016x}"


def share_text(share: float) -> str:
    return "all" if share == 1 else "under 1%" if share < 0.01 else f"about {min(share, 0.99):.0%}"
