"""Minimise many functions of one variable at once, knowing only their slopes."""

from collections.abc import Callable

import numpy as np

from ensemblekit.base.arrays import Floats, Mask


def first_minimum(
    still_falling: Callable[[Floats], Mask], count: int, limit: float, precision: float
) -> Floats:
    """Return, for each of `count` functions, the least point within `limit` at which it stops falling.

    Bisection needs no smoothness, so it lands on the kink of a quantile loss as surely as in a bowl. With a
    `precision` of zero it ends on neighbouring floats.
    """
    rightwards = still_falling(np.zeros(count))
    direction = np.where(rightwards, 1.0, -1.0)
    # Distances from zero, as their bit patterns: halving those finds the exponent first, in 11 steps.
    near, far = np.zeros(count, np.int64), np.full(count, np.float64(limit).view(np.int64))
    while (far - near > max(1, int(precision * 2**52))).any():
        middle = near + (far - near) // 2
        short = still_falling(direction * middle.view(np.float64)) == rightwards
        near, far = np.where(short, middle, near), np.where(short, far, middle)
    found: Floats = direction * np.where(rightwards, far, near).view(np.float64) + 0.0
    return found
