import attrs
import numpy as np
import pytest

import ensemblekit as ek
import naive
from ensemblekit_plugins import Tree


@pytest.mark.parametrize("kind", ["numbers", "many", "several"])
@pytest.mark.parametrize(("max_leaves", "in_lanes"), [(2, True), (40, True), (256, True), (257, False)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_lanes_and_walks_match_a_plain_descent_to_the_bit(
    mixed_table, target_of, kind, max_leaves, in_lanes, dtype
):
    table, score = mixed_table(3000, levels=3000, categories=20, dtype=dtype)
    learner, weights = Tree(max_leaves=max_leaves, max_features=3, bins=3000), ek.equal_weights(3000)
    parts = [
        ek.train(ek.Job(table, target_of(kind, score), weights, learner, seed)).model for seed in range(12)
    ]
    parts.append(ek.train(ek.Job(table, target_of(kind, score), weights, Tree(min_leaf=3000))).model)
    trees = ek.Trees.weighted_sum(parts, np.linspace(0.1, 2, 13), np.arange(len(parts[0].base)))
    trees.verify()

    X = mixed_table(9000, seed=1, levels=3000, categories=40, dtype=dtype)[0].store.values
    X[::11, 0], X[::13, 2], X[::17, 2], X[::19, 3] = np.nan, np.inf, -np.inf, -3
    expected = naive.predict(trees, X.astype(float))
    assert (trees._predictor.lanes is not None) == in_lanes
    assert np.array_equal(trees.predict(ek.Table.of(X)), expected)
    assert np.array_equal(trees.predict(ek.Table.of(np.asfortranarray(X))), expected)
    for rows in (np.array([5]), np.arange(0, 9000, 200), np.arange(9000)[::-1], np.arange(0)):
        assert np.array_equal(trees.predict(ek.Table.of(X).take(rows)), expected[rows])


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("feature", 10),
        ("feature", -2),
        ("left", 0),
        ("left", 2),
        ("left", 10**6),
        ("categories", 10**6),
        ("gaps_left", 7),
    ],
)
def test_a_bad_index_is_refused(mixed_table, field, value):
    table, score = mixed_table(300)
    trees = ek.train(ek.Job(table, ek.Numbers(score), ek.equal_weights(300), Tree(max_leaves=9))).model
    nodes = trees.nodes.copy()
    nodes[field][0] = value
    with pytest.raises(ValueError, match="in a tree"):
        attrs.evolve(trees, nodes=nodes).verify()


@pytest.mark.parametrize("combiner", ["bagging", "vote"])
@pytest.mark.parametrize("classes", [2, 11])
def test_large_trees_give_the_same_bits_apart_and_joined(mixed_table, combiner, classes):
    table, score = mixed_table(4000, levels=3000)
    X, y = table.matrix(), (score * 50).astype(int) % classes
    model = ek.fit(
        {"model": {"learner": "tree", "updater": "bootstrap", "combiner": combiner, "rounds": 5}}, X, y
    )
    apart = model.predict_proba(X)
    assert "_packed" not in vars(model.fitted.combined)
    assert np.array_equal(np.vstack([model.predict_proba(X[k : k + 1]) for k in range(60)]), apart[:60])
    assert np.array_equal(model.fitted.combined._packed.predict(ek.Table.of(X)) / 5, apart)


@pytest.mark.parametrize("field", ["weights", "start"])
def test_a_sum_of_large_trees_must_be_finite(mixed_table, field):
    table, score = mixed_table(2000)
    forest = ek.fit({"model": {"learner": "tree", "combiner": "bagging", "rounds": 2}}, table.matrix(), score)
    damaged = attrs.evolve(forest.fitted.combined, **{field: getattr(forest.fitted.combined, field) + np.inf})
    with pytest.raises(ValueError, match="not finite"):
        damaged.verify()


@pytest.mark.parametrize("used", [[0], [39], [0, 20, 39], [3, 4, 11, 12, 30, 38, 39]])
def test_lanes_read_lone_and_neighbouring_columns_of_a_wide_table(used):
    X = np.random.default_rng(0).normal(size=(3001, 40))
    table, target = ek.Table.of(X), ek.Numbers(X[:, used].sum(axis=1))
    tree = Tree(max_leaves=30, columns=tuple(f"x{j}" for j in used))
    trees = ek.Trees.weighted_sum(
        [ek.train(ek.Job(table, target, ek.equal_weights(3001), tree)).model] * 20, 1.0
    )
    assert np.array_equal(trees.predict(table), naive.predict(trees, X))
    assert "forks" not in vars(trees._predictor)


def test_float32_values_fall_on_the_right_side_of_any_threshold():
    edges = np.array([0, 1e-45, 1e-38, 0.1, 1, 2**24, 3.4e38, np.inf], np.float32)
    edges = np.r_[edges, -edges]
    X = np.tile(np.r_[edges, np.nextafter(edges, 0)], 200)[:, None]
    exact = np.unique(X).astype(float)
    cuts = np.r_[exact, np.nextafter(exact, np.inf), np.nextafter(exact, -np.inf), 1e300, -1e300]
    pair = ek.Table.of(np.array([[0.0], [1]]))
    stump = ek.train(ek.Job(pair, ek.Numbers(np.array([0.0, 1])), ek.equal_weights(2), Tree())).model
    for some in [*np.array_split(cuts, 30), *np.array_split(cuts, 7), cuts]:
        trees = ek.Trees.weighted_sum([stump] * (8 * len(some)), 1.0)
        trees.nodes["threshold"][::3] = np.tile(some, 8)
        assert np.array_equal(trees.predict(ek.Table.of(X))[:, 0], 8 * (X.astype(float) > some).sum(axis=1))
        assert "forks" not in vars(trees._predictor)
