"""How much faster a forest is on two one-thread Dask workers than on one.

    python benchmarks/cluster.py [--table dense-100000x28-2] [--trees 100] [--repeats 3]

Exits with 1 if two workers are less than 1.6 times as fast. It needs two idle cores.
"""

import argparse
import sys
import time

import distributed
import numpy as np
from tables import load

import ensemblekit as ek

TARGET = 1.6


def start(workers):
    return distributed.LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--table", default="dense-100000x28-2")
    parser.add_argument("--trees", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    split = load(arguments.table)

    def fit(trees, client):
        spec = ek.as_spec("random_forest").override({"model.rounds": trees})
        started = time.perf_counter()
        model = ek.fit(spec, split.X, split.y, client=client, threads=1)
        return time.perf_counter() - started, model.predict(split.X_test[:2000])

    with start(1) as one, start(2) as two, one.get_client() as single, two.get_client() as pair:
        clients = {"no cluster, one thread": None, "one worker": single, "two workers": pair}
        for client in clients.values():
            fit(8, client)  # loads the kernels in every process
        # The three take turns, so that a busy spell slows them alike.
        runs = [
            [fit(arguments.trees, client) for client in clients.values()] for _ in range(arguments.repeats)
        ]

    seconds = np.median([[taken for taken, _ in run] for run in runs], axis=0)
    same = all(np.array_equal(answers, runs[0][0][1]) for run in runs for _, answers in run)
    print(f"{arguments.trees} trees on {arguments.table}, median of {arguments.repeats}, sending included:")
    for name, taken in zip(clients, seconds, strict=True):
        print(f"  {name:24}{taken:7.2f} s")
    gain = seconds[1] / seconds[2]
    print(f"Two workers are {gain:.2f} times as fast as one (target {TARGET}). Same predictions: {same}.")
    return int(gain < TARGET or not same)


if __name__ == "__main__":
    sys.exit(main())
