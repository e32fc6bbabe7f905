"""Scratch space for kernels, which cannot allocate."""

import math
from collections.abc import Callable

import numpy as np

from ensemblekit.base.arrays import Array

_LINE = 64  # bytes


def aligned(*least: int, dtype: type = np.int64, make: Callable[..., Array] = np.empty) -> Array:
    """Return an array of at least this shape whose rows each start a cache line, so no threads share one."""
    size = np.dtype(dtype).itemsize
    shape = *least[:-1], -(-least[-1] * size // _LINE) * _LINE // size
    spare = make(math.prod(shape) + _LINE // size, dtype)
    start = -spare.ctypes.data % _LINE // size
    return spare[start : start + math.prod(shape)].reshape(shape)
