"""Writing a table, batch by batch, as CSV or Parquet."""

import contextlib
import gzip
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ensemblekit.arrays import Array
from ensemblekit.data import duck
from ensemblekit.data.spelling import is_number
from ensemblekit.errors import DataError
from ensemblekit.files import PathLike, atomic_write

Batches = Iterable[Mapping[str, Any]]

SMALL_BATCH = 20_000  # rows; for fewer, starting DuckDB takes longer than formatting them in Python
_FORMULA = re.compile(r"\s*[=+\-@][+\-\s]*[^+\-\s]")
_SPECIAL = re.compile(r'[",\t\r\n;]')  # some spreadsheets split at a semicolon
_NEEDS_CARE = re.compile(r'[",\t\r\n;]|\0\s*[=+\-@]')  # in cells that each follow a NUL
_FAILURE = "Cannot write the table"


def write_table(batches: Batches, path: PathLike | None) -> None:
    """Write batches of named columns to a file, or as CSV to standard output if `path` is None.

    The name's ending chooses Parquet, TSV or gzip. Any other gives CSV, in UTF-8.
    """
    if path is None:
        sys.stdout.flush()
        binary = getattr(sys.stdout, "buffer", None)  # a notebook's has none
        for chunk in _as_text(batches, ","):
            binary.write(chunk) if binary else sys.stdout.write(chunk.decode())
        sys.stdout.flush()
        return
    name = str(path).lower()
    if name.endswith((".xlsx", ".xls", ".ods", ".json", ".jsonl", ".feather", ".arrow", ".zip")):
        raise DataError(f"Cannot write {path}: tables are written as .csv, .tsv or .parquet.")
    with atomic_write(path) as temporary:
        if name.endswith((".parquet", ".pq")):
            _write_parquet(batches, temporary)
            return
        with temporary.open("wb") as file:
            chunks = _as_text(batches, "\t" if name.removesuffix(".gz").endswith(".tsv") else ",")
            if name.endswith(".gz"):
                with gzip.GzipFile("", "wb", 6, file, mtime=0) as packed:
                    packed.writelines(chunks)
            else:
                file.writelines(chunks)


def _as_text(batches: Batches, delimiter: str) -> Iterator[bytes]:
    with contextlib.ExitStack() as stack:
        connection = None
        for i, batch in enumerate(batches):
            if not i:
                yield _encode(delimiter.join(map(_cell, batch)) + "\n")
            columns = [_ready(_array(values), alone=len(batch) == 1) for values in batch.values()]
            if len(columns[0]) <= SMALL_BATCH:
                rows = zip(*(map(str, column.tolist()) for column in columns), strict=True)
                yield _encode("".join([delimiter.join(row) + "\n" for row in rows]))
                continue
            if connection is None:
                connection = stack.enter_context(duck.connect(_FAILURE))
                part = stack.enter_context(duck.scratch_folder()) / "part"
            connection.register("batch", {f"c{j}": column for j, column in enumerate(columns)})
            connection.execute(
                f"COPY batch TO {duck.literal(str(part))} (FORMAT csv, HEADER false, QUOTE '', ESCAPE '', "
                f"DELIMITER {duck.literal(delimiter)}, NEW_LINE '\\n')"
            )
            yield part.read_bytes()


def _encode(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def _array(values: Any) -> Array:
    array = values if isinstance(values, np.ndarray) else np.fromiter(values, object)
    return array.astype(object) if array.dtype.kind in "UT" else np.ascontiguousarray(array)


def _ready(values: Array, alone: bool) -> Array:
    """Return a column as numbers that need no care, or else as the finished text of each cell."""
    if values.dtype.kind in "iu" or (values.dtype == np.float64 and not np.isnan(values).any()):
        return values
    if values.dtype.kind in "fM":
        cells = np.where(np.isnan(values), "", values.astype(str)).tolist()
    else:
        cells = values.tolist()
    if set(map(type, cells)) != {str}:
        cells = list(map(_cell, cells))
    elif _NEEDS_CARE.search("\0" + "\0".join(distinct := set(cells))):
        cells = list(map({cell: _cell(cell) for cell in distinct}.__getitem__, cells))
    if alone:  # or a gap would be a blank line, which readers skip
        cells = [cell or '""' for cell in cells]
    return np.fromiter(cells, object, len(cells))


def _cell(value: Any) -> str:
    """Return a cell's text. An apostrophe stops a spreadsheet from running it as a formula."""
    if value is None or (isinstance(value, float) and value != value):
        return ""
    text = str(value)
    if _FORMULA.match(text) and not is_number(text.strip()):
        text = "'" + text
    return '"' + text.replace('"', '""') + '"' if _SPECIAL.search(text) else text


def _write_parquet(batches: Batches, path: Path) -> None:
    """Write each batch to a file of its own, then join those: DuckDB cannot append to Parquet."""
    # With one thread, rows pass through in order without being gathered first.
    with duck.connect(_FAILURE, threads=1) as connection, duck.scratch_folder() as folder:
        connection.execute("SET pandas_analyze_sample = 1000000000")  # type a column by all of its cells
        parts: list[str] = []
        selected: list[str] = []
        for i, batch in enumerate(batches):
            columns = [_array(values) for values in batch.values()]
            selected = selected or _renamed(list(batch), columns)
            connection.register("batch", {f"c{j}": _for_duckdb(each) for j, each in enumerate(columns)})
            part = folder / f"{i}.parquet"
            connection.execute(f"COPY batch TO {duck.literal(str(part))} (COMPRESSION uncompressed)")
            parts.append(duck.file_literal(part))
        if not parts:
            raise DataError(f"{_FAILURE}: it has no columns.")
        connection.execute(
            f"COPY (SELECT {', '.join(selected)} FROM read_parquet([{', '.join(parts)}], "
            f"union_by_name = true, hive_partitioning = false)) "
            f"TO {duck.literal(str(path))} (FORMAT parquet, USE_TMP_FILE false)"
        )


def _renamed(names: list[str], columns: list[Array]) -> list[str]:
    seen: dict[bytes, str] = {}
    for name in names:
        if (other := seen.setdefault(name.encode().lower(), name)) != name:
            raise DataError(
                f"{_FAILURE} as Parquet: `{other}` and `{name}` differ only in case. Write CSV instead."
            )
    casts = ["::DATE" if column.dtype == "datetime64[D]" else "" for column in columns]
    return [f"c{j}{casts[j]} AS {duck.identifier(name)}" for j, name in enumerate(names)]


def _for_duckdb(values: Array) -> Array:
    return values.astype("datetime64[us]") if values.dtype == "datetime64[D]" else values
