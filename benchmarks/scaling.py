"""How a fit grows with its size, and how much of it stays on one thread."""

import ctypes
import threading
from functools import partial
from types import SimpleNamespace
from unittest.mock import patch

import boosters
import measure
import numpy as np
import tables
from numba import njit

import ensemblekit as ek
from ensemblekit import threads as pool

_sleep = ctypes.CDLL(None).usleep
_sleep.argtypes, _sleep.restype = [ctypes.c_uint], ctypes.c_int


@njit(nogil=True)
def _sample(board, state, counts):
    """Look at the caller's board every so often. `state` says whether to stop, and if a map is on."""
    while not state[0]:
        counts[1 if board[0, pool.PORTIONS] or state[1] else 0] += 1
        _sleep(200)


def lone_share(split, threads=8):
    """Return the share of a fit's work that is not offered to other threads: the median of seven fits.

    The fit believes that it has helpers, but none comes. So it does every share itself, while the other
    core watches.
    """
    state, counts = np.array([1, 0]), np.zeros(2, np.int64)
    absent = SimpleNamespace(
        board=np.zeros((threads, pool.BOARD_WIDTH), np.int64),
        seated=set(range(threads)),
        dismiss=lambda: None,
    )
    _sample(absent.board, state, counts)

    def watched_map(function, items):
        state[1] = len(items) > 1
        yield from map(function, items)
        state[1] = 0

    state[0], shares = 0, []
    sampler = threading.Thread(target=_sample, args=(absent.board, state, counts))
    with patch.object(ek, "parallel_map", watched_map), patch.object(pool._process, "team", absent):
        sampler.start()
        try:
            for _ in range(7):
                before = counts.copy()
                boosters.ours(split, threads)
                shares.append((counts - before)[0] / (counts - before).sum())
        finally:
            state[0] = 1
    sampler.join()
    return np.median(shares)


def run(threads, short):
    measure.print_header(
        "Table", "Share on one thread", f"Speed-up on {threads} threads, measured", "On 8, estimated at most"
    )
    for name in ("dense-100000x28-2", "dense-30000x300-2"):
        split = tables.load(name)
        times, _ = measure.best_times({count: partial(boosters.ours, split, count) for count in (1, threads)})
        alone = lone_share(split)
        measure.print_row(
            name, f"{alone:.1%}", f"{times[1] / times[threads]:.2f}", f"{1 / (alone + (1 - alone) / 8):.1f}"
        )
    if short:
        return

    measure.print_header("Tenfold", "From", "Time grows", "Memory grows")
    growth = [
        ("rows", "dense-50000x20-2", "dense-500000x20-2"),
        ("columns", "dense-50000x20-2", "dense-50000x200-2"),
    ]
    growth += [
        ("classes", "dense-20000x20-3", "dense-20000x20-30"),
        ("rounds", "dense-50000x20-2", "dense-50000x20-2"),
    ]
    for what, small, large in growth:
        before = measure.in_new_process(__file__, small, threads, 100)
        after = measure.in_new_process(__file__, large, threads, 1000 if what == "rounds" else 100)
        measure.print_row(what, small, *(f"{b / a:.1f}" for a, b in zip(before, after, strict=True)))


if __name__ == "__main__":
    import json
    import sys

    table, count = tables.load(sys.argv[1]), int(sys.argv[2])
    boosters.ours(tables.load(f"dense-20000x5-{table.classes}"), count)
    boosters.ROUNDS = int(sys.argv[3])
    fit = partial(boosters.ours, table, count)
    memory, _ = measure.added_memory(fit)
    print(json.dumps([measure.best_times({"fit": fit}, seconds=1)[0]["fit"], memory]))
