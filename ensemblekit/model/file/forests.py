"""Verify a booster's many small trees as one, since NumPy's cost is by the call and not by the node."""

from collections.abc import Sequence

import numpy as np

from ensemblekit.trees import NUMERIC, Trees

_MOST_NODES = 2**18  # past this, joining them costs more than it saves


def verify_all(forest: Sequence[Trees]) -> None:
    """Raise ValueError if any of these would fail its own `verify`."""
    forest[0].verify()
    if len(forest) > 1 and _can_join(forest):
        joined = Trees.weighted_sum(forest, 1.0)
        assert joined is not None
        joined.verify()
        if _keep_to_their_own_sets(forest, joined):
            return
    for trees in forest[1:]:
        trees.verify()


def _can_join(forest: Sequence[Trees]) -> bool:
    """Say whether all are laid out as the first is, so that joining them hides no fault."""
    layout, features = _layout(forest[0]), forest[0].features
    return sum(each.nodes.size for each in forest) <= _MOST_NODES and all(
        _layout(each) == layout
        and each.features is features
        and len(each.values) == len(each.statistics) == len(each.nodes) == each.roots[-1]
        and each.roots[0] == 0
        for each in forest
    )


def _layout(trees: Trees) -> list[object]:
    by_node = (trees.nodes, trees.values, trees.statistics, trees.category_sets)
    by_tree = (trees.roots, trees.first_output, trees.base)
    return [(each.dtype, each.ndim, each.shape[1:]) for each in by_node] + [
        (each.dtype, each.shape) for each in by_tree
    ]


def _keep_to_their_own_sets(forest: Sequence[Trees], joined: Trees) -> bool:
    """Joined, a tree could reach into its neighbour's sets of categories."""
    starts = np.concatenate([each.nodes["categories"] for each in forest]).astype(np.int64)
    room = np.repeat([len(each.category_sets) for each in forest], [len(each.nodes) for each in forest])
    (splits,) = (starts != NUMERIC).nonzero()
    if (starts[splits] < 0).any():
        return False
    return bool(
        (starts[splits] + joined.category_sets[joined.nodes["categories"][splits]] < room[splits]).all()
    )
