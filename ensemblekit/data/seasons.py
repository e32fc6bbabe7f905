"""Whether a date's month and day hold a season, or would only stand in for a trend.

Within one year the month rises with time, so a model can take either for the trend. If it takes the month,
it predicts next January at last January's level. Without the month, it predicts this December's.
"""

import numpy as np

from ensemblekit.base.arrays import Floats, Ints
from ensemblekit.data.rules import DAY
from ensemblekit.table.targets import Classes, Target

_TREND = 1.25  # the change over a cycle, as a multiple of that from one period to the next
_TREND_IN_SEASON = 2.5  # the same, once a season has been seen to repeat
_MOST_CLASSES = 8


def misleading_parts(seconds: Floats, target: Target) -> tuple[str, ...]:
    """Return the parts of a date over whose cycle the target drifts more than it swings within one."""
    known = ~np.isnan(seconds)
    days = (seconds[known] // DAY).astype("datetime64[D]")
    months = days.astype("datetime64[M]")
    if isinstance(target, Classes):
        common = np.argsort(-np.bincount(target.values), kind="stable")[:_MOST_CLASSES]
        series = (target.values[known] == common[:, None]).astype(float)
    else:
        series = target.tamed().values[known][None]
        series = series / (np.abs(series).max() or 1)
    month, day = months.astype(np.int64), (days - months).astype(np.int64)
    cycles = {"month": (month, 12), "day": (month * 31 + day, 31)}
    return tuple(part for part, (periods, cycle) in cycles.items() if _misleads(periods, cycle, series))


def _misleads(periods: Ints, cycle: int, series: Floats) -> bool:
    """Say whether the last period is a clearly better guess than the same period of the last cycle."""
    periods, place, rows = np.unique(periods, return_inverse=True, return_counts=True)
    means = np.stack([np.bincount(place, each) / rows for each in series], axis=1)
    _, now, before = np.intersect1d(periods, periods + cycle, return_indices=True)
    if not len(now):  # no month, or day, has come round again, so it says nothing that the date does not
        return len(periods) > 1
    over_a_cycle, from_the_last = means[now] - means[before], np.diff(means, axis=0)
    most = _TREND_IN_SEASON if _steps_recur(periods[1:], cycle, from_the_last) else _TREND
    return bool(np.square(over_a_cycle).mean() > most**2 * np.square(from_the_last).mean())


def _steps_recur(periods: Ints, cycle: int, steps: Floats) -> bool:
    """Say whether the change into a period is much like that of a cycle before, whatever the trend."""
    _, now, before = np.intersect1d(periods, periods + cycle, return_indices=True)
    surprises, swings = steps[now] - steps[before], steps - steps.mean(axis=0)
    return len(now) >= cycle // 2 and bool(np.square(surprises).mean() < 0.5 * np.square(swings).mean())
