"""The combiners over one learner: `calibrated`, `threshold` and `conformal`."""

import attrs
import numpy as np
import pytest
from scipy import special
from sklearn.datasets import make_classification
from sklearn.isotonic import IsotonicRegression
from sklearn.metrics import f1_score, log_loss

import ensemblekit as ek
from ensemblekit_plugins import Calibrated, Conformal, Linear, Threshold
from ensemblekit_plugins.numeric.calibration import fit_isotonic, fit_sigmoid

ADABOOST = ek.Ensemble(learner="stump", updater="samme", rounds=50)
BOOSTER = ek.Ensemble(
    learner={"type": "tree", "max_leaves": 16, "min_leaf": 20}, updater="gradient", rounds=60
)


def over(learner, *combiners):
    for combiner in combiners:
        learner = ek.Ensemble(learner=learner, combiner=combiner)
    return learner


def split(classes=2, **options):
    x, y = make_classification(6000, 6, n_informative=4, n_classes=classes, random_state=3, **options)
    return x[:3000], y[:3000], x[3000:], y[3000:]


@attrs.frozen
class SquaredHinge(ek.Loss):
    kinds = ("classification",)

    def value(self, y, scores):
        return np.maximum(1 - (2 * y - 1) * scores, 0) ** 2

    def gradient(self, y, scores):
        return -2 * (2 * y - 1) * np.maximum(1 - (2 * y - 1) * scores, 0)


@pytest.mark.parametrize("method", ["sigmoid", "isotonic"])
def test_calibration_lowers_adaboosts_log_loss_on_adult(real_table, method):
    train, test, target = real_table("adult")
    model = ek.fit(over(ADABOOST, Calibrated(method=method, folds=3)), train, target)
    before = model.members[0].predict(model.schema.encode(test))
    assert log_loss(test[target], model.predict_proba(test)) < log_loss(test[target], before)


def test_ninety_percent_intervals_cover_that_much_of_california(real_table):
    train, test, target = real_table("california_housing")
    model = ek.fit(over(BOOSTER, Conformal(coverage=0.9)), train, target)
    ends = model.fitted.extra_outputs(model.schema.encode(test))
    assert 0.88 <= test[target].between(ends["lower"], ends["upper"]).mean() <= 0.92


@pytest.mark.parametrize("classes", [2, 5])
def test_a_sigmoid_undoes_a_planted_temperature_and_shift(classes):
    random = np.random.default_rng(0)
    true = random.normal(size=(20_000, classes)) * 2
    codes = (true + random.gumbel(size=true.shape)).argmax(axis=1)
    skewed = 40 * true + 30 * np.arange(classes)
    np.testing.assert_allclose(
        fit_sigmoid(skewed, codes, np.ones(len(true)))(skewed), ek.softmax(true), atol=0.03
    )


def test_isotonic_pools_are_scikit_learns():
    random = np.random.default_rng(0)
    x, weights = random.normal(size=2000).round(2), random.uniform(0.5, 1.5, 2000)
    codes = (x + random.normal(size=2000) > 0).astype(int)
    counts = np.bincount(codes, weights)
    soft = np.where(codes, (counts[1] + 1) / (counts[1] + 2), 1 / (counts[0] + 2))
    expected = np.unique(IsotonicRegression().fit(x, soft, weights).predict(x).round(10))
    (curve,) = fit_isotonic(np.column_stack([0 * x, x]), codes, weights).curves
    np.testing.assert_allclose(curve[1], expected, atol=1e-9)


@pytest.mark.parametrize("method", ["sigmoid", "isotonic"])
@pytest.mark.parametrize("classes", [2, 4])
def test_a_full_tree_is_told_how_often_it_is_right(method, classes):
    x, y, new, truth = split(classes)
    model = ek.fit(over("tree", Calibrated(method=method)), x, y)
    assert model.predict_proba(new).max(axis=1).mean() == pytest.approx(
        (model.predict(new) == truth).mean(), abs=0.03
    )


def test_scores_alone_become_probabilities():
    x, y, new, truth = split()
    assert not ek.fit(Linear(loss=SquaredHinge()), x, y).has_probabilities
    ours, logistic = (
        ek.fit(each, x, y) for each in (over(Linear(loss=SquaredHinge()), Calibrated()), Linear())
    )
    assert log_loss(truth, ours.predict_proba(new)) < 1.02 * log_loss(truth, logistic.predict_proba(new))
    with pytest.raises(ek.SpecError, match="under the combiner `calibrated`"):
        over(Linear(loss=SquaredHinge()), Threshold(at=0.3))


@pytest.mark.parametrize(("positive", "column"), [(None, 1), ("0", 0)])
def test_a_given_threshold_moves_labels_but_not_probabilities(positive, column):
    x, y, new, _ = split()
    model, chances = (
        ek.fit(over("linear", Threshold(at=0.2, positive=positive)), x, y),
        ek.fit(Linear(), x, y),
    )
    assert np.array_equal(model.predict_proba(new), chances.predict_proba(new))
    assert np.array_equal(model.predict(new) == column, chances.predict_proba(new)[:, column] > 0.2)


@pytest.mark.parametrize("order", [1, -1])
def test_a_threshold_nears_the_best_f1_inside_or_outside_calibration(order):
    x, y, new, truth = split(weights=[0.9], class_sep=0.6)
    timid = Linear(l2=30_000)
    model = ek.fit(over(timid, *[Calibrated(folds=3), Threshold(metric="f1", folds=3)][::order]), x, y)
    chances = model.predict_proba(new)[:, 1]
    best = max(f1_score(truth, chances > cut) for cut in np.quantile(chances, np.linspace(0.5, 0.99, 30)))
    assert f1_score(truth, model.predict(new)) > best - 0.03 > f1_score(truth, chances > 0.5)


@pytest.mark.parametrize("classes", [2, 3])
def test_costs_keyed_by_label_lower_the_cost(classes):
    x, y, new, truth = split(classes)
    names = np.array(["cat", "ant", "bee"])

    def cost(labels):
        return ((labels != names[truth]) * np.where(truth == 0, 10, 1)).mean()

    plain, model = (
        ek.fit(each, x, names[y]) for each in (Linear(), over("linear", Threshold(costs={"cat": 10})))
    )
    by_bayes = plain.classes[
        (plain.predict_proba(new) * np.where(plain.classes == "cat", 10, 1)).argmax(axis=1)
    ]
    assert cost(model.predict(new)) < 1.03 * cost(by_bayes) < 0.8 * cost(plain.predict(new))
    with pytest.raises(ek.SpecError, match="Did you mean `cat`"):
        ek.fit(over("linear", Threshold(costs={"cats": 10})), x, names[y])


@pytest.mark.parametrize("metric", ["auc", "brier"])
def test_a_metric_that_ignores_labels_is_refused(metric):
    with pytest.raises(ek.SpecError, match="No threshold changes"):
        Threshold(metric=metric)


@pytest.mark.parametrize("learner", ["linear", "tree"])
def test_a_spread_keeps_coverage_on_easy_and_hard_rows_alike(learner):
    random = np.random.default_rng(0)
    x = random.uniform(0.2, 3, (20_000, 1))
    y = x[:, 0] * (2 + random.normal(size=len(x)))
    model = ek.fit(over(learner, Conformal(coverage=0.8, spread="linear")), x[:10_000], y[:10_000])
    ends = model.fitted.extra_outputs(model.schema.encode(x[10_000:]))
    inside, easy = (ends["lower"] <= y[10_000:]) & (y[10_000:] <= ends["upper"]), x[10_000:, 0] < 1
    np.testing.assert_allclose([inside[easy].mean(), inside[~easy].mean()], 0.8, atol=0.04)


def test_with_exposure_an_interval_is_about_the_count():
    random = np.random.default_rng(0)
    x, exposure = random.normal(size=(3000, 2)), random.uniform(1, 30, 3000)
    counts = random.poisson(exposure * np.exp(x[:, 0] / 2))
    model = ek.fit(over(Linear(loss="poisson"), Conformal()), x, counts, exposure=exposure)
    ends = model.predict_columns(x, exposure=exposure)
    mirrored = 2 * model.predict(x, exposure=exposure) - ends["upper"]
    assert mirrored.min() < 0
    np.testing.assert_allclose(ends["lower"], mirrored.clip(0), atol=1e-9)
    assert ((ends["lower"] <= counts) & (counts <= ends["upper"])).mean() == pytest.approx(0.9, abs=0.01)


def test_too_few_rows_for_the_coverage_are_refused():
    x = np.random.default_rng(0).normal(size=(50, 2))
    with pytest.raises(ek.DataError, match="needs 99 held-out rows, but there are 50"):
        ek.fit(over("linear", Conformal(coverage=0.99)), x, x[:, 0])


@pytest.mark.parametrize(
    ("name", "classes"), [("adaboost", 4), ("real_adaboost", 4), ("gentle_adaboost", 2), ("boosting_tree", 2)]
)
def test_the_bundled_adaboosts_find_the_best_temperature_and_keep_their_labels(name, classes):
    X, y = make_classification(4000, n_informative=6, n_classes=classes, flip_y=0.1, random_state=0)
    X, y, new, truth = X[:1000], y[:1000], X[1000:], y[1000:]
    model, plain = ek.fit(name, X, y), ek.fit(ek.as_spec(name).override({"model.combiner": "sum"}), X, y)
    assert np.array_equal(model.predict(new), plain.predict(new))
    assert np.array_equal(model.member_weights, plain.member_weights)
    chances, logs = model.predict_proba(new), np.log(plain.predict_proba(new).clip(1e-300))
    losses = [log_loss(truth, ek.softmax(logs / each)) for each in np.geomspace(1, 20, 20)]
    assert log_loss(truth, chances) < min(1.03 * min(losses), losses[0])
    assert list(model.staged_predict_proba(new[:9]))[-1] == pytest.approx(chances[:9])


def test_a_given_temperature_divides_the_scores():
    X, y = make_classification(200, random_state=0)
    cooled = attrs.evolve(ADABOOST, combiner={"type": "sum", "temperature": 4})
    assert ek.fit(cooled, X, y).decision_function(X) == pytest.approx(
        ek.fit(ADABOOST, X, y).decision_function(X) / 4
    )
    with pytest.raises(ek.SpecError, match="for classification"):
        ek.Spec(attrs.evolve(cooled, updater="gradient"), data={"task": "regression"})


def test_a_temperature_is_left_alone_where_no_row_can_be_held_out():
    X, y = make_classification(100, random_state=0)
    for model in (ek.fit("adaboost", X[:30], y[:30]), ek.fit("adaboost", X, y, group=np.zeros(100))):
        assert model.ensemble.recipe.combiner.temperature == 1


@pytest.mark.parametrize("order", "CF")
def test_softmax_keeps_the_layout_and_treats_a_lone_row_alike(order):
    scores = np.asarray(np.random.default_rng(0).normal(0, 300, (50, 26)) ** 3 / 1e7, order=order)
    chances = ek.softmax(scores)
    np.testing.assert_allclose(chances, special.softmax(scores, axis=1), rtol=1e-12)
    assert chances.strides == scores.strides
    assert np.array_equal(chances, np.vstack([ek.softmax(row[None]) for row in scores]))


@pytest.mark.parametrize("earlier_classes", [1, 2])
def test_a_class_that_comes_late_does_not_flatten_the_probabilities(earlier_classes):
    y = np.where(np.arange(200) < 170, np.arange(200) % earlier_classes, earlier_classes)
    X = (y + np.random.default_rng(0).normal(0, 0.1, 200))[:, None]
    spec = ek.as_spec("real_adaboost").override({"model.rounds": 50})
    model = ek.fit(spec, X, y, time=np.arange(200))
    assert model.predict_proba(X)[np.arange(200), y].mean() > 0.9


def test_a_fit_stands_when_its_twin_cannot_be_fitted():
    X = np.random.default_rng(0).normal(size=(200, 2))
    y, groups = X[:, 0] * X[:, 1] > 0, np.arange(200) % 2
    member = {"learner": "stump", "updater": "gradient", "rounds": 3, "early_stopping": True}
    spec = ek.as_spec({"model": {"type": "adaboost", "learner": member, "rounds": 2}})
    fitted, plain = (
        ek.fit(each, X, y, group=groups) for each in (spec, spec.override({"model.combiner": "sum"}))
    )
    assert np.array_equal(fitted.predict_proba(X), plain.predict_proba(X))
