"""Worked examples whose every digit is known."""

import re

import numpy as np
import pytest
from sklearn.datasets import make_moons
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split

import ensemblekit as ek
from ensemblekit_plugins import Stump


def moons():
    return train_test_split(*make_moons(500, noise=0.30, random_state=42), random_state=42)


def cuts(model):
    return [float(re.search(r"x0 <= ([\d.]+)", str(member))[1]) for member in model.members]


@pytest.mark.parametrize(
    ("updater", "accuracy", "auc"),
    [("samme_r", 0.912, 0.9732325819672131), ("samme", 0.896, 0.977202868852459)],
)
def test_moons(updater, accuracy, auc):
    X, X_test, y, y_test = moons()
    spec = {"model": {"learner": "stump", "updater": {"type": updater, "learning_rate": 0.5}, "rounds": 100}}
    model = ek.fit(spec, X, y)
    assert np.mean(model.predict(X_test) == y_test) == accuracy
    assert roc_auc_score(y_test, model.predict_proba(X_test)[:, 1]) == pytest.approx(auc, abs=1e-15)
    assert roc_auc_score(y_test, model.decision_function(X_test)) == pytest.approx(auc, abs=1e-15)


@pytest.mark.parametrize("criterion", ["gini", "error"])
def test_li_hang_adaboost(criterion):
    X, y = np.arange(10.0)[:, None], np.array([1, 1, 1, -1, -1, -1, 1, 1, 1, -1])
    model = ek.fit(ek.Ensemble(learner=Stump(criterion=criterion), updater="adaboost", rounds=3), X, y)
    assert cuts(model) == [2.5, 8.5, 5.5]
    assert model.history["error"] == pytest.approx([3 / 10, 3 / 14, 2 / 11])
    assert model.member_weights == pytest.approx([0.423649, 0.649641, 0.752039], abs=1e-6)
    assert (model.predict(X) == y).all()


@pytest.mark.parametrize("updater", ["stagewise", {"type": "gradient", "origin": "zero", "learning_rate": 1}])
def test_li_hang_boosting_tree(updater):
    X, y = np.arange(1.0, 11)[:, None], np.array([5.56, 5.7, 5.91, 6.4, 6.8, 7.05, 8.9, 8.7, 9, 9.05])
    model = ek.fit({"model": {"learner": "stump", "updater": updater, "rounds": 6}}, X, y)
    assert cuts(model) == [6.5, 3.5, 6.5, 4.5, 6.5, 2.5]
    squares = [((stage - y) ** 2).sum() for stage in model.staged_predict(X)]
    assert squares == pytest.approx([1.930008, 0.800675, 0.478008, 0.305559, 0.228915, 0.172178], abs=1e-6)
