"""The quick way through a large text file."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ensemblekit.arrays import Array
from ensemblekit.data import duck
from ensemblekit.data.columns import Column
from ensemblekit.data.sources.base import Want
from ensemblekit.data.spelling import CODE, PLAIN_NUMBER, read_number

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_GAPS = ("NA", "N/A", "?", "null", "NULL")  # the commonest; any other sends the column back as text
_WHOLE = re.compile(r"-?\d+")
_MANY = 100  # distinct fractions in a sample, which cannot be classes


class QuickReader:
    """Splits text with DuckDB, and converts the columns that a sample shows to be plain numbers.

    Every cell is read as text and checked: DuckDB's own typing trusts a sample, and would round 1.7 to 2.
    """

    def __init__(
        self, sample: Sequence[Sequence[str]], width: int, delimiter: str, wanted: Mapping[int, Want]
    ) -> None:
        columns = ", ".join(f"c{j}: 'VARCHAR'" for j in range(width))
        buffer = min(max(width << 15, 2 << 20), 32 << 20)  # one thread's share: small, but with many rows
        self._dialect = (
            f"columns = {{{columns}}}, auto_detect = false, delim = {duck.literal(delimiter)}, quote = '\"', "
            "escape = '\"', strict_mode = true, hive_partitioning = false, compression = 'none', "
            f"buffer_size = {buffer}, max_line_size = {1 << 20}"
        )
        self._cells = {j: [row[j] for row in sample] for j in wanted}
        self._numbers = {j: query for j, want in wanted.items() if (query := self._number_query(j, want))}

    def read(
        self, connection: "DuckDBPyConnection", path: Path, header: bool
    ) -> tuple[int, dict[int, Column]] | None:
        """Return a UTF-8 file's number of rows and its columns, or None unless it is strictly regular."""
        import duckdb

        connection.execute("PRAGMA disable_optimizer")  # it takes minutes over 5,000 columns
        scan = f"read_csv({duck.file_literal(path)}, header = {header}, {self._dialect})"
        try:
            columns = self._fetch(connection, scan, list(self._cells))
            unsure = [
                j for j in self._numbers if np.fmin.reduce(np.asarray(columns[j]), initial=0) == -np.inf
            ]
            for j in unsure:
                del self._numbers[j]
            columns |= self._fetch(connection, scan, unsure) if unsure else {}
        except duckdb.Error:
            return None
        return len(next(iter(columns.values()))), columns

    def _fetch(self, connection: "DuckDBPyConnection", scan: str, positions: list[int]) -> dict[int, Column]:
        texts = {j: duck.TextQuery(f"c{j}", self._cells[j], "") for j in positions if j not in self._numbers}
        parts = [texts[j].select() if j in texts else f"{self._numbers[j]} AS v{j}" for j in positions]
        fetched: dict[str, Array] = connection.execute(f"SELECT {', '.join(parts)} FROM {scan}").fetchnumpy()
        return {
            j: texts[j].column(fetched) if j in texts else np.asarray(fetched[f"v{j}"]) for j in positions
        }

    def _number_query(self, j: int, want: Want) -> str | None:
        """Return SQL that gives a cell's number, NaN for a gap, and -inf if the cell needs a closer look."""
        cells = set(map(str.strip, self._cells[j])) - {"", *_GAPS}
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
        gaps = ", ".join(map(duck.literal, _GAPS))
        return f"coalesce({value}, if(c{j} IS NULL OR c{j} IN ({gaps}), 'nan', '-inf')::DOUBLE)"
