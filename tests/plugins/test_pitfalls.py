"""Inputs on which other libraries go wrong."""

import gc
import weakref

import attrs
import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_blobs, make_classification, make_friedman1
from sklearn.metrics import log_loss, roc_auc_score

import ensemblekit as ek
from ensemblekit_plugins import Bootstrap, Gradient, Stump, Tree

SMALL = {"type": "tree", "max_leaves": 8, "min_leaf": 5}


def fit(model, X, y, **keywords):
    return ek.fit({"model": model}, X, y, **keywords)


def noisy_classes(rows=1000, **options):
    return make_classification(rows, n_features=8, n_informative=5, flip_y=0.1, random_state=0, **options)


def test_adaboost_is_confident_on_ten_separable_classes():
    X, y = make_blobs(600, centers=10, n_features=6, cluster_std=0.3, random_state=0)
    for model in (
        ek.fit("adaboost", X, y),
        fit({"learner": SMALL, "updater": "samme_r", "rounds": 50}, X, y),
    ):
        probabilities = model.predict_proba(X)
        assert np.median(probabilities.max(axis=1)) > 0.95
        assert np.array_equal(model.predict(X), model.classes[probabilities.argmax(axis=1)])


def test_adaboost_takes_gaps_and_text():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"size": random.normal(size=300), "colour": random.choice(["red", "blue", None], 300)}
    )
    y = (frame["size"] > 0) ^ (frame["colour"] == "red")
    frame.loc[::10, "size"] = np.nan
    assert np.mean(ek.fit("adaboost", frame, y.to_numpy()).predict(frame) == y) > 0.9


@pytest.mark.parametrize("updater", ["adaboost", "samme", "samme_r", "gentle"])
@pytest.mark.parametrize(
    ("learner", "rate", "rounds"), [("stump", 3, 300), ("stump", 1, 3000), (SMALL, 1, 500)]
)
def test_weights_stay_finite_and_positive(updater, learner, rate, rounds):
    seen = []

    @attrs.frozen
    class Watched(ek.Learner):
        def abilities(self, kind):
            return ek.Abilities(gaps=True)

        def fit(self, job):
            seen.append((job.weights.min(), job.weights.mean(), len(job)))
            return ek.train(attrs.evolve(job, learner=inner))

    inner, (X, y) = ek.as_spec({"model": learner}).model, noisy_classes(200)
    model = ek.fit(
        ek.Ensemble(learner=Watched(), updater={"type": updater, "learning_rate": rate}, rounds=rounds), X, y
    )
    lightest, mean, rows = np.array(seen).T
    assert (lightest > 0).all() and (rows == 200).all()
    assert mean == pytest.approx(1)
    assert np.isfinite(model.predict_proba(X)).all() and np.isfinite(model.member_weights).all()


@pytest.mark.parametrize("updater", ["samme_r", "adaboost_r2"])
def test_the_history_shows_overfitting_and_early_stopping_keeps_the_best_round(updater):
    X, y = noisy_classes(1200)
    metric = "log_loss"
    if updater == "adaboost_r2":
        y, metric = X[:, 0] + np.random.default_rng(0).standard_t(2, 1200), "rmse"
    model = {"learner": {"type": "tree", "max_depth": 3}, "updater": updater, "rounds": 80}
    stopped = fit(
        model | {"early_stopping": {"patience": 80, "metric": metric}},
        X[:600],
        y[:600],
        validation=(X[600:], y[600:]),
    )
    curve = stopped.history[f"validation_{metric}"]
    assert curve[-1] > curve.min() * 1.02
    assert stopped.rounds == curve.argmin() + 1
    assert np.array_equal(stopped.predict(X), fit(model, X[:600], y[:600]).first(stopped.rounds).predict(X))


def test_rare_classes_do_not_make_gradient_boosting_diverge():
    X, y = make_blobs([3000, 3000, 600, 6, 5, 4, 3], n_features=6, cluster_std=3.0, random_state=1)
    model = fit({"learner": SMALL | {"max_leaves": 31}, "updater": "gradient", "rounds": 200}, X[::2], y[::2])
    assert (np.diff(model.history["train_loss"]) < 1e-4).all()
    for each in (model, ek.fit("gradient_boosting", X[::2], y[::2])):
        assert log_loss(y[1::2], each.predict_proba(X[1::2]), labels=range(7)) < 0.1


class Savage(ek.Loss):
    kinds = ("classification",)

    def value(self, y, scores):
        return 1 / (1 + np.exp(2 * (2 * y - 1) * scores)) ** 2

    def gradient(self, y, scores):
        wrong = 1 / (1 + np.exp(2 * (2 * y - 1) * scores))
        return -4 * (2 * y - 1) * wrong**2 * (1 - wrong)


@pytest.mark.parametrize("shares", [None, [0.9]])
def test_a_loss_that_is_not_convex_takes_bounded_steps(shares):
    X, y = noisy_classes(2000, weights=shares)
    model = ek.fit(
        ek.Ensemble(learner=Tree(max_leaves=8), loss=Savage(), updater="gradient"), X[:1500], y[:1500]
    )
    assert np.abs(model.decision_function(X)).max() < 30
    assert np.mean(model.predict(X[1500:]) == y[1500:]) > 0.85
    with pytest.raises(ek.EnsembleKitError, match="link"):
        model.predict_proba(X)


def claims(rows=4000):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"age": random.uniform(0, 1, rows), "years": random.uniform(0.1, 3, rows)})
    return frame.assign(claims=random.poisson(frame["years"] * np.exp(2 * frame["age"] - 1)))


@pytest.mark.parametrize("loss", ["poisson", "tweedie"])
def test_exposure_is_an_offset(loss):
    frame = claims()
    model = {
        "learner": "stump",
        "loss": loss,
        "updater": {"type": "gradient", "learning_rate": 1, "origin": "zero"},
        "rounds": 1,
    }
    fitted = fit(model, frame, "claims", exposure="years")
    assert [feature.name for feature in fitted.schema.features] == ["age"]
    # One Newton step from zero, worked out on the counts with log(years) as the offset.
    offset, counts, part = (
        np.log(frame["years"].to_numpy()),
        frame["claims"].to_numpy(),
        ek.create(ek.Loss, loss),
    )
    scores = fitted.decision_function(frame)
    for score in np.unique(scores):
        leaf = counts[scores == score], offset[scores == score]
        assert score == pytest.approx(-part.gradient(*leaf).sum() / part.hessian(*leaf).sum())
    assert fitted.predict(frame) == pytest.approx(np.exp(scores + offset))


def test_exposure_is_checked_needed_and_named():
    frame = claims()
    model = fit(
        {"learner": SMALL, "loss": "poisson", "updater": "gradient"}, frame, "claims", exposure="years"
    )
    columns = next(ek.predict_batches(model, frame))
    assert columns["prediction"] == pytest.approx(columns["rate"] * frame["years"].to_numpy())
    with pytest.raises(ek.DataError, match="years"):
        model.predict(frame[["age"]])
    frame.loc[7, "years"] = 0
    with pytest.raises(ek.DataError, match="row 7"):
        ek.fit(model.spec, frame)


@pytest.mark.parametrize(("loss", "bad"), [("poisson", -1.0), ("gamma", 0.0), ("tweedie", -0.5)])
def test_a_target_outside_the_loss_is_refused_by_row(loss, bad):
    X, y = np.arange(200.0)[:, None], np.arange(200) + 1.5
    y[3], y[17] = np.nan, bad
    booster = {"learner": "stump", "loss": loss, "updater": "gradient", "early_stopping": True}
    for model in (booster, {"learner": booster, "combiner": "bagging", "rounds": 20}):
        with pytest.raises(ek.DataError, match=f"row 17: the loss `{loss}`"):
            fit(model, X, y)


@pytest.mark.parametrize("loss", ["quantile", "huber", "squared", "poisson"])
@pytest.mark.parametrize("updater", ["gradient", "stagewise"])
def test_a_monotone_constraint_holds_in_the_final_prediction(loss, updater):
    random = np.random.default_rng(0)
    X = random.uniform(size=(600, 2))
    y = np.exp(np.sin(9 * X[:, 0]) + 2 * X[:, 0] * X[:, 1] + random.normal(0, 0.3, 600))
    booster = {"learner": SMALL | {"monotone": {"x0": 1}}, "loss": loss, "updater": updater, "rounds": 15}
    grid = np.stack(np.meshgrid(np.linspace(0, 1, 40), np.linspace(0, 1, 15)), axis=-1).reshape(-1, 2)
    for model in (
        booster,
        {"learner": booster, "updater": {"type": "bootstrap", "column_share": 0.5}, "rounds": 4},
    ):
        rises = np.diff(fit(model, X, y).predict(grid).reshape(15, 40), axis=1)
        assert rises.min() >= -1e-12 and rises.max() > 0.01


def test_a_constraint_that_only_some_members_keep_is_refused():
    with pytest.raises(ek.SpecError, match="monotone in `x0`"):
        ek.Ensemble(learner=[Tree(monotone={"x0": 1}), Tree()], combiner="mean")


@pytest.mark.parametrize(
    "model",
    [
        {"learner": SMALL, "updater": "gradient", "rounds": 40, "class_weight": "balanced"},
        {"learner": SMALL, "updater": "gradient", "rounds": 40, "class_weight": {"rare": 20}},
        {"learner": SMALL, "updater": {"type": "gradient", "balanced": True}, "rounds": 40},
        {
            "learner": "stump",
            "updater": {"type": "gentle", "balanced": True, "learning_rate": 0.3},
            "rounds": 40,
        },
        {"learner": "tree", "combiner": "bagging", "rounds": 40, "class_weight": "balanced"},
        {"learner": SMALL, "updater": {"type": "bootstrap", "balanced": True}, "rounds": 40},
    ],
    ids=str,
)
def test_class_balance_moves_labels_and_leaves_probabilities_true(model):
    random = np.random.default_rng(0)
    X = random.normal(size=(16_000, 3))
    y = np.where(X[:, 0] + X[:, 1] + random.logistic(size=16_000) > 3.8, "rare", "usual")
    fitted, rare = fit(model, X[:8000], y[:8000]), y[8000:] == "rare"
    assert np.mean(fitted.predict(X[8000:])[rare] == "rare") > 0.6
    assert fitted.predict_proba(X[8000:])[:, 0].mean() == pytest.approx(rare.mean(), rel=0.25)


def test_class_weights_name_an_unknown_label():
    with pytest.raises(ek.SpecError, match=r"no class `yess`\. Did you mean `yes`"):
        fit(
            {"learner": "stump", "updater": "samme", "class_weight": {"yess": 2}},
            np.eye(4),
            ["yes", "no"] * 2,
        )


@pytest.mark.parametrize("updater", ["adaboost", "samme", "stagewise"])
def test_xor_with_stumps_gives_a_model_and_a_reason(updater, tmp_path):
    X = np.array([[0.0, 0], [0, 1], [1, 0], [1, 1]] * 5)
    fit({"learner": "stump", "updater": updater}, X, X.sum(axis=1) == 1).save(tmp_path / "xor.ek")
    model = ek.load(tmp_path / "xor.ek")
    assert "no better than guessing" in model.stop_reason or "could lower the loss" in model.stop_reason
    assert model.predict_proba(X) == pytest.approx(0.5)


@pytest.mark.parametrize("spec", ["adaboost", "gradient_boosting", "random_forest", "cascade"])
def test_a_row_of_weight_zero_is_as_if_absent(spec):
    X, y = noisy_classes(300)
    with_outlier = ek.fit(
        spec, np.insert(X, 9, 1e300, axis=0), np.insert(y, 9, 7), weight=np.arange(301) != 9
    )
    assert np.array_equal(with_outlier.predict_proba(X), ek.fit(spec, X, y).predict_proba(X))


def test_a_negative_weight_is_refused_by_row():
    with pytest.raises(ek.DataError, match="row 2"):
        ek.fit("bagging", np.eye(4), [0, 1, 0, 1], weight=[1, 1, -1, 1])


def test_half_size_bags_hold_half_the_rows_whatever_the_weights_sum_to():
    X, y = make_friedman1(400, random_state=0)
    weights = np.random.default_rng(0).dirichlet(np.full(400, 5))
    model = ek.fit(
        ek.Ensemble(learner=Tree(), updater=Bootstrap(row_share=0.5, replace=False), rounds=3),
        X,
        y,
        weight=weights,
    )
    assert [(len(tree.nodes) + 1) // 2 for tree in model.members] == [200] * 3


def test_three_bags_skip_rows_never_left_out_and_report_coverage():
    X, y = make_friedman1(2000, random_state=0)
    model = ek.fit(ek.Ensemble(learner=Tree(), updater=Bootstrap(out_of_bag=True), rounds=3), X, y)
    covered, last = ~np.isnan(model.out_of_bag[:, 0]), model.history[-1]
    assert last["out_of_bag_coverage"] == covered.mean() == pytest.approx(1 - 0.632**3, abs=0.03)
    assert last["out_of_bag_rmse"] == pytest.approx(
        np.sqrt(np.mean((model.out_of_bag[covered, 0] - y[covered]) ** 2))
    )
    assert last["out_of_bag_rmse"] > 2  # a tree that had seen the row would be exact


def test_repeated_subjects_score_about_chance_when_grouped():
    random = np.random.default_rng(0)
    subject = np.repeat(np.arange(300), 6)
    X, y = (
        random.normal(size=(300, 5))[subject] + random.normal(0, 0.01, (1800, 5)),
        random.integers(2, size=300)[subject],
    )
    forest = {"learner": "tree", "updater": {"type": "bootstrap", "out_of_bag": True}, "rounds": 30}
    booster = {"learner": SMALL | {"max_leaves": 31}, "updater": "gradient", "early_stopping": True}

    def estimates(**group):
        brier, loss = (
            fit(forest, X, y, **group).history["out_of_bag_brier"],
            fit(booster, X, y, **group).history["validation_loss"],
        )
        return brier[-1], loss.min()

    assert np.greater(estimates(group=subject), (0.22, 0.62)).all()
    assert np.less(estimates(), (0.1, 0.3)).all()


def test_with_time_nothing_is_predicted_from_its_future():
    times = np.random.default_rng(0).permutation(np.repeat(np.arange(100.0), 4))
    table = ek.Table.of(times[:, None].copy())
    table.store.fields["time"] = times
    for groups in (None, np.arange(400) % 20):
        table.store.fields["group"] = groups
        rows = ek.Rows(table, ek.Numbers(times), ek.equal_weights(400))
        for inside, outside in [ek.hold_out(rows, 0.2, 0), *ek.k_folds(rows, 5, 0)]:
            assert times[inside].max() < times[outside].min()
            assert groups is None or not set(groups[inside]) & set(groups[outside])
    with pytest.raises(ek.SpecError, match="future"):
        fit(
            {"learner": "tree", "updater": {"type": "bootstrap", "out_of_bag": True}},
            times[:, None],
            times,
            time=times,
        )


def test_columns_match_by_name_and_a_row_scores_the_same_alone():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"a": random.normal(size=3000), "town": random.choice(list("uvwxyz"), 3000)})
    model = ek.fit("gradient_boosting", frame, frame["a"].to_numpy() + (frame["town"] > "w").to_numpy())
    batch = model.predict(frame.assign(extra=1)[["extra", "town", "a"]])
    assert [model.predict(frame[k : k + 1])[0] for k in range(20)] == list(batch[:20])
    assert np.array_equal(model.predict(frame.assign(town="new")), model.predict(frame.assign(town=None)))
    with pytest.raises(ek.DataError, match="`town`"):
        model.predict(frame[["a"]])


@pytest.mark.parametrize(
    "parts",
    [
        {"updater": {"type": "gradient", "row_share": 0.7, "column_share": 0.5}},
        {"updater": "gradient", "loss": "log"},
        {"updater": "gradient", "loss": "quantile"},
        {"updater": "stagewise", "learner": [SMALL, "linear"]},
        {"updater": {"type": "samme_r", "balanced": True}},
        {"updater": "samme", "columns": ["x0", "x3"], "transform": "scale"},
        {"updater": "logitboost"},
        {"updater": "adaboost_r2"},
        {"updater": {"type": "bootstrap", "out_of_bag": True}},
    ],
    ids=str,
)
def test_ten_rounds_and_ten_more_are_twenty(parts, tmp_path):
    X, y = noisy_classes(400, n_classes=3)
    if parts.get("loss") == "quantile" or parts["updater"] == "adaboost_r2":
        y = X[:, 0] * X[:, 1] + y
    model = {"learner": SMALL | {"max_features": 0.5}} | parts
    fit(model | {"rounds": 10}, X, y).save(tmp_path / "ten.ek")
    continued = fit(model | {"rounds": 20}, X, y, resume=ek.load(tmp_path / "ten.ek"))
    whole = fit(model | {"rounds": 20}, X, y)
    assert continued.rounds == 20
    assert np.array_equal(continued.decision_function(X), whole.decision_function(X))
    assert np.array_equal(
        whole.first(10).decision_function(X), ek.load(tmp_path / "ten.ek").decision_function(X)
    )
    assert (
        continued.history.dtype == whole.history.dtype
        and continued.history.tobytes() == whole.history.tobytes()
    )


def test_a_model_does_not_keep_its_training_data():
    X, y = noisy_classes()
    spec, watch = (
        ek.Ensemble(learner=Stump(), updater=Gradient(), loss="log", early_stopping=True),
        weakref.ref(X),
    )
    ek.fit(spec, X.copy(), y)  # a first call imports Numba, whose frames linger
    gc.disable()
    try:
        model = ek.fit(spec, X, y)
        del X
        assert watch() is None and model.rounds > 1
    finally:
        gc.enable()


def test_balanced_bags_leave_out_only_whole_groups():
    random = np.random.default_rng(0)
    subject = np.repeat(np.arange(200), 10)
    X, y = random.normal(size=(200, 5))[subject], (random.random(200) < 0.2)[subject]
    forest = {"learner": "tree", "updater": {"type": "bootstrap", "balanced": True, "out_of_bag": True}}
    assert roc_auc_score(y, fit(forest, X, y, group=subject).out_of_bag[:, 1]) < 0.62


@pytest.mark.parametrize(
    "outer", [{"combiner": "bagging", "rounds": 3}, {"combiner": {"type": "vote", "soft": True}}]
)
def test_the_members_class_weights_move_the_ensembles_labels(outer):
    X, y = noisy_classes(3000, weights=[0.95])
    inner = {"learner": "stump", "updater": "gradient", "class_weight": "balanced", "rounds": 30}
    assert fit({"learner": inner} | outer, X, y).predict(X).mean() == pytest.approx(
        fit(inner, X, y).predict(X).mean(), abs=0.06
    )
    with pytest.raises(ek.SpecError, match="soft"):
        fit({"learner": inner, "combiner": "vote"}, X, y)


@pytest.mark.parametrize("loss", ["squared", "poisson", "tweedie"])
def test_the_unit_of_exposure_changes_no_count(loss):
    frame, model = claims(), {"learner": SMALL | {"l2": 5}, "loss": loss, "updater": "gradient", "rounds": 10}
    in_seconds = frame.assign(years=frame["years"] * 2**25)
    counts = [fit(model, each, "claims", exposure="years").predict(each) for each in (frame, in_seconds)]
    assert counts[0] == pytest.approx(counts[1])


def test_tiny_amounts_are_still_learnt():
    frame, model = claims(), {"learner": SMALL, "loss": "poisson", "updater": "gradient"}
    X, y = frame[["age", "years"]], frame["claims"].to_numpy()
    assert fit(model, X, y * 2.0**-30).predict(X) * 2**30 == pytest.approx(fit(model, X, y).predict(X))


@pytest.mark.parametrize("learner", ["stump", "linear"])
def test_max_step_bounds_a_searched_step_too(learner):
    X, y = make_friedman1(200, random_state=0)
    updater = {"type": "gradient", "max_step": 0.01, "learning_rate": 1}
    steps = fit({"learner": learner, "loss": "absolute", "updater": updater, "rounds": 1}, X, y).predict(X)
    assert 0.01 < np.ptp(steps) <= 0.02 + 1e-12


def test_one_column_is_not_all_columns():
    X, y = make_friedman1(200, random_state=0)
    both = ek.fit(
        ek.Ensemble(learner=[Tree(max_features=1), Tree(max_features=1.0)], combiner="mean"), X, y, threads=1
    )
    assert str(both.members[1]) == str(ek.fit(Tree(), X, y).members[0])


def test_a_plugin_loss_may_spell_out_its_identity_link_or_not_be_convex():
    class Spelled(ek.Loss):
        def value(self, y, scores):
            return (y - scores) ** 2 / 2

        def gradient(self, y, scores):
            return scores - y

        def link(self, scores):
            return scores

    class Cauchy(ek.Loss):
        def value(self, y, scores):
            return np.log1p(((y - scores) / 3e4) ** 2)

        def gradient(self, y, scores):
            return 2 * (scores - y) / (9e8 + (y - scores) ** 2)

    X, y = make_friedman1(500, random_state=0)
    y = 2e5 + 1e4 * y
    for loss, target in ((Spelled(), y), (Cauchy(), np.where(np.arange(500) % 25, y, np.arange(500) * 1e5))):
        model = ek.fit(
            ek.Ensemble(learner=Tree(max_leaves=8, min_leaf=10), loss=loss, updater="gradient", rounds=50),
            X,
            target,
        )
        assert np.median(np.abs(model.predict(X) - y)) < 1e4
        assert (np.diff(model.history["train_loss"]) < 1e-3).all()


def test_a_callback_ends_both_fits_of_early_stopping():
    seen = []
    ek.fit(
        "gradient_boosting",
        *noisy_classes(),
        callbacks=[lambda now: seen.append(now.round) or now.round == 7],
    )
    assert seen == [1, 2, 3, 4, 5, 6, 7]


def test_too_few_rows_to_hold_out_are_all_fitted():
    x = np.arange(20) + 0.5
    model = ek.fit("gradient_boosting", x[:, None], x)
    assert "too few" in model.stop_reason
    assert np.mean((model.predict(x[:, None]) - x) ** 2) <= 0.3 * x.var()


@pytest.mark.parametrize("spec", ["linear", "boosting_tree", "stacking"])
def test_no_count_is_predicted_below_zero(spec, tmp_path):
    random = np.random.default_rng(0)
    X, years = random.normal(size=(200, 2)), random.uniform(0.1, 2, 200)
    counts = random.poisson(years * np.exp(2 * X[:, 0] - 1)) / 2  # whole numbers would imply `poisson`
    ek.fit(spec, X, counts, exposure=years, task="regression").save(tmp_path / "model.ek")
    model = ek.load(tmp_path / "model.ek")
    rates = model.decision_function(X, exposure=years)
    assert rates.min() < 0
    assert model.predict(X, exposure=years) == pytest.approx(rates.clip(0) * years)
    assert list(model.staged_predict(X, exposure=years))[-1].min() == 0
    held_out = ek.cross_validate(spec, X, counts, exposure=years, task="regression", folds=2)
    assert held_out.predictions["prediction"].min() == 0


@pytest.mark.parametrize("spec", ["linear", "boosting_tree"])
def test_a_saved_member_keeps_its_floor(spec, tmp_path):
    frame, path = claims(100), tmp_path / "member.ek"
    frame["claims"] = frame["claims"] * (frame["age"] > 0.6) / 2
    (member := ek.fit(spec, frame, "claims", exposure="years")).save(path)
    assert member.decision_function(frame).min() < 0
    pair = {"learner": [{"type": "saved", "path": path}, "stump"], "combiner": "mean"}
    model, stump = (fit(each, frame, "claims", exposure="years") for each in (pair, "stump"))
    assert model.predict(frame) == pytest.approx((member.predict(frame) + stump.predict(frame)) / 2)


def test_no_rate_seen_during_a_fit_is_below_zero():
    frame, seen = claims(100), []
    frame["claims"] = frame["claims"] * (frame["age"] > 0.6) / 2
    bags = {"learner": "linear", "updater": {"type": "bootstrap", "out_of_bag": True}, "rounds": 5}
    model = fit(bags, frame, "claims", exposure="years", validation=frame, callbacks=[seen.append])
    assert np.nanmin(model.out_of_bag) == 0
    assert seen[-1].validation[:, 0] * frame["years"].to_numpy() == pytest.approx(model.predict(frame))


def test_a_target_that_can_be_negative_stays_so_with_an_exposure():
    x, years = np.linspace(-1, 1, 50)[:, None], np.full(50, 2.0)
    model = fit({"type": "linear", "l2": 0}, x, x[:, 0], exposure=years)
    assert model.predict(x, exposure=years) == pytest.approx(x[:, 0])


@pytest.mark.parametrize("part", [{"combiner": "mean"}, {"combiner": "bagging"}, {"updater": "gradient"}])
def test_too_few_rounds_for_the_listed_learners_are_refused(part):
    with pytest.raises(ek.SpecError, match="leave out 1 of the 3"):
        fit({"learner": ["stump", "linear", "knn"], "rounds": 2, **part}, *make_friedman1(60, random_state=0))
    assert ek.Ensemble(learner=[Stump()] * 150, **part).recipe("regression").rounds == 150


@pytest.mark.parametrize("updater", ["stagewise", "em"])
def test_one_round_is_enough_where_it_fits_every_learner(updater):
    X, y = make_friedman1(60, random_state=0)
    assert fit({"learner": ["stump", "linear"], "updater": updater, "rounds": 1}, X, y).rounds == 1


@pytest.mark.parametrize(
    "model",
    [
        *(
            {"type": name, "rounds": 5}
            for name in ("gradient_boosting", "boosting_tree", "mixture_of_experts")
        ),
        *(
            {"learner": SMALL, "updater": "gradient", "loss": loss, "rounds": 5}
            for loss in ("poisson", "gamma")
        ),
        *({"type": "linear", "loss": loss} for loss in ("squared", "absolute", "huber", "gamma")),
    ],
    ids=str,
)
def test_the_targets_unit_changes_nothing_or_is_refused(model):
    X, y = make_friedman1(100, random_state=0)
    usual = fit(model, X, y).predict(X)
    for unit in (2.0**-390, 2.0**390):
        assert fit(model, X, y * unit).predict(X) / unit == pytest.approx(usual, rel=1e-3)
    for unit in (1e-170, 1e170):
        for function in (ek.fit, ek.cross_validate):
            with pytest.raises(ek.DataError, match="another unit"):
                function({"model": model}, X, y * unit)
