"""Choose the ranges of values that a tree will tell apart in each column. Bin 0 holds the missing values."""

import attrs
import numpy as np

import ensemblekit as ek
from ensemblekit import Array, Floats
from ensemblekit_plugins.learners.tree.binning_kernels import copy_columns, cut_columns
from ensemblekit_plugins.learners.tree.layout_kernels import COLUMN

_SAMPLE = 2**16  # rows from which bins are chosen
_SORTED_AT_ONCE = 2**16


@attrs.frozen(eq=False)
class Bins:
    columns: Array  # of COLUMN
    lows: Floats  # (columns, room): the least and the greatest value in each bin
    highs: Floats


def choose_bins(table: ek.Table, most: int) -> Bins:
    """Look at the whole of the table's store. A column of numbers gets at most `most` bins of values."""
    table = ek.Table(table.store)
    rows, count = len(table), len(table.features)
    sample, size = table, max(_SAMPLE, 16 * most)
    if rows > size:
        # One row from each stretch of the table: as cheap as a stride, but not fooled by a period.
        places = (np.arange(size) + 0.999 * np.random.default_rng(0).random(size)) * (rows / size)
        sample = table.take(places.astype(np.int64))
    most = min(most, len(sample))
    lows, highs = np.empty((2, count, max(16, 1 << most.bit_length()) + 1))
    bins = np.empty(count, np.int64)
    together = max(_SORTED_AT_ONCE // len(sample), 8 if table.store.values.flags.c_contiguous else 1)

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
        cut_columns(
            values,
            most,
            sample is table,
            lows[some],
            highs[some],
            bins[some],
            np.empty(len(sample) + 1, np.int32),
        )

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
    columns["bins"], columns["wide"], columns["decoder"], columns["mode"] = bins, bins > 256, -1, -1
    return Bins(columns, lows, highs)
