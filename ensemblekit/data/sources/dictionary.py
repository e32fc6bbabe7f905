"""A large text file's column as codes, and the distinct cells that they stand for."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ensemblekit.base.arrays import Array, Ints
from ensemblekit.data.columns import Coded
from ensemblekit.data.sources.dictionary_kernels import Entries, code_spans
from ensemblekit.data.sources.word_kernels import SIZE_BITS


class Dictionary(Sequence[str]):
    """A column's distinct cells. They become strings only when asked for, which those of an id never are."""

    def __init__(self) -> None:
        self._key = int.from_bytes(os.urandom(8), signed=True) | 1
        self._count, self._entries = 0, _empty(1 << 9, np.empty(1 << 11, np.int64))

    def code(self, data: Array, spans: Ints, codes: Ints) -> None:
        """Write the code of the cell at each of the `spans`."""
        while len(spans):
            done, self._count = code_spans(data, spans, codes, self._entries, self._count, self._key)
            spans, codes = spans[done:], codes[done:]
            if len(spans):
                self._grow()

    def column(self, codes: Ints) -> Coded:
        column = Coded(codes, self if len(self) > max(len(codes) / 2, 2000) else list(self))
        column.counts = self._entries.counts[: self._count]
        return column

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[str]:
        yield from self[:]

    def __getitem__(self, index: Any) -> Any:
        codes, (_, words, starts, _) = range(self._count)[index], self._entries
        if isinstance(codes, int):
            return self[codes : codes + 1][0]
        runs = [(codes.start, codes.stop)] if codes.step == 1 else [(code, code + 1) for code in codes]
        text = b"".join(words[starts[first] : starts[stop]].data for first, stop in runs).translate(
            None, b"\xff"
        )
        return text.decode(errors="surrogateescape").replace('""', '"').split("\udcfe")[:-1]

    def _grow(self) -> None:
        """Make room for more words or, if there is room for no more cells, enter them in a larger table."""
        _, words, starts, counts = self._entries
        if self._count + 1 < len(starts):
            self._entries = self._entries._replace(
                words=lengthened(words, starts[self._count], 4 * len(words))
            )
            return
        self._count, self._entries = 0, _empty(8 * len(starts), words)
        spans = (8 * starts[:-1] << SIZE_BITS) + 8 * np.diff(starts) - 1
        self.code(np.frombuffer(words.data.toreadonly(), np.uint8), spans, np.empty(len(spans), np.int32))
        self._entries.counts[: len(counts)] = counts


def _empty(cells: int, words: Ints) -> Entries:
    room = 8 if cells <= 1 << 12 else 2  # collisions are mispredicted, so keep a small table sparse
    return Entries(
        np.zeros(room * cells, np.int64), words, np.zeros(cells, np.int64), np.zeros(cells, np.int64)
    )


def lengthened(array: Array, used: int, size: int) -> Array:
    """Return a longer array that starts with the `used` part of each row."""
    longer = np.empty((*array.shape[:-1], size), array.dtype)
    longer[..., :used] = array[..., :used]
    return longer
