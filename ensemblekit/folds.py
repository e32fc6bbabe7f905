"""Every internal split of rows. Groups are never divided, and nothing is predicted from its future."""

import numpy as np

from ensemblekit.arrays import Ints
from ensemblekit.errors import DataError
from ensemblekit.job import Rows
from ensemblekit.targets import Classes

Split = tuple[Ints, Ints]  # positions to train on, and positions held out


def hold_out(rows: Rows, share: float, seed: int) -> Split:
    """Hold out about `share` of the rows: the latest, whole groups, or else that share of each class."""
    random = np.random.default_rng(seed)
    if (times := rows.table.times) is not None:
        moments, place = _distinct(times, "times")
        late = place >= np.clip(np.sort(place)[int((1 - share) * len(rows))], 1, moments - 1)
        return _apart_in_time(rows, ~late, late, random)
    units = _units(rows, random)
    count = int(units.max()) + 1
    # Every so many units along the order, starting late enough that a lone row of a class is rarely taken.
    chosen = np.diff(np.floor(np.arange(count + 1) * share)) > 0
    if isinstance(rows.target, Classes) and rows.table.groups is None:
        chosen[units[np.bincount(rows.target.values)[rows.target.values] == 1]] = False
    if not chosen.any():
        chosen[-1] = True
    return np.flatnonzero(~chosen[units]), np.flatnonzero(chosen[units])


def k_folds(rows: Rows, count: int, seed: int) -> list[Split]:
    """Return up to `count` splits that hold out each row once; with times, the earliest rows never."""
    random = np.random.default_rng(seed)
    if (times := rows.table.times) is not None:
        _, place = _distinct(times, "times")
        starts = np.unique(np.sort(place)[np.arange(1, count + 1) * len(rows) // (count + 1)].clip(1))
        period = np.searchsorted(starts, place, side="right")
        return [_apart_in_time(rows, period < k, period == k, random) for k in range(1, len(starts) + 1)]
    fold = _units(rows, random) % count
    return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(int(fold.max()) + 1)]


def _distinct(values: np.ndarray, what: str) -> tuple[int, Ints]:
    distinct, place = np.unique(values, return_inverse=True)
    if len(distinct) < 2:
        raise DataError(f"Holding rows out needs at least two different {what}, but there is only one.")
    return len(distinct), place


def _units(rows: Rows, random: np.random.Generator) -> Ints:
    """Number the things that may be held out, rows or groups, at random but class by class."""
    if (groups := rows.table.groups) is not None:
        count, unit = _distinct(groups, "groups")
    elif rows.table.has_repeats():
        count, unit = _distinct(rows.table.ids, "rows")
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


def _apart_in_time(rows: Rows, early: np.ndarray, late: np.ndarray, random: np.random.Generator) -> Split:
    """With groups too, give each group that spans the cut to one side, and drop its rows on the other."""
    if (groups := rows.table.groups) is not None:
        spanning = random.permutation(np.intersect1d(groups[early], groups[late]))
        held = spanning[: (len(spanning) + 2) // 3]
        early = early & ~np.isin(groups, held)
        late = late & ~np.isin(groups, spanning[len(held) :])
        if not (early.any() and late.any()):
            raise DataError("There are too few groups to hold some out at later times than the rest.")
    return np.flatnonzero(early), np.flatnonzero(late)
