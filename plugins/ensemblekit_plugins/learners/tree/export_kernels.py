"""Write grown trees in the public format, with values and thresholds in the user's own units."""

import numpy as np

from ensemblekit import Array
from ensemblekit.kernels import inline, kernel, parallel, pointer, portion_of
from ensemblekit.trees import LEAF, NUMERIC
from ensemblekit_plugins.learners.tree.arguments import (
    Bits,
    FloatPointer,
    Growth,
    IntPointer,
    Node,
    Rules,
    Sums,
)
from ensemblekit_plugins.learners.tree.binning_kernels import midpoint
from ensemblekit_plugins.learners.tree.gain_kernels import bounded_mean
from ensemblekit_plugins.learners.tree.layout_kernels import (
    GRADIENTS,
    SQUARED,
    TWO_CLASSES,
    Data,
    Grown,
    has_bit,
    weight_in,
)


@inline
def _write_values(
    rules: Rules, growth: Growth, node: Node, sums: Sums, root: Sums, values: FloatPointer
) -> None:
    l2, unit = rules.l2 * growth.weight_scale, growth.weight_scale / growth.value_scale
    weight = max(weight_in(rules, sums) + l2, 1.0)
    pull = l2 / max(weight_in(rules, root), 1)  # towards the root's mean
    for k in range(rules.outputs):
        if rules.target == GRADIENTS:
            values[k] = min(
                max(bounded_mean(node, float(sums[k]), weight) * unit, -rules.max_step), rules.max_step
            )
            continue
        value = sums[k] + pull * root[k]
        values[k] = bounded_mean(node, value, weight) * unit + rules.centre
        if rules.target == TWO_CLASSES:  # one less the other would round a small probability away
            is_free = values[0] == value / weight
            values[0], values[1] = (weight - value) / weight if is_free else 1 - values[0], values[0]


@inline
def _write_set(bits: Bits, bins: int, words: IntPointer) -> None:
    """Each category is one less than its bin."""
    for word in range((bins + 30) >> 5):
        top = has_bit(bits, 32 * word + 32) if 32 * word + 32 < bins else 0
        words[word] = (bits[word >> 1] >> (32 * (word & 1) + 1)) & 0x7FFFFFFF | top << 31


@kernel
def export_trees(
    all_rules: Array,
    data: Data,
    grown: Grown,
    nodes: Array,
    values: Array,
    statistics: Array,
    roots: Array,
    sets: Array,
) -> int:
    """Fill the arrays of an `ek.Trees`, and return the number of words used in `sets`."""
    rules, at, words_used = all_rules[0], 0, 0
    for tree in range(len(grown.growth)):
        growth, roots[tree] = grown.growth[tree], at
        gain_unit = 1 / growth.weight_scale
        if rules.criterion == SQUARED:
            gain_unit = (
                (1 + (rules.target == TWO_CLASSES))
                * growth.weight_scale
                / growth.value_scale
                / growth.value_scale
            )
        for index in range(growth.nodes):
            node, out, sums = grown.nodes[tree, index], nodes[at], pointer(grown.sums[tree, index], 0)
            _write_values(rules, growth, node, sums, pointer(grown.sums[tree], 0), pointer(values[at], 0))
            statistics[at, 0], statistics[at, 1] = weight_in(rules, sums) / growth.weight_scale, 0.0
            out.threshold, out.feature, out.left, out.categories, out.gaps_left = 0.0, LEAF, 0, NUMERIC, 0
            if node.left:
                column, statistics[at, 1] = data.columns[node.column], node.gain * gain_unit
                out.feature, out.left, out.gaps_left = (
                    data.position[node.column],
                    node.left - index,
                    node.gaps_left,
                )
                if column.categorical:
                    out.categories, sets[words_used] = words_used, (column.bins + 30) >> 5
                    _write_set(
                        pointer(grown.sets[tree, index], 0), column.bins, pointer(sets, words_used + 1)
                    )
                    words_used += 1 + sets[words_used]
                elif node.next:
                    out.threshold = midpoint(
                        data.highs[node.column, node.cut], data.lows[node.column, node.next]
                    )
                else:
                    out.threshold = np.inf
            at += 1
    roots[len(grown.growth)] = at
    return words_used


@parallel
def sum_by_leaf(portion: int, portions: int, pairs: Array, leaves: Array, totals: Array) -> None:
    """Add each output's gradients and Hessians up by leaf, into (outputs, nodes, 2).

    Four outputs go together, since with one each row would wait for the last in the same leaf.
    """
    leaf, (_, rows, _), nodes = pointer(leaves, 0), pairs.shape, totals.shape[1]
    start, end = portion_of(len(pairs), portion, portions)
    for first in range(start, end, 4):
        own, total = pointer(pairs, 2 * rows * first), pointer(totals, 2 * nodes * first)
        for k in range(rows):
            for output in range(min(4, end - first)):
                place, row = 2 * (output * nodes + leaf[k]), 2 * (output * rows + k)
                total[place], total[place + 1] = total[place] + own[row], total[place + 1] + own[row + 1]
