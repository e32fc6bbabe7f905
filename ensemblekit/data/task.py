"""Whether a target's whole numbers are codes for classes, or a quantity.

The order of codes is arbitrary, so a code's frequency says nothing about the next one's. The frequencies of
a quantity, such as a count or a rating, rise to one peak and peter out. In doubt, few values are classes and
many are a quantity.
"""

import numpy as np

from ensemblekit.arrays import Floats, Ints

FEW_VALUES = 20
MOST_CODES = 100


def are_codes(values: Floats, counts: Ints, integer_type: bool) -> bool:
    """Judge a target by its distinct whole numbers, in order, and how many rows hold each."""
    if len(values) <= 3:
        return True
    if len(values) > counts.sum() // 2:
        return False
    span = values[-1] - values[0] + 1
    numbered = values[0] in (0, 1) and span == len(values)
    if len(values) <= FEW_VALUES:
        return not (span <= 2 * len(values) and _peters_out(counts, numbered))
    return bool(numbered and integer_type and len(values) <= MOST_CODES and _is_unordered(counts))


def _peters_out(counts: Ints, numbered: bool) -> bool:
    peak = int(counts.argmax())
    away = np.diff(counts) * np.where(np.arange(len(counts) - 1) < peak, -1, 1)
    if (away > 2 * np.sqrt(counts[1:] + counts[:-1])).any():  # a second peak, by more than chance
        return False
    first, last = counts[[0, -1]] / counts[peak]
    # Rare classes are common, so a tail must be very thin. Few codes can form a bell by luck.
    like_count = last < 0.01 and last <= 2 * counts.min() / counts[peak]
    like_rating = max(first, last) < 0.2 and len(counts) >= (7 if numbered else 5)
    return bool(like_count or like_rating)


def _is_unordered(counts: Ints) -> bool:
    if counts.max() <= 1.5 * counts.min():
        return bool(counts.min() >= 5)
    # Von Neumann's ratio: 1 if neighbours are no more alike than any two, and near 0 along a smooth curve.
    ranks = np.searchsorted(np.sort(counts), counts)
    return bool(np.median(counts) >= 10 and np.square(np.diff(ranks)).mean() / (2 * ranks.var()) > 0.5)
