"""Targets that are far from all the others, as a mistyped one is, and as a heavy tail's are not."""

import attrs
import numpy as np

from ensemblekit.base.arrays import Floats
from ensemblekit.data.sampling import sample_rows
from ensemblekit.table.targets import Numbers

_SAMPLE = 1000
_CODES = 10.0 ** np.arange(2, 13) - 1  # 99, 999 and so on, which often stand for "unknown"
_MOST_CODED = 0.1  # of the rows
_TAIL = 20  # distances after a gap that show how heavy the tail is
_LEAST_RATIO = 5  # between the distances on the two sides of a gap
_RARITY = 7  # such a tail makes so wide a gap about once in e^7 tables


def with_caps(target: Numbers, others: Floats | None = None) -> Numbers:
    """Return the target, with `capped` values if any is wild among its own and the `others`."""
    values = target.values if others is None else np.concatenate([target.values, others])
    values = _without_repeated_codes(values)
    most = max(3, len(values) // 200)
    if len(values) <= most + _TAIL:
        return target
    sample = np.sort(values[sample_rows(len(values), _SAMPLE)])
    centre, low, high = sample[np.array([10, 1, 19]) * len(sample) // 20]
    reach = _LEAST_RATIO * min(centre / 2 - low / 2, high / 2 - centre / 2)
    if max(values.max() / 2 - centre / 2, centre / 2 - values.min() / 2) <= reach:
        return target
    distances = np.abs(values / 2 - centre / 2)
    # On many rows, those in the sample's outer twentieth are enough, and far quicker to sort.
    least = np.quantile(np.abs(sample / 2 - centre / 2), 0.95) if len(values) > 10 * _SAMPLE else 0.0
    furthest = np.sort(distances[distances >= max(least, 1e-300)])[::-1][: most + _TAIL + 1]
    logs = np.log(furthest)
    if len(logs) <= _TAIL + 1:
        return target
    # In a power law's tail, the kth gap between logarithms, times k, is exponential with one mean (Hill).
    gaps = logs[:-1] - logs[1:]
    scaled = gaps * np.arange(1, len(gaps) + 1)
    heaviness = np.convolve(scaled[1:], np.full(_TAIL, 1 / _TAIL), "valid")
    count = len(heaviness)
    is_wide = (gaps[:count] > np.log(_LEAST_RATIO)) & (scaled[:count] > _RARITY * heaviness)
    if not is_wide.any():
        return target
    usual = values[distances < furthest[np.flatnonzero(is_wide)[-1]]]
    return attrs.evolve(target, capped=target.values.clip(usual.min(), usual.max()))


def _without_repeated_codes(values: Floats) -> Floats:
    """Keep only one row of a least or greatest value such as -999, however many rows it was typed in."""
    for end in (values.min(), values.max()):
        if abs(end) in _CODES and (is_code := values == end).mean() <= _MOST_CODED:
            values = np.append(values[~is_code], end)
    return values
