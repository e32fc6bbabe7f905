import threading
from concurrent.futures import ThreadPoolExecutor

import attrs
import numpy as np
import pytest
from sklearn import linear_model
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_info, threadpool_limits

import ensemblekit as ek
from ensemblekit_plugins import Linear, Samme
from ensemblekit_plugins.numeric.blas import one_thread


def table(rows=400, columns=6):
    random = np.random.default_rng(0)
    x = random.normal(size=(rows, columns)) @ random.normal(size=(columns, columns))
    signal = x @ random.normal(size=columns) / columns
    weights = random.uniform(0.2, 3, rows)
    return x * np.logspace(-3, 4, columns) + 50, signal, weights / weights.mean(), random


def standardised(x, weights):
    return StandardScaler().fit(x, sample_weight=weights).transform(x)


@pytest.mark.parametrize("classes", [2, 3, 26])
def test_logistic_regression_matches_scikit_learn(classes):
    x, signal, weights, random = table()
    y = np.argsort(np.argsort(signal + random.normal(size=len(x)))) * classes // len(x)
    oracle = linear_model.LogisticRegression(C=0.5, solver="newton-cholesky", tol=1e-10)
    expected = oracle.fit(z := standardised(x, weights), y, weights).predict_proba(z)
    model = ek.fit(Linear(l2=2), x, y, weight=weights, task="classification")
    np.testing.assert_allclose(model.predict_proba(x), expected, atol=2e-4)


@pytest.mark.parametrize("shape", [(400, 6), (30, 300)])
def test_ridge_matches_scikit_learn(shape):
    x, signal, weights, random = table(*shape)
    y = 1e6 * (signal + random.normal(size=len(x)))
    expected = linear_model.Ridge(3).fit(z := standardised(x, weights), y, weights).predict(z)
    np.testing.assert_allclose(ek.fit(Linear(l2=3), x, y, weight=weights).predict(x), expected, atol=100)


def test_poisson_regression_with_exposure_matches_scikit_learn():
    x, signal, exposure, random = table()
    counts = random.poisson(np.exp(signal) * exposure)
    oracle = linear_model.PoissonRegressor(alpha=1 / len(x), solver="newton-cholesky", tol=1e-10)
    rates = oracle.fit(z := standardised(x, exposure), counts / exposure, exposure).predict(z)
    model = ek.fit(Linear(loss="poisson"), x, counts, exposure=exposure)
    np.testing.assert_allclose(model.predict(x, exposure=exposure), rates * exposure, rtol=1e-4)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_quantile_regression_reaches_the_linear_programme_in_any_unit(unit):
    x, signal, _, random = table()
    y, z = signal + random.standard_t(2, len(x)), standardised(x, None)
    best = linear_model.QuantileRegressor(quantile=0.9, alpha=0).fit(z, y).predict(z)
    ours = ek.fit(Linear(loss={"type": "quantile", "alpha": 0.9}), x, y * unit).predict(x) / unit
    pinball = [np.maximum(0.9 * (y - each), 0.1 * (each - y)).mean() for each in (ours, best)]
    assert pinball[0] < 1.005 * pinball[1]


def test_a_target_outside_the_loss_names_its_row():
    x, signal, _, _ = table()
    y = np.exp(signal)
    y[7] = -1
    with pytest.raises(ek.DataError, match=r"row.* needs targets that are at least 0"):
        ek.fit(Linear(loss="poisson"), x, y)


def test_coefficients_are_reported_in_the_columns_own_units():
    x, _, _, _ = table(columns=2)
    model = ek.fit(Linear(l2=0), x, 7 + 2000 * x[:, 0] - 0.001 * x[:, 1])
    np.testing.assert_allclose(
        model.fitted.diagnostics()["Coefficients"]["coefficient"], [7, 2000, -0.001], 1e-4
    )


@pytest.mark.parametrize("l2", [0, 1])
def test_separable_repeated_constant_and_huge_columns_are_survived(l2):
    x = np.arange(10.0)
    x = np.column_stack([x, x, x * 1e300, np.where(x == 3, np.inf, 1)])
    y = np.arange(10) > 4
    model = ek.fit(Linear(l2=l2), x, y)
    assert (model.predict(x) == y).all()
    assert np.isfinite(model.predict_proba(-x * 1e7)).all()


def test_round_one_of_adaboost_is_the_regularised_learner_alone():
    x, signal, _, random = table()
    y = signal + random.normal(size=len(x)) > 0
    boosted = ek.fit(ek.Ensemble(learner=Linear(l2=50), updater=Samme(), rounds=1), x, y)
    first = boosted.members[0].predict(boosted.schema.encode(x))
    np.testing.assert_allclose(first, ek.fit(Linear(l2=50), x, y).predict_proba(x), atol=1e-12)


@pytest.mark.parametrize(
    "learner",
    ["linear", "knn", {"type": "linear", "transform": ["pca", {"type": "random_features", "count": 40}]}],
)
def test_neither_threads_nor_the_batch_change_a_bit(learner):
    x, signal, _, _ = table(12_000, 50)
    y, answers = np.digitize(signal, [-0.5, 0.5]), []
    for threads in (1, 3):
        with threadpool_limits(threads), ek.thread_budget(threads):
            model = ek.fit({"model": learner}, x, y)
            answers.append(model.predict_proba(x[:700]))
    assert np.array_equal(*answers)
    assert np.array_equal(np.vstack([model.predict_proba(x[k : k + 1]) for k in range(20)]), answers[0][:20])


def test_blas_stays_on_one_thread_until_the_last_holder_leaves():
    def threads():
        return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}

    with threadpool_limits(2, "blas"):
        other = threading.Thread(target=one_thread.__enter__)
        with one_thread, one_thread:
            other.start()
            other.join()
        assert threads() == {1}
        one_thread.__exit__()
        assert threads() == {2}


def test_any_thread_can_hold_blas_to_one_and_give_it_back():
    def counts():
        return [each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"]

    def inside():
        with one_thread:
            return counts()

    before = counts()
    assert set(inside()) == {1}
    with ThreadPoolExecutor(1) as pool:
        assert set(pool.submit(inside).result()) == {1}
    assert counts() == before


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_a_fit_that_starts_from_another_ends_at_its_own_answer(classes):
    random = np.random.default_rng(0)
    x = random.normal(5, [1, 10, 100], size=(500, 3))
    y = x[:, 0] + x[:, 1] / 10 + random.normal(size=500)
    target = (
        ek.Classes(np.digitize(y, [5, 6][: classes - 1]), tuple("abc")[:classes])
        if classes
        else ek.Numbers(y)
    )
    job = ek.Job(ek.Table.of(x), target, ek.equal_weights(500), Linear())
    earlier = ek.train(job.take(np.flatnonzero(x[:, 2] > 50))).model
    warm, cold = (ek.train(each).model for each in (attrs.evolve(job, resume=earlier), job))
    np.testing.assert_allclose(warm.predict(job.table), cold.predict(job.table), atol=5e-3)

    old, new = earlier.model, cold.model
    terms = old.terms_under(new.scaler)
    np.testing.assert_allclose(
        new.scaler.scaled(x) @ terms[:-1] + terms[-1], old.scores(job.table), atol=1e-9
    )
