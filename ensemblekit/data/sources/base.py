"""What every source offers."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Literal

import attrs

from ensemblekit.base.arrays import Array
from ensemblekit.base.errors import DataError
from ensemblekit.data.columns import Column, Original
from ensemblekit.data.names import Names, by_position

# How much of a column must survive. "values": a source may turn plain numbers and dates into arrays.
# "labels": only numbers that are too many to be classes. "cells": all. Of a text file only, "point" or
# "comma": like "values", but a block may not read 1.234 or 1,234 with another decimal mark.
Want = Literal["values", "labels", "cells", "point", "comma"]

BLOCK_CELLS = 2_000_000


@attrs.frozen
class Block:
    """Consecutive rows of some columns, which are keyed by their positions."""

    start: int
    rows: int
    columns: dict[int, Column]
    decimals: Mapping[int, str] = attrs.field(factory=dict)  # the style shown by text that was made floats
    originals: Mapping[int, Original] = attrs.field(factory=dict)

    def decimals_of(self, columns: Mapping[int, Column]) -> dict[int, str]:
        """Return `decimals` by the `id` of these columns, which may since have lost rows."""
        return {id(column): self.decimals[j] for j, column in columns.items() if j in self.decimals}


class Source(ABC):
    """A table that can be read whole or in blocks."""

    matrix: Array | None = None  # the whole table, if it is a contiguous matrix of floats
    delimiter: str | None = None  # of a text file
    typed = True  # text in it is text by the user's choice, as it need not be in a CSV file or a sheet
    notes: Sequence[str] = ()
    skipped: str | None = None  # a sentence about a row that was not taken as data, known once all are read

    def __init__(self, title: str, width: int, headers: Sequence[str] | None) -> None:
        if not width:
            raise DataError(f"There are no columns in {title}.")
        self.title, self.width, self.named = title, width, headers is not None
        self.headers, self.names = _named(None if headers is None else tuple(headers), width, title)

    @abstractmethod
    def blocks(self, wanted: Mapping[int, Want]) -> Iterator[Block]:
        """Yield blocks of a bounded size, and at least one."""

    @abstractmethod
    def read(self, wanted: Mapping[int, Want]) -> Block:
        """Return all the rows."""

    def block_rows(self, wanted: Mapping[int, Want]) -> int:
        return max(BLOCK_CELLS // max(len(wanted) or self.width, 8), 1)

    def place(self, row: int) -> str:
        return f"row {row}"


class Sliceable(Source):
    """A source that knows its length and can read any run of rows."""

    rows: int

    @abstractmethod
    def slice(self, wanted: Mapping[int, Want], start: int, stop: int) -> dict[int, Column]: ...

    def originals(self, wanted: Mapping[int, Want], start: int, stop: int) -> dict[int, Original]:
        return {}

    def blocks(self, wanted: Mapping[int, Want]) -> Iterator[Block]:
        size = self.block_rows(wanted)
        for start in range(0, max(self.rows, 1), size):
            stop = min(start + size, self.rows)
            columns, originals = self.slice(wanted, start, stop), self.originals(wanted, start, stop)
            yield Block(start, stop - start, columns, originals=originals)

    def read(self, wanted: Mapping[int, Want]) -> Block:
        return Block(0, self.rows, self.slice(wanted, 0, self.rows))


@lru_cache(maxsize=16)  # a service scores table after table with the same names
def _named(headers: tuple[str, ...] | None, width: int, title: str) -> tuple[list[str] | None, Names]:
    if headers is None:
        return None, Names(by_position(width), title)
    tidy = [" ".join(header.split()) for header in headers]
    return tidy, Names([header or f"Unnamed: {j}" for j, header in enumerate(tidy)], title)
