import math
from functools import partial

import numpy as np
import pytest
from scipy.special import huber
from sklearn import metrics as sk

import ensemblekit as ek


def measure(name, truth, outputs, weights=None, labels=None, **options):
    weights = ek.equal_weights(len(truth)) if weights is None else weights
    outcome = ek.Outcome(np.asarray(truth), np.asarray(outputs, float), weights, labels)
    return ek.create(ek.Metric, name, **options).measure(outcome)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("weighted", [False, True])
def test_metrics_of_classes_agree_with_scikit_learn(classes, weighted):
    random = np.random.default_rng(classes)
    y = random.integers(classes, size=400)
    counts = random.integers(1, 4, (400, classes)) + np.eye(classes)[y]  # few distinct values, so many ties
    p, w = counts / counts.sum(axis=1, keepdims=True), random.exponential(size=400) if weighted else None
    labels, two = p.argmax(axis=1), classes == 2
    truth, scores = (y, p[:, 1]) if two else (np.eye(classes)[y], p)
    expected = {
        "accuracy": sk.accuracy_score(y, labels, sample_weight=w),
        "balanced_accuracy": sk.balanced_accuracy_score(y, labels, sample_weight=w),
        "f1": sk.f1_score(y, labels, sample_weight=w, average="binary" if two else "macro"),
        "precision": sk.precision_score(y, labels, sample_weight=w, average="binary" if two else "macro"),
        "recall": sk.recall_score(y, labels, sample_weight=w, average="binary" if two else "macro"),
        "auc": sk.roc_auc_score(truth, scores, sample_weight=w),
        "average_precision": sk.average_precision_score(truth, scores, sample_weight=w),
        "log_loss": sk.log_loss(y, p, sample_weight=w),
        "brier": np.average(((p - np.eye(classes)[y]) ** 2).sum(axis=1), weights=w) / (2 if two else 1),
    }
    assert {name: measure(name, y, p, w) for name in expected} == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(
    ("name", "options", "oracle"),
    [
        ("rmse", {}, sk.root_mean_squared_error),
        ("mae", {}, sk.mean_absolute_error),
        ("r2", {}, sk.r2_score),
        ("pinball", {"alpha": 0.9}, partial(sk.mean_pinball_loss, alpha=0.9)),
        ("poisson_deviance", {}, sk.mean_poisson_deviance),
        ("gamma_deviance", {}, sk.mean_gamma_deviance),
        ("tweedie_deviance", {"power": 1.3}, partial(sk.mean_tweedie_deviance, power=1.3)),
        (
            "huber",
            {"delta": 0.7},
            lambda y, p, sample_weight: np.average(huber(0.7, y - p), 0, sample_weight),
        ),
    ],
)
def test_metrics_of_numbers_agree_with_their_oracles(name, options, oracle):
    y, predicted, w = np.random.default_rng(1).exponential(size=(3, 200))
    y[:20] *= name == "gamma_deviance"
    expected = oracle(y, predicted, sample_weight=w)
    assert measure(name, y, predicted[:, None], w, **options) == pytest.approx(expected, rel=1e-12)


def test_an_unseen_class_is_wrong():
    truth, outputs = [0, 1, -1], [[1, 0], [0, 1], [0, 1]]
    assert measure("accuracy", truth, outputs) == pytest.approx(2 / 3)
    assert measure("balanced_accuracy", truth, outputs) == pytest.approx(2 / 3)
    assert measure("log_loss", truth, outputs) == pytest.approx(-math.log(np.finfo(float).eps) / 3)


def test_the_models_own_labels_count():
    assert measure("accuracy", [1, 1], [[0.6, 0.4]] * 2, labels=np.array([1, 1])) == 1


def test_an_undefined_figure_is_nan():
    assert math.isnan(measure("auc", [1, 1], [[0.5, 0.5]] * 2))
    assert math.isnan(measure("r2", [0.1] * 3, [[1], [2], [3]]))
    assert math.isnan(measure("gamma_deviance", [0.0], [[1]]))


def test_rmse_does_not_overflow():
    assert measure("rmse", [1e200, -1e200], [[0], [0]]) == 1e200
