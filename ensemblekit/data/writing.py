"""Writing a table, batch by batch, as CSV or Parquet."""

import gzip
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ensemblekit.arrays import Array
from ensemblekit.data.columns import Kept
from ensemblekit.data.spelling import is_number
from ensemblekit.errors import DataError
from ensemblekit.files import PathLike, atomic_write
from ensemblekit.threads import parallel_map

Batches = Iterable[Mapping[str, Any]]

SMALL_BATCH = 10_000  # rows; for fewer, importing Arrow takes longer than formatting them in Python
_FORMULA = re.compile(r"\s*[=+\-@][+\-\s]*[^+\-\s]")
_SPECIAL = re.compile(r'[",\t\r\n;]')  # some spreadsheets split at a semicolon
_NEEDS_CARE = re.compile(r'[",\t\r\n;]|\0\s*[=+\-@]')  # in cells that each follow a NUL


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
    for i, batch in enumerate(batches):
        if not i:
            yield _encode(delimiter.join(map(_cell, batch)) + "\n")
        columns = [_ready(_array(values), alone=len(batch) == 1) for values in batch.values()]
        if len(columns[0]) > SMALL_BATCH:
            yield _join_quickly(columns, delimiter)
        else:
            rows = zip(*(map(str, column.tolist()) for column in columns), strict=True)
            yield _encode("".join([delimiter.join(row) + "\n" for row in rows]))


def _join_quickly(columns: list[Array], delimiter: str) -> bytes:
    """Return the same text as Python would write."""
    import pyarrow as pa
    from pyarrow.compute import binary_join_element_wise as join

    from ensemblekit.data.arrow import from_array, from_texts

    def spelled(values: Array) -> Any:
        if values.dtype.kind == "O":
            return from_texts(values.tolist())
        texts = from_array(values).cast(pa.large_string())
        if values.dtype.kind != "f":
            return texts
        size = np.abs(values)
        unlike = np.flatnonzero((size < 1e-4) | (size >= 1e9) | (np.floor(size) == size))  # as 1 is for 1.0
        order = np.arange(len(values))
        order[unlike] = len(values) + np.arange(len(unlike))
        return pa.concat_arrays([texts, from_texts([*map(str, values[unlike].tolist())])]).take(
            from_array(order)
        )

    between, end, nothing = from_texts([delimiter, "\n", ""])
    *others, last = parallel_map(spelled, columns)
    _, offsets, text = join(*others, join(last, nothing, end), between).buffers()
    return bytes(text[: np.frombuffer(offsets, np.int64)[len(last)]])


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
    """The batches wait in a file until all their types are known: a column may start with only gaps."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    from ensemblekit.data.arrow import from_array

    def converted(values: Any) -> Any:
        original = values.original if isinstance(values, Kept) else None
        return from_array(_array(values)) if original is None else original()

    types: dict[str, Any] = {}
    with tempfile.TemporaryFile() as waiting:
        for batch in batches:
            table = pa.table({name: converted(values) for name, values in batch.items()})
            for field in table.schema:
                both = [pa.schema([field]), pa.schema([(field.name, types.get(field.name, field.type))])]
                try:
                    types[field.name] = pa.unify_schemas(both, promote_options="permissive").types[0]
                except pa.ArrowException:
                    types[field.name] = pa.large_string()
            with pa.ipc.new_stream(waiting, table.schema) as stream:
                stream.write(table)
        if not types:
            raise DataError("Cannot write the table: it has no columns.")
        size, schema = waiting.tell(), pa.schema(types)
        waiting.seek(0)
        coded = [name for name, kind in types.items() if not pa.types.is_floating(kind)]
        with path.open("wb") as file, pq.ParquetWriter(file, schema, use_dictionary=coded) as writer:
            while waiting.tell() < size:
                writer.write(pa.ipc.open_stream(waiting).read_all().cast(schema))
