import multiprocessing
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ensemblekit as ek

BOOSTER = {"learner": {"type": "tree", "max_leaves": 15}, "updater": "gradient", "rounds": 10}


def data(rows=40_000, classes=2):
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, 8))
    return X, (X[:, :classes] + random.normal(size=(rows, classes))).argmax(axis=1)


@pytest.mark.parametrize("classes", [2, 3, 7])
@pytest.mark.parametrize(
    "model",
    [
        BOOSTER,
        {"learner": "stump", "updater": "samme_r", "rounds": 10},
        {"learner": BOOSTER | {"early_stopping": 3}, "combiner": "bagging", "rounds": 3},
    ],
    ids=["gradient", "adaboost", "nested"],
)
def test_any_number_of_threads_gives_the_same_file(model, classes, tmp_path):
    X, y = data(classes=classes)
    files = set()
    for threads in (1, 2, 3, 8):
        ek.fit({"model": model}, X, y, threads=threads).save(tmp_path / "model.ek")
        files.add((tmp_path / "model.ek").read_bytes())
    assert len(files) == 1


def test_nested_work_stays_within_the_budget():
    lock, busy = threading.Lock(), [0, 0]

    def leaf(item):
        with lock:
            busy[0] += 1
            busy[1] = max(busy)
        time.sleep(0.005)
        with lock:
            busy[0] -= 1
        return item

    with ek.thread_budget(3):
        results = list(ek.parallel_map(lambda n: list(ek.parallel_map(leaf, range(n))), [9, 9, 9]))
    assert results == [list(range(9))] * 3
    assert 2 <= busy[1] <= 3


def test_an_error_on_a_helper_reaches_the_caller():
    with ek.thread_budget(3), pytest.raises(ZeroDivisionError):
        list(ek.parallel_map(lambda item: 1 / (item - 5), range(20)))


def test_many_threads_can_fit_and_predict_at_once():
    X, y = data()
    shared = ek.fit({"model": BOOSTER}, X, y)
    expected = shared.predict_proba(X)
    with ThreadPoolExecutor(8) as pool:
        fits = pool.map(
            lambda k: (shared if k % 2 else ek.fit({"model": BOOSTER}, X, y)).predict_proba(X), range(16)
        )
        assert all(np.array_equal(each, expected) for each in fits)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_can_predict_and_fit():
    X, y = data()
    model = ek.fit({"model": BOOSTER}, X, y)
    expected = model.predict_proba(X)

    def in_child():
        assert np.array_equal(model.predict_proba(X), expected)
        assert np.array_equal(ek.fit({"model": BOOSTER}, X, y, threads=2).predict_proba(X), expected)

    child = multiprocessing.get_context("fork").Process(target=in_child, daemon=True)
    child.start()
    child.join(120)
    assert child.exitcode == 0


def test_the_default_obeys_omp_num_threads(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    program = "from ensemblekit.base.threads import default_threads; print(default_threads())"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "1"
