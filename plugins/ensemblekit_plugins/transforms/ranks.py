"""Numbers replaced by their ranks, which no outlier or change of unit can disturb."""

from statistics import NormalDist

import attrs
import numpy as np

import ensemblekit as ek
from ensemblekit import Floats
from ensemblekit_plugins.numeric.chunks import map_rows

_KNOTS = 512


@attrs.frozen(eq=False)
class Ranker(ek.Encoder):
    curves: tuple[Floats, ...]  # for each column, (2, knots): values, and what they become

    def apply(self, table: ek.Table) -> ek.Table:
        def ranked(values: Floats) -> Floats:
            result = np.empty(values.shape)
            for j, (known, ranks) in enumerate(self.curves):
                result[:, j] = np.interp(values[:, j], known, ranks)
            return result

        return table.with_values(map_rows(ranked, table, 0), table.features)


@attrs.frozen(kw_only=True)
class Ranks(ek.Transform):
    """Replace each number by the share of the training rows below it. Columns of 0 and 1 stay as they are.

    Options:
        normal: Give the quantile of the normal distribution at that share instead.
    """

    normal: bool = False

    def fit(self, job: ek.Job) -> Ranker:
        def curve(column: int) -> Floats:
            known, place = np.unique(job.table.select(np.array([column])).matrix()[:, 0], return_inverse=True)
            if np.isin(known, (0, 1)).all():
                return np.stack([known, known])
            weights = np.bincount(place, job.weights)
            ranks = ((np.cumsum(weights) - weights / 2) / weights.sum()).clip(1e-9, 1 - 1e-9)
            if len(known) > _KNOTS:
                kept = np.searchsorted(ranks, np.linspace(0, 1, _KNOTS)).clip(max=len(known) - 1)
                known, ranks = known[np.unique(kept)], ranks[np.unique(kept)]
            return np.stack([known, [NormalDist().inv_cdf(rank) for rank in ranks] if self.normal else ranks])

        return Ranker(tuple(ek.parallel_map(curve, range(len(job.table.features)))))
