"""The tree format as a `TreeEnsemble` node."""

import numpy as np

from ensemblekit.base.arrays import Array, Floats, Ints, Mask
from ensemblekit.exporting.onnx.graph import ML, Value
from ensemblekit.trees import LEAF, NUMERIC, Trees

_AT_MOST, _MEMBER = 0, 6  # ONNX's BRANCH_LEQ and BRANCH_MEMBER


def add_trees(features: Value, trees: Trees) -> Value:
    """Return `trees.predict`. An ONNX leaf holds one number, so a tree is repeated for each output."""
    left, levels = np.arange(len(trees.nodes)) + trees.nodes["left"], _levels(trees)
    tree_of = np.repeat(np.arange(trees.count), np.diff(trees.roots))
    roots, base = trees.roots[:-1], trees.base.copy()
    copies: list[dict[str, Array]] = []
    splits_before = leaves_before = 0
    for column in range(trees.values.shape[1]):
        values, is_split = _pruned(trees.values[:, column], left, levels)
        np.add.at(base, trees.first_output + column, np.where(is_split[roots], 0, values[roots]))
        splits = np.flatnonzero(is_split)
        children = np.stack([left[splits], left[splits] + 1], axis=1)
        leaves = children[~is_split[children]]
        number = np.zeros(len(values), np.int64)
        number[splits] = splits_before + np.arange(len(splits))
        number[leaves] = leaves_before + np.arange(len(leaves))
        splits_before, leaves_before = splits_before + len(splits), leaves_before + len(leaves)
        copies.append(
            {
                "splits": splits,
                "children": number[children],
                "is_leaf": ~is_split[children],
                "roots": number[roots[is_split[roots]]],
                "weights": values[leaves],
                "targets": trees.first_output[tree_of[leaves]] + column,
            }
        )
    if not splits_before:
        rows = features.apply("Shape", end=1)
        return features.graph.apply("Expand", base[None], rows.apply("Concat", np.ones(1, np.int64), axis=0))
    joined = {key: np.concatenate([each[key] for each in copies]) for key in copies[0]}
    return _node(features, trees, **joined) + base


def _node(
    features: Value,
    trees: Trees,
    splits: Ints,
    children: Ints,
    is_leaf: Mask,
    roots: Ints,
    weights: Floats,
    targets: Ints,
) -> Value:
    # Some releases of ONNX Runtime take a root for a leaf if its two children have the same number, though
    # one counts among the leaves and the other among the splits. Unused leaves move the numbers apart.
    while (children[roots, 0] == children[roots, 1]).any():
        children, weights, targets = children + is_leaf, np.append(0.0, weights), np.append(0, targets)
    nodes = trees.nodes[splits]
    by_set = nodes["categories"] != NUMERIC
    sets = [np.append(trees.left_categories(node), np.nan) for node in splits[by_set]]
    return features.apply(
        "TreeEnsemble",
        domain=ML,
        n_targets=len(trees.base),
        tree_roots=roots.tolist(),
        nodes_featureids=nodes["feature"].tolist(),
        nodes_modes=np.where(by_set, _MEMBER, _AT_MOST).astype(np.uint8),
        nodes_splits=np.where(by_set, 0.0, nodes["threshold"]),
        nodes_missing_value_tracks_true=np.where(by_set, 0, nodes["gaps_left"]).tolist(),
        nodes_truenodeids=children[:, 0].tolist(),
        nodes_falsenodeids=children[:, 1].tolist(),
        nodes_trueleafs=is_leaf[:, 0].astype(int).tolist(),
        nodes_falseleafs=is_leaf[:, 1].astype(int).tolist(),
        leaf_targetids=targets.tolist(),
        leaf_weights=weights,
        membership_values=np.concatenate(sets) if sets else None,
    )


def _levels(trees: Trees) -> list[Ints]:
    """Return the splits at each depth."""
    levels, level = [], trees.roots[:-1]
    while len(level := level[trees.nodes["feature"][level] != LEAF]):
        levels.append(level)
        left = level + trees.nodes["left"][level]
        level = np.concatenate([left, left + 1])
    return levels


def _pruned(values: Floats, left: Ints, levels: list[Ints]) -> tuple[Floats, Mask]:
    """Make a leaf of each split whose leaves all agree, as most in a forest do about any one class."""
    values, is_split = values.copy(), np.zeros(len(values), bool)
    for level in reversed(levels):
        first = left[level]
        is_split[level] = is_split[first] | is_split[first + 1] | (values[first] != values[first + 1])
        values[level] = values[first]
    return values, is_split
