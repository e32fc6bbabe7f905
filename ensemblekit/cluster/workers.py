"""An executor that sends independent jobs to a Dask cluster, and what a worker does with one."""

import contextlib
import threading
import time
import traceback
import uuid
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from queue import Empty, SimpleQueue
from typing import Any

import attrs
import distributed
import numpy as np

from ensemblekit.base.errors import EnsembleKitError
from ensemblekit.base.threads import Cancelled, cancel_when, parallel_map, raise_if_cancelled, thread_budget
from ensemblekit.cluster import versions
from ensemblekit.cluster.packing import Packed, belongings, named, pack, unpack
from ensemblekit.engine.executor import use_executor
from ensemblekit.parts.error_attribution import attributing_errors
from ensemblekit.table.columns import Store

PATIENCE = 60  # seconds to wait for a worker that can take work
_AHEAD = 4  # jobs in flight for each of the cluster's threads, so that one slow job leaves none idle
_ATTEMPTS = 5
_HEAD_START = 2  # seconds to let copies spread, since Dask first offers a job to those who have its data
_MORE_ROOM = "Use larger workers, or the data in smaller partitions."
_POLL = 0.5  # seconds between looks at whether a result is still wanted


@contextlib.contextmanager
def connect(client: Any) -> Iterator["Workers"]:
    """Yield the workers of a client, or of the scheduler at an address."""
    with contextlib.ExitStack() as stack:
        if isinstance(client, str):
            try:
                client = stack.enter_context(distributed.Client(client, timeout=10))
            except (OSError, ValueError) as error:
                raise EnsembleKitError(f"Cannot reach a Dask scheduler at {client}: {error}.") from None
        if not isinstance(client, distributed.Client) or client.asynchronous:
            raise EnsembleKitError(
                f"`client` must be a blocking `distributed.Client` or a scheduler's address, not {client!r}."
            )
        workers = Workers(client)
        stack.callback(workers.release)
        yield workers


@contextlib.contextmanager
def explaining_losses() -> Iterator[None]:
    try:
        yield
    except distributed.KilledWorker as error:
        raise EnsembleKitError(
            f"One job brought down several workers in turn, the last being {error.last_worker.address}. "
            f"It probably needs more memory than a worker has. {_MORE_ROOM}"
        ) from None
    except (CancelledError, distributed.comm.CommClosedError) as error:
        raise EnsembleKitError(f"The cluster was lost, or cancelled the work: {error}") from None


def result_of(future: Any) -> Any:
    """Wait for a result, unless it is no longer wanted, or every worker has stopped for lack of memory."""
    done: SimpleQueue[Any] = SimpleQueue()
    if not future.done():
        future.add_done_callback(done.put)
    client, stalled = future.client, 0.0
    while not future.done():
        raise_if_cancelled()
        try:
            done.get(timeout=_POLL)
        except Empty:
            paused = not client.sync(client.scheduler.ncores_running) and client.nthreads()
            if (stalled := stalled + _POLL if paused else 0.0) > PATIENCE:
                raise EnsembleKitError(
                    f"Every worker has been too short of memory to work for {PATIENCE} seconds. {_MORE_ROOM}"
                ) from None
    return future.result()


@attrs.define(eq=False)
class _Resident:
    """A table on a worker. Should it arrive again, the copy that has been binned stands in for it."""

    name: str
    store: Store

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrive, (self.name, self.store)


_residents: weakref.WeakValueDictionary[str, _Resident] = weakref.WeakValueDictionary()


def _arrive(name: str, store: Store) -> _Resident:
    store.values = np.require(store.values, requirements="A")  # it may start anywhere in Dask's message
    return _residents.setdefault(name, _Resident(name, store))


def _keep(value: Any) -> Any:
    return value


@attrs.frozen
class _Order:
    """What a worker needs to know about a job, but for its function and its data."""

    versions: versions.Versions
    keys: Mapping[str, Any]  # Dask's, for each table
    share: float  # how many of the cluster's threads this job has to itself


class Workers:
    """Runs jobs on a cluster. Each table goes to each worker once, however many calls use it.

    `share` is how many of the cluster's threads the jobs are to keep busy: by default, all.
    """

    def __init__(self, client: Any, share: float | None = None) -> None:
        self.client, self._share = client, share
        self._names: weakref.WeakKeyDictionary[Store, str] = weakref.WeakKeyDictionary()
        self._sent: weakref.WeakKeyDictionary[Store, list[Any]] = weakref.WeakKeyDictionary()
        self._checked: dict[str, str] = {}

    def __call__(
        self, function: Callable[..., Any], items: Sequence[Any], held: Iterator[Any] | None = None
    ) -> Generator[Any, None, None]:
        """Yield `function(item)` in order or, given a future for each item, `function(item, its value)`."""
        threads = self._share or sum(self._threads().values())
        call = _Call(self, function, threads / max(len(items), 1))
        flying: deque[_Flight] = deque()
        try:
            with explaining_losses():
                for item in items:
                    flying.append(call.start(item, [] if held is None else [next(held)]))
                    if len(flying) >= _AHEAD * threads:
                        yield call.finish(flying[0])
                        flying.popleft().future.release()
                while flying:
                    yield call.finish(flying[0])
                    flying.popleft().future.release()
        finally:
            for future in [*(flight.future for flight in flying), *call.sent]:
                future.release()  # Dask cancels what nobody holds

    def check(self, modules: set[str]) -> versions.Versions:
        """Return the versions of these modules, having made sure that every worker has them."""
        wanted = versions.versions_of(modules)
        if self._share is None and not wanted.items() <= self._checked.items():
            self._threads()
            versions.require_everywhere(self.client, wanted)
            self._checked |= wanted
        return wanted

    def name(self, store: Store) -> str:
        return self._names.setdefault(store, uuid.uuid4().hex)

    def adopt(self, store: Store, name: str, key: Any) -> None:
        """Take a table as already sent, by the client that sent the job under way."""
        self._names[store], self._sent[store] = name, [_Borrowed(key)]

    def table(self, store: Store) -> Any:
        """Return the future of a table, which is sent if no worker has it."""
        if store not in self._sent or self._sent[store][0].status in _GONE:
            self._sent[store] = self.broadcast(_Resident(self.name(store), store), "table")
        return self._sent[store][0]

    def scatter(self, value: Any, title: str) -> Any:
        """Send a value to one worker, and return its future."""
        for _ in range(_ATTEMPTS):
            key = f"ensemblekit-{title}-{uuid.uuid4().hex}"
            with contextlib.suppress(OSError, KeyError):  # the worker left while it was being sent to
                return self.client.scatter({key: value})[key]
            self._threads()
        raise EnsembleKitError(f"The {title} could not be sent to a worker, in {_ATTEMPTS} attempts.")

    def broadcast(self, value: Any, title: str) -> list[Any]:
        """Return a value's future, then those of the tasks by which each worker fetches and keeps it.

        Dask's own broadcast never returns if a worker dies during it, and its copies are freed when idle.
        """
        future = self.scatter(value, title)
        if self._share is not None:  # the other workers are busy, and fetch it if they take a job
            return [future]
        loosely = {"pure": False, "allow_other_workers": True}
        keepers = [self.client.submit(_keep, future, workers=[at], **loosely) for at in self._threads()]
        deadline = time.monotonic() + _HEAD_START
        while not all(each.done() for each in keepers) and time.monotonic() < deadline:
            time.sleep(0.002)
        return [future, *keepers]

    def release(self) -> None:
        """Free the workers' tables, even if a traceback still holds them here."""
        for futures in list(self._sent.values()):
            for future in futures:
                future.release()

    def _threads(self) -> dict[str, int]:
        if self.client.status != "running":
            raise EnsembleKitError("The Dask client is closed, or has lost its scheduler.")
        if not (threads := self.client.nthreads()):
            try:
                self.client.wait_for_workers(1, PATIENCE)
            except TimeoutError:
                raise EnsembleKitError(f"The cluster has had no workers for {PATIENCE} seconds.") from None
        return dict(threads or self.client.nthreads())


_GONE = ("cancelled", "lost", "error")


class _Borrowed(distributed.client.TaskRef):  # type: ignore[misc]
    """Stands for a future that another client holds."""

    status = "finished"


@attrs.define(eq=False)
class _Flight:
    item: Packed
    held: list[Any]
    future: Any = None


class _Call:
    """One function, sent once, on its way over many items."""

    def __init__(self, workers: Workers, function: Callable[..., Any], share: float) -> None:
        self.workers, self.share, self.sent = workers, share, list[Any]()
        self.function = pack(function, name_store=workers.name)
        self.known = named("function", self.function.contents)

    def start(self, item: Any, held: list[Any]) -> _Flight:
        flight = _Flight(pack(item, self.known, self.workers.name), held)
        self._submit(flight)
        return flight

    def finish(self, flight: _Flight) -> Any:
        """Return a job's result. Dask reruns a lost job, but data that no worker has must be sent again."""
        for _ in range(_ATTEMPTS):
            data = None
            with contextlib.suppress(CancelledError):
                data = result_of(flight.future)
            if data is not None:
                known = self.known | named("item", flight.item.contents) | belongings(self._stores(flight))
                (result, error), _ = unpack(data, known)
                if error is not None:
                    raise error
                return result
            self._submit(flight)
        raise CancelledError(f"a job was lost {_ATTEMPTS} times.")

    def _stores(self, flight: _Flight) -> dict[str, Store]:
        return self.function.stores | flight.item.stores

    def _submit(self, flight: _Flight) -> None:
        workers = self.workers
        wanted = workers.check(self.function.modules | flight.item.modules)
        tables = {name: workers.table(store) for name, store in self._stores(flight).items()}
        if not self.sent or self.sent[0].status in _GONE:
            self.sent = workers.broadcast(self.function.data, "function")
        order = _Order(wanted, {name: each.key for name, each in tables.items()}, self.share)
        item: Any = flight.item.data
        if len(item) > 2**16:  # or the scheduler would hold it for as long as the job
            item = workers.scatter(item, "item")
        key = f"ensemblekit-job-{uuid.uuid4().hex}"
        arguments = order, self.sent[0], item, [*tables.values()], *flight.held
        flight.future = workers.client.submit(_work, *arguments, key=key)


def _work(order: _Order, function: bytes, item: bytes, tables: list[_Resident], *held: Any) -> bytes | None:
    """Run one job, on a worker. An error goes back as a result, or Dask would print it too."""
    worker = distributed.get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    known = belongings({each.name: each.store for each in tables})
    try:
        versions.require_here(order.versions)
        run, contents = unpack(function, known)
        known |= named("function", contents)
        argument, contents = unpack(item, known)
        known |= named("item", contents)
        with (
            thread_budget(max(1, min(int(order.share), worker.state.nthreads))),
            cancel_when(lambda: task.state == "cancelled"),
            use_executor(_Onward(order, tables) if order.share > worker.state.nthreads else parallel_map),
            attributing_errors(),
        ):
            return pack((run(argument, *held), None), known).data
    except Cancelled:
        return None
    except Exception as error:
        error.add_note(f"On the worker {worker.address}:\n{traceback.format_exc()}")
        return pack((None, error), known).data


class _Onward:
    """Passes a job's own jobs, such as a stack's folds, back to a cluster that has threads to spare."""

    def __init__(self, order: _Order, tables: list[_Resident]) -> None:
        self.order, self.tables = order, tables
        self.workers: Workers | None = None
        self.thread = threading.get_ident()

    def __call__(self, function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
        # Only Dask's own thread can give up its place while it waits.
        if self.thread != threading.get_ident():
            yield from parallel_map(function, items)
            return
        with distributed.worker_client() as client:
            if self.workers is None:
                self.workers = Workers(client, self.order.share)
                for each in self.tables:
                    self.workers.adopt(each.store, each.name, self.order.keys[each.name])
            yield from self.workers(function, items)
