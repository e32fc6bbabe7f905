import attrs
import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk

import ensemblekit as ek
from ensemblekit.workflows import cross_fitting

BOOSTED = {"learner": {"type": "tree", "max_leaves": 4}, "updater": "gradient", "rounds": 10}


def test_figures_and_baseline_agree_with_scikit_learn(xy):
    X, y = xy[0], xy[1] > 1.5
    model, w = ek.fit({"model": BOOSTED}, X[:200], y[:200]), np.arange(1.0, 101)
    result = ek.evaluate(model, X[200:], y[200:], weight=w, metrics=["f1"])
    p, labels, y, share = model.predict_proba(X[200:])[:, 1], model.predict(X[200:]), y[200:], y[:200].mean()
    assert result.held_out and result.rows == 100
    assert result["auc"] == pytest.approx(sk.roc_auc_score(y, p, sample_weight=w))
    assert result["f1"] == pytest.approx(sk.f1_score(y, labels, sample_weight=w))
    assert result.baseline["log_loss"] == pytest.approx(sk.log_loss(y, [share] * 100, sample_weight=w))


def test_the_training_rows_are_recognised(xy):
    result = ek.evaluate(ek.fit("tree", *xy), *xy)
    assert not result.held_out and "training rows" in result.notes[-1] and "not held out" in repr(result)


def test_the_losses_own_metric_is_reported(xy):
    model = ek.fit({"model": BOOSTED | {"loss": {"type": "quantile", "alpha": 0.9}}}, *xy)
    expected = sk.mean_pinball_loss(xy[1], model.predict(xy[0]), alpha=0.9)
    assert ek.evaluate(model, *xy)["pinball"] == pytest.approx(expected)
    with pytest.raises(ek.SpecError, match="`auc` is not for regression"):
        ek.evaluate(model, *xy, metrics="auc")


def test_out_of_fold_rows_were_not_fitted(xy):
    X, noise = xy[0], np.random.default_rng(1).normal(size=300)
    noise[5] = np.nan
    result = ek.cross_validate("tree", X, noise)
    rows, predicted = result.predictions["row"], result.predictions["prediction"]
    assert rows.tolist() == [row for row in range(300) if row != 5]
    assert result["r2"] == pytest.approx(sk.r2_score(noise[rows], predicted)) and result["r2"] < 0


def test_folds_obey_groups_and_time(xy):
    X, noise = np.tile(xy[0], (3, 1)), np.tile(np.random.default_rng(1).normal(size=300), 3)
    noise += np.repeat([0, 1e-6, 2e-6], 300)
    assert ek.cross_validate("tree", X, noise)["r2"] > 0.8  # each row has twins, which are not quite copies
    assert ek.cross_validate("tree", X, noise, group=np.tile(np.arange(300), 3))["r2"] < 0
    time = np.arange(900.0)
    later = ek.cross_validate("tree", X, time, time=time).predictions
    assert (later["prediction"] < later["row"]).all()


def test_a_large_table_has_one_share_held_out(xy, monkeypatch):
    monkeypatch.setattr(cross_fitting, "MOST_ROWS_FOR_FOLDS", 100)
    assert ek.cross_validate("stump", *xy, folds=None).rows == 60


def test_with_an_exposure_metrics_and_predictions_are_counts(xy):
    random = np.random.default_rng(2)
    frame = pd.DataFrame({"x": xy[0][:, 0], "years": random.uniform(1, 9, 300)})
    frame["claims"] = random.poisson(frame.years * np.exp(frame.x))
    model = ek.fit({"model": BOOSTED | {"loss": "poisson"}}, frame, "claims", exposure="years")
    (columns,) = ek.predict_batches(model, frame)
    np.testing.assert_allclose(columns["prediction"], columns["rate"] * frame.years)
    result, flat = ek.evaluate(model, frame), frame.years * frame.claims.sum() / frame.years.sum()
    assert result["poisson_deviance"] == pytest.approx(
        sk.mean_poisson_deviance(frame.claims, model.predict(frame))
    )
    assert result.baseline["mae"] == pytest.approx(sk.mean_absolute_error(frame.claims, flat))


@attrs.frozen(eq=False)
class Contrary(ek.Model):
    width: int = 2

    def predict(self, table):
        return np.tile([0.9, 0.1, 0.0][: self.width], (len(table), 1))

    def decide(self, outputs):
        return outputs.argmin(axis=1)

    def extra_outputs(self, table):
        return {"stage": np.ones(len(table))}


def test_the_model_decides_labels_and_adds_columns(xy):
    X, y = xy[0], np.where(xy[1] > 2, "b", "a")
    model = attrs.evolve(ek.fit("stump", X, y), fitted=Contrary())
    (columns,) = ek.predict_batches(model, X)
    assert list(columns) == ["prediction", "p_a", "p_b", "stage"] and set(columns["prediction"]) == {"b"}
    assert ek.evaluate(model, X, y)["accuracy"] == pytest.approx(np.mean(y == "b"))
    with pytest.raises(ek.PluginError, match=r"`Contrary`, from the package .* shape \(300, 3\)"):
        attrs.evolve(model, fitted=Contrary(3)).predict(X)


@pytest.mark.parametrize("stopping", [None, {"patience": 3}, {"patience": 3, "refit": False}])
def test_resuming_any_checkpoint_gives_the_same_model(xy, tmp_path, stopping):
    spec, path, saved = {"model": BOOSTED | {"early_stopping": stopping}}, tmp_path / "part.ek", []

    def keep(progress):
        if progress.round % 4 == 0:
            saved.append(ek.load(path))

    whole = ek.fit(spec, *xy, callbacks=[ek.Checkpoint(path, every=4), keep])
    assert len(saved) >= 2
    for earlier in saved:
        assert np.array_equal(ek.fit(spec, *xy, resume=earlier).predict(xy[0]), whole.predict(xy[0]))
    with pytest.raises(ek.SpecError, match="its own spec and seed"):
        ek.fit(spec, *xy, resume=saved[0], seed=1)


def test_a_refusal_to_resume_names_what_differs(xy):
    spec = ek.as_spec({"model": BOOSTED}).override({"model.rounds": 2})
    other = spec.override({"model.rounds": 4, "model.updater.learning_rate": 0.123}, seed=1)
    with pytest.raises(ek.SpecError, match=r"differ, not `seed`, `model.updater.learning_rate`\. "):
        ek.fit(other, *xy, resume=ek.fit(spec, *xy))


def test_the_baseline_knows_only_the_past():
    time = np.arange(120.0)
    result = ek.cross_validate("tree", np.zeros((120, 1)), time, time=time)  # the tree can learn only a mean
    assert result.baseline["rmse"] == pytest.approx(result["rmse"]) and result.baseline["r2"] < 0


def test_a_dated_time_gives_the_model_its_weekdays():
    days = pd.date_range("2024-01-01", periods=420)
    frame = pd.DataFrame({"day": days, "shop": 1, "sales": 100.5 + 30 * (days.day_of_week > 4)})
    assert ek.cross_validate("tree", frame, "sales", time="day")["rmse"] < 1e-6


def test_with_an_exposure_an_interval_is_about_the_count(xy):
    frame = pd.DataFrame({"x": xy[0][:, 0], "years": np.linspace(5, 50, 300)})
    frame["claims"] = np.random.default_rng(0).poisson(frame.years)
    model = ek.fit(
        {"model": {"learner": "stump", "combiner": "conformal"}}, frame, "claims", exposure="years"
    )
    (columns,) = ek.predict_batches(model, frame)
    mirrored = 2 * columns["rate"] * frame.years.to_numpy() - columns["upper"]
    np.testing.assert_allclose(columns["lower"], mirrored.clip(0), atol=1e-9)
