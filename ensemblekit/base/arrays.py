"""The array types, named once, and the one function of arrays that the core and the plugins share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.float64]
Ints = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]


def softmax(scores: Array, furthest: float | None = None) -> Array:
    """Return (rows, classes) probabilities. No score counts as more than `furthest` behind its row's best."""
    if not isinstance(scores, np.ndarray):  # an `Expression`
        odds = np.exp(
            (scores - scores.max(axis=1, keepdims=True)).clip(None if furthest is None else -furthest)
        )
        return odds / odds.sum(axis=1, keepdims=True)
    by_class = np.ascontiguousarray(scores.T)  # NumPy reduces along a short axis slowly
    leads = by_class - by_class.max(axis=0)
    odds = np.exp(leads if furthest is None else np.maximum(leads, -furthest))
    totals = odds.cumsum()[-1] if len(scores) == 1 else odds.sum(axis=0)  # a lone row adds in the same order
    probabilities = np.empty_like(scores, odds.dtype)
    np.divide(odds, totals, out=probabilities.T)
    return probabilities
