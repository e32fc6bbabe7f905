"""Whether a target's whole numbers are codes for classes, or a quantity.

Few values are classes: a classifier of counts or ratings is sound, while a regression on codes is nonsense.
Many are a quantity, unless they look like codes, whose order is arbitrary, so that one's frequency says
nothing about the next one's.
"""

import numpy as np

from ensemblekit.base.arrays import Floats, Ints

FEW_VALUES = 20
MOST_CODES = 100


def are_codes(values: Floats, counts: Ints, integer_type: bool) -> bool:
    """Judge a target by its distinct whole numbers, in order, and how many rows hold each."""
    if len(values) <= 3:
        return True
    if len(values) > counts.sum() // 2:
        return False
    if len(values) <= FEW_VALUES:
        return True
    numbered = values[0] in (0, 1) and values[-1] - values[0] + 1 == len(values)
    return bool(numbered and integer_type and len(values) <= MOST_CODES and _is_unordered(counts))


def _is_unordered(counts: Ints) -> bool:
    if counts.max() <= 1.5 * counts.min():
        return bool(counts.min() >= 5)
    # Von Neumann's ratio: 1 if neighbours are no more alike than any two, and near 0 along a smooth curve.
    ranks = np.searchsorted(np.sort(counts), counts)
    return bool(np.median(counts) >= 10 and np.square(np.diff(ranks)).mean() / (2 * ranks.var()) > 0.5)
