"""Every way of holding rows and histograms, and every processor, must give the same trees."""

import os
import subprocess
import sys

import numpy as np
import pytest

import ensemblekit as ek
from ensemblekit.kernels import cpu_has
from ensemblekit_plugins import Tree
from ensemblekit_plugins.learners.tree import bundling, workspace
from ensemblekit_plugins.learners.tree.binning_kernels import list_unusual


@pytest.mark.parametrize("rows", [1, 63, 64, 65, 5000])
@pytest.mark.parametrize(("share", "claimed"), [(0, 0), (0.02, 0.02), (0.5, 0.01), (0.3, 1), (1, 1)])
def test_listing_bits_matches_flatnonzero(rows, share, claimed):
    codes = np.where(np.random.default_rng(0).random(rows + 128) < share, 200, 3).astype(np.uint8)
    listed = np.zeros(rows + 128, np.uint32)
    count = list_unusual(codes, 3, float(claimed), np.empty(rows // 64 + 1, np.int64), listed)
    assert np.array_equal(listed[:count], np.flatnonzero(codes[:rows] != 3))


@pytest.mark.parametrize("kind", ["two", "many", "gradients", "several"])
@pytest.mark.parametrize(
    "options", [{"max_leaves": 31, "min_leaf": 5}, {"max_depth": 5, "bins": 900}], ids=str
)
@pytest.mark.parametrize(("rows", "categories"), [(1500, 5), (20_003, 200), (20_032, 300)])
@pytest.mark.parametrize("view", ["all", "shuffled"])
def test_masks_and_bundles_change_nothing(
    mixed_table, target_of, monkeypatch, kind, options, rows, categories, view
):
    def grow():
        table, score = mixed_table(rows, levels=7 if categories < 300 else 800, categories=categories)
        if view == "shuffled":
            some = np.random.default_rng(0).permutation(rows)[: rows * 2 // 3]
            table, score = table.take(some), score[some]
        fitted = ek.train(
            ek.Job(table, target_of(kind, score), ek.equal_weights(len(score)), Tree(**options))
        )
        trees = fitted.model
        return [each.tobytes() for each in (trees.nodes, trees.values, trees.category_sets, fitted.leaves)]

    with ek.thread_budget(2):
        quick = grow()
    monkeypatch.setattr(workspace, "_MOST_MASKS", 0)
    monkeypatch.setattr(bundling, "_MOST_BINS", 0)
    assert grow() == quick


PROGRAM = """
import hashlib, numpy as np, ensemblekit as ek
from ensemblekit_plugins import Tree
random = np.random.default_rng(0)
X = random.integers([2, 3, 9, 40, 200, 999, 999, 999, 999], size=(20_000, 9)).astype(np.float32)
y = random.normal(size=999)[X.astype(int)].sum(axis=1).round(2)
features = [ek.Feature(f"x{j}", tuple(map(str, range(200))) if j == 4 else None) for j in range(9)]
target = ek.Gradients(np.stack([y, np.ones(len(y))], axis=1)[None])
fitted = ek.train(ek.Job(ek.Table.of(X, features), target, ek.equal_weights(len(y)), Tree(max_leaves=31)))
print([hashlib.sha256(each).hexdigest() for each in (fitted.model.nodes, fitted.model.values, fitted.leaves)])
"""


@pytest.mark.parametrize("processor", ["generic", "haswell"])
def test_a_plainer_processor_grows_the_same_tree(processor, capsys):
    if processor == "haswell" and not cpu_has("avx2"):
        pytest.skip("needs AVX2")
    exec(PROGRAM, {})
    environment = os.environ | {"NUMBA_CPU_NAME": processor, "NUMBA_CPU_FEATURES": ""}
    assert (
        subprocess.check_output([sys.executable, "-c", PROGRAM], env=environment, text=True)
        == capsys.readouterr().out
    )


def test_refilling_one_array_of_rows_or_columns_leaves_nothing_stale(mixed_table, target_of):
    table, score = mixed_table(4000)
    random, rows, columns = np.random.default_rng(0), np.arange(4000), np.arange(10)
    some_rows, some_columns = rows[:2000], columns[:5]
    for _ in range(3):
        random.shuffle(rows), random.shuffle(columns)
        view, target = table.take(some_rows).select(some_columns), target_of("two", score[some_rows])
        fitted = ek.train(ek.Job(view, target, ek.equal_weights(2000), Tree(max_depth=4)))
        fresh = ek.Table.of(view.matrix(), view.features)
        expected = ek.train(ek.Job(fresh, target, ek.equal_weights(2000), Tree(max_depth=4)))
        assert np.array_equal(fitted.outputs(), fitted.model.predict(view))
        assert fitted.model.statistics[0, 1] == pytest.approx(expected.model.statistics[0, 1])
