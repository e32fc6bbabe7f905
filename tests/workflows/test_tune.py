import json
import logging
import sys
import time
from pathlib import Path

import attrs
import numpy as np
import pytest

import ensemblekit as ek
from ensemblekit.spec import bundled_specs
from ensemblekit.workflows.tuning.space import space_of
from ensemblekit_plugins import Knn, Linear

random = np.random.default_rng(0)
X = random.normal(size=(400, 3))
Y = X[:, 0] + random.normal(size=400)
RANGES = """
data: {target: species}
model: {learner: tree, combiner: bagging, rounds: 3}
tune:
  model.learner.max_depth: {low: 1, high: 6}
  model.learner.l2: {low: 0, high: 5}
  model.learner.splitter: [best, random]
"""


@attrs.frozen(kw_only=True)
class Spy(Linear):
    """Reports each job that it is given."""

    report: object = None

    def fit(self, job):
        self.report(job)
        return super().fit(job)


def test_it_mends_a_bad_spec_and_prints_nothing(capfd):
    verbosity = logging.getLogger("optuna").getEffectiveLevel
    pytest.importorskip("optuna")
    before, result = verbosity(), ek.tune(Knn(neighbours=1), X, Y, trials=12)
    assert len(result.trials) == 12 and result.trials[0].values == {}
    assert result.best.score == min(trial.score for trial in result.trials)
    assert result.spec.model.neighbours > 5 and result.held_out["untuned"].worse
    assert result.score < 0.85 * result.untuned_score
    assert capfd.readouterr() == ("", "") and verbosity() == before


@pytest.mark.parametrize("role", [None, "group", "time"])
def test_the_reported_rows_have_no_part_in_the_search(role):
    fitted, roles = [], {role: np.arange(400) // 4} if role else {}
    spy = Spy(report=lambda job: fitted.append(job.table.ids))
    first = ek.tune(spy, X, Y, trials=6, **roles)
    unseen = np.setdiff1d(np.arange(400), np.concatenate(fitted))
    assert len(unseen) == 80
    assert role != "time" or unseen.min() == 320
    assert role != "group" or len(np.unique(unseen // 4)) == 20

    spoilt = Y.copy()
    spoilt[unseen] += 100
    second = ek.tune(spy, X, spoilt, trials=6, **roles)
    assert second.trials == first.trials and second.score > 90
    model = ek.fit(first.spec, np.delete(X, unseen, 0), np.delete(Y, unseen))
    assert first.score == pytest.approx(ek.evaluate(model, X[unseen], Y[unseen])["rmse"])


def test_the_result_follows_the_seed_and_not_the_threads():
    one, four, other = (
        ek.tune("knn", X, Y, trials=14, seed=seed, threads=threads)
        for seed, threads in ((1, 1), (1, 4), (2, 1))
    )
    assert (one.trials, one.score) == (four.trials, four.score)
    assert [trial.values for trial in one.trials] != [trial.values for trial in other.trials]


def test_a_metric_that_should_be_high_is_raised():
    result = ek.tune(Knn(neighbours=1), X, Y > 0, trials=6, metric="auc")
    assert result.best.score == max(trial.score for trial in result.trials) > result.trials[0].score


def test_a_small_space_is_tried_once_and_failures_are_recorded():
    ranges = {"model.loss": ["squared", "absolute", "poisson", "log"]}
    result = ek.tune({"model": "linear", "tune": ranges}, X, Y, seconds=600)
    assert sorted(trial.values["model.loss"] for trial in result.trials[1:]) == sorted(ranges["model.loss"])
    assert {trial.values["model.loss"] for trial in result.trials if trial.error} == {"poisson", "log"}
    assert "2 of 5 trials failed" in result.notes[-1]


def test_a_trial_that_the_clock_cuts_short_is_dropped(monkeypatch):
    ticks = []
    monkeypatch.setattr(time, "time", lambda: float(len(ticks)))
    result = ek.tune(Spy(report=ticks.append), X, Y, seconds=18.5, threads=1)
    assert len(result.trials) == 3  # a fit for the report, three trials of five fits, and part of a fourth
    alone = ek.tune(Spy(report=ticks.append), X, Y, seconds=0.1)
    assert len(alone.trials) == 1 and alone.score == alone.untuned_score


def test_default_ranges_come_from_the_parts_at_any_depth():
    inner = {"learner": "knn", "combiner": "bagging"}
    space = space_of(ek.as_spec({"model": {"combiner": "mean", "learner": ["linear", inner]}}))
    assert set(space) == {
        "model.learner.0.l2",
        "model.learner.1.learner.neighbours",
        "model.learner.1.learner.votes",
        "model.learner.1.updater.row_share",
    }


@pytest.mark.parametrize("name", bundled_specs())
def test_every_bundled_spec_has_default_ranges_that_it_accepts(name):
    spec = ek.as_spec(name)
    assert attrs.evolve(spec, tune=space_of(spec)).tune


def test_ranges_survive_yaml_and_a_model_file_and_follow_their_options_types(run):
    spec = ek.Spec.from_yaml(RANGES)
    assert ek.Spec.from_yaml(spec.to_yaml()) == spec
    ek.fit(spec, "penguins.csv").save("m.ek")
    assert ek.load("m.ek").spec.tune == spec.tune
    depth, l2, _ = space_of(spec).values()
    assert type(depth.low) is int and type(l2.low) is float


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("model.neighbors: [1, 2]", "Did you mean `neighbours`"),
        ("model.neighbours: {low: 0, high: 5}", "at least 1"),
        ("model.neighbours: {low: 5, high: 2}", "less than"),
        ("model.smoothing: {low: 0, high: 1, log: true}", "above 0"),
        ("model.votes: []", "no choices"),
        ("data.target: [a, b]", "start with `model`"),
    ],
)
def test_a_faulty_range_is_refused_with_its_line(line, message):
    with pytest.raises(ek.SpecError, match=f"^<yaml>:3:.*{message}"):
        ek.Spec.from_yaml(f"model: knn\ntune:\n  {line}")


def test_mistakes_are_named(monkeypatch):
    for keywords in ({"trials": 0}, {"seconds": float("nan")}, {"folds": 1}, {"on_trial": 3}):
        with pytest.raises(ek.EnsembleKitError, match=next(iter(keywords))):
            ek.tune("knn", X, Y, **keywords)
    with pytest.raises(ek.SpecError, match="`tune` section"):
        ek.tune({"model": {"type": "sklearn", "estimator": "Ridge"}}, X, Y)
    monkeypatch.setitem(sys.modules, "optuna", None)
    with pytest.raises(ek.EnsembleKitError, match="`tune` extra"):
        ek.tune("knn", X, Y)


def test_the_command_writes_a_plain_spec_and_replaces_nothing(run):
    Path("tuned.yaml").write_text(RANGES)
    result = json.loads(run("tune tuned.yaml penguins.csv --trials 5 --json").out)
    assert result["out"] == "tuned-2.yaml" and Path("tuned.yaml").read_text() == RANGES
    twin = ek.tune("tuned.yaml", "penguins.csv", trials=5)
    assert ek.as_spec("tuned-2.yaml") == twin.spec and not twin.spec.tune
    assert (result["score"], result["untuned_score"]) == (twin.score, twin.untuned_score)
    run("fit tuned-2.yaml penguins.csv --no-estimate")
    refused = run("tune tuned.yaml penguins.csv --out penguins.csv", 1).err
    assert "also an input" in refused and "Trial" not in refused
