"""Find one column's best split of a node, given the cumulative sums of its bins."""

from typing import Any, NamedTuple

import numpy as np

from ensemblekit.kernels import helper, inline, pointer
from ensemblekit_plugins.learners.tree.arguments import (
    Bits,
    FloatPointer,
    Growth,
    Histogram,
    IntPointer,
    Node,
    Rules,
    Sums,
)
from ensemblekit_plugins.learners.tree.gain_kernels import best_gain
from ensemblekit_plugins.learners.tree.layout_kernels import (
    GAINS,
    GRADIENTS,
    KEYS,
    RANKED,
    SORTED,
    ZEROS,
    copy,
    fill,
    mix,
    rows_in,
    weight_in,
)

_CATEGORY_SMOOTHING = (
    10.0  # on gradients: weight added to each category when they are ordered, and to each side
)
_FEWEST = 10  # rows in a category: on gradients, or where a column has more than 32


class Search(NamedTuple):
    """One thread's search of one node. Every field is a word, so it is cheap to pass."""

    rules: Rules
    growth: Growth
    node: Node
    seed: int
    total: Sums
    best: Node  # a spare node that holds the best split so far
    best_sums: Sums
    best_set: Bits
    scratch: IntPointer
    length: int  # of a row of scratch


@inline
def row(search: Search, which: int) -> Any:
    return pointer(search.scratch, which * search.length)


@inline
def beats(gain: float, tie: int, best: Node) -> Any:
    return gain > best.gain or (gain == best.gain and tie > best.tie)


@inline
def _tie(search: Search, index: int) -> Any:
    """Rank columns of equal gain. Always taking the first would make the deep trees of an ensemble alike."""
    return mix(rows_in(search.rules, search.total), index) >> 33


@helper
def search_numbers(
    search: Search,
    index: int,
    direction: int,
    sums: Histogram,
    codes: IntPointer,
    count: int,
    lows: FloatPointer,
    highs: FloatPointer,
) -> None:
    """Try each threshold, with the missing values, listed first, on the right and then on the left."""
    rules, width, best, gains = search.rules, search.rules.width, search.best, row(search, GAINS)
    first, tried, has_missing = 0, count, sums[width - 1] != 0
    if rules.random and count > 1:
        first, tried = 1, 1
        if count > 2:
            fraction = mix(search.seed, index) * 2.0**-63
            drawn = highs[codes[1]] * (1 - fraction) + lows[codes[count - 1]] * fraction
            while first < count - 2 and lows[codes[first + 1]] <= drawn:
                first += 1
            if has_missing and mix(search.seed, ~index) % count == 0:
                first = count - 1
    growth, total, candidates = search.growth, search.total, pointer(sums, width * first)
    for gaps_left in range(1 + has_missing):
        without = row(search, ZEROS) if gaps_left else sums
        gain, cut = best_gain(
            rules,
            growth,
            search.node,
            total,
            candidates,
            without,
            tried,
            direction,
            growth.l2,
            gains,
            best.gain,
        )
        if gain < best.gain or not beats(gain, _tie(search, index), best):
            continue
        cut += first
        if cut == 0:  # the missing values alone: the last candidate with them on the right is the same split
            continue
        left, following = pointer(sums, width * cut), cut + 1
        while following < count and sums[width * following + width - 1] == left[width - 1]:
            following += 1
        for channel in range(width):
            search.best_sums[channel] = left[channel] - without[channel]
        best.gain, best.tie, best.column = gain, _tie(search, index), index
        best.cut, best.next = codes[cut], codes[following] if following < count else 0
        # Missing values that training never saw here follow the heavier side.
        best.gaps_left = gaps_left if has_missing else 2 * weight_in(rules, left) > weight_in(rules, total)


@inline
def _in_bin(sums: Histogram, width: int, k: int, channel: int) -> Any:
    return sums[width * k + channel] - sums[width * (k - 1) + channel]


@helper
def _most_telling_output(search: Search, sums: Histogram, count: int) -> int:
    """Return the output whose mean differs most among the categories."""
    rules, width, chosen, widest = search.rules, search.rules.width, 0, -1.0
    for channel in range(rules.outputs if width > 2 else 0):
        mean, spread = search.total[channel] / weight_in(rules, search.total), 0.0
        for k in range(1, count):
            weight = _in_bin(sums, width, k, width - 1) >> rules.count_bits
            spread += (_in_bin(sums, width, k, channel) - mean * weight) ** 2 / (weight + 1)
        if spread > widest:
            chosen, widest = channel, spread
    return chosen


@helper
def _sort(keys: IntPointer, ranked: IntPointer, count: int) -> None:
    """Shell's sort, on floats kept as their bits."""
    gap = 1
    while 3 * gap < count:
        gap = 3 * gap + 1
    while gap:
        for k in range(gap, count):
            key, item, at = keys[k], ranked[k], k
            while at >= gap and np.int64(keys[at - gap]).view(np.float64) > np.int64(key).view(np.float64):
                keys[at], ranked[at], at = keys[at - gap], ranked[at - gap], at - gap
            keys[at], ranked[at] = key, item
        gap //= 3


@helper
def _list_categories(
    search: Search, index: int, sums: Histogram, count: int, fewest: int, smoothing: float
) -> int:
    """List, with a key to sort by, the categories of `fewest` rows or more. Return how many are listed.

    Missing values and the other categories make one more, the rest, listed as 0. Its sums go last.
    """
    rules, width = search.rules, search.rules.width
    keys, ranked, rest = row(search, KEYS), row(search, RANKED), pointer(row(search, SORTED), width * count)
    channel = _most_telling_output(search, sums, count)
    mean, listed = search.total[channel] / (weight_in(rules, search.total) + 1e-9), 0
    copy(sums, rest, width)
    for step in range(1, count + 1):
        k = step % count
        value = _in_bin(sums, width, k, channel) if k else rest[channel]
        packed = _in_bin(sums, width, k, width - 1) if k else rest[width - 1]
        if packed & ((1 << rules.count_bits) - 1) >= (fewest if k else 1):
            weight = packed >> rules.count_bits
            key = np.float64((value - mean * weight) / (weight + smoothing + 1e-9)).view(np.int64)
            keys[listed] = mix(search.seed, 65536 * index + k) >> 2 if rules.random else key
            ranked[listed], listed = k, listed + 1
        elif packed:
            for each in range(width):
                rest[each] += _in_bin(sums, width, k, each)
    return listed


@helper
def search_categories(
    search: Search, index: int, sums: Histogram, codes: IntPointer, count: int, bins: int
) -> None:
    """Order the categories by their mean, and try each place in that order (Fisher 1958).

    The rest always ends up on the right, where categories that the node never saw go too.
    """
    rules, growth, total, best = search.rules, search.growth, search.total, search.best
    ranked, ordered, gains = row(search, RANKED), row(search, SORTED), row(search, GAINS)
    width, rest = rules.width, pointer(ordered, rules.width * count)
    smoothing = _CATEGORY_SMOOTHING * growth.weight_scale if rules.target == GRADIENTS else 0.0
    fewest = rules.min_category or (_FEWEST if bins > 33 or rules.target == GRADIENTS else 1)
    listed, trust = _list_categories(search, index, sums, count, fewest, smoothing), 1.0
    if listed < 2 and not rules.min_category and fewest > 1:
        # With only rare categories, use them all, but so sceptically that any real split will win.
        listed = _list_categories(search, index, sums, count, 1, smoothing)
        trust = (1 - listed / rows_in(rules, total)) ** 8
    if listed < 2:
        return
    _sort(row(search, KEYS), ranked, listed)
    rest_at = -1
    for place in range(listed):
        k = ranked[place]
        rest_at = rest_at if k else place
        for each in range(width):
            before = ordered[width * (place - 1) + each] if place else 0
            ordered[width * place + each] = before + (_in_bin(sums, width, k, each) if k else rest[each])

    first, tried = (mix(search.seed, index) % (listed - 1), 1) if rules.random else (0, listed - 1)
    l2 = growth.l2 + (smoothing if listed > 4 else 0.0)
    candidates, zeros = pointer(ordered, width * first), row(search, ZEROS)
    gain, cut = best_gain(rules, growth, search.node, total, candidates, zeros, tried, 0, l2, gains, 0.0)
    if gain < 0:
        return
    # Sorting by the mean flatters a split: even on pure noise, each category adds about this much gain.
    gain = trust * (gain - 0.5 * (listed - 2) * growth.noise)
    if not beats(gain, _tie(search, index), best):
        return
    cut += first
    left = pointer(ordered, width * cut)
    swap = rest_at <= cut if rest_at >= 0 else 2 * weight_in(rules, left) > weight_in(rules, total)
    for each in range(width):
        search.best_sums[each] = total[each] - left[each] if swap else left[each]
    fill(search.best_set, (bins + 63) >> 6, 0)
    for place in range(cut + 1 if swap else 0, listed if swap else cut + 1):
        code = codes[ranked[place]]
        search.best_set[code >> 6] |= 1 << (code & 63)
    best.gain, best.tie, best.column, best.gaps_left = gain, _tie(search, index), index, 0
