"""Parquet files."""

import datetime
from collections.abc import Mapping

import numpy as np

from ensemblekit.arrays import Array
from ensemblekit.data import duck
from ensemblekit.data.columns import Column, column_of
from ensemblekit.data.sources.base import Sliceable, Want
from ensemblekit.data.sources.file import File

_SAMPLE_ROWS = 2000
_NATIVE = {"boolean", "float", "double", "date", "timestamp", "timestamp_s", "timestamp_ms", "timestamp_ns"}
_NATIVE |= {sign + size for sign in ("", "u") for size in ("tinyint", "smallint", "integer", "bigint")}


class Parquet(Sliceable):
    def __init__(self, file: File) -> None:
        self._file, self._failure = file, f"Cannot read {file.title} as Parquet"
        path = duck.file_literal(file.path)
        self._scan = f"read_parquet({path}, hive_partitioning = false)"
        with duck.connect(self._failure) as connection:
            self._types = [each.id for each in connection.sql(f"FROM {self._scan}").types]
            self.rows = connection.execute(f"SELECT count(*) FROM {self._scan}").fetchall()[0][0]
            fields = connection.execute(f"SELECT name, num_children FROM parquet_schema({path})").fetchall()
        # A query would rename columns that differ only in case, so the names come from the file's own schema.
        names, nested = [], 0
        for name, children in fields[1:]:
            if not nested:
                names.append(name)
            nested += (children or 0) - bool(nested)
        super().__init__(file.title, len(names), names)

    def place(self, row: int) -> str:
        return f"{self.title}, row {row + 1}"

    def slice(self, wanted: Mapping[int, Want], start: int, stop: int) -> dict[int, Column]:
        table = f"{self._scan} AS t({', '.join(f'c{j}' for j in range(self.width))})"
        if stop - start < self.rows:
            table += f" LIMIT {stop - start} OFFSET {start}"
        selected = {j: self._typed(j, want) for j, want in wanted.items()}
        texts = [j for j in wanted if self._types[j] == "varchar"]
        columns: dict[int, Column] = {}
        with duck.connect(self._failure) as connection:
            queries = {}
            if texts:
                names = ", ".join(f"c{j}" for j in texts)
                rows = connection.execute(
                    f"FROM (SELECT {names} FROM {table}) LIMIT {_SAMPLE_ROWS}"
                ).fetchall()
                queries = {
                    j: duck.TextQuery(f"c{j}", [row[i] for row in rows], None) for i, j in enumerate(texts)
                }
            parts = [f"{typed} AS v{j}" for j, typed in selected.items() if typed]
            parts += [query.select() for query in queries.values()]
            fetched = (
                connection.execute(f"SELECT {', '.join(parts)} FROM {table}").fetchnumpy() if parts else {}
            )
            for j, want in wanted.items():
                if j in queries:
                    columns[j] = queries[j].column(fetched)
                elif selected[j]:
                    columns[j] = _finished(fetched.pop(f"v{j}"), self._types[j], want)
                else:  # exact decimals, times, lists: as Python values
                    cells = connection.execute(f"SELECT c{j} FROM {table}").fetchall()
                    columns[j] = column_of([cell for (cell,) in cells])
        return columns

    def _typed(self, j: int, want: Want) -> str | None:
        """Return the expression that fetches a column as an array, if there is one."""
        kind = self._types[j]
        if kind == "timestamp with time zone":
            return f"make_timestamp(epoch_us(c{j}))"
        if kind == "interval" and want == "values":
            return f"epoch(c{j})"
        if kind == "decimal" and want == "values":
            return f"c{j}::VARCHAR::DOUBLE"  # by way of text, to round as every other source does
        return f"c{j}" if kind in _NATIVE else None


def _finished(values: Array, kind: str, want: Want) -> Column:
    if kind == "timestamp with time zone" and want == "cells":
        return column_of([moment and moment.replace(tzinfo=datetime.UTC) for moment in values.tolist()])
    if kind == "date":
        values = values.astype("datetime64[D]")
    if not np.ma.is_masked(values):
        return np.asarray(values)
    if values.dtype.kind in "biu":
        if want != "values":
            return column_of(values)
        values = values.astype(np.float64)
    return np.asarray(np.ma.filled(values, np.datetime64("NaT") if values.dtype.kind == "M" else np.nan))
