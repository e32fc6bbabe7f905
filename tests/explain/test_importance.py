import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import AdaBoostClassifier, GradientBoostingRegressor
from sklearn.tree import DecisionTreeClassifier

import ensemblekit as ek

BOOSTER = {"learner": {"type": "tree", "max_leaves": 6}, "updater": "gradient", "rounds": 30}
X = np.random.default_rng(0).normal(size=(200, 4))
Y = 2 * X[:, 0] + X[:, 1] * X[:, 2]


def in_order(figures):
    return [figures[f"x{j}"] for j in range(4)]


def test_a_boosters_gains_match_scikit_learn():
    spec = {"learner": "stump", "updater": {"type": "gradient", "learning_rate": 0.5}, "rounds": 20}
    oracle = GradientBoostingRegressor(n_estimators=20, learning_rate=0.5, max_depth=1).fit(X, Y)
    gains = ek.gain_importance(ek.fit({"model": spec}, X, Y))
    np.testing.assert_allclose(in_order(gains), oracle.feature_importances_, atol=1e-6)
    assert list(gains.values()) == sorted(gains.values(), reverse=True)


def test_voters_count_by_their_votes_as_in_scikit_learn():
    oracle = AdaBoostClassifier(DecisionTreeClassifier(max_depth=1), n_estimators=15).fit(X, Y > 0)
    model = ek.fit({"model": {"learner": "stump", "updater": "samme", "rounds": 15}}, X, Y > 0)
    np.testing.assert_allclose(in_order(ek.gain_importance(model)), oracle.feature_importances_, atol=1e-6)


def test_gains_follow_columns_through_selection_and_nesting():
    members = [{"type": "stump", "columns": ["x2"]}, BOOSTER | {"columns": ["x3", "x1"], "rounds": 1}]
    model = ek.fit({"model": {"learner": members, "combiner": {"type": "mean", "weights": [3, 1]}}}, X, Y)
    gains = ek.gain_importance(model)
    assert (gains["x0"], gains["x2"], gains["x1"] + gains["x3"]) == pytest.approx((0, 0.75, 0.25))
    with pytest.raises(ek.EnsembleKitError, match="permutation_importance"):
        ek.gain_importance(ek.fit({"model": {"learner": ["linear", "stump"], "combiner": "mean"}}, X, Y))


def test_shuffling_costs_what_theory_says():
    wide = np.random.default_rng(1).normal(size=(4000, 4))
    y = wide @ [3, 1, 0, 0]
    before = wide.copy()
    costs = ek.permutation_importance(ek.fit({"model": "linear"}, wide, y), wide, y)
    np.testing.assert_allclose(in_order(costs), np.sqrt(2) * np.array([3, 1, 0, 0]), rtol=0.03, atol=0.01)
    np.testing.assert_array_equal(wide, before)


def test_importance_is_by_the_users_columns_and_larger_is_more_with_any_metric(mixed):
    frame, targets = mixed
    model = ek.fit({"model": BOOSTER}, frame, targets["two"])
    shuffled = [
        ek.permutation_importance(model, frame, targets["two"], metric=each) for each in (None, "auc")
    ]
    for figures in [ek.gain_importance(model), *shuffled]:
        assert set(figures) == set(frame) and next(iter(figures)) == "size" and figures["size"] > 0


@pytest.mark.parametrize("column", ["size", "gappy", "colour", "day"])
def test_dependence_is_the_mean_prediction_with_the_column_replaced(mixed, column):
    frame, targets = mixed
    model = ek.fit({"model": BOOSTER}, frame, targets["three"])
    found = ek.partial_dependence(model, frame, column, points=4)
    assert len(found.values) == 4 and pd.Series(found.values).isin(frame[column]).all()
    wanted = [model.predict_proba(frame.assign(**{column: each})).mean(axis=0) for each in found.values]
    np.testing.assert_allclose(found.means, wanted)


def test_mistakes_are_named(mixed):
    frame, targets = mixed
    model = ek.fit({"model": "stump"}, frame, targets["number"])
    for message, call in {
        "Did you mean `size`": lambda: ek.partial_dependence(model, frame, "sise"),
        "has no values": lambda: ek.partial_dependence(model, frame.assign(size=np.nan), "size"),
        "`repeats` must": lambda: ek.permutation_importance(model, frame, targets["number"], repeats=0),
        "not for regression": lambda: ek.permutation_importance(
            model, frame, targets["number"], metric="auc"
        ),
        "`orders` must": lambda: ek.shap(model, frame, orders=1.5),
        "no rows": lambda: ek.shap(model, frame, background=frame[:0]),
    }.items():
        with pytest.raises(ek.EnsembleKitError, match=message):
            call()
