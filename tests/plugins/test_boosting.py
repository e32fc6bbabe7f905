"""Laws that the boosting methods obey, and oracles that they match."""

import attrs
import lightgbm
import numpy as np
import pytest
from sklearn.datasets import make_classification, make_friedman1
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.metrics import log_loss, mean_poisson_deviance

import ensemblekit as ek
from ensemblekit_plugins import Exponential, Log, Quantile, Squared, Stump, Tree


def fit(model, X, y, **keywords):
    return ek.fit({"model": model}, X, y, **keywords)


def classes(rows=500, count=2):
    return make_classification(
        rows, n_features=8, n_informative=5, n_classes=count, flip_y=0.1, random_state=0
    )


def test_stagewise_with_exponential_loss_is_adaboost():
    X, y = classes()
    weights = np.random.default_rng(0).uniform(0.5, 2, 500)  # no two stumps tie
    stump = {"type": "stump", "criterion": "error"}
    stagewise = fit(
        {"learner": stump, "updater": "stagewise", "loss": "exponential", "rounds": 40}, X, y, weight=weights
    )
    adaboost = fit({"learner": stump, "updater": "adaboost", "rounds": 40}, X, y, weight=weights)
    assert stagewise.member_weights == pytest.approx(adaboost.member_weights, abs=1e-9)
    assert stagewise.decision_function(X) == pytest.approx(adaboost.decision_function(X), abs=1e-8)


@pytest.mark.parametrize("updater", ["adaboost", "samme", "samme_r", "gentle"])
def test_training_error_stays_under_the_product_of_the_z(updater):
    X, y = classes()
    model = fit({"learner": "stump", "updater": updater, "rounds": 150}, X, y)
    errors, history = np.array([np.mean(stage != y) for stage in model.staged_predict(X)]), model.history
    assert (errors <= history["bound"]).all() and history["bound"][-1] < 0.6
    assert history["bound"][-1] == pytest.approx(Exponential().value(y, model.decision_function(X)).mean())
    if updater == "adaboost":
        assert history["z"] == pytest.approx(2 * np.sqrt(history["error"] * (1 - history["error"])))


def test_samme_with_two_classes_is_adaboost():
    X, y = classes()
    adaboost, samme = (fit({"learner": "stump", "updater": name}, X, y) for name in ("adaboost", "samme"))
    assert samme.member_weights == pytest.approx(2 * adaboost.member_weights)
    assert samme.predict_proba(X) == pytest.approx(adaboost.predict_proba(X))


def test_a_perfect_member_is_kept_and_ends_the_fit():
    X, y = np.arange(10.0)[:, None], np.arange(10) > 3
    model = fit({"learner": "stump", "updater": "adaboost"}, X, y)
    assert (model.rounds, model.stop_reason) == (1, "a member made no mistakes")
    assert np.array_equal(model.predict(X), y)


def test_stagewise_takes_the_learner_that_lowers_the_loss_most():
    X = np.random.default_rng(0).normal(size=(500, 2))
    y = 5 * X[:, 0] + 3 * (X[:, 1] > 1)
    model = fit(
        {"learner": ["stump", {"type": "linear", "columns": ["x0"]}], "updater": "stagewise", "rounds": 2},
        X,
        y,
    )
    assert list(model.history["learner"]) == [1, 0]
    assert np.sqrt(np.mean((model.predict(X) - y) ** 2)) < 0.15


def test_logitboost_is_weighted_least_squares_on_the_working_response():
    X, y = classes(300)
    scores = np.zeros(300)
    for _ in range(5):
        p = 1 / (1 + np.exp(-scores))
        scores += ek.fit(Stump(), X, (y - p) / (p * (1 - p)), weight=p * (1 - p), task="regression").predict(
            X
        )
    model = fit({"learner": "stump", "updater": "logitboost", "rounds": 5}, X, y)
    assert model.decision_function(X) == pytest.approx(scores, abs=1e-5)


def test_squared_boosting_matches_scikit_learn():
    X, y = make_friedman1(400, noise=1, random_state=0)
    X = X.astype(np.float32)
    theirs = GradientBoostingRegressor(n_estimators=30, max_depth=3, min_samples_leaf=10).fit(X, y)
    ours = fit(
        {"learner": {"type": "tree", "max_depth": 3, "min_leaf": 10}, "updater": "gradient", "rounds": 30},
        X,
        y,
    )
    assert ours.predict(X) == pytest.approx(theirs.predict(X))


def test_log_boosting_matches_lightgbm_when_the_bins_are_the_same():
    X, y = classes(3000)
    X = np.round(X * 4)
    options = {
        "objective": "binary",
        "num_leaves": 8,
        "min_data_in_leaf": 0,
        "min_data_in_bin": 1,
        "lambda_l2": 1,
    }
    theirs = lightgbm.train(options | {"verbose": -1, "num_threads": 1}, lightgbm.Dataset(X, y), 30)
    ours = fit(
        {"learner": {"type": "tree", "max_leaves": 8, "l2": 1}, "updater": "gradient", "rounds": 30}, X, y
    )
    assert ours.predict_proba(X)[:, 1] == pytest.approx(theirs.predict(X), abs=1e-5)


@pytest.mark.parametrize(("loss", "share"), [("absolute", 0.5), ({"type": "quantile", "alpha": 0.9}, 0.9)])
def test_quantile_boosting_covers_its_share(loss, share):
    random = np.random.default_rng(0)
    X = random.uniform(size=(12_000, 2))
    y = 5 * X[:, 0] + X[:, 1] * random.exponential(3, 12_000)
    model = fit(
        {"learner": {"type": "tree", "max_leaves": 6}, "loss": loss, "updater": "gradient"},
        X[:6000],
        y[:6000],
    )
    below, wide = y[6000:] <= model.predict(X[6000:]), X[6000:, 1] > 0.5
    assert [below[wide].mean(), below[~wide].mean()] == pytest.approx([share, share], abs=0.035)


def test_huber_boosting_ignores_outliers():
    X, y = make_friedman1(2000, random_state=0)
    spoiled = y + 1e4 * (np.arange(2000) % 50 == 0)
    model = fit(
        {
            "learner": {"type": "tree", "max_leaves": 8, "min_leaf": 20},
            "loss": "huber",
            "updater": "gradient",
        },
        X,
        spoiled,
    )
    assert np.sqrt(np.mean((model.predict(X) - y) ** 2)) < 1.5


@pytest.mark.parametrize("count", [2, 3, 12])
@pytest.mark.parametrize("weighted", [False, True])
def test_compiled_derivatives_and_links_match_their_formulas(count, weighted):
    random = np.random.default_rng(0)
    width, y = (1 if count == 2 else count), random.integers(count, size=1300)
    scores, weights = random.normal(0, 8, (1300, width)), random.uniform(0.1, 3, 1300) if weighted else None
    scores[:2] *= 1000
    cases = [(Log(), y, ek.flat(scores))] + [(Squared(), y + 0.5, scores[:, 0])] * (count == 2)
    for loss, target, own in cases:
        compiled, plain = np.empty((2, width, 1300, 2))
        mean = loss.differentiate(target, own, weights, compiled)
        assert mean == pytest.approx(ek.Loss.differentiate(loss, target, own, weights, plain), rel=1e-9)
        assert compiled == pytest.approx(plain, abs=1e-12)
    for loss in (Log(), Exponential()):
        assert loss.outputs(scores, "classification") == pytest.approx(
            ek.Loss.outputs(loss, scores, "classification"), abs=1e-13
        )


class OwnSquared(ek.Loss):
    def value(self, y, scores):
        return (y - scores) ** 2 / 2

    def gradient(self, y, scores):
        return scores - y


class OwnLog(ek.Loss):
    kinds = ("classification",)

    def value(self, y, scores):
        return np.log1p(np.exp(scores)) - y * scores

    def gradient(self, y, scores):
        return self.link(scores) - y

    def link(self, scores):
        return 1 / (1 + np.exp(-scores))


@attrs.frozen
class OwnQuantile(ek.Loss):
    alpha: float = 0.8

    def value(self, y, scores):
        return np.maximum(self.alpha * (y - scores), (self.alpha - 1) * (y - scores))

    def gradient(self, y, scores):
        return np.where(y > scores, -self.alpha, 1 - self.alpha)


@pytest.mark.parametrize(
    ("own", "built_in"), [(OwnSquared, Squared()), (OwnLog, Log()), (OwnQuantile, Quantile(alpha=0.8))]
)
@pytest.mark.parametrize("weighted", [False, True])
def test_a_numpy_loss_used_by_name_gives_the_built_in_model(own, built_in, weighted, tmp_path):
    X, y = classes(800) if own is OwnLog else make_friedman1(800, noise=1, random_state=0)
    weight = np.random.default_rng(0).uniform(0.5, 2, 800) if weighted else None
    (tmp_path / "spec.yaml").write_text(
        "model: {learner: {type: tree, max_leaves: 8, min_leaf: 10}, "
        "loss: own, updater: gradient, rounds: 30}"
    )
    ek.register(own, name="own")
    try:
        ek.fit(tmp_path / "spec.yaml", X, y, weight=weight).save(tmp_path / "own.ek")
        model = ek.load(tmp_path / "own.ek")
    finally:
        ek.unregister(own)
    ensemble = ek.Ensemble(
        learner=Tree(max_leaves=8, min_leaf=10), loss=built_in, updater="gradient", rounds=30
    )
    expected = ek.fit(ensemble, X, y, weight=weight)
    assert model.ensemble.record.start == pytest.approx(expected.ensemble.record.start, abs=1e-9)
    assert model.outputs(model.schema.encode(X)) == pytest.approx(
        expected.outputs(model.schema.encode(X)), abs=1e-6
    )


def test_a_loss_that_is_barely_curved_is_searched_and_converges():
    class LogCosh(ek.Loss):
        def value(self, y, scores):
            return np.logaddexp(scores - y, y - scores)

        def gradient(self, y, scores):
            return np.tanh(scores - y)

    X, y = make_friedman1(600, random_state=0)
    model = ek.fit(
        ek.Ensemble(learner=Tree(max_leaves=8), loss=LogCosh(), updater="gradient", rounds=60), X, y
    )
    assert (np.diff(model.history["train_loss"]) < 0).all()
    assert np.abs(model.predict(X) - y).mean() < 0.8


NESTED = {
    "bagged AdaBoost": (
        "{learner: {learner: stump, updater: samme, rounds: 10}, combiner: bagging, rounds: 4}",
        lambda p: ek.Ensemble(
            learner=ek.Ensemble(learner=p.Stump(), updater=p.Samme(), rounds=10),
            combiner=p.Bagging(),
            rounds=4,
        ),
    ),
    "boosted forests": (
        "{learner: {learner: {type: tree, max_depth: 3, max_features: sqrt}, combiner: bagging, rounds: 4}, "
        "updater: gradient, rounds: 15}",
        lambda p: ek.Ensemble(
            learner=ek.Ensemble(
                learner=p.Tree(max_depth=3, max_features="sqrt"), combiner=p.Bagging(), rounds=4
            ),
            updater=p.Gradient(),
            rounds=15,
        ),
    ),
    "a cascade of ensembles": (
        "{combiner: {type: cascade, confidence: 0.7}, "
        "learner: [{learner: stump, updater: samme_r, rounds: 5}, "
        "{learner: tree, combiner: bagging, rounds: 5}]}",
        lambda p: ek.Ensemble(
            combiner=p.Cascade(confidence=0.7),
            learner=[
                ek.Ensemble(learner=p.Stump(), updater=p.SammeR(), rounds=5),
                ek.Ensemble(learner=p.Tree(), combiner=p.Bagging(), rounds=5),
            ],
        ),
    ),
}


@pytest.mark.parametrize("name", NESTED)
def test_nested_ensembles_are_the_same_from_yaml_from_python_and_from_a_file(name, tmp_path):
    import ensemblekit_plugins

    (X, y), (text, compose) = classes(count=3), NESTED[name]
    (tmp_path / "spec.yaml").write_text(f"model: {text}")
    declared = ek.fit(tmp_path / "spec.yaml", X, y)
    declared.save(tmp_path / "model.ek")
    expected = ek.fit(compose(ensemblekit_plugins), X, y).predict_proba(X)
    assert np.array_equal(declared.predict_proba(X), expected)
    assert np.array_equal(ek.load(tmp_path / "model.ek").predict_proba(X), expected)
    assert np.mean(declared.predict(X) == y) > 0.55


def test_gradient_boosting_on_adult(real_table):
    train, test, target = real_table("adult")
    assert log_loss(test[target], ek.fit("gradient_boosting", train, target).predict_proba(test)) <= 0.28


def test_poisson_boosting_matches_lightgbm_with_the_same_offset(real_table):
    train, test, target = real_table("fremtpl2_freq")
    model = {
        "learner": {"type": "tree", "max_leaves": 31, "min_leaf": 20},
        "loss": "poisson",
        "updater": "gradient",
    }
    ours = fit(model, train, target, exposure="Exposure").predict(test)

    def features(rows):
        rows = rows.drop(columns=[target, "Exposure"])
        return rows.astype(dict.fromkeys(rows.select_dtypes(exclude="number"), "category"))

    start = np.log(train[target].sum() / train["Exposure"].sum())
    data = lightgbm.Dataset(features(train), train[target], init_score=np.log(train["Exposure"]) + start)
    booster = lightgbm.train({"objective": "poisson", "verbose": -1}, data, 100)
    theirs = booster.predict(features(test)) * test["Exposure"] * np.exp(start)
    assert mean_poisson_deviance(test[target], ours) <= 1.01 * mean_poisson_deviance(test[target], theirs)


@pytest.mark.parametrize(("loss", "count"), [("log", 2), ("log", 3), ("exponential", 3)])
@pytest.mark.parametrize("members", ["classifiers", "regressors"])
def test_stagewise_lowers_any_loss_every_round(loss, count, members):
    X, y = classes(2000, count)
    model = fit(
        {"learner": "stump", "loss": loss, "updater": {"type": "stagewise", "members": members}, "rounds": 8},
        X,
        y,
    )
    assert model.rounds == 8 and (np.diff(model.history["train_loss"]) < 0).all()


def test_a_compiled_loss_takes_weights_of_any_stride():
    y, scores = np.arange(3000) % 2, np.linspace(-2, 2, 3000)
    for weights in (ek.equal_weights(3000), np.arange(1.0, 6001)[::2]):
        assert Log().mean(y, scores, weights) == pytest.approx(
            np.average(Log().value(y, scores), weights=weights)
        )


def test_a_row_has_the_same_probabilities_alone_as_in_a_batch():
    scores = np.random.default_rng(0).normal(size=(200, 12))
    for link in (Log().link, lambda rows: Log().outputs(rows, "classification")):
        assert np.array_equal(np.vstack([link(row[None]) for row in scores]), link(scores))
