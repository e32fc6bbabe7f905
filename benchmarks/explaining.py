"""Exact SHAP values against LightGBM's, on models of the same size.

python benchmarks/explaining.py [--threads N]
"""

import argparse
import time

import lightgbm
import numpy as np
from tables import load

import ensemblekit as ek

CASES = [  # table, rounds, leaves, rows explained
    ("dense-20000x28-2", 100, 31, 2000),
    ("dense-20000x28-2", 100, 31, 1),
    ("dense-20000x28-0", 100, 255, 256),
    ("dense-20000x28-5", 100, 31, 512),
    ("categorical-20000x20-2", 100, 31, 2000),
    ("dense-5000x300-2", 100, 31, 2000),
]


def best_time(work, repeats=3):
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def compare(name, rounds, leaves, rows, threads):
    split = load(name)
    X = split.X_test[:rows]
    learner = {"type": "tree", "max_leaves": leaves, "min_leaf": 20}
    spec = {"model": {"learner": learner, "updater": "gradient", "rounds": rounds}}
    ours = ek.fit(spec, split.X, split.y, threads=threads)
    objective = {0: "regression", 2: "binary"}.get(split.classes, "multiclass")
    options = {"objective": objective, "num_leaves": leaves, "num_threads": threads, "verbose": -1}
    options["num_class"] = split.classes if split.classes > 2 else 1
    rival = lightgbm.train(options, lightgbm.Dataset(split.X, split.y), rounds)

    found = ek.shap(ours, X)
    np.testing.assert_allclose(found.base + found.values.sum(axis=1), ours.decision_function(X), atol=1e-9)
    our_leaves = np.count_nonzero(ours.fitted.score_trees().nodes["feature"] < 0)
    its_leaves = sum(tree["num_leaves"] for tree in rival.dump_model()["tree_info"])
    with ek.thread_budget(threads):
        our_time = best_time(lambda: ek.shap(ours, X))
    its_time = best_time(lambda: rival.predict(X, pred_contrib=True, num_threads=threads))
    cells = f"{our_leaves:,} / {its_leaves:,} | {rows:,} | {our_time:.3g} | {its_time:.3g}"
    print(f"| {name} | {cells} | {its_time / our_time:.1f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    threads = parser.parse_args().threads
    print("| Table | Leaves, ours / LightGBM's | Rows | ensemblekit, s | LightGBM, s | Times faster |")
    print("|---|---|---|---|---|---|")
    for case in CASES:
        compare(*case, threads)
