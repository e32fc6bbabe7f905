"""Line searches, many at once, that need only slopes."""

from collections.abc import Callable

import numpy as np

from ensemblekit.base.arrays import Floats, Ints, Mask

PRECISION = 1e-12


def best_steps(
    value: Callable[[Floats], Floats],
    gradient: Callable[[Floats], Floats],
    scores: Floats,
    direction: Floats | float,
    weights: Floats,
    limit: float,
    groups: tuple[Ints, int] | None = None,
    precision: float = PRECISION,
) -> Floats:
    """Return the multiple of `direction`, within `limit`, that lowers the weighted sum of `value` most.

    Given `groups`, each row's group and their number, there is a step for each group.
    """
    of_row, count = groups or (0, 1)

    def by_group(values: Floats) -> Floats:
        return np.asarray(values.sum(keepdims=True) if groups is None else np.bincount(of_row, values, count))

    def still_falling(steps: Floats) -> Mask:
        slopes = gradient(scores + steps[of_row] * direction) * direction
        slopes = weights * (slopes if slopes.ndim == 1 else slopes.sum(axis=1))
        total, size = by_group(slopes), by_group(np.abs(slopes))
        # Along a flat stretch, rounding must not decide where the search ends.
        return np.where(np.isfinite(size), total < -PRECISION * size, steps < 0)

    with np.errstate(all="ignore"):  # the far end of the search may overflow
        steps = _first_minimum(still_falling, count, limit, precision)
        before, after = (
            by_group(weights * value(each)) for each in (scores, scores + steps[of_row] * direction)
        )
    # Where a loss is not convex, the search may have ended in a dip that is higher than where it began.
    worse = after > before + 1e-9 * np.abs(before)
    return np.where(worse | (by_group(weights) == 0), 0.0, steps)


def _first_minimum(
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
