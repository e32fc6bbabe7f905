import json

import numpy as np
import pytest
from scipy import stats

import ensemblekit as ek
from ensemblekit.workflows import fitting
from ensemblekit.workflows.comparing import margins, ranking
from ensemblekit_plugins import Knn, Linear

random = np.random.default_rng(0)
X = random.normal(size=(300, 4))
Y = X[:, 0] + X[:, 1] + random.normal(size=300)
COLUMNS = {"a": X[:, 0], "b": X[:, 1], "y": Y}


def test_scores_are_those_of_cross_validation_and_the_best_comes_first():
    result = ek.compare(["knn", "linear"], X, Y, seed=3)
    assert list(result) == ["linear", "knn", "baseline"] and result.metric == "rmse"
    for name in ("linear", "knn"):
        assert result[name].metrics == pytest.approx(dict(ek.cross_validate(name, X, Y, seed=3)))
    assert result["knn"].difference == result["knn"].score - result["linear"].score
    assert result["baseline"].worse and result["baseline"].score == pytest.approx(Y.std(), rel=0.02)


def test_a_metric_that_should_be_high_ranks_the_other_way():
    result = ek.compare(["linear"], X, Y > 0, metric="auc")
    assert result.best == "linear" and result["baseline"].difference < -0.3


def test_the_margin_is_the_corrected_resampled_t_interval(monkeypatch):
    partitions = margins.partitions_of
    monkeypatch.setattr(ranking, "partitions_of", lambda *arguments: partitions(*arguments)[-1:])
    linear, knn = (abs(ek.cross_validate(s, X, Y).predictions["prediction"] - Y) for s in ("linear", "knn"))
    folds = ek.k_folds(ek.Rows(ek.Table.of(X), ek.Numbers(Y), np.ones(300)), 5, ek.derive_seed(0, -6))
    gaps = [np.mean((knn - linear)[outside]) for _, outside in folds]
    expected = stats.t.ppf(0.975, 4) * np.sqrt((1 / 5 + 1 / 4) * np.var(gaps, ddof=1))
    assert ek.compare(["linear", "knn"], X, Y, metric="mae")["knn"].margin == pytest.approx(expected, 1e-4)


@pytest.mark.parametrize("freedom", [1, 2, 4, 19, 500])
def test_students_percentile(freedom):
    assert margins._student(freedom) == pytest.approx(stats.t.ppf(0.975, freedom), 1e-4)


@pytest.mark.parametrize("copies", [1, 8])
def test_equally_good_specs_are_rarely_told_apart_even_if_groups_repeat_their_rows(copies):
    specs, alarms = [Linear(columns=["x0"]), Linear(columns=["x1"])], 0
    for seed in range(40):
        x0, x1, noise = np.random.default_rng(seed).normal(size=(3, 80)).repeat(copies, axis=1)
        group = np.arange(80).repeat(copies) if copies > 1 else None
        result = ek.compare(specs, np.c_[x0, x1], x0 + x1 + noise, group=group, threads=1)
        alarms += result["linear"].worse or result["linear (2)"].worse
    assert alarms <= 2


def test_it_says_when_two_cannot_be_told_apart():
    result = ek.compare({"one": Linear(), "other": Linear(l2=1.5)}, X, Y)
    assert {result.best, *result.tied} == {"one", "other"} and "cannot be told apart" in repr(result)
    assert "better than the rest" in repr(ek.compare("linear", X, Y))


def test_a_handful_of_rows_tells_nothing_apart():
    result = ek.compare("linear", X[:8], X[:8, 0])
    assert result.tied == ("baseline",) and "+/- undefined" in repr(result)


def test_groups_and_time_are_obeyed():
    memory = Knn(neighbours=1)
    x, noise, group = X[:60].repeat(5, axis=0), X[60:120, 0].repeat(5), np.arange(60).repeat(5)
    x = x + 1e-6 * X[:300]  # alike, but no copies
    assert ek.compare(memory, x, noise).best == "knn"
    assert ek.compare(memory, x, noise, group=group).best == "baseline"
    clock = np.arange(300.0) + 0.5
    result = ek.compare(memory, clock[:, None], clock, time=clock, metric="mae")
    assert result["knn"].score == pytest.approx(25.5)  # each fold of 50 rows gets the last earlier value
    assert result["baseline"].score == pytest.approx(100)  # and the baseline, the mean of the earlier ones


def test_only_times_depend_on_the_threads():
    specs = ["linear", {"model": {"learner": "tree", "combiner": "bagging", "rounds": 5}}]
    one, four = (ek.compare(specs, X, Y, threads=threads) for threads in (1, 4))
    assert [(s.metrics, s.margin) for s in one.standings] == [(s.metrics, s.margin) for s in four.standings]


def test_the_table_is_read_once_for_each_choice_of_columns(monkeypatch):
    reads, read = [], fitting.read_training
    monkeypatch.setattr(fitting, "read_training", lambda *arguments: reads.append(1) or read(*arguments))
    without = {"model": "linear", "data": {"target": "y", "drop": "b"}}
    result = ek.compare({"without": without, "silent": "linear", "knn": "knn"}, COLUMNS)
    assert len(reads) == 1 and result["silent"].score == result["without"].score
    result = ek.compare({"without": without, "with": {"model": "linear", "data": {"target": "y"}}}, COLUMNS)
    assert len(reads) == 3 and result.best == "with" and result["without"].worse


def test_the_default_metric_is_one_that_all_the_specs_have():
    assert ek.compare(["linear", "knn"], X, Y > 0).metric == "log_loss"
    assert ek.compare(["linear", Linear(loss="absolute")], X, Y).metric == "rmse"
    assert ek.compare([Linear(loss="absolute")], X, Y).metric == "mae"


@pytest.mark.parametrize(
    ("specs", "keywords", "message"),
    [
        ([], {}, "no specs"),
        (["linear"], {"folds": 1}, "`folds`"),
        (["linear"], {"target": "y", "metric": "auc"}, "not for regression"),
        (["linear"], {"target": "y", "grup": "a"}, "`group`"),
        (["adaboost", "adaboost_r2"], {}, "no task in common"),
        ([{"model": "knn", "data": {"target": name}} for name in "ay"], {}, "`data.target` is `a` in knn"),
        (["knn", Linear(loss="poisson")], {"target": "y"}, "^linear: "),
    ],
)
def test_mistakes_are_named(specs, keywords, message):
    with pytest.raises(ek.EnsembleKitError, match=message):
        ek.compare(specs, COLUMNS, **keywords)


def test_the_command(run):
    line = "compare stump linear --data penguins.csv --target species --set data.drop=year"
    result = json.loads(run(f"{line} --json").out)
    twin = ek.compare(["stump", "linear"], "penguins.csv", "species", drop="year")
    assert result["best"] == "linear" and result["tied"] == []
    assert {each["name"]: each["score"] for each in result["standings"]} == {n: twin[n].score for n in twin}
    assert "344 rows held out in 3 folds" in run(f"{line} --folds 3").out
    assert "Did you mean `linear`" in run("compare linar --data penguins.csv", 1).err


def test_a_narrow_table_loses_only_its_last_metrics():
    result = ek.compare("linear", X, Y)
    whole, narrow = (text.splitlines()[1].split() for text in (repr(result), result.to_text(10)))
    assert narrow[-1] == "seconds" and whole[: len(narrow)] == narrow != whole
    assert result.to_text(200) == repr(result)
