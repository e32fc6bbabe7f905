import numpy as np
import pytest
from sklearn.ensemble import AdaBoostClassifier
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import ensemblekit as ek
import naive
from ensemblekit.trees import LEAF
from ensemblekit_plugins import Stump, Tree


def grow(tree, table, target, weights=None, seed=0):
    weights = ek.equal_weights(len(table)) if weights is None else weights
    fitted = ek.train(ek.Job(table, target, weights, tree, seed))
    fitted.model.verify()
    return fitted


CASES = [
    ("numbers", "squared", {}),
    ("numbers", "squared", {"min_leaf": 25}),
    ("two", "gini", {}),
    ("two", "entropy", {"min_leaf": 7}),
    ("two", "error", {}),
    ("many", "gini", {"min_leaf": 3}),
    ("many", "entropy", {}),
    ("many", "error", {}),
    ("gradients", "newton", {"l2": 3.0, "min_leaf": 10}),
    ("several", "newton", {"l2": 1.0, "vector_leaves": True}),
]


@pytest.mark.parametrize(("kind", "criterion", "options"), CASES)
@pytest.mark.parametrize("levels", [12, 400])  # 8 and 16 bits
def test_every_split_is_the_best_there_is(mixed_table, target_of, kind, criterion, options, levels):
    table, score = mixed_table(500, levels=levels)
    if kind not in ("numbers", "two") or criterion == "error":
        table = table.select(np.delete(np.arange(10), 3))  # only there is ordering categories exact
    elif "min_leaf" in options:
        table = table.select(np.delete(np.arange(10), 3))
    target, weights = target_of(kind, score), np.random.default_rng(1).lognormal(size=500)
    trees = grow(Tree(criterion=criterion, max_depth=4, **options), table, target, weights).model
    if isinstance(target, ek.Gradients):
        weights = target.pairs[0, :, 1]
        values = -target.pairs[:, :, 0].T / weights[:, None]
    else:
        values = score[:, None] if kind == "numbers" else np.eye(target.outputs)[target.values]

    X, l2 = table.matrix(), options.get("l2", 0)
    categorical = [feature.categories is not None for feature in table.features]
    reach = naive.rows_by_node(trees, X)
    assert len(reach) > 10
    for node, rows in reach.items():
        own = values[rows], weights[rows]
        assert trees.statistics[node, 0] == pytest.approx(weights[rows].sum())
        if trees.nodes["feature"][node] == LEAF:
            assert rows.sum() >= options.get("min_leaf", 1)
            assert trees.values[node] == pytest.approx(own[1] @ own[0] / (own[1].sum() + l2), abs=1e-9)
        else:
            made = naive.gain(criterion, *own, reach[node + trees.nodes["left"][node]][rows], l2)
            best = naive.best_gain(criterion, X[rows], categorical, *own, options.get("min_leaf", 1), l2)
            assert made == pytest.approx(best, abs=1e-8)
            assert trees.statistics[node, 1] == pytest.approx(best, abs=1e-8)


OPTIONS = [
    {},
    {"max_leaves": 31, "min_leaf": 20},
    {"max_leaves": 200, "max_features": 0.5},
    {"max_features": 1},
    {"splitter": "random", "max_depth": 12},
    {"max_depth": 7, "bins": 2000, "vector_leaves": True},
    {"max_leaves": 12, "columns": ("x3", "x0", "x5")},
]


@pytest.mark.parametrize("kind", ["numbers", "two", "many", "gradients", "several"])
@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_threads_change_nothing_and_rows_reach_the_leaves_reported(mixed_table, target_of, kind, options):
    table, score = mixed_table(90_000 if "max_leaves" in options else 26_000, levels=3000, categories=300)
    rows = np.flatnonzero(np.arange(len(score)) % 7)
    table, target = table.take(rows), target_of(kind, score[rows])
    fits = []
    for threads in (1, 2, 5):
        with ek.thread_budget(threads):
            fits.append(grow(Tree(**options), table, target))
    trees, leaves = fits[0].model, fits[0].leaves
    for other in fits[1:]:
        assert other.model.nodes.tobytes() == trees.nodes.tobytes()
        assert other.model.values.tobytes() == trees.values.tobytes()
        assert np.array_equal(other.model.category_sets, trees.category_sets)
    by_leaves = np.zeros((target.outputs, len(rows)))
    trees.add_leaves(by_leaves, leaves, 1.0)
    assert np.array_equal(by_leaves.T, trees.predict(table))
    assert np.diff(trees.roots).max() <= 2 * options.get("max_leaves", len(rows)) - 1


@pytest.mark.parametrize("criterion", ["gini", "entropy", "squared"])
@pytest.mark.parametrize("limit", [{"max_depth": 4}, {"max_leaves": 12}])
def test_agrees_with_scikit_learn_on_new_rows(criterion, limit):
    random = np.random.default_rng(0)
    X, X_new = random.normal(size=(2, 2000, 5)).astype(np.float32)
    y, weights = X[:, 0] * X[:, 1] + X[:, 2] + random.normal(size=2000), random.uniform(0.5, 2, 2000)
    theirs = {
        "max_depth": limit.get("max_depth"),
        "max_leaf_nodes": limit.get("max_leaves"),
        "min_samples_leaf": 15,
    }
    ours = Tree(criterion=criterion, min_leaf=15, **limit)
    if criterion == "squared":
        expected = DecisionTreeRegressor(**theirs).fit(X, y, weights).predict(X_new)
        assert ek.fit(ours, X, y, weight=weights).predict(X_new) == pytest.approx(expected)
    else:
        y = np.digitize(y, [-1, 1])
        expected = (
            DecisionTreeClassifier(criterion=criterion, **theirs).fit(X, y, weights).predict_proba(X_new)
        )
        assert ek.fit(ours, X, y, weight=weights).predict_proba(X_new) == pytest.approx(expected)


@pytest.mark.parametrize("classes", [2, 4])
def test_samme_agrees_with_scikit_learn(classes):
    random = np.random.default_rng(0)
    X, X_new = random.normal(size=(2, 1500, 5)).astype(np.float32)
    y = (X[:, :classes] + random.normal(size=(1500, classes))).argmax(axis=1)
    theirs = AdaBoostClassifier(n_estimators=40, learning_rate=0.7).fit(X, y)
    ours = ek.fit(
        ek.Ensemble(learner=Stump(), updater={"type": "samme", "learning_rate": 0.7}, rounds=40), X, y
    )
    assert ours.member_weights == pytest.approx(theirs.estimator_weights_)
    assert np.array_equal(ours.predict(X_new), theirs.predict(X_new))


def test_a_bare_tree_is_fully_grown_even_on_xor():
    X = np.array([[0.0, 0], [0, 1], [1, 0], [1, 1]] * 3)
    for y in (X.sum(axis=1) % 2 == 1, X.sum(axis=1) % 2 + 0.25):
        assert np.array_equal(ek.fit(Tree(), X, y).predict(X), y)


@pytest.mark.parametrize("rows", [200, 100_000])
def test_timestamps_a_second_apart_stay_apart(rows):
    seconds = np.arange(rows) % 200
    X = (1.8e9 + seconds)[:, None]
    assert np.array_equal(ek.fit(Tree(), X, seconds % 2).predict(X), seconds % 2)


def test_neighbouring_floats_and_infinities_stay_apart():
    X = np.array([-np.inf, -1e308, 1.0, np.nextafter(1, 2), 1e308, np.inf, np.nan])[:, None]
    y = np.arange(7) + 0.5
    assert ek.fit(Tree(), X, y).predict(X) == pytest.approx(y)


@pytest.mark.parametrize(
    "model", [{"type": "tree", "max_depth": 6}, {"learner": "stump", "updater": "gradient"}]
)
def test_a_target_keeps_its_fit_when_shifted_or_scaled(mixed_table, model):
    table, y = mixed_table(3000)
    X, y = table.matrix(), np.round(y * 1024) / 1024  # exact even after the shift

    def fitted(target):
        return ek.fit({"model": model}, X, target).predict(X)

    assert fitted(y + 1e10) - 1e10 == pytest.approx(fitted(y), abs=1e-3)
    for scale in (2.0**-200, 2.0**200):
        assert fitted(y * scale) / scale == pytest.approx(fitted(y), abs=1e-9)


def test_one_huge_target_leaves_the_other_rows_fitted():
    X = np.arange(5000.0)[:, None]
    y = np.sin(X[:, 0] / 300)
    y[0] = 1e12
    assert ek.fit(Tree(), X, y).predict(X)[1:] == pytest.approx(y[1:], abs=1e-5)


def test_gaps_go_to_the_side_that_they_resemble():
    x = np.r_[np.arange(20.0), [np.nan] * 5][:, None]
    for like in (0, 1):
        y = np.r_[np.arange(20) >= 10, [like] * 5].astype(int)
        assert np.array_equal(ek.fit(Stump(), x, y).predict(x), y)


def test_one_split_separates_any_set_of_categories():
    codes = np.arange(3000) % 600
    table = ek.Table.of(codes[:, None].astype(float), [ek.Feature("c", tuple(map(str, range(600))))])
    y = (np.random.default_rng(0).random(600) < 0.4)[codes].astype(np.int32)
    assert np.array_equal(grow(Stump(), table, ek.Classes(y, ("a", "b"))).outputs()[:, 1], y)


def test_a_repeated_row_may_have_several_targets():
    table = ek.Table.of(np.array([[0.0], [1.0]])).take(np.array([0, 1, 0, 1]))
    fitted = grow(Tree(), table, ek.Numbers(np.array([1.0, 10, 3, 20])))
    assert fitted.outputs()[:, 0] == pytest.approx([2, 15, 2, 15])


@pytest.mark.parametrize("kind", ["numbers", "two", "gradients"])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_monotone_tree_is_monotone(mixed_table, target_of, kind, sign):
    table, score = mixed_table(2000)
    trees = grow(Tree(monotone={"x0": sign}, min_leaf=5, l2=0.01), table, target_of(kind, score)).model
    assert (trees.nodes["feature"] == 0).any()
    X, curves = table.matrix()[:200].copy(), []
    for value in np.linspace(0, 1, 41):
        X[:, 0] = value
        curves.append(trees.predict(ek.Table.of(X))[:, -1])
    assert (np.diff(curves, axis=0) * sign >= 0).all()


def test_a_column_of_many_meaningless_categories_does_little_harm():
    random = np.random.default_rng(0)
    X = np.column_stack([random.normal(size=(5000, 4)), random.integers(1000, size=5000)])
    y = X[:, 0] + X[:, 1] * X[:, 2] + random.normal(0, 0.3, 5000) > 0
    forest = {"model": {"learner": "tree", "combiner": "bagging", "rounds": 30}}
    clean = ek.fit(forest, X[:3000, :4], y[:3000]).predict(X[3000:, :4])
    noisy = ek.fit(forest, X[:3000], y[:3000], categorical=["x4"]).predict(X[3000:])
    assert np.mean(noisy == y[3000:]) > np.mean(clean == y[3000:]) - 0.02
