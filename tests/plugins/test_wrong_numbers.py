"""Ordinary tables on which a default fit could give a wrong number."""

import numpy as np
import pandas as pd
import pytest

import ensemblekit as ek
from ensemblekit.sklearn import EnsembleClassifier


@pytest.fixture
def random():
    return np.random.default_rng(0)


def spec(name, **options):
    return ek.as_spec(name).override(
        {"model." + key.replace("__", "."): each for key, each in options.items()}
    )


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("alpha", [0.1, 0.5, 0.9])
@pytest.mark.parametrize("name", ["gradient_boosting", "monotone", "boosting_tree"])
def test_quantiles_are_learnt_when_most_targets_tie_at_an_end(random, name, alpha, sign):
    X = random.normal(size=(3000, 3))
    y = sign * np.round(4.8 + 1.5 * X[:, 0] + 0.3 * random.normal(size=3000)).clip(1, 5)
    options = {"loss": {"type": "quantile", "alpha": alpha}}
    if name == "monotone":
        name, options["learner__monotone"] = "gradient_boosting", {"x0": sign}
    model = ek.fit(spec(name, **options), X[:1500], y[:1500])

    def pinball(predicted):
        return np.maximum(alpha * (y[1500:] - predicted), (alpha - 1) * (y[1500:] - predicted)).mean()

    assert pinball(model.predict(X[1500:])) < 0.7 * pinball(np.quantile(y, alpha))
    if "learner__monotone" in options:
        assert (
            sign * np.diff(model.predict(np.c_[np.linspace(-3, 3, 500), np.zeros((500, 2))]))
        ).min() > -1e-9


@pytest.mark.parametrize("name", ["linear", "knn", "mlp", "tree"])
@pytest.mark.parametrize("rounding", ["double", "single", "decimals", "difference"])
def test_a_column_that_only_rounding_varies_is_constant(random, name, rounding):
    X, shares = random.normal(size=(400, 3)), random.dirichlet(np.ones(3), 400)
    shares = {"single": shares.astype(np.float32), "decimals": shares.round(6)}.get(rounding, shares)
    X[:, 2] = shares.sum(axis=1) - (rounding == "difference")
    given, y = X.copy(), 3 * X[:, 0] + random.normal(size=400)
    model = ek.fit(name, X, y)
    assert len(np.unique(X[:, 2])) > 1 and (given == X).all()
    assert model.predict(X + np.array([0, 0, 1e-4])) == pytest.approx(model.predict(X))


@pytest.mark.parametrize(("centre", "unit"), [(0, 1e-15), (1e9, 1), (51.5, 1e-5)])
def test_a_column_of_small_steps_is_no_rounding(random, centre, unit):
    x = random.normal(size=(400, 1))
    assert ek.evaluate(ek.fit("linear", centre + unit * x, x[:, 0]), centre + unit * x, x[:, 0])["r2"] > 0.99


@pytest.mark.parametrize("name", ["auto", "stacking", "selection", "passthrough"])
def test_a_wild_cell_cannot_carry_a_fitted_combination_away(random, name):
    X = random.normal(size=(300, 3))
    y = X @ [3, 1, 1] + random.normal(size=300)
    model = ek.fit(spec("stacking", combiner__passthrough=True) if name == "passthrough" else name, X, y)
    wild = model.predict(np.array([[0, 0, 999_999.0], [-999_999.0, 0, 0]]))
    assert (np.abs(wild) < 1.6 * np.ptp(y)).all()


@pytest.mark.parametrize("column_share", [1.0, 0.3])
def test_monotone_in_a_date(random, column_share):
    day = random.integers(0, 700, 3000)
    table = pd.DataFrame({"date": pd.Timestamp("2020-01-01") + pd.to_timedelta(day, "D")})
    table["y"] = day / 200 + 5 * (day % 7 == 3) + random.normal(size=3000)
    rising = spec("gradient_boosting", learner__monotone={"date": 1}, updater__column_share=column_share)
    found = ek.fit(rising, table, "y").predict({"date": pd.date_range("2020-01-01", periods=700)})
    assert np.diff(found).min() > -1e-9 and np.ptp(found) > 2


def test_another_member_may_not_see_the_month_of_a_monotone_date():
    members = [{"type": "tree", "monotone": {"date": 1}}, {"type": "tree", "columns": ["date.month"]}]
    with pytest.raises(ek.SpecError, match="monotone"):
        ek.Ensemble(learner=members, combiner="mean")


def test_a_saved_member_keeps_the_categories_that_it_knows(tmp_path):
    towns = pd.DataFrame({"town": ["Ayr", "Bath", "Cork"] * 10, "y": [10.5, 20.5, 90.5] * 10})
    ek.fit("tree", towns, "y").save(tmp_path / "earlier.ek")
    inner = {"learner": {"type": "saved", "path": str(tmp_path / "earlier.ek")}, "combiner": "mean"}
    ek.fit({"model": {"learner": inner, "combiner": "mean"}}, towns[towns.y > 15], "y").save(
        tmp_path / "now.ek"
    )
    assert ek.load(tmp_path / "now.ek").predict(towns[:3]).tolist() == [10.5, 20.5, 90.5]


@pytest.mark.parametrize("role", ["weight", "exposure", "group", "time"])
def test_a_frames_own_series_is_as_good_as_its_name(random, role):
    table = pd.DataFrame({"x": random.random(300), "own": random.integers(1, 40, 300) / 4})
    table["y"] = table.x + table.own
    given, named = (ek.fit("gradient_boosting", table, "y", **{role: each}) for each in (table.own, "own"))
    assert (
        given.schema.columns == named.schema.columns and (given.predict(table) == named.predict(table)).all()
    )


def test_pandas_objects_in_another_order_are_refused(random):
    X = pd.DataFrame(random.normal(size=(100, 2)), columns=["a", "b"])
    y, shuffled = X.a > 0, X.sort_values("b")
    model, counts = ek.fit("tree", X, y), ek.fit("tree", X, X.b.abs(), exposure=np.ones(100))
    for call in (
        lambda: ek.fit("tree", shuffled, y),
        lambda: ek.fit("tree", X.to_numpy(), y, weight=shuffled.a.abs()),
        lambda: ek.fit("tree", X, y, validation=(shuffled, y)),
        lambda: ek.evaluate(model, shuffled, y),
        lambda: counts.predict(shuffled, exposure=X.a.abs()),
        lambda: EnsembleClassifier("tree").fit(shuffled, y),
    ):
        with pytest.raises(ek.EnsembleKitError, match="index labels in another order"):
            call()
    assert (ek.fit("tree", X.set_index(X.index + 500), y).predict(X) == y).all()


@pytest.mark.parametrize("classes", [2, 4])
def test_a_training_loss_that_ends_far_above_its_best_is_told_of(random, classes, recwarn):
    X = random.normal(size=(600, 3))
    y = np.digitize(X[:, 0] + random.normal(size=600), np.linspace(-1, 1, classes - 1))
    assert not any("training loss" in note for note in ek.fit("real_adaboost", X, y).notes)
    rash = {"learner": {"type": "tree", "max_depth": 3}, "updater": {"type": "samme_r", "learning_rate": 2.5}}
    with pytest.warns(ek.DataWarning, match="`samme_r`, the training loss ended at .* far above its best"):
        ek.fit({"model": {"learner": rash | {"rounds": 30}, "combiner": "bagging", "rounds": 2}}, X, y)
