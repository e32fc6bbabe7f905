"""One thread budget, spent on members when there are many and inside a kernel when there are not.

A budget is a count of permits. Work never waits for one: the caller does all that nobody helps with, so
nested ensembles can neither deadlock nor oversubscribe. Helpers come from one pool of daemon threads. It is
not a ThreadPoolExecutor, whose pure-Python locks Ctrl-C can leave held.
"""

import math
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from functools import partial
from operator import length_hint
from pathlib import Path
from queue import SimpleQueue
from typing import Any, TypeVar

import numpy as np

from ensemblekit.base.arrays import Array
from ensemblekit.base.errors import SpecError

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_THREADS = 1024
_OMP_THREADS = os.environ.get("OMP_NUM_THREADS", "")  # read once, as OpenMP does: Dask changes it later
# A team's board has a row per seat, each on cache lines of its own. It starts with the seat's state.
BOARD_WIDTH = 16
ROUTINE, ARGUMENTS, PORTIONS, DISMISSED = 1, 2, 3, 12


class Cancelled(BaseException):
    """Unwinds a job whose result nobody wants any more."""


class _Budget:
    def __init__(self, count: int) -> None:
        self.count, self.free = count, count - 1
        self.lock = threading.Lock()

    def recruit(self, work: Callable[[], None], leave: Callable[[], None] = lambda: None) -> bool:
        """Start `work` on a pool thread if a permit is free."""
        with self.lock:
            if self.free <= 0:
                return False
            self.free -= 1

        def help_out() -> None:
            try:
                work()
            finally:
                with self.lock:
                    self.free += 1
                leave()

        _process.start(help_out)
        return True


class _Team(threading.local):
    """The calling thread's helpers, which wait inside a kernel, without the GIL, for portions of its work."""

    def __init__(self) -> None:
        self.board = np.zeros((1, BOARD_WIDTH), np.int64)
        self.seated: set[int] = set()

    def dismiss(self) -> None:
        if self.seated:
            self.board[0, DISMISSED] = 1
            patience = time.monotonic() + 0.01  # a helper that never starts must not hold us up
            while self.seated and time.monotonic() < patience:
                time.sleep(0)
            self.board, self.seated = np.zeros_like(self.board), set()


class _Process:
    """What a forked child must start afresh, since it inherits none of the threads."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.idle: list[SimpleQueue[Callable[[], None]]] = []
        self.team = _Team()
        self.budget: _Budget | None = None

    def start(self, work: Callable[[], None]) -> None:
        try:
            inbox = self.idle.pop()
        except IndexError:
            inbox = SimpleQueue()
            threading.Thread(target=self._serve, args=(inbox,), name="ensemblekit", daemon=True).start()
        inbox.put(work)

    def _serve(self, inbox: SimpleQueue[Callable[[], None]]) -> None:
        while True:
            inbox.get()()
            self.idle.append(inbox)


_process = _Process()
_chosen: ContextVar[_Budget | None] = ContextVar("budget", default=None)
_abandoned: ContextVar[tuple[Callable[[], bool], ...]] = ContextVar("abandoned", default=())
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_process.reset)


def default_threads() -> int:
    """Return the cores that CPU affinity, a container's quota and OMP_NUM_THREADS all allow."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    with suppress(ValueError):
        limits.append(int(_OMP_THREADS.partition(",")[0]))
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):  # no such cgroup, or a quota of "max"
            quota, period = " ".join(Path("/sys/fs/cgroup", name).read_text() for name in files).split()
            limits.append(math.ceil(int(quota) / int(period)))
    return min(limit for limit in limits if limit > 0)


def _budget() -> _Budget:
    if chosen := _chosen.get():
        return chosen
    if _process.budget is None:
        _process.budget = _Budget(default_threads())
    return _process.budget


@contextmanager
def thread_budget(threads: int | None) -> Iterator[None]:
    """Use at most this many threads for everything inside the block. None changes nothing."""
    if threads is None:
        yield
        return
    if not isinstance(threads, int | np.integer) or not 1 <= threads <= MAX_THREADS:
        raise SpecError(f"`threads` must be a whole number from 1 to {MAX_THREADS}, not {threads!r}.")
    _process.team.dismiss()
    token = _chosen.set(_Budget(int(threads)))
    try:
        yield
    finally:
        _chosen.reset(token)
        _process.team.dismiss()


def seat_helpers(portions: int, serve: Callable[[Array, int], None]) -> tuple[Array, int]:
    """Start `serve(board, seat)` on free threads. Return the board, and at most `portions` seats."""
    budget, own = _budget(), _process.team
    if len(own.board) < budget.count:
        own.dismiss()
        own.board = np.zeros((budget.count, BOARD_WIDTH), np.int64)
    for seat in range(1, min(portions, budget.count)):
        if seat not in own.seated:
            work, leave = partial(serve, own.board, seat), partial(own.seated.discard, seat)
            own.seated.add(seat)
            if not budget.recruit(work, leave):
                leave()
                return own.board, seat
    return own.board, min(portions, budget.count)


@contextmanager
def cancel_when(test: Callable[[], bool]) -> Iterator[None]:
    """Cancel the fits inside the block, at the end of a round, once `test()` is true."""
    token = _abandoned.set((*_abandoned.get(), test))
    try:
        yield
    finally:
        _abandoned.reset(token)


def raise_if_cancelled() -> None:
    """Call between rounds, so that helpers stop soon after an error, an early stop or Ctrl-C."""
    if any(test() for test in _abandoned.get()):
        raise Cancelled


class _Map:
    """The items of one `parallel_map`, which any thread may take."""

    def __init__(self, function: Callable[[Any], Any], items: Sequence[Any], budget: _Budget) -> None:
        self.function, self.items, self.budget = function, items, budget
        self.unclaimed = iter(range(len(items)))
        self.finished: SimpleQueue[tuple[int, Any, BaseException | None]] = SimpleQueue()
        self.abandoned, self.on_loan = threading.Event(), False
        self.scope = copy_context()
        self.scope.run(_abandoned.set, (*_abandoned.get(), self.abandoned.is_set))

    @property
    def waiting(self) -> int:
        return length_hint(self.unclaimed)

    def take_one(self) -> None:
        if (index := next(self.unclaimed, None)) is None:
            return
        if self.waiting:
            _process.team.dismiss()  # whole items use threads better than portions of a kernel do
            self.budget.recruit(self.take_all)
        outcome: tuple[int, Any, BaseException | None]
        try:
            outcome = index, self.scope.copy().run(self.function, self.items[index]), None
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            self.unclaimed = iter(())
            outcome = index, None, error
        with self.budget.lock:
            self._end_loan()  # before this thread gives up its own permit, or a third could take it
            self.finished.put(outcome)

    def take_all(self) -> None:
        while self.waiting:
            self.take_one()
        _process.team.dismiss()

    def next_finished(self) -> tuple[int, Any, BaseException | None]:
        while self.waiting and self.finished.empty():
            self.take_one()
        try:
            with self.budget.lock:
                self.on_loan = (
                    self.finished.empty()
                )  # while this thread only waits, another may have its core
                self.budget.free += self.on_loan
            return self.finished.get()
        finally:
            with self.budget.lock:
                self._end_loan()

    def _end_loan(self) -> None:
        self.budget.free -= self.on_loan
        self.on_loan = False


def parallel_map(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """Yield `function(item)` for each item in order, computed on as many threads as are free."""
    budget = _budget()
    if len(items) < 2 or budget.count == 1:
        yield from map(function, items)
        return
    shared, outcomes = _Map(function, items, budget), {}
    try:
        for wanted in range(len(items)):
            while wanted not in outcomes:
                index, result, error = shared.next_finished()
                outcomes[index] = result, error
            result, error = outcomes.pop(wanted)
            if error is not None:
                raise error
            yield result
    finally:
        shared.unclaimed = iter(())
        shared.abandoned.set()
