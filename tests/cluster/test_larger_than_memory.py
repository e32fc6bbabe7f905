"""This has a cluster of its own, whose workers are killed if they pass their small limit."""

import dask.dataframe as dd
import numpy as np
import pandas as pd

import ensemblekit as ek

MEMORY_LIMIT = 500 * 10**6  # bytes, for each worker
ROWS, COLUMNS, PARTITIONS = 100_000, 24, 100
SETTINGS = {  # the libraries alone fill most of so small a worker, which Dask's defaults do not expect
    "distributed.p2p.storage.buffer": "16 MiB",
    "distributed.p2p.comm.buffer": "16 MiB",
    "distributed.worker.memory.target": 0.1,
    "distributed.worker.memory.pause": False,
    "distributed.nanny.pre-spawn-environ.ARROW_DEFAULT_MEMORY_POOL": "system",
    "distributed.nanny.pre-spawn-environ.MALLOC_ARENA_MAX": "1",
}


def test_a_table_four_times_the_workers_memory_is_fitted_and_scored(two_workers):
    def partition(number):
        values = np.random.default_rng(number).integers(0, 16, (COLUMNS, ROWS), np.uint8)
        frame = pd.DataFrame(values.T.astype(float), columns=[f"x{j}" for j in range(COLUMNS)], copy=False)
        texts = pd.array([f"{k} " + "long description " * 12 for k in range(16)], "str")
        return frame.assign(product=texts.take(values[0]), y=values[3] + values[20] > 15)

    unseen = partition(PARTITIONS)
    assert unseen.memory_usage().sum() * PARTITIONS >= 4 * 2 * MEMORY_LIMIT
    table = dd.from_map(partition, range(PARTITIONS), meta=unseen.iloc[[]])
    updater = {"type": "bootstrap", "replace": False}
    spec = {"model": {"learner": {"type": "tree", "max_depth": 5}, "updater": updater, "rounds": PARTITIONS}}
    ek.fit(spec, unseen[:2000], "y").predict(unseen)  # the workers have no room to compile the kernels

    with two_workers(SETTINGS, MEMORY_LIMIT) as client:
        workers = set(client.nthreads())
        model = ek.fit(spec, table, "y", client=client)
        positives = client.compute(model.predict(table).mean()).result()
        assert set(client.nthreads()) == workers  # none was restarted
    assert sum(member.statistics[0, 0] for member in model.members) == ROWS * PARTITIONS
    assert abs(positives - 120 / 256) < 0.01
    assert ek.evaluate(model, unseen)["accuracy"] > 0.98
