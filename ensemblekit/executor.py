"""Where independent jobs run: on this process's threads, unless a cluster is put in their place."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from ensemblekit.threads import parallel_map

Item = TypeVar("Item")
Result = TypeVar("Result")
Executor = Callable[[Callable[[Any], Any], Sequence[Any]], Iterator[Any]]

_executor: ContextVar[Executor] = ContextVar("executor", default=parallel_map)


@contextmanager
def use_executor(executor: Executor) -> Iterator[None]:
    """Send the independent jobs inside the block to `executor`, which must yield results in order."""
    token = _executor.set(executor)
    try:
        yield
    finally:
        _executor.reset(token)


@contextmanager
def use_cluster(client: Any) -> Iterator[None]:
    """Spread the jobs inside the block over a Dask client, or a scheduler's address. None changes nothing."""
    if client is None:
        yield
        return
    from ensemblekit.cluster.workers import connect

    with connect(client) as workers, use_executor(workers):
        yield


def current_executor() -> Executor:
    return _executor.get()


def run_jobs(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """Yield `function(item)` for each item, in order.

    The function, items and results must pickle, and the function must change nothing that it is given.
    """
    return map(function, items) if len(items) < 2 else _executor.get()(function, items)
