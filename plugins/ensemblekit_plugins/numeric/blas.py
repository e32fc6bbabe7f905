"""BLAS held to one thread, since how it shares out a sum changes the last bits of the result."""

import os
import sys
import threading
from typing import Any

import numpy as np

from ensemblekit import Array


class _OneThread:
    """A context that any threads may enter, to any depth. The last to leave restores what the first found."""

    def __init__(self) -> None:
        self._libraries: list[Any] = []
        self._modules = 0
        self._found: dict[str, tuple[Any, int]] = {}
        self.reset()

    def reset(self) -> None:
        self._lock, self._inside = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if self._modules != len(sys.modules):  # an import may have brought another BLAS
                from threadpoolctl import ThreadpoolController

                self._libraries = ThreadpoolController().select(user_api="blas").lib_controllers
                self._modules = len(sys.modules)
            for library in self._libraries:
                if (threads := library.get_num_threads()) != 1:
                    self._found.setdefault(library.filepath, (library, threads))
                    _set_threads(library, 1)
            self._inside += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._inside -= 1
            while not self._inside and self._found:
                library, threads = self._found.popitem()[1]
                _set_threads(library, threads)


def _set_threads(library: Any, threads: int) -> None:
    # Newer threadpoolctl ignores every thread but the first that asked, and here any thread may be the last.
    release = getattr(library, "clear_controlling_thread", lambda force: None)
    release(force=True)
    library.set_num_threads(threads)
    release(force=True)


one_thread = _OneThread()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=one_thread.reset)


def row_products(rows: Array, matrix: Array) -> Array:
    """Return `rows @ matrix` a row at a time, or a row's last bits would depend on its batch."""
    with one_thread:
        products: Array = (np.ascontiguousarray(rows)[:, None, :] @ np.ascontiguousarray(matrix))[:, 0]
    return products
