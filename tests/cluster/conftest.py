import contextlib
import os
from unittest import mock

import pytest


@pytest.fixture(scope="session")
def two_workers():
    """Gives a context in which a client has two one-thread worker processes, on loopback."""
    import dask
    import distributed

    @contextlib.contextmanager
    def start(settings, memory_limit):
        with (
            mock.patch.dict(os.environ),  # Dask leaves OMP_NUM_THREADS=1 and the like behind
            dask.config.set(settings),
            distributed.LocalCluster(
                n_workers=2,
                threads_per_worker=1,
                memory_limit=memory_limit,
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",  # with None, the scheduler's health page takes a fixed port
                scheduler_kwargs={"dashboard": False},
            ) as cluster,
            distributed.Client(cluster, set_as_default=False) as client,
        ):
            yield client

    return start
