"""What a fit returns when time runs out. The clock is a stand-in that learners move, so nothing is timed."""

import time
import types

import attrs
import numpy as np
import pytest

import ensemblekit as ek
from ensemblekit_plugins import Each, Gradient, Linear, Pool, Stacking, Stump
from ensemblekit_plugins.numeric import glm

random = np.random.default_rng(0)
X = random.normal(size=(600, 3))
y = X[:, 0] + 0.1 * random.normal(size=600)
clock = types.SimpleNamespace(now=0.0)


@pytest.fixture(autouse=True)
def stopped_clock(monkeypatch):
    clock.now = 0.0
    monkeypatch.setattr(time, "time", lambda: clock.now)


@attrs.frozen(kw_only=True)
class SlowStump(Stump):
    """Takes a second."""

    def fit(self, job):
        clock.now += 1
        return super().fit(job)


def booster(rounds=20, **options):
    return ek.Ensemble(learner=SlowStump(), updater=Gradient(learning_rate=0.3), rounds=rounds, **options)


def fit(spec, **options):
    return ek.fit(spec, X, y, threads=1, **options)


def error_of(model):
    return np.abs(model.predict(X) - X[:, 0]).mean()


@pytest.mark.parametrize("limit", [22, 43, 63, 102, 123])
@pytest.mark.parametrize("combiner", ["mean", "bagging", "pool", "stacking", "folds"])
def test_no_member_that_hardly_began_is_averaged_in(limit, combiner):
    parts = (
        {"combiner": Pool(), "updater": Each(refit=False)} if combiner == "folds" else {"combiner": combiner}
    )
    model = fit(ek.Ensemble(learner=[booster()] * 8, time_limit=limit, **parts))
    assert clock.now <= limit + 1 and "time limit" in model.stop_reason
    for member in model.members:
        assert all(len(each.record.rounds) == 20 for each in getattr(member, "models", [member.model]))
    assert error_of(model) < 0.2


def test_the_first_member_is_cut_short_rather_than_lost():
    model = fit(ek.Ensemble(learner=[booster(), Linear()], combiner=Stacking(), time_limit=9.5))
    assert model.rounds == 1 and clock.now == 10 and error_of(model) < 0.25


def test_with_time_the_latest_rows_get_their_share():
    spec = booster(rounds=1000, early_stopping=ek.EarlyStopping(patience=1000), time_limit=100)
    model = fit(spec, time=np.arange(600))
    assert model.ensemble.rows == 600 and model.rounds > 20 and clock.now <= 101


def test_a_fit_that_could_not_be_refitted_says_which_rows_it_has():
    model = fit(booster(rounds=1000, early_stopping=ek.EarlyStopping(patience=1000), time_limit=100))
    assert "510 of the 600 rows" in model.stop_reason and "all the rows" not in model.stop_reason
    assert model.rounds > 20


def test_a_linear_model_stops_at_the_deadline(monkeypatch):
    evaluate = glm._Objective.at

    def slowly(*arguments):
        clock.now += 1
        return evaluate(*arguments)

    monkeypatch.setattr(glm._Objective, "at", slowly)
    labels = np.digitize(X[:, 0], np.linspace(-2, 2, 9))
    ek.fit(Linear(l2=1e-4), X, labels)
    unlimited, clock.now = clock.now, 0
    model = ek.fit(ek.Ensemble(learner=Linear(l2=1e-4), combiner="mean", time_limit=6), X, labels)
    assert clock.now <= 10 < unlimited / 2 and (model.predict(X) == labels).mean() > 0.5


def test_endless_rounds_are_not_listed():
    spec = ek.Ensemble(learner=SlowStump(), combiner="bagging", rounds=10**9, time_limit=10)
    assert 1 <= ek.fit(spec, np.tile(X, (1, 3)), y, threads=2).rounds <= 10


def test_a_checkpoint_never_goes_back(tmp_path):
    spec, path, saved = booster(rounds=30, early_stopping=ek.EarlyStopping()), tmp_path / "so_far.ek", []
    callbacks = [ek.Checkpoint(path, every=1), lambda _: saved.append(ek.load(path).rounds)]
    model = fit(spec, callbacks=callbacks)
    assert len(saved) == 30 + model.rounds and min(saved[30:]) == model.rounds
    saved.clear()
    fit(spec, callbacks=callbacks, resume=ek.load(path))
    assert min(saved) == model.rounds


def test_a_refit_that_a_callback_stops_gives_the_first_fit():
    calls = iter(range(100))
    model = fit(
        booster(rounds=30, early_stopping=ek.EarlyStopping()), callbacks=[lambda _: next(calls) == 32]
    )
    assert model.rounds > 20 and "510 of the 600 rows" in model.stop_reason
