"""Where independent jobs run: on this process's threads, unless a cluster is put in their place."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from ensemblekit.base.threads import parallel_map
from ensemblekit.table.columns import Table

Item = TypeVar("Item")
Result = TypeVar("Result")
Executor = Callable[[Callable[[Any], Any], Sequence[Any]], Iterator[Any]]

_FEWEST_CELLS = 3000  # for threads to gain: with fewer, a job is mostly Python, and they fight for the GIL
_executor: ContextVar[Executor] = ContextVar("executor", default=parallel_map)


@contextmanager
def use_executor(executor: Executor) -> Iterator[None]:
    """Send the independent jobs inside the block to `executor`, which must yield results in order."""
    token = _executor.set(executor)
    try:
        yield
    finally:
        _executor.reset(token)


def current_executor() -> Executor:
    return _executor.get()


def run_jobs(
    function: Callable[[Item], Result], items: Sequence[Item], table: Table | None = None
) -> Iterator[Result]:
    """Yield `function(item)` for each item, in order. `table` is what they learn from.

    The function, items and results must pickle, and the function must change nothing that it is given.
    """
    if len(items) < 2:
        return map(function, items)
    executor = _executor.get()
    return run_here(function, items, table) if executor is parallel_map else executor(function, items)


def run_here(
    function: Callable[[Item], Result], items: Sequence[Item], table: Table | None
) -> Iterator[Result]:
    """As `run_jobs`, but never on a cluster, so that the function may change what it is given."""
    is_tiny = table is not None and table.store.values.size < _FEWEST_CELLS
    return map(function, items) if is_tiny else parallel_map(function, items)
