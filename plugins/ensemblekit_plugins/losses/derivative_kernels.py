"""Gradients, Hessians and the loss itself in one pass, for the two losses that most fits use.

Rows go in chunks of a fixed size, each with its own total, so the result does not depend on the threads.
"""

import math
from typing import Any

import numpy as np

from ensemblekit import is_unweighted
from ensemblekit.kernels import inline, kernel, multiply_add, parallel, pointer, portion_of, reduction

CHUNK = 512
_ROUNDER = 1.5 * 2**52


@inline
def _exp_of_negative(x: float) -> Any:
    """exp(x) for x <= 0, to about 1e-14. Unlike the C library's, it vectorises."""
    x = max(x, -700.0)
    shifted = multiply_add(x, 1.4426950408889634, _ROUNDER)  # its low bits hold the nearest power of two
    r = multiply_add(_ROUNDER - shifted, 0.6931471805599453, x)
    series = 1 / 39916800
    for coefficient in (
        1 / 3628800,
        1 / 362880,
        1 / 40320,
        1 / 5040,
        1 / 720,
        1 / 120,
        1 / 24,
        1 / 6,
        0.5,
        1.0,
        1.0,
    ):
        series = multiply_add(series, r, coefficient)
    return series * np.int64((np.float64(shifted).view(np.int64) + 1023) << 52).view(np.float64)


@inline
def _log_of_one_plus(x: float) -> float:
    """log(1 + x) for x from 0 to 1, to about 1e-11, by the series of artanh."""
    z = x / (2 + x)
    series = 1 / 19
    for coefficient in (1 / 17, 1 / 15, 1 / 13, 1 / 11, 1 / 9, 1 / 7, 1 / 5, 1 / 3, 1.0):
        series = multiply_add(series, z * z, coefficient)
    return 2 * z * series


@reduction
def _logistic_chunk(y: Any, scores: Any, weights: Any, pairs: Any, count: int) -> float:
    total = 0.0
    for i in range(count):
        sign = 2.0 * y[i] - 1
        margin = sign * scores[i]
        odds = _exp_of_negative(-abs(margin))
        larger = 1 / (1 + odds)
        pairs[2 * i] = -sign * weights[i] * larger * (odds if margin > 0 else 1.0)
        pairs[2 * i + 1] = weights[i] * larger * larger * odds
        total += weights[i] * (_log_of_one_plus(odds) + max(-margin, 0.0))
    return total


@reduction
def _softmax_chunk(
    y: Any, scores: Any, weights: Any, pairs: Any, count: int, classes: int, rows: int, work: Any
) -> float:
    top, mass = work, pointer(work, CHUNK)
    for i in range(count):
        top[i], mass[i] = scores[i], 0.0
    for k in range(1, classes):
        for i in range(count):
            top[i] = max(top[i], scores[k * rows + i])
    for k in range(classes):
        odds = pointer(work, (2 + k) * CHUNK)
        for i in range(count):
            odds[i] = _exp_of_negative(scores[k * rows + i] - top[i])
            mass[i] += odds[i]
    total = 0.0
    for i in range(count):
        total += weights[i] * (math.log(mass[i]) + (top[i] - scores[y[i] * rows + i]))
        mass[i] = 1 / mass[i]
    for k in range(classes):
        odds, out = pointer(work, (2 + k) * CHUNK), pointer(pairs, 2 * k * rows)
        for i in range(count):
            p = odds[i] * mass[i]
            out[2 * i] = weights[i] * (p - (y[i] == k))
            out[2 * i + 1] = weights[i] * p * max(1 - p, 1e-16)
    return total


@reduction
def _squared_chunk(y: Any, scores: Any, weights: Any, pairs: Any, count: int) -> float:
    total = 0.0
    for i in range(count):
        error = scores[i] - y[i]
        pairs[2 * i], pairs[2 * i + 1] = weights[i] * error, weights[i]
        total += 0.5 * weights[i] * error * error
    return total


@inline
def _chunk(chunk: int, y: Any, scores: Any, weights: Any, pairs: Any) -> Any:
    """Point at one chunk. Unweighted rows all share one chunk of ones."""
    first = chunk * CHUNK
    own_weights = pointer(weights, first if len(weights) == len(y) else 0)
    return (
        pointer(y, first),
        pointer(scores, first),
        own_weights,
        pointer(pairs, 2 * first),
        min(CHUNK, len(y) - first),
    )


@parallel
def logistic(portion: int, portions: int, y: Any, scores: Any, weights: Any, pairs: Any, totals: Any) -> None:
    for chunk in range(*portion_of(len(totals), portion, portions)):
        totals[chunk] = _logistic_chunk(*_chunk(chunk, y, scores, weights, pairs))


@parallel
def softmax(
    portion: int, portions: int, y: Any, scores: Any, weights: Any, pairs: Any, totals: Any, work: Any
) -> None:
    for chunk in range(*portion_of(len(totals), portion, portions)):
        own = (len(scores), len(y), pointer(work[portion], 0))
        totals[chunk] = _softmax_chunk(*(_chunk(chunk, y, scores, weights, pairs) + own))


@parallel
def squared(portion: int, portions: int, y: Any, scores: Any, weights: Any, pairs: Any, totals: Any) -> None:
    for chunk in range(*portion_of(len(totals), portion, portions)):
        totals[chunk] = _squared_chunk(*_chunk(chunk, y, scores, weights, pairs))


@kernel
def write_probabilities(scores: Any, scale: float, out: Any) -> None:
    """Turn (rows, width) scores, which times `scale` are log-odds, into (rows, classes) probabilities."""
    rows, width = scores.shape
    given, made = pointer(scores, 0), pointer(out, 0)
    if width == 1:
        for i in range(rows):
            odds = _exp_of_negative(-abs(scale * given[i]))
            larger = 1 / (1 + odds)
            made[2 * i] = larger * (odds if given[i] > 0 else 1.0)
            made[2 * i + 1] = larger * (1.0 if given[i] > 0 else odds)
        return
    for i in range(0, rows * width, width):
        top = given[i]
        for k in range(i, i + width):
            top = max(top, given[k])
        for k in range(i, i + width):
            made[k] = scale * (given[k] - top)
    for k in range(rows * width):
        made[k] = _exp_of_negative(made[k])
    for i in range(0, rows * width, width):
        mass = 0.0
        for k in range(i, i + width):
            mass += made[k]
        for k in range(i, i + width):
            made[k] /= mass


_ONES = np.ones(CHUNK)


def run(compiled: Any, y: Any, scores: Any, weights: Any, pairs: Any) -> float:
    """Fill `pairs` with one of the kernels above, and return the mean loss."""
    weights = (
        None if weights is None or is_unweighted(weights) else np.require(weights, np.float64, ["C", "W"])
    )
    totals = np.empty(-(-len(y) // CHUNK))
    portions = min(len(totals), pairs.size >> 12, 64)
    work = (np.empty((max(portions, 1), (len(pairs) + 2) * CHUNK)),) if compiled is softmax else ()
    by_output = np.ascontiguousarray(scores.T).reshape(len(pairs), -1)
    compiled(portions, y, by_output, _ONES if weights is None else weights, pairs, totals, *work)
    return float(totals.sum() / (len(y) if weights is None else weights.sum()))
