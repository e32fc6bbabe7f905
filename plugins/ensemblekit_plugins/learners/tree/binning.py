"""Turn a table into small whole numbers, once. Bin 0 holds the gaps."""

import attrs
import numpy as np

import ensemblekit as ek
from ensemblekit import Array, Floats
from ensemblekit_plugins.learners.tree.binning_kernels import BLOCK, copy_columns, cut_columns, write_bins
from ensemblekit_plugins.learners.tree.layout_kernels import COLUMN

_SAMPLE = 2**16  # rows from which bins are chosen
_SORTED_AT_ONCE = 2**18


@attrs.frozen(eq=False)
class Bins:
    columns: Array  # of COLUMN
    lows: Floats  # (columns, room): the least and the greatest value in each bin
    highs: Floats
    narrow: Array  # uint8, (columns of at most 256 bins, rows)
    wide: Array  # uint16, (the other columns, rows)


def bin_table(table: ek.Table, most: int) -> Bins:
    """Bin the whole of the table's store. A column of numbers gets at most `most` bins of values."""
    table = ek.Table(table.store)
    rows, count = len(table), len(table.features)
    sample, size = table, max(_SAMPLE, 16 * most)
    if rows > size:
        # One row from each stretch of the table: as cheap as a stride, but not fooled by a period.
        places = (np.arange(size) + 0.999 * np.random.default_rng(0).random(size)) * (rows / size)
        sample = table.take(places.astype(np.int64))
    most = min(most, len(sample))
    lows, highs = np.empty((2, count, 2 * most + 2))
    bins = np.empty(count, np.int64)
    together = max(1, min(_SORTED_AT_ONCE // len(sample), count))

    def cut(first: int) -> None:
        some = slice(first, first + together)
        values = np.empty((len(bins[some]), len(sample)), table.store.values.dtype)
        copy_columns(sample.flat(), first, values)
        values.sort(axis=1)
        for j in (
            np.flatnonzero(~(values[:, 0] < np.fmax.reduce(values, axis=1))) if sample is not table else ()
        ):
            # A column that looks constant may be a flag on a few rows, all of which the sample missed.
            whole = table.store.values[:, first + j]
            others = whole[(whole != values[j, 0]) & ~np.isnan(whole)][: size - 1]
            values[j, size - len(others) :] = others
            values[j].sort()
        cut_columns(values, most, sample is table, lows[some], highs[some], bins[some])

    for _ in ek.parallel_map(cut, range(0, count, together)):
        pass

    columns = np.zeros(count, COLUMN)
    for j, feature in enumerate(table.features):
        if feature.categories is not None:
            if len(feature.categories) > 65_535:
                raise ek.DataError(
                    f"Column `{feature.name}` has more than the 65,535 categories that a tree takes."
                )
            bins[j], columns["categorical"][j] = len(feature.categories) + 1, True
    is_wide = bins > 256
    columns["bins"], columns["wide"], columns["usual"] = bins, is_wide, -1
    columns["place"] = np.where(is_wide, np.cumsum(is_wide), np.cumsum(~is_wide)) - 1
    narrow, wide = (
        np.empty((count - is_wide.sum(), rows), np.uint8),
        np.empty((is_wide.sum(), rows), np.uint16),
    )
    shares = min(rows * count >> 14, rows // BLOCK, 256)
    write_bins(shares, table.flat(), columns, highs, narrow, wide, np.empty((max(shares, 1), BLOCK)))
    return Bins(columns, lows, highs, narrow, wide)
