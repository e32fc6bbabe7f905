"""Giving each distinct cell a code, by a hash table."""

from typing import Any, NamedTuple

import numpy as np

from ensemblekit.base.arrays import Ints
from ensemblekit.data.sources.word_kernels import SIZE_BITS, SIZE_MASK, high_product
from ensemblekit.kernels import inline, kernel, load_word, pointer, prefetch

_CACHED = 20_000  # distinct cells, past which their table is fetched ahead


class Entries(NamedTuple):
    table: Ints  # half of a cell's hash, above its code plus one
    words: Ints  # a cell is `words[starts[code] : starts[code + 1]]`
    starts: Ints
    counts: Ints


@inline
def _word_of(data: Any, span: int, k: int) -> Any:
    """Return a cell's `k`th word. The last is padded with bytes FF and a final FE, which are not UTF-8."""
    word, left = load_word(data, (span >> SIZE_BITS) + 8 * k), (span & SIZE_MASK) - 8 * k
    return (word | -1 << (8 * (left & 7))) ^ (1 << 56) if left < 8 else word


@inline
def _mixed(word: int, key: int) -> Any:
    return (word * key) ^ high_product(word, key)


@inline
def _hash_of(data: Any, span: int, key: int) -> tuple[int, int, int]:
    """Return a cell's hash and its first two words, which are mostly all. A missing second is 0."""
    size = span & SIZE_MASK
    first, second = _word_of(data, span, 0), _word_of(data, span, 1) & -np.int64(size >= 8)
    hashed = _mixed(key ^ first, key) ^ second
    for k in range(2, (size >> 3) + 1):
        hashed = _mixed(hashed, key) ^ _word_of(data, span, k)
    return _mixed(hashed, key), first, second


@kernel
def code_spans(data: Any, spans: Any, codes: Any, entries: Entries, count: int, key: int) -> tuple[int, int]:
    """Code cells until the dictionary is full. Return how many are done, and how many it then holds.

    The hash depends on a random `key`, so no file can be made to collide.
    """
    table, words, starts, counts = entries
    text, mask = pointer(data, 0), len(table) - 1
    for i in range(len(spans)):
        if count > _CACHED and i + 16 < len(spans):
            prefetch(table, _hash_of(text, spans[i + 16], key)[0] & mask)
        span = pointer(spans, 0)[i]
        (hashed, first, second), size = _hash_of(text, span, key), ((span & SIZE_MASK) >> 3) + 1
        place, tag = np.uint64(hashed & mask), hashed >> 32 << 32
        while table[place]:
            if table[place] >> 32 << 32 == tag:
                known, k = pointer(words, pointer(starts, -1)[table[place] - tag]), 2
                if (known[0] == first) & (known[min(size - 1, 1)] & -np.int64(size > 1) == second):
                    while k < size and known[k] == _word_of(text, span, k):
                        k += 1
                    if k >= size:
                        break
            place = np.uint64((np.int64(place) + 1) & mask)
        if not table[place]:
            if count + 1 == len(starts) or starts[count] + size >= len(words):  # hashing reads one word on
                return i, count
            for k in range(size):
                pointer(words, starts[count])[k] = _word_of(text, span, k)
            count += 1
            starts[count], table[place] = starts[count - 1] + size, tag + count
        pointer(codes, 0)[i] = code = table[place] - tag - 1
        pointer(counts, 0)[code] += 1
    return len(spans), count
