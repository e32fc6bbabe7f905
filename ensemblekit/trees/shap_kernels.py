"""Exact SHAP values of trees, for a block of rows at a time.

For one leaf, let z be the share of the training weight that passes a player's splits on the way to it, and o
be 1 if the row passes them, or else 0. The Shapley weights are Beta integrals, so with f = z (1 - t) + o t,

    the player's value = leaf * integral over 0 < t < 1 of (o - z) / f * (the product of every player's f).

That is a polynomial, which Gauss-Legendre quadrature integrates exactly with half as many points as there
are players on the path. Products pass down the tree and sums pass up, and an edge is credited with the change
that it makes to (o - z) / f. All rows visit all nodes in one order, so the loops over rows have no branches.
"""

from typing import Any

from ensemblekit.kernels import helper, kernel, pointer
from ensemblekit.trees.walk_kernels import in_set


@kernel
def survey(nodes: Any, roots: Any, players: Any, edges: Any) -> None:
    """Describe the edge into each node, which is the same for every row. Parents precede their children."""
    for root in roots[:-1]:
        edges[root].z = edges[root].reach = 1.0
    for parent in range(len(nodes)):
        if nodes[parent].feature < 0:
            continue
        player, earlier = players[nodes[parent].feature], parent
        while edges[earlier].depth and edges[earlier].player != player:
            earlier = edges[earlier].parent
        for side in range(2):
            edge = edges[parent + nodes[parent].left + side]
            edge.parent, edge.player, edge.earlier = parent, player, earlier
            edge.depth = edges[parent].depth + 1
            edge.players = edges[parent].players + (edges[earlier].depth == 0)
            edge.z, edge.reach = edges[earlier].z * edge.share, edges[parent].reach * edge.share


@helper
def _route(nodes: Any, sets: Any, node: int, right: int, x: Any, before: Any, passes: Any, rows: int) -> None:
    """Set o after an edge, from o after the same player's edge before it."""
    split = nodes[node]
    if split.categories >= 0:
        for i in range(rows):
            passes[i] = before[i] * (in_set(sets, split.categories, x[i]) != (right == 1))
        return
    threshold, gaps_right, wanted = split.threshold, split.gaps_left == 0, right == 1
    for i in range(rows):
        passes[i] = before[i] * (((x[i] > threshold) | ((x[i] != x[i]) & gaps_right)) == wanted)


@helper
def _multiply(
    above: Any, below: Any, before: Any, passes: Any, t: float, z_before: float, share: float, rows: int
) -> None:
    """Swap, in the product, the player's f before the edge for its f after."""
    f_before, absent = z_before * (1 - t) + t, z_before * share * (1 - t)
    if_before, if_passes = absent / f_before - share, t / f_before
    for i in range(rows):
        below[i] = above[i] * (share + if_before * before[i] + if_passes * passes[i])


@helper
def _credit(
    below: Any, above: Any, out: Any, before: Any, passes: Any, factors: tuple[float, ...], rows: int
) -> None:
    """Credit an edge's player with the leaves below it, and add those to the parent's."""
    leaf, kept, if_before, if_passes = factors
    for i in range(rows):
        total = leaf * below[i]
        out[i] += total * (if_before * before[i] + if_passes * passes[i])
        above[i] = kept * above[i] + total


@helper
def _descend(trees: Any, space: Any, node: int, x: Any, points: Any) -> None:
    edge, rows = trees.edges[node], x.shape[1]
    earlier, parent = trees.edges[edge.earlier], trees.nodes[edge.parent]
    before, passes = pointer(space.passes[earlier.depth], 0), pointer(space.passes[edge.depth], 0)
    right = node - edge.parent - parent.left
    _route(trees.nodes, trees.sets, edge.parent, right, pointer(x[parent.feature], 0), before, passes, rows)
    for q in range(len(points)):
        above, below = (
            pointer(space.products[edge.depth - 1, q], 0),
            pointer(space.products[edge.depth, q], 0),
        )
        _multiply(above, below, before, passes, points[q, 0], earlier.z, edge.share, rows)


@helper
def _ascend(trees: Any, space: Any, node: int, out: Any, points: Any) -> None:
    edge, is_leaf = trees.edges[node], trees.nodes[node].feature < 0
    earlier, depth = trees.edges[edge.earlier], edge.depth
    before, passes = pointer(space.passes[earlier.depth], 0), pointer(space.passes[depth], 0)
    for k in range(trees.values.shape[1]):
        # Deep in a classifier's tree, most classes have nothing in any leaf.
        leaf = trees.values[node, k] if is_leaf else space.has_sum[depth, k]
        if leaf == 0:
            continue
        own, kept = pointer(out[k, edge.player], 0), space.has_sum[depth - 1, k]
        for q in range(len(points)):
            t, weight = points[q, 0], points[q, 1]
            if_before = -weight * (1 / (1 - t) + (1 - earlier.z) / (earlier.z * (1 - t) + t))
            if_passes = weight * (1 / (1 - t) + (1 - edge.z) / (edge.z * (1 - t) + t))
            below = pointer(space.products[depth, q], 0) if is_leaf else pointer(space.sums[depth, k, q], 0)
            above = pointer(space.sums[depth - 1, k, q], 0)
            _credit(below, above, own, before, passes, (leaf, kept, if_before, if_passes), out.shape[2])
        space.has_sum[depth - 1, k], space.has_sum[depth, k] = 1.0, 0.0


@kernel
def add_shap_values(trees: Any, space: Any, x: Any, out: Any) -> None:
    """Add to `out`, (outputs, players, rows), the values of the rows in `x`, (features, rows)."""
    nodes, edges = trees.nodes, trees.edges
    for tree in range(len(trees.first_output)):
        node = root = trees.roots[tree]
        own, count = out[trees.first_output[tree] :], trees.point_counts[tree]
        points = trees.points[count, :count]
        while True:
            if node != root:
                _descend(trees, space, node, x, points)
            if nodes[node].feature >= 0:
                node += nodes[node].left
                continue
            while node != root:
                _ascend(trees, space, node, own, points)
                parent = edges[node].parent
                if node == parent + nodes[parent].left:
                    node += 1
                    break
                node = parent
            if node == root:
                break
