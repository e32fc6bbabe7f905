"""The one way to a cluster. The back end lies above this layer, and is imported only when first needed."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Protocol

from ensemblekit.base.arrays import Array, Floats
from ensemblekit.engine.executor import Executor, use_executor
from ensemblekit.table.columns import Feature


class Backend(Protocol):
    """Runs jobs on other machines, and reads and scores tables that lie there in partitions."""

    def connect(self, client: Any) -> AbstractContextManager[Executor]:
        """Give the executor of a client, or of a scheduler's address."""

    def read_partitioned(
        self, spec: Any, data: Any, given: Mapping[str, Any], needed: Sequence[Feature]
    ) -> tuple[Any, Any]:
        """Return the spec, and a dataset whose rows stay on the workers."""

    def each_partition(self, data: Any) -> Iterator[Any]:
        """Yield the partitions as frames, one at a time."""

    def lazily(self, model: Any, method: str, data: Any, given: Mapping[str, Any]) -> Any:
        """Return a collection, partitioned as `data` is, of what the model's method gives for each row."""

    def score_labelled(
        self, model: Any, data: Any, given: Mapping[str, Any]
    ) -> tuple[Any, Floats, str, Array]:
        """Return a dataset without its features, and its rows' outputs, fingerprint and hashes."""


_loaders: list[Callable[[], Backend]] = []


def provide_backend(load: Callable[[], Backend]) -> None:
    _loaders.append(load)


def backend() -> Backend:
    return _loaders[-1]()


@contextmanager
def use_cluster(client: Any) -> Iterator[None]:
    """Spread the jobs inside the block over a client, or a scheduler's address. None changes nothing."""
    if client is None:
        yield
        return
    with backend().connect(client) as workers, use_executor(workers):
        yield
