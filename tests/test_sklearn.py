import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.datasets import make_classification, make_friedman1
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks

import ensemblekit as ek
from ensemblekit.sklearn import EnsembleClassifier, EnsembleRegressor
from ensemblekit_plugins import Gradient, Samme, Stump, Tree

BOOSTER = ek.Ensemble(learner=Tree(max_depth=3), updater=Gradient(learning_rate=0.3), rounds=20)
X, Y = make_classification(200, 6, n_informative=4, random_state=0)
REASON = "`min_leaf` and the rows held out for early stopping count rows, not their weight"


def expected_failures(_):
    return {f"check_sample_weight_equivalence_on_{kind}_data": REASON for kind in ("dense", "sparse")}


@parametrize_with_checks(
    [EnsembleClassifier(), EnsembleRegressor()], expected_failed_checks=expected_failures
)
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", [EnsembleClassifier, EnsembleRegressor])
def test_column_names_are_checked(estimator):
    check_dataframe_column_names_consistency(estimator.__name__, estimator(BOOSTER))


def test_it_is_the_model_of_ek_fit():
    spec = {"model": {"learner": "tree", "combiner": "bagging", "rounds": 5}}
    weights = np.random.default_rng(0).random(len(Y))
    estimator = EnsembleClassifier(spec, random_state=7, n_jobs=1).fit(X, Y, sample_weight=weights)
    same, other = (ek.fit(spec, X, Y, weight=weights, seed=seed).predict_proba(X) for seed in (7, 8))
    assert np.array_equal(estimator.predict_proba(X), same)
    assert not np.array_equal(same, other)


@pytest.mark.parametrize(
    "spec", [BOOSTER, "gradient_boosting", {"model": {"learner": "stump", "updater": "gradient"}}]
)
def test_a_grid_search_reaches_nested_options(spec):
    data, y = make_friedman1(150, random_state=0)
    before = copy.deepcopy(spec)
    grid = {
        "ensembleregressor__spec__updater__learning_rate": [1e-4, 0.3],
        "ensembleregressor__spec__rounds": np.array([15]),
    }
    search = GridSearchCV(make_pipeline(StandardScaler(), EnsembleRegressor(spec)), grid, cv=2).fit(data, y)
    fitted = search.best_estimator_[-1].model_.spec.model
    assert (fitted.updater.learning_rate, fitted.rounds) == (0.3, 15)
    assert np.ptp(search.cv_results_["mean_test_score"]) > 0.2
    assert spec == before


def test_a_part_and_its_option_can_be_set_together():
    estimator = EnsembleClassifier("bagging").set_params(spec__learner__min_leaf=3, spec__learner=Stump())
    assert clone(estimator).spec.model.learner == Stump(min_leaf=3)


def test_mistakes_are_value_errors_that_name_the_cause():
    with pytest.raises(ValueError, match="Did you mean `learning_rate`"):
        EnsembleClassifier().set_params(spec__updater__learning_rat=0.1)
    with pytest.raises(ek.EnsembleKitError, match="cannot do regression"):
        EnsembleRegressor(ek.Ensemble(learner=Stump(), updater=Samme())).fit(X, Y)


def test_frames_keep_their_categories_and_gaps():
    colour = pd.Series(np.resize(["red", "green", None, "blue"], 200), dtype="category")
    frame = pd.DataFrame({"colour": colour, "size": np.where(X[:, 0] > 1, np.nan, X[:, 1])})
    y = colour.isin(["red", "blue"]) | frame["size"].isna()
    passing = FunctionTransformer()
    assert cross_val_score(make_pipeline(passing, EnsembleClassifier(BOOSTER)), frame, y, cv=2).min() == 1
    assert EnsembleClassifier(BOOSTER).fit(frame, y).model_.schema.features[0].categories is not None


@pytest.mark.parametrize(
    "labels", [["NA", "EU"], [" a", "a"], ["", "x"], ["10", "9"], ["1", "1.0"], [True, False], [2.0, -1.0]]
)
def test_labels_come_back_as_given(labels):
    y = np.array(labels)[Y]
    estimator = EnsembleClassifier("tree").fit(X, y)
    assert np.array_equal(estimator.classes_, np.unique(y))
    assert np.array_equal(estimator.predict(X), y) and estimator.predict(X).dtype == y.dtype


def test_class_weights_and_validation_rows_use_the_labels():
    y = np.array(["no", "yes"])[Y]
    plain = EnsembleClassifier(BOOSTER).set_params(spec__rounds=3)
    keen = clone(plain).set_params(spec__class_weight={"yes": 50}).fit(X, y, validation=(X, y))
    assert (keen.predict(X) == "yes").sum() > (plain.fit(X, y).predict(X) == "yes").sum()
    assert "validation_loss" in keen.model_.history.dtype.names


def test_probabilities_are_offered_only_where_they_exist():
    class Hinge(ek.Loss):
        kinds = ("classification",)

        def value(self, y, scores):
            return np.maximum(0, 1 - (2 * y - 1) * scores)

        def gradient(self, y, scores):
            return (1 - 2 * y) * (self.value(y, scores) > 0)

    estimator = EnsembleClassifier(BOOSTER).set_params(spec__loss=Hinge())
    assert not hasattr(estimator, "predict_proba")
    assert not hasattr(estimator.fit(X, Y), "predict_proba")
    assert estimator.score(X, Y) > 0.8


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_an_array_is_not_copied(dtype):
    data, seen = X.astype(dtype), []

    class Watching(Tree):
        def fit(self, job):
            seen.append(np.shares_memory(job.table.store.values, data))
            return super().fit(job)

    EnsembleClassifier(Watching()).fit(data, Y)
    assert seen == [True]


@pytest.mark.parametrize("name", ["adaboost", "gradient_boosting", "random_forest", "cascade"])
def test_a_model_that_has_predicted_can_be_pickled_and_copied(name):
    model = ek.fit(name, X, Y)
    many = np.tile(X, (10, 1))
    expected = model.predict_proba(many)
    for twin in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert np.array_equal(twin.predict_proba(many), expected)


def test_feature_importances_follow_the_users_columns():
    frame = pd.DataFrame({"id": np.arange(len(Y)), "noise": X[:, 0] * 0, "signal": Y + 0.0})
    assert EnsembleClassifier(BOOSTER).fit(frame, Y).feature_importances_.tolist() == [0, 0, 1]
    assert not hasattr(EnsembleClassifier("linear").fit(X, Y), "feature_importances_")


def test_the_regressor_takes_an_exposure():
    regressor = EnsembleRegressor(BOOSTER).fit(X, Y, exposure=np.ones(len(Y)))
    np.testing.assert_allclose(regressor.predict(X, exposure=2.0), 2 * regressor.predict(X, exposure=1.0))


def test_what_scikit_learn_refuses_is_our_error_too():
    with pytest.raises(ek.EnsembleKitError, match="Unknown label type"):
        EnsembleClassifier(BOOSTER).fit(X, X[:, 0])
    with pytest.raises(ek.EnsembleKitError, match="has 2 features"):
        EnsembleClassifier(BOOSTER).fit(X, Y).predict(X[:, :2])
