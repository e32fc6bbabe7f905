"""Held-out rows choose the rounds, weigh the members and give the figures, so they must tell the truth."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest

import ensemblekit as ek
from ensemblekit.cli import main
from ensemblekit.data import hashing
from ensemblekit.engine import folds
from ensemblekit.workflows.fitting import read_for_spec
from ensemblekit.workflows.framing import rows_of
from ensemblekit_plugins import Bootstrap, Tree


@pytest.fixture
def random():
    return np.random.default_rng(0)


def rows_for(X, y, **options):
    return rows_of(read_for_spec("tree", X, y, **options)[1])


def copies_in(X, y, **options):
    copies = rows_for(X, y, **options).table.copies
    return 0 if copies is None else len(copies) - len(np.unique(copies))


def curved(random, rows):
    X = random.normal(size=(rows, 6))
    truth = 2 * X[:, 0] + 2 * np.sin(2 * X[:, 1]) + X[:, 2] * X[:, 3]
    return X, truth + 0.5 * random.normal(size=rows), truth


def coin(random, X):
    return random.random(len(X)) < 1 / (1 + np.exp(X[:, 0].mean() - X[:, 0]))


def rmse(first, second):
    return float(np.sqrt(np.mean((np.asarray(first) - second) ** 2)))


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("precision", [np.float32, np.float64])
def test_a_rows_hash_is_the_same_in_any_matrix(random, order, precision):
    values = random.integers(-2, 3, (30_000, 5)) / 4
    values[random.random(values.shape) < 0.1] = np.nan
    large = hashing.hash_features(ek.Table.of(np.asarray(-(-values - 0.0), precision, order)).store)
    small = [hashing.hash_features(ek.Table.of(part).store) for part in np.split(values, 10)]
    assert (large == np.concatenate(small)).all()
    assert len(np.unique(large)) == len(pd.DataFrame(values).drop_duplicates())


def test_copies_are_found_however_they_were_made(random):
    X, y = random.normal(size=(2000, 4)), random.random(2000) < 0.04
    joined = np.repeat(np.arange(2000), 1 + random.poisson(1, 2000))
    oversampled = np.append(np.arange(2000), random.choice(np.flatnonzero(y), 1800))
    for rows in (joined, oversampled, np.arange(2003) % 2000):
        assert copies_in(X[rows], y[rows]) == len(rows) - 2000
        assert copies_in(X[rows, :1], y[rows]) == len(rows) - 2000
    assert copies_in(np.tile(X, (2, 1)), np.append(y, ~y)) == 0  # copies match in the target too
    assert copies_in(np.tile(X, (2, 1)), np.tile(y, 2), time=np.arange(4000)) == 0


@pytest.mark.parametrize(("columns", "levels", "rows"), [(3, 4, 20_000), (6, 4, 2000), (14, 2, 3000)])
def test_rows_that_recur_by_chance_are_no_copies(random, columns, levels, rows):
    X = random.integers(levels, size=(rows, columns)).astype(float)
    y, one_hot = coin(random, X), (X[:, :, None] == np.arange(levels)).reshape(rows, -1)
    assert copies_in(X, y) == copies_in(one_hot, y) == copies_in(np.c_[X, 2 * X, X.sum(axis=1)], y) == 0
    assert copies_in(X, np.sin(X @ np.arange(1, columns + 1))) == 0
    assert copies_in(np.tile(X, (3, 1)), np.tile(y, 3)) >= 2 * rows


def test_joined_attributes_and_default_values_are_no_copies(random):
    attributes = random.normal(size=(300, 8))[random.integers(300, size=6000)]
    assert copies_in(attributes, coin(random, attributes)) == 0
    X = random.normal(size=(3000, 5)) * (np.arange(3000) >= 900)[:, None]
    y, rows = X[:, 0] > 1, np.append(np.arange(3000), np.arange(900, 1500))
    assert copies_in(X, y) == 0 and copies_in(X[rows], y[rows]) == 600


@pytest.mark.parametrize("grouped", [False, True])
def test_no_split_divides_copies(random, grouped):
    original = random.integers(400, size=1000)
    X, y = random.normal(size=(400, 3))[original], (original % 3 == 0)
    rows = rows_for(X, y, group=random.integers(200, size=1000) if grouped else None)
    transformed = ek.Rows(rows.table.with_values(X[:, :1]), rows.target, rows.weights)
    for each in (rows, transformed):
        for inside, outside in [*folds.hold_outs(each, 0.15, 0, 6), *ek.k_folds(each, 5, 0)]:
            assert len(inside) > 400 and not set(original[inside]) & set(original[outside])


def test_further_hold_outs_take_other_rows(random):
    X, y, _ = curved(random, 1000)
    for options in ({}, {"time": np.arange(1000)}, {"group": np.arange(1000) // 5}):
        splits = folds.hold_outs(rows_for(X, y, **options), 0.1, 0, 4)
        held = np.concatenate([outside for _, outside in splits])
        assert len(held) == len(set(held)) == pytest.approx(400, abs=5)
        assert "time" not in options or all(inside.max() < outside.min() for inside, outside in splits)


def test_figures_on_repeated_rows_are_those_of_new_rows(random):
    X, noise = np.tile(random.normal(size=(300, 4)), (3, 1)), np.tile(random.random(300) < 0.5, 3)
    with pytest.warns(ek.DataWarning, match="Found 600 rows that copy"):
        assert ek.fit("gradient_boosting", X, noise).rounds < 20
    assert ek.cross_validate("random_forest", X, noise)["auc"] < 0.6
    assert ek.compare("knn", X, noise).best == "baseline"
    forest = ek.fit(ek.Ensemble(learner=Tree(), updater=Bootstrap(out_of_bag=True)), X, noise)
    assert ((forest.out_of_bag[:, 1] > 0.5) == noise).mean() < 0.6


def test_a_few_copies_are_told_of_by_a_fit_that_holds_rows_out(random):
    X, y, _ = curved(random, 500)
    rows = np.arange(505) % 500
    with pytest.warns(ek.DataWarning, match="Found 5 rows"):
        assert "Found 5 rows" in " ".join(ek.fit("gradient_boosting", X[rows], y[rows]).notes)


@pytest.mark.parametrize("name", ["gradient_boosting", "random_forest", "linear"])
def test_counts_give_the_model_of_the_rows_that_they_stand_for(random, name):
    rows = pd.DataFrame(random.integers(5, size=(6000, 2)), columns=["a", "b"])
    rows["y"] = random.random(6000) < random.uniform(0.1, 0.9, (5, 5))[rows.a, rows.b]
    counted = rows.value_counts().reset_index()
    model = ek.fit(name, counted, "y", weight="count")
    assert np.abs(model.predict_proba(rows) - ek.fit(name, rows, "y").predict_proba(rows)).mean() < 0.02
    figures = ek.cross_validate(name, counted, "y", weight="count")
    assert figures["log_loss"] == pytest.approx(ek.cross_validate(name, rows, "y")["log_loss"], abs=0.01)
    assert figures.predictions["row"].tolist() == list(range(len(counted)))


def test_other_weighted_rows_stay_whole(random):
    X, weights = random.normal(size=(500, 3)), random.integers(1, 30, 500)
    coarse = random.integers(3, size=(500, 2))
    means = np.arange(100.0).reshape(50, 2) % 7 + np.arange(50)[:, None] // 7
    assert len(rows_for(X, X[:, 0] > 0, weight=weights)) == 500
    assert len(rows_for(coarse, coin(random, coarse), weight=weights)) == 500
    assert len(rows_for(means, random.normal(size=50), weight=weights[:50])) == 50


def test_huge_counts_become_a_bounded_number_of_rows():
    rows = rows_for([[0], [0], [1], [1]], [0, 1, 0, 1], weight=[9e11, 1e11, 3e11, 7e11])
    assert len(rows) < 201_000 and np.average(rows.target.values, weights=rows.weights) == pytest.approx(0.4)


def test_the_rounds_of_a_small_table_do_not_hang_on_the_seed(random):
    X, y, _ = curved(random, 400)
    y += 1.5 * random.normal(size=400)
    models = [ek.fit("gradient_boosting", X, y, seed=seed) for seed in range(8)]
    rounds = [model.rounds for model in models]
    assert max(rounds) < 2 * min(rounds)
    assert all(model.history["validation_loss"].argmin() + 1 == model.rounds for model in models)


@pytest.mark.parametrize("name", ["gradient_boosting", "auto", "stacking", "linear", "adaboost_r2"])
def test_the_harm_of_wild_targets_stays_local(random, name):
    (X, y, _), (later, _, truth) = curved(random, 800), curved(random, 1000)
    clean = np.median(np.abs(ek.fit(name, X, y).predict(later) - truth))
    y[[7, 20]] = 99_999, -5000
    with pytest.warns(ek.DataWarning, match=r"99999 \(.*7\); -5000"):
        model = ek.fit(name, X, y)
    assert np.median(np.abs(model.predict(later) - truth)) < 1.25 * clean


def test_a_booster_still_learns_a_wild_target_and_keeps_the_mean(random):
    X, y, _ = curved(random, 2000)
    y[7] = 99_999
    spec = ek.as_spec("gradient_boosting").override({"model.early_stopping": None, "model.rounds": 20})
    model = ek.fit(spec, X, y)
    assert model.predict(X[7])[0] > 1000 and model.predict(X).mean() == pytest.approx(y.mean(), rel=0.01)
    resumed = ek.fit(spec, X, y, resume=ek.fit(spec.override({"model.rounds": 5}), X, y))
    assert (resumed.predict(X) == model.predict(X)).all()


def test_a_wild_target_on_the_line_is_kept(random):
    x = np.append(random.normal(size=300), 1e5)[:, None]
    model = ek.fit({"model": {"type": "linear", "l2": 0}}, x, 3 * x[:, 0] + random.normal(size=301))
    assert model.predict(np.array([[1000.0]]))[0] == pytest.approx(3000, rel=0.1)


def test_a_heavy_tail_is_not_wild(random):
    X = random.normal(size=(3000, 2))
    tails = [random.lognormal(0, 2.5, 3000), random.pareto(1.2, 3000) * (random.random(3000) < 0.1)]
    assert all(rows_for(X, y).target.capped is None for y in tails)


def growing(random, days, season=0):
    day = np.repeat(np.arange(days), 4)
    x, wave = random.random(len(day)), np.sin(2 * np.pi * day / 365.25)
    y = 0.2 * day + season * wave + 30 * x + random.normal(0, 5, len(day))
    table = pd.DataFrame({"date": pd.Timestamp("2022-01-01") + pd.to_timedelta(day, "D"), "x": x, "y": y})
    return table[day < days - 30], table[day >= days - 30]


@pytest.mark.parametrize("name", ["gradient_boosting", "random_forest", "auto"])
@pytest.mark.parametrize(("days", "season"), [(395, 0), (760, 10)])
def test_next_january_is_not_last_january(random, name, days, season):
    past, future = growing(random, days, season)
    assert rmse(ek.fit(name, past, "y", time="date").predict(future), future.y) < 13


def test_a_season_that_outweighs_the_trend_keeps_its_month(random):
    past, _ = growing(random, 1100, season=400)
    assert "date.month" in [each.name for each in ek.fit("tree", past, "y", time="date").schema.features]
    asked = {"model": {"type": "tree", "columns": ["date.month"]}}
    assert ek.fit(asked, growing(random, 800)[0], "y", time="date").members[0].predict(past).std() > 0


@pytest.mark.parametrize("name", sorted(ek.spec.sources.bundled_specs()))
def test_with_time_every_bundled_spec_learns_from_the_latest_rows(random, name):
    X = np.c_[random.normal(size=1500), np.arange(1500) >= 1380]  # a flag that only the latest rows raise
    y = (X[:, 0] + 0.3 * random.normal(size=1500) > 1) | (X[:, 1] > 0)
    is_classifier = "classification" in ek.as_spec(name).kinds
    model = ek.fit(name, X, y if is_classifier else y + 0.5, time=np.arange(1500))
    probes = np.array([[-0.5, 0], [-0.5, 1]])
    before, after = model.predict_proba(probes)[:, 1] if is_classifier else model.predict(probes)
    assert after > before + 0.2


def test_training_rows_are_recognised_in_any_order_and_in_part(random, tmp_path):
    X, y, _ = curved(random, 6000)
    ek.fit("linear", X[:4000], y[:4000]).save(tmp_path / "model.ek")
    model, shuffled = ek.load(tmp_path / "model.ek"), random.permutation(4000)
    assert len(model.schema.sketch.marks) < 1200
    assert "the 4,000 training rows" in ek.evaluate(model, X[shuffled], y[shuffled]).basis
    with pytest.warns(ek.DataWarning, match=r"about (2[7-9]|3[0-9])% are training rows"):
        assert not ek.evaluate(model, X[3000:], y[3000:]).held_out
    assert ek.evaluate(model, X[4000:], y[4000:]).held_out
    with pytest.warns(ek.DataWarning, match="validation rows, all are training rows"):
        ek.fit("linear", X, y, validation=(X[:500], y[:500]))


def test_oversampling_before_the_split_is_recognised_and_chance_is_not(random):
    X, y = random.normal(size=(3000, 4)), random.random(3000) < 0.05
    rows = random.permutation(np.append(np.arange(3000), random.choice(np.flatnonzero(y), 2700)))
    train, test = rows[:4500], rows[4500:]
    assert not ek.evaluate(ek.fit("linear", X[train], y[train]), X[test], y[test]).held_out
    for columns in range(2, 9):
        X = random.integers(4, size=(5000, columns))
        y = coin(random, X)
        assert ek.evaluate(ek.fit("linear", X[:3000], y[:3000]), X[3000:], y[3000:]).held_out


def test_the_command_says_what_share_of_a_test_file_it_trained_on(random, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame(random.normal(size=(400, 3)), columns=["a", "b", "y"])
    table[:300].to_csv("train.csv", index=False)
    table[275:375].to_csv("test.csv", index=False)
    assert main(["fit", "linear", "train.csv", "--target", "y", "--test", "test.csv", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert not result["held_out"] and "about 25%" in result["basis"]


@pytest.mark.parametrize("changed", ["cell", "target", "weight", "group", "order"])
def test_resuming_checks_every_row(random, changed):
    X, y, _ = curved(random, 3000)
    given = {"cell": X, "target": y, "weight": 1 + random.random(3000), "group": np.arange(3000) // 3}

    def fit(rounds, cell, target, **options):
        return ek.fit(ek.as_spec("bagging").override({"model.rounds": rounds}), cell, target, **options)

    earlier = fit(2, **given)
    assert fit(3, **given, resume=earlier).rounds == 3
    if changed == "order":
        given = {name: each[[0, 2, 1, *range(3, 3000)]] for name, each in given.items()}
    else:
        given[changed].reshape(3000, -1)[1, -1] += 1
    with pytest.raises(ek.DataError, match="same rows"), warnings.catch_warnings():
        fit(3, **given, resume=earlier)


def test_copies_that_a_join_or_rounding_has_changed_are_found(random):
    X = random.normal(size=(600, 5))
    for y in (coin(random, X), X[:, 0] + random.normal(size=600)):
        added = np.c_[random.integers(3, size=1800), random.random(1800)]
        assert copies_in(np.c_[np.tile(X, (3, 1)), added], np.tile(y, 3)) == 1200
        assert copies_in(np.r_[X, X.astype(np.float32)], np.tile(y, 2)) == 600
    visits = np.c_[np.tile(X, (3, 1)), random.normal(size=1800)]
    assert copies_in(visits, coin(random, visits)) == copies_in(visits, random.random(1800) < 0.01) == 0


def test_new_rows_of_a_repeated_coarse_table_are_not_training_rows(random):
    X = random.integers(4, size=(4000, 6))
    y, twice = coin(random, X), np.arange(2000) % 1000
    assert ek.evaluate(ek.fit("gradient_boosting", X[twice], y[twice]), X[1000:], y[1000:]).held_out


@pytest.mark.parametrize("code", [99_999, -999])
def test_a_code_typed_in_many_rows_is_wild(random, code):
    (X, y, _), (later, _, truth) = curved(random, 1500), curved(random, 1000)
    y[:20] = code
    with pytest.warns(ek.DataWarning, match=str(code)):
        assert np.median(np.abs(ek.fit("gradient_boosting", X, y).predict(later) - truth)) < 1


def test_a_season_that_repeats_survives_a_trend(random):
    days = pd.date_range("2021-01-01", "2024-10-31")
    y = 0.02 * np.arange(len(days)) + 15 * (days.month == 12) + random.normal(size=len(days))
    model = ek.fit("tree", pd.DataFrame({"date": days}), y, time="date")
    assert "date.month" in [each.name for each in model.schema.features]


def test_a_series_made_from_a_column_is_told_of(random):
    table = pd.DataFrame({"x": random.random(100), "w": 1 + random.random(100), "y": random.random(100)})
    with pytest.warns(ek.DataWarning, match="weight is a series named `w`"):
        ek.fit("linear", table, "y", weight=table.w / 2)


def test_counts_that_follow_one_coarse_column_are_no_copies(random):
    hour = random.integers(24, size=(8000, 1))
    assert copies_in(hour, random.poisson(np.where(hour[:, 0] < 6, 2, 300)) * 1.0) == 0
