import numpy as np
import pytest

import ensemblekit as ek
from ensemblekit_plugins.learners.tree.binning import choose_bins
from ensemblekit_plugins.learners.tree.bundling import APART, COMBINED, PACKED, lay_out
from ensemblekit_plugins.learners.tree.layout_kernels import BIN_OF


def bins_by_column(table, most, manner=APART):
    """Return the chosen bins, the layout, and each column's bins as read back from it."""
    bins = choose_bins(table, most)
    layout, read = lay_out(table, bins, manner), []
    for column in layout.columns:
        codes = (layout.wide if column["wide"] else layout.narrow)[column["place"], : len(table)]
        read.append(codes if column["decoder"] < 0 else layout.decoders[column["decoder"], BIN_OF][codes])
    return bins, layout, np.array(read)


@pytest.mark.parametrize("rows", [300, 5000, 80_000])
@pytest.mark.parametrize("most", [2, 16, 255, 1000])
@pytest.mark.parametrize("order", ["C", "F"])
def test_bins_match_a_binary_search_and_share_the_rows_fairly(rows, most, order):
    random = np.random.default_rng(0)
    smooth, few = random.normal(size=rows), random.integers(10, size=rows)
    mostly_zero = np.where(random.random(rows) < 0.9, 0, smooth)
    X = np.column_stack([smooth, few, mostly_zero, np.where(few < 3, np.nan, smooth), np.full(rows, np.nan)])
    bins, _, codes = bins_by_column(ek.Table.of(np.array(X, order=order)), most)
    for j, column in enumerate(X.T):
        count = bins.columns["bins"][j] - 1
        expected = np.where(np.isnan(column), 0, 1 + np.searchsorted(bins.highs[j, 1:count], column))
        assert np.array_equal(codes[j], expected)
        distinct = len(np.unique(column[~np.isnan(column)]))
        assert count == max(distinct, 1) if distinct <= most else 0.85 * most <= count <= most
    assert np.bincount(codes[0]).max() <= 1.5 * rows / most + 1


@pytest.mark.parametrize("width", [7, 8, 9, 23, 70])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_table_stored_by_row_gets_the_bins_of_one_stored_by_column(width, dtype):
    X = np.random.default_rng(0).integers(2 + np.arange(width) ** 2, size=(777, width)).astype(dtype)
    X[::5, ::3] = np.nan
    by_row, by_column = (bins_by_column(ek.Table.of(np.array(X, order=order)), 255)[2] for order in "CF")
    assert np.array_equal(by_row, by_column)


@pytest.mark.parametrize(("manner", "units"), [(PACKED, 4), (COMBINED, 2)])
def test_columns_share_a_byte_where_they_can(manner, units):
    random = np.random.default_rng(0)
    hot, first, second = random.integers([[90], [12], [15]], size=(3, 20_000))
    X = np.column_stack([hot[:, None] == np.arange(90), first, first // 2, second])
    assert bins_by_column(ek.Table.of(X), 255, manner)[1].by_row.shape[1] == units


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("manner", [PACKED, COMBINED])
def test_bundles_lose_nothing(seed, manner):
    random = np.random.default_rng(seed)
    rows, width = random.choice([640, 3001, 20_000]), random.integers(20, 80)
    X = random.integers(random.choice([1, 2, 3, 9, 120, 200, 400], width), size=(rows, width)).astype(float)
    X *= random.random(X.shape) < random.choice([0.001, 0.05, 1], width)
    X[random.random(X.shape) < random.choice([0, 0, 0.1], width)] = np.nan
    _, layout, codes = bins_by_column(ek.Table.of(X), 300, manner)
    assert len(layout.units) < width
    assert np.array_equal(codes, bins_by_column(ek.Table.of(X), 300)[2])
    assert np.array_equal(layout.by_row, layout.narrow.T)


def test_a_flag_too_rare_for_the_sample_still_has_a_bin():
    X = np.zeros((600_000, 8), np.float32)
    X[np.arange(8) * 999 + 5, np.arange(8)] = [1, -1] * 4
    _, _, codes = bins_by_column(ek.Table.of(X), 255)
    assert np.array_equal(codes != codes[:, :1], X.T != 0)
