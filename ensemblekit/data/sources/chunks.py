"""The quick way through a large text file."""

import contextlib
import re
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ensemblekit.arrays import Array
from ensemblekit.data.columns import Column
from ensemblekit.data.sources import duck
from ensemblekit.data.sources.base import Want
from ensemblekit.data.spelling import CODE, PLAIN_NUMBER, read_number

_GAPS = ("NA", "N/A", "?", "null", "NULL")  # the commonest; any other sends the chunk's column back as text
_WHOLE = re.compile(r"-?\d+")
_MANY = 100  # distinct fractions in a sample, which cannot be classes


class ChunkReader:
    """Splits chunks of text with DuckDB, and converts the columns that a sample shows to be plain numbers.

    Every cell is read as text and checked, since DuckDB's own typing trusts a sample and would round 1.7 to 2.
    """

    def __init__(
        self,
        stack: contextlib.ExitStack,
        sample: Sequence[Sequence[str]],
        width: int,
        delimiter: str,
        wanted: Mapping[int, Want],
    ) -> None:
        self._connection = stack.enter_context(duck.connect("Cannot split the text"))
        self._path = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ensemblekit-")), "chunk")
        columns = ", ".join(f"c{j}: 'VARCHAR'" for j in range(width))
        self._scan = (
            f"read_csv({duck.file_literal(self._path)}, columns = {{{columns}}}, auto_detect = false, "
            f"header = false, delim = {duck.literal(delimiter)}, quote = '\"', escape = '\"', strict_mode = true, "
            "hive_partitioning = false, buffer_size = 2097152, max_line_size = 1048576)"
        )
        self._cells = {j: [row[j] for row in sample] for j in wanted}
        self._gaps = ", ".join(map(duck.literal, _GAPS))
        self._numbers = {j: query for j, want in wanted.items() if (query := self._number_query(j, want))}

    def read(self, text: str) -> tuple[int, dict[int, Column]] | None:
        """Return the number of rows in a chunk and its columns, or None if it is not strictly regular."""
        import duckdb

        self._path.write_bytes(text.encode())
        try:
            columns = self._fetch(list(self._cells))
            unsure = [j for j in self._numbers if np.fmin.reduce(columns[j], initial=0) == -np.inf]
            for j in unsure:
                del self._numbers[j]
            columns |= self._fetch(unsure) if unsure else {}
        except duckdb.InvalidInputException:
            return None
        return len(next(iter(columns.values()))), columns

    def _fetch(self, positions: Sequence[int]) -> dict[int, Column]:
        texts = {j: duck.TextQuery(f"c{j}", self._cells[j], "") for j in positions if j not in self._numbers}
        parts = [texts[j].select() if j in texts else f"{self._numbers[j]} AS v{j}" for j in positions]
        fetched: dict[str, Array] = self._connection.execute(
            f"SELECT {', '.join(parts)} FROM {self._scan}"
        ).fetchnumpy()
        return {
            j: texts[j].column(fetched) if j in texts else np.asarray(fetched[f"v{j}"]) for j in positions
        }

    def _number_query(self, j: int, want: Want) -> str | None:
        """Return SQL that gives a cell's number, NaN for a gap, and -inf if the cell needs a closer look."""
        cells = {cell.strip() for cell in self._cells[j]} - {"", *_GAPS}
        if want == "cells" or not cells or not all(map(PLAIN_NUMBER.fullmatch, cells)):
            return None
        value = f"TRY_CAST(c{j} AS DOUBLE)"
        if all(map(_WHOLE.fullmatch, cells)):
            if want == "labels" or any(map(CODE.fullmatch, cells)):
                return None
            # Further down there may be a code such as 00123, or 1.234 with a point for thousands.
            value = f"if(contains(c{j}, '.') OR (c{j} >= '00' AND c{j} < '0:'), NULL, {value})"
        elif (want == "labels" and len(cells) < _MANY) or not any(np.isnan(read_number(c)[1]) for c in cells):
            return None
        return f"coalesce({value}, if(c{j} IS NULL OR c{j} IN ({self._gaps}), 'nan', '-inf')::DOUBLE)"
