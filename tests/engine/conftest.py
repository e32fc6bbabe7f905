import numpy as np
import pytest

import ensemblekit as ek


@pytest.fixture
def mixed_table():
    """Makes a table with every kind of column, and a score that depends on them all."""

    def make(rows, seed=0, levels=40, categories=4, dtype=np.float64):
        random = np.random.default_rng(seed)
        numbers = random.integers(levels, size=(rows, 3)) / levels
        codes, hot = random.integers(categories, size=rows), random.integers(6, size=rows)
        X = np.column_stack([numbers, codes, hot[:, None] == np.arange(6)]).astype(dtype)
        score = np.sin(6 * X[:, 0]) + X[:, 1] * X[:, 2] + codes % 2 + hot / 4 + random.normal(0, 0.3, rows)
        X[random.random(rows) < 0.2, 1] = np.nan
        X[random.random(rows) < 0.1, 3] = np.nan
        names = tuple(f"c{k}" for k in range(categories))
        features = [ek.Feature(f"x{j}", names if j == 3 else None) for j in range(X.shape[1])]
        return ek.Table.of(X, features), score

    return make


@pytest.fixture
def target_of():
    """Makes each kind of target from a score."""

    def make(kind, score):
        if kind == "numbers":
            return ek.Numbers(score)
        if kind in ("two", "many"):
            count = 2 if kind == "two" else 4
            codes = np.searchsorted(np.quantile(score, np.arange(1, count) / count), score)
            return ek.Classes(codes.astype(np.int32), tuple("abcd"[:count]))
        hessian = 0.5 + np.arange(len(score)) % 3
        gradients = [score] if kind == "gradients" else [score, np.cos(3 * score), -(score**2)]
        return ek.Gradients(np.stack([np.column_stack([each, hessian]) for each in gradients]))

    return make
