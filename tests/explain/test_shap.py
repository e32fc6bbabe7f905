import itertools
import math

import attrs
import numpy as np
import pytest

import ensemblekit as ek
from ensemblekit.data.user_columns import Columns
from ensemblekit.trees import LEAF, NUMERIC
from ensemblekit.trees.shap import TreeShap

SMALL = {"type": "tree", "max_leaves": 6}
BOOSTER = {"learner": SMALL, "updater": "gradient", "rounds": 4}
FOREST = {"learner": {"type": "tree", "max_features": 2}, "combiner": "bagging", "rounds": 2}
OF_TREES = [
    (BOOSTER, "number"),
    (BOOSTER, "two"),
    (BOOSTER, "three"),
    ({"learner": SMALL, "updater": "samme", "rounds": 4}, "three"),
    ({"learner": "stump", "updater": "samme_r", "rounds": 6}, "two"),
    (FOREST, "two"),
    (FOREST, "three"),
    ({"learner": SMALL, "updater": {"type": "bootstrap", "column_share": 0.5}, "rounds": 3}, "number"),
    ({"learner": [BOOSTER, "stump"], "combiner": {"type": "mean", "weights": [3, 1]}}, "number"),
    ({"learner": [BOOSTER, "stump"], "combiner": "selection"}, "number"),
    ({"type": "tree"}, "number"),
]


def expected_score(trees, row, present):
    """The plain twin: follow the row where its feature is present, and otherwise go both ways."""

    def below(node):
        split = trees.nodes[node]
        if split["feature"] == LEAF:
            return trees.values[node]
        left, value = node + split["left"], row[split["feature"]]
        if not present[split["feature"]]:
            weights = trees.statistics[left : left + 2, 0]
            return (weights[0] * below(left) + weights[1] * below(left + 1)) / weights.sum()
        if split["categories"] != NUMERIC:
            return below(left + (value not in trees.left_categories(node)))
        return below(left + (not split["gaps_left"] if np.isnan(value) else value > split["threshold"]))

    total = trees.base.copy()
    for root, first in zip(trees.roots, trees.first_output, strict=False):
        total[first : first + trees.values.shape[1]] += below(root)
    return total


def shapley(worth, players):
    """By definition, over every coalition."""
    worths = {each: worth(np.array(each)) for each in itertools.product([False, True], repeat=players)}
    values = [0] * players
    for coalition, without in worths.items():
        for player in np.flatnonzero(~np.array(coalition)):
            joined = (*coalition[:player], True, *coalition[player + 1 :])
            values[player] += (worths[joined] - without) / players / math.comb(players - 1, sum(coalition))
    return np.array(values)


def brute_force(trees, row, owners):
    return shapley(lambda present: expected_score(trees, row, present[owners]), owners.max() + 1)


@pytest.mark.parametrize(("spec", "target"), OF_TREES)
def test_exact_values_match_brute_force_and_add_up(mixed, spec, target):
    frame, targets = mixed
    model = ek.fit({"model": spec}, frame, targets[target])
    found = ek.shap(model, frame)
    assert found.exact and found.columns == tuple(frame.columns)
    np.testing.assert_allclose(
        found.base + found.values.sum(axis=1), model.decision_function(frame), atol=1e-10
    )

    trees, matrix = model.fitted.score_trees(), model.schema.encode(frame).matrix()
    for row in [0, frame["gappy"].isna().argmax(), frame["colour"].isna().argmax(), 399]:
        wanted = brute_force(trees, matrix[row], Columns(trees.features).owners)
        wanted = wanted[:, 1] - wanted[:, 0] if wanted.shape[1] == 2 else wanted.squeeze()
        np.testing.assert_allclose(found.values[row], wanted, atol=1e-10)


def test_long_paths_and_wide_leaves_match_brute_force():
    random = np.random.default_rng(1)
    X = random.normal(size=(300, 7))
    model = ek.fit({"model": "tree"}, X, np.arange(300) % 40, task="classification")
    found = ek.shap(model, X)
    np.testing.assert_allclose(found.values[0], brute_force(model.fitted, X[0], np.arange(7)), atol=1e-12)
    np.testing.assert_allclose(found.base + found.values.sum(axis=1), model.predict_proba(X), atol=1e-12)


def test_a_chain_through_a_hundred_columns_stays_exact():
    X, y = np.vstack([np.eye(100), np.zeros((100, 100))]), np.repeat([1.0, 0.0], 100)
    model = ek.fit({"model": "tree"}, X, y, task="regression")
    assert len(model.fitted.nodes) == 201
    found = ek.shap(model, X)
    np.testing.assert_allclose(found.base + found.values.sum(axis=1), y, atol=1e-11)


def test_trees_without_splits_or_recorded_weights():
    X = np.arange(8.0)[:, None]
    trees = ek.fit({"model": "stump"}, X, X[:, 0] * 1.5).fitted
    bare = TreeShap(attrs.evolve(trees, statistics=np.zeros((3, 2))), np.arange(1))
    np.testing.assert_allclose(bare.values(X)[:, 0, 0], np.repeat([-3, 3], 4))
    leaf = ek.fit({"model": {"type": "tree", "min_leaf": 8}}, X, X[:, 0] * 1.5)
    found = ek.shap(leaf, X)
    assert not found.values.any() and found.base == pytest.approx(5.25)


@pytest.mark.parametrize("spec", [BOOSTER, "linear"])
def test_a_row_alone_gets_what_it_gets_in_a_batch_on_any_threads(mixed, spec):
    frame, targets = mixed
    model = ek.fit({"model": spec}, frame, targets["two"])
    batch = ek.shap(model, frame, threads=2).values
    np.testing.assert_array_equal(ek.shap(model, frame, threads=1).values, batch)
    np.testing.assert_allclose(ek.shap(model, frame.iloc[[200]]).values[0], batch[200], rtol=0, atol=1e-12)
    assert ek.shap(model, frame.iloc[:0]).values.shape == (0, 5)


@pytest.mark.parametrize(
    ("spec", "target"),
    [("knn", "three"), ({"learner": ["linear", FOREST], "combiner": "cascade"}, "two"), ("linear", "number")],
)
def test_other_models_are_sampled_and_still_add_up(mixed, spec, target):
    frame, targets = mixed
    model = ek.fit({"model": spec}, frame, targets[target])
    found, scores = ek.shap(model, frame[:20]), model.decision_function(frame[:20])
    assert not found.exact
    np.testing.assert_allclose(found.base + found.values.sum(axis=1), scores, atol=1e-9)


def test_sampled_values_approach_the_definition():
    X = np.random.default_rng(2).normal(size=(300, 4))
    model = ek.fit({"model": "knn"}, X, X[:, 0] * X[:, 1] * X[:, 2] + X[:, 3])
    wanted = shapley(lambda present: model.predict(np.where(present, X[0], X[5:9])).mean(), 4)
    np.testing.assert_allclose(
        ek.shap(model, X[:1], background=X[5:9], orders=2000).values[0], wanted, atol=0.01
    )


def test_a_linear_model_is_explained_by_its_slopes():
    X = np.random.default_rng(3).normal(5, 1, size=(300, 3))
    model = ek.fit({"model": "linear"}, X, X @ [2, -1, 0])
    slopes, centre = (
        model.predict(np.eye(3)) - model.predict(np.zeros((1, 3))),
        model.schema.profile.typical.mean(0),
    )
    np.testing.assert_allclose(centre, X.mean(axis=0), atol=0.05)
    np.testing.assert_allclose(ek.shap(model, X).values, (X - centre) * slopes, atol=1e-9)
