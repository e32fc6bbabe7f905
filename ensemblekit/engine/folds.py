"""Every internal split of rows.

Groups and copies are never divided, and nothing is predicted from its future.
"""

from contextlib import suppress

import numpy as np

from ensemblekit.base.arrays import Array, Ints, Mask
from ensemblekit.base.errors import DataError
from ensemblekit.table.rows import Rows
from ensemblekit.table.targets import Classes

Split = tuple[Ints, Ints]  # positions to train on, and positions held out


def hold_out(rows: Rows, share: float, seed: int) -> Split:
    """Hold out about `share` of the rows: the latest, whole groups, or else that share of each class."""
    return hold_outs(rows, share, seed, 1)[0]


def hold_outs(rows: Rows, share: float, seed: int, most: int) -> list[Split]:
    """Return up to `most` splits that each hold out other rows. The first is `hold_out`'s."""
    random, turns = np.random.default_rng(seed), range(min(most, int(1 / share)))
    if (times := rows.table.times) is not None:
        moments, place = _distinct(times, "times")
        # Each further split ends where the one before began, and still trains on half of the rows.
        begins = [int((1 - (k + 1) * share) * len(rows)) for k in turns if not k or (k + 1) * share <= 0.5]
        starts = np.unique(np.sort(place)[begins].clip(1, moments - 1))[::-1]
        periods = zip(starts, [moments, *starts], strict=False)
        return _possible(
            [(place < start, (start <= place) & (place < end)) for start, end in periods], rows, random
        )
    units = _units(rows, random)
    count = int(units.max()) + 1
    held = np.ones(count, bool)
    if isinstance(rows.target, Classes) and rows.table.groups is None:
        label = np.empty(count, np.intp)
        label[units] = rows.target.values
        held = np.bincount(label)[label] > 1  # the only row of a class is never taken
    # Every so many units along the order, and for each further split the units just before those.
    choices = [held & (np.diff(np.floor((np.arange(count + 1) + k) * share)) > 0) for k in turns]
    if not choices[0].any():
        choices = [np.arange(count) == count - 1]
    return [_split(rows, ~chosen[units], chosen[units]) for chosen in choices if chosen.any()]


def k_folds(rows: Rows, count: int, seed: int) -> list[Split]:
    """Return up to `count` splits that hold out each row once; with times, the earliest rows never."""
    random = np.random.default_rng(seed)
    if (times := rows.table.times) is not None:
        _, place = _distinct(times, "times")
        starts = np.unique(np.sort(place)[np.arange(1, count + 1) * len(rows) // (count + 1)].clip(1))
        period = np.searchsorted(starts, place, side="right")
        return [_apart_in_time(rows, period < k, period == k, random) for k in range(1, len(starts) + 1)]
    fold = _units(rows, random) % count
    return [_split(rows, fold != k, fold == k) for k in range(int(fold.max()) + 1)]


def _distinct(values: Array, what: str) -> tuple[int, Ints]:
    """Return the number of distinct values, and each one's rank among them."""
    if values.dtype.kind in "iu" and 0 <= values.min() <= values.max() < 16 * len(values):
        place = np.cumsum(np.bincount(values) > 0)[values] - 1  # counting is far quicker than sorting
    else:
        place = np.unique(values, return_inverse=True)[1]
    if not place.any():
        raise DataError(f"Holding rows out needs at least two different {what}, but there is only one.")
    return int(place.max()) + 1, place


def _units(rows: Rows, random: np.random.Generator) -> Ints:
    """Number the things that may be held out, rows or groups, at random but class by class."""
    if (groups := rows.table.groups) is not None:
        count, unit = _distinct(groups, "groups")
    elif (copies := rows.table.copies) is not None:
        count, unit = _distinct(copies, "rows")
    elif len(rows) < 2:
        raise DataError("Holding rows out needs at least two rows, but there is only one.")
    else:
        count, unit = len(rows), np.arange(len(rows))
    order = random.permutation(count)
    if isinstance(rows.target, Classes):
        label = np.empty(count, np.int16 if rows.target.outputs < 2**15 else np.int64)  # sorts by radix
        label[unit] = rows.target.values
        order = order[np.argsort(label[order], kind="stable")]
    rank = np.empty(count, np.intp)
    rank[order] = np.arange(count)
    return rank[unit]


def _possible(sides: list[tuple[Mask, Mask]], rows: Rows, random: np.random.Generator) -> list[Split]:
    """Return the first split in time, and those of the others that have groups enough."""
    splits = [_apart_in_time(rows, *sides[0], random)]
    for early, late in sides[1:]:
        with suppress(DataError):
            splits.append(_apart_in_time(rows, early, late, random))
    return splits


def _apart_in_time(rows: Rows, early: Mask, late: Mask, random: np.random.Generator) -> Split:
    """With groups too, give each group that spans the cut to one side, and drop its rows on the other."""
    if (groups := rows.table.groups) is not None:
        spanning = random.permutation(np.intersect1d(groups[early], groups[late]))
        held = spanning[: (len(spanning) + 2) // 3]
        early = early & ~np.isin(groups, held)
        late = late & ~np.isin(groups, spanning[len(held) :])
        if not (early.any() and late.any()):
            raise DataError("There are too few groups to hold some out at later times than the rest.")
    return np.flatnonzero(early), np.flatnonzero(late)


def _split(rows: Rows, inside: Mask, outside: Mask) -> Split:
    """A row whose copy is in a held-out group is not trained on."""
    if rows.table.groups is not None and (copies := rows.table.copies) is not None:
        inside = inside & ~np.isin(copies, copies[outside])
        if not inside.any():
            raise DataError("The groups are copies of each other, so no row can be held out from its copies.")
    return np.flatnonzero(inside), np.flatnonzero(outside)
