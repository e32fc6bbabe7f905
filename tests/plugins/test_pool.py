import time

import attrs
import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax
from sklearn.datasets import make_classification, make_friedman1
from sklearn.metrics import log_loss

import ensemblekit as ek
from ensemblekit_plugins import Pool


@attrs.frozen(eq=False)
class Reading(ek.Model):
    column: int
    classes: bool

    def predict(self, table):
        values = table.matrix()[:, [self.column]]
        return np.exp(log_softmax(np.hstack([0 * values, values]), axis=1)) if self.classes else values


@attrs.frozen
class Reads(ek.Learner):
    """Takes one column as its answer, so that its held-out outputs are known."""

    column: int

    def fit(self, job):
        return Reading(self.column, isinstance(job.target, ek.Classes))


def pooled(X, y, **options):
    return ek.fit(ek.Ensemble(learner=[Reads(j) for j in range(X.shape[1])], combiner=Pool(**options)), X, y)


def test_class_weights_are_those_of_a_general_optimiser():
    random = np.random.default_rng(0)
    X = random.normal(size=(800, 3))
    y = (1.5 * X[:, 0] + 0.4 * X[:, 1] - X[:, 2] + random.logistic(size=800) > 0).astype(int)

    def cost(weights):
        return np.logaddexp(0, (1 - 2 * y) * (X @ weights)).sum() + 10 * ((weights - 1 / 3) ** 2).sum()

    expected = minimize(cost, np.ones(3), bounds=[(0, None)] * 3).x
    assert expected[2] == 0
    assert pooled(X, y).member_weights == pytest.approx(expected, abs=1e-3)


def test_numbers_are_weighted_by_their_precision_unless_shrunk():
    random = np.random.default_rng(0)
    y = random.normal(1e6, 5, 20_000)
    X = y[:, None] + random.normal(size=(20_000, 2)) * [1, 2]
    assert pooled(X, y).member_weights == pytest.approx([0.8, 0.2], abs=0.02)
    assert pooled(X, y, shrinkage=1e12).member_weights == pytest.approx([0.5, 0.5], abs=1e-3)


def test_auto_beats_a_booster_and_is_repeatable():
    X, y = make_classification(2400, n_informative=8, n_classes=4, random_state=0)
    chances = [
        ek.fit(spec, X[:600], y[:600], threads=threads).predict_proba(X[600:])
        for spec, threads in [("auto", 1), ("auto", 3), ("gradient_boosting", 2)]
    ]
    assert np.array_equal(chances[0], chances[1])
    assert log_loss(y[600:], chances[0]) < 0.95 * log_loss(y[600:], chances[2])


def test_when_time_is_up_auto_gives_what_it_has(monkeypatch):
    X, y = make_friedman1(600, random_state=0)
    spec = ek.as_spec("auto")
    ticks = iter(range(10**9))
    monkeypatch.setattr(time, "time", lambda: next(ticks))  # each look at the clock takes a second
    model = ek.fit(attrs.evolve(spec.model, time_limit=60), X, y, threads=1)
    assert model.stop_reason == "the time limit was reached"
    assert len(model.members) == 1
    assert np.std(model.predict(X) - y) < 0.8 * np.std(y)


def test_auto_predicts_no_negative_count():
    random = np.random.default_rng(0)
    X, years = random.normal(size=(300, 2)), random.uniform(0.1, 2, 300)
    model = ek.fit("auto", X, random.poisson(years * np.exp(1.5 * X[:, 0] - 1)), exposure=years)
    assert model.predict(3 * X, exposure=years).min() >= 0
