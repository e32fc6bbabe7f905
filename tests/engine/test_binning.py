import numpy as np
import pytest

import ensemblekit as ek
from ensemblekit_plugins.learners.tree.binning import bin_table
from ensemblekit_plugins.learners.tree.bundling import lay_out


def codes_of(bins, j):
    return (bins.wide if bins.columns["wide"][j] else bins.narrow)[bins.columns["place"][j]]


@pytest.mark.parametrize("rows", [300, 5000, 80_000])
@pytest.mark.parametrize("most", [2, 16, 255, 1000])
@pytest.mark.parametrize("order", ["C", "F"])
def test_bins_match_a_binary_search_and_share_the_rows_fairly(rows, most, order):
    random = np.random.default_rng(0)
    smooth, few = random.normal(size=rows), random.integers(10, size=rows)
    mostly_zero = np.where(random.random(rows) < 0.9, 0, smooth)
    X = np.column_stack([smooth, few, mostly_zero, np.where(few < 3, np.nan, smooth), np.full(rows, np.nan)])
    bins = bin_table(ek.Table.of(np.array(X, order=order)), most)
    for j, column in enumerate(X.T):
        count = bins.columns["bins"][j] - 1
        expected = np.where(np.isnan(column), 0, 1 + np.searchsorted(bins.highs[j, 1:count], column))
        assert np.array_equal(codes_of(bins, j), expected)
        distinct = len(np.unique(column[~np.isnan(column)]))
        assert count == max(distinct, 1) if distinct <= most else 0.85 * most <= count <= most
    assert np.bincount(codes_of(bins, 0)).max() <= 1.5 * rows / most + 1


def test_bundles_lose_nothing(mixed_table):
    table, _ = mixed_table(3000)
    bins = bin_table(table, 255)
    layout = lay_out(bins, packed=True)
    assert layout.by_row.shape[1] == 5  # six indicators became one
    for u, unit in enumerate(layout.units):
        for j in layout.members[unit["first_member"] : unit["last_member"]]:
            column, decoded = layout.columns[j], layout.by_row[:, u]
            if column["usual"] >= 0:
                others = [b for b in range(column["lowest"], column["bins"]) if b != column["usual"]]
                lookup = np.full(256, column["usual"])
                lookup[column["first_code"] : column["first_code"] + len(others)] = others
                decoded = lookup[decoded]
            assert np.array_equal(decoded, codes_of(bins, j))


def test_a_flag_too_rare_for_the_sample_still_has_a_bin():
    X = np.zeros((600_000, 8), np.float32)
    X[np.arange(8) * 999 + 5, np.arange(8)] = [1, -1] * 4
    bins = bin_table(ek.Table.of(X), 255)
    assert all(np.array_equal(codes_of(bins, j) != codes_of(bins, j)[0], X[:, j] != 0) for j in range(8))
