import numpy as np
import pytest
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.preprocessing import StandardScaler

import ensemblekit as ek
from ensemblekit_plugins import Knn

random = np.random.default_rng(0)
X, NEW = (random.normal(size=(rows, 4)) * [1, 10, 100, 1000] for rows in (1500, 200))


@pytest.mark.parametrize(("votes", "theirs"), [("equal", "uniform"), ("distance", "distance")])
def test_matches_scikit_learn_on_standardised_columns(votes, theirs):
    scale, numbers = StandardScaler().fit(X).transform, X[:, 0] * X[:, 1]
    labels, learner = np.digitize(numbers, [-3, 3]), Knn(neighbours=7, votes=votes, smoothing=0)
    expected = KNeighborsRegressor(7, weights=theirs).fit(scale(X), numbers).predict(scale(NEW))
    np.testing.assert_allclose(ek.fit(learner, X, numbers).predict(NEW), expected, atol=1e-9)
    expected = KNeighborsClassifier(7, weights=theirs).fit(scale(X), labels).predict_proba(scale(NEW))
    np.testing.assert_allclose(ek.fit(learner, X, labels).predict_proba(NEW), expected, atol=1e-9)


def test_the_search_is_exact_where_single_precision_is_not():
    offsets = np.where(np.arange(len(X)) % 2, 1e8, -1e8)[:, None]
    x, new, y = X + offsets, NEW + offsets[: len(NEW)], X[:, 0]
    nearest = np.square(new[:, None] - x).sum(axis=2).argmin(axis=1)
    assert np.array_equal(ek.fit(Knn(neighbours=1, scaling="none"), x, y).predict(new), y[nearest])


def test_columns_of_like_range_keep_their_proportions():
    pixels = np.random.default_rng(1).uniform(0, 16, (300, 5))
    pixels[3:, 0] *= 0.01  # standardising would make this column's noise as loud as the others
    y = pixels[:, 1] + 0.5
    auto, raw = (ek.fit(Knn(scaling=each), pixels, y).predict(pixels + 0.1) for each in ("auto", "none"))
    np.testing.assert_allclose(auto, raw)


def test_votes_are_weighted_and_ties_share_the_last_place():
    x, y = np.array([[0.0], [-2], [2], [9]]), np.array([1.5, 10, 20, 99])
    model = ek.fit(Knn(neighbours=2), x, y, weight=np.array([1, 2, 4, 1]))
    assert model.predict(x[:1])[0] == pytest.approx((1.5 + 10 + 2 * 20) / 4)


def test_no_class_is_called_impossible():
    chances = ek.fit(Knn(), X, X[:, 0] > 0).predict_proba(NEW)
    assert 0.01 < chances.min() < 0.03
    np.testing.assert_allclose(chances.sum(axis=1), 1)


def test_fewer_rows_than_neighbours_and_no_rows_to_score():
    model = ek.fit(Knn(neighbours=50), X[:3], X[:3, 0])
    np.testing.assert_allclose(model.predict(NEW), X[:3, 0].mean())
    assert model.predict(NEW[:0]).shape == (0,)
