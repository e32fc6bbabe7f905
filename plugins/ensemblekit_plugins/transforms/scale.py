"""Columns brought to a common centre and spread."""

from typing import Literal

import attrs
import numpy as np

import ensemblekit as ek
from ensemblekit import Floats
from ensemblekit_plugins.numeric.chunks import map_rows, over_chunks

Scaling = Literal["auto", "standard", "none"]
_FAR = 1e12  # no scaled value is further out, so that sums of squares stay finite even in single precision


@attrs.frozen(eq=False)
class Scaler(ek.Encoder):
    centre: Floats
    factor: Floats  # zero for a column that was constant

    def scaled(self, values: Floats, out: Floats | None = None) -> Floats:
        with np.errstate(over="ignore"):
            scaled: Floats = np.subtract(values, self.centre, out, order="C" if out is None else "K")
            scaled.clip(-1e308, 1e308, out=scaled)
            scaled *= self.factor
        return scaled.clip(-_FAR, _FAR, out=scaled)

    def apply(self, table: ek.Table) -> ek.Table:
        return table.with_values(map_rows(self.scaled, table, 0), table.features)

    def verify(self) -> None:
        if self.centre.ndim != 1 or self.centre.shape != self.factor.shape:
            raise ValueError("a scaler does not have one centre and one factor for each column")


def fit_scaler(rows: ek.Rows, scaling: Scaling) -> Scaler:
    """Centre every column, and divide by its weighted standard deviation as far as `scaling` says.

    Columns of 0 and 1 are not divided: that would make a rare category the loudest column of all.
    """
    lows, highs, binaries = map(np.array, zip(*over_chunks(_ends, rows.table), strict=True))
    low, high, binary = lows.min(axis=0), highs.max(axis=0), binaries.all(axis=0)
    # Moments are taken within [-1, 1], where nothing overflows.
    middle, reach = low / 2 + high / 2, high / 2 - low / 2
    varies = reach > 1e-300
    reach, shares = np.where(varies, reach, 1), rows.weights / rows.weights.sum()

    def moments(values: Floats, some: slice) -> Floats:
        inside = values - middle
        inside /= reach
        return np.stack([shares[some] @ inside, shares[some] @ np.square(inside, out=inside)])

    mean, square = sum(over_chunks(moments, rows.table), np.zeros((2, len(low))))
    # Equal weights cannot give less than this floor. Uneven ones must not blow a column up.
    spread = reach * np.sqrt(np.maximum(square - mean**2, 2 / len(rows) - 1e-9 if rows.weighted else 0))
    numbers = varies & ~binary
    if scaling == "auto" and numbers.any() and np.median(reach[numbers]) >= reach[numbers].max() / 2:
        # Like ranges suggest one unit, as pixels have. A quiet column is then quiet for a reason.
        largest = spread[numbers].max()
        spread[numbers] = largest * np.sqrt(np.mean((spread[numbers] / largest) ** 2))
    spread = np.where(numbers & (scaling != "none"), spread, 1)
    return Scaler(middle + mean * reach, varies / spread)


def _ends(values: Floats, rows: slice) -> tuple[Floats, Floats, ek.Mask]:
    by_column = np.ascontiguousarray(values.T)  # NumPy reduces across short rows slowly
    return by_column.min(axis=1), by_column.max(axis=1), np.all((by_column == 0) | (by_column == 1), axis=1)


@attrs.frozen
class Scale(ek.Transform):
    """Give each column a mean of zero and, unless it holds only 0 and 1, a standard deviation of one."""

    def fit(self, job: ek.Job) -> Scaler:
        return fit_scaler(job, "standard")
