"""What every source offers."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

import attrs

from ensemblekit.arrays import Array
from ensemblekit.data.columns import Column, concatenate
from ensemblekit.data.names import Names, by_position
from ensemblekit.errors import DataError

# How much of a column must survive. "values": a source may turn plain numbers into floats. "labels": only if
# they are too many to be classes. "cells": never.
Want = Literal["values", "labels", "cells"]

BLOCK_CELLS = 2_000_000


@attrs.frozen
class Block:
    """Consecutive rows of some columns, which are keyed by their positions."""

    start: int
    rows: int
    columns: dict[int, Column]


class Source(ABC):
    """A table that can be read whole or in blocks."""

    matrix: Array | None = None  # the whole table, if it is a contiguous matrix of floats
    delimiter: str | None = None  # of a text file
    notes: Sequence[str] = ()

    def __init__(self, title: str, width: int, headers: Sequence[str] | None) -> None:
        if not width:
            raise DataError(f"There are no columns in {title}.")
        self.title, self.width, self.named = title, width, headers is not None
        self.headers = None if headers is None else [" ".join(header.split()) for header in headers]
        if self.headers is None:
            names = by_position(width)
        else:
            names = [header or f"Unnamed: {j}" for j, header in enumerate(self.headers)]
        self.names = Names(names, title)

    @abstractmethod
    def blocks(self, wanted: Mapping[int, Want]) -> Iterator[Block]:
        """Yield blocks of a bounded size, and at least one."""

    def read(self, wanted: Mapping[int, Want]) -> Block:
        """Return all the rows."""
        blocks = list(self.blocks(wanted))
        columns = {j: concatenate([block.columns.pop(j) for block in blocks]) for j in wanted}
        return Block(0, sum(block.rows for block in blocks), columns)

    def place(self, row: int) -> str:
        return f"row {row}"


class Sliceable(Source):
    """A source that knows its length and can read any run of rows."""

    rows: int

    @abstractmethod
    def slice(self, wanted: Mapping[int, Want], start: int, stop: int) -> dict[int, Column]: ...

    def blocks(self, wanted: Mapping[int, Want]) -> Iterator[Block]:
        size = max(BLOCK_CELLS // max(len(wanted) or self.width, 8), 1)
        for start in range(0, max(self.rows, 1), size):
            stop = min(start + size, self.rows)
            yield Block(start, stop - start, self.slice(wanted, start, stop))

    def read(self, wanted: Mapping[int, Want]) -> Block:
        return Block(0, self.rows, self.slice(wanted, 0, self.rows))
