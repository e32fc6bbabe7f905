"""How large a difference chance alone would explain."""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from ensemblekit.base.arrays import Floats, Ints
from ensemblekit.data import Dataset
from ensemblekit.engine.folds import Split

_BLOCKS = 20
_FEWEST_ROWS = 10  # held out; with fewer, no difference is called real


def partitions_of(dataset: Dataset, splits: Sequence[Split]) -> list[tuple[Ints, float]]:
    """Return ways to cut the held-out rows into blocks, each with the factor that widens its margin.

    Blocks of rows, groups or times show the luck of the held-out rows. Folds show that of the training rows
    too, but they share those, so their variance is corrected (Nadeau and Bengio 2003). A few folds can agree
    by accident, so neither serves alone.
    """
    table = dataset.table.take(np.concatenate([outside for _, outside in splits]))
    partitions: list[tuple[Ints, float]] = []
    if len(table) < _FEWEST_ROWS:
        return partitions
    if table.times is not None:
        earlier = np.searchsorted(np.sort(table.times), table.times)
        partitions.append((earlier * _BLOCKS // len(table), 1.0))
    if table.groups is not None or table.times is None:
        units = np.unique(table.ids if table.groups is None else table.groups, return_inverse=True)[1]
        partitions.append((np.random.default_rng(0).permutation(int(units.max()) + 1)[units] % _BLOCKS, 1.0))
    fitted, held_out = np.array([(len(inside), len(outside)) for inside, outside in splits]).T
    overlap = 1 + len(splits) * held_out.sum() / fitted.sum()
    partitions.append((np.repeat(np.arange(len(splits)), held_out), math.sqrt(overlap)))
    return [(blocks, widening) for blocks, widening in partitions if np.ptp(blocks) > 0]


def jackknife_margin(estimates: Floats) -> float:
    """Return half of a 95% interval, given the estimate without each block. It suits any metric."""
    freedom, unit = len(estimates) - 1, float(np.abs(estimates).max()) or 1.0  # squares must not overflow
    return _student(freedom) * math.sqrt(freedom) * float(np.std(estimates / unit)) * unit


@cache
def _student(freedom: int) -> float:
    """Return the 97.5th percentile of Student's t, whose angle has the density cos ** (freedom - 1)."""
    edges = np.linspace(0, math.pi / 2, 20_001)
    mass = np.cumsum(np.cos((edges[1:] + edges[:-1]) / 2) ** (freedom - 1))
    return math.sqrt(freedom) * math.tan(np.interp(0.95 * mass[-1], mass, edges[1:]))
