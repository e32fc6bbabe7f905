"""Plain NumPy twins of the tree kernels: slow, short, and evidently right."""

import itertools

import numpy as np

from ensemblekit.trees import LEAF, NUMERIC


def goes_left(trees, node, column):
    split = trees.nodes[node]
    if split["categories"] != NUMERIC:
        return np.isin(column, trees.left_categories(node))
    return np.where(np.isnan(column), bool(split["gaps_left"]), column <= split["threshold"])


def rows_by_node(trees, X, tree=0):
    """Return, for each node of one tree, which rows reach it."""
    reach = {int(trees.roots[tree]): np.ones(len(X), bool)}
    for node in range(trees.roots[tree], trees.roots[tree + 1]):
        if (feature := trees.nodes["feature"][node]) != LEAF:
            left, child = goes_left(trees, node, X[:, feature]), node + int(trees.nodes["left"][node])
            reach[child], reach[child + 1] = reach[node] & left, reach[node] & ~left
    return reach


def predict(trees, X):
    out = np.tile(trees.base, (len(X), 1))
    for tree, first in enumerate(trees.first_output):
        for node, rows in rows_by_node(trees, X, tree).items():
            if trees.nodes["feature"][node] == LEAF:
                out[rows, first : first + trees.values.shape[1]] += trees.values[node]
    return out


def candidate_splits(column, categorical):
    """Yield every way to divide rows on one column, as a mask of those that go left."""
    gaps, distinct = np.isnan(column), np.unique(column[~np.isnan(column)])
    if categorical:
        for size in range(1, len(distinct) + 1):
            yield from (np.isin(column, subset) for subset in itertools.combinations(distinct, size))
    else:
        for value in distinct:
            yield column <= value
            yield (column <= value) | gaps


def impurity(criterion, values, weights, l2=0.0):
    """`values` is (rows, outputs): numbers, Newton steps or the classes' indicators."""
    totals, weight = weights @ values, weights.sum()
    if criterion == "entropy":
        return -sum(total * np.log(total / weight) for total in totals if total > 0)
    if criterion == "error":
        return weight - totals.max()
    return -(totals**2).sum() / (weight + l2)


def gain(criterion, values, weights, left, l2=0.0):
    sides = [impurity(criterion, values[side], weights[side], l2) for side in (left, ~left)]
    return impurity(criterion, values, weights, l2) - sum(sides)


def best_gain(criterion, X, categorical, values, weights, min_leaf=1, l2=0.0):
    splits = (left for j in range(X.shape[1]) for left in candidate_splits(X[:, j], categorical[j]))
    allowed = (left for left in splits if min(left.sum(), (~left).sum()) >= min_leaf)
    return max((gain(criterion, values, weights, left, l2) for left in allowed), default=-np.inf)
