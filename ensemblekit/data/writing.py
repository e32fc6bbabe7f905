"""Writing a table, batch by batch, as CSV or Parquet."""

import gzip
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ensemblekit.base.arrays import Array
from ensemblekit.base.errors import DataError
from ensemblekit.base.files import PathLike, atomic_write, print_bytes
from ensemblekit.base.threads import parallel_map
from ensemblekit.data.columns import Kept, counted
from ensemblekit.data.spelling import is_number

Batches = Iterable[Mapping[str, Any]]

SMALL_BATCH = 10_000  # rows; for fewer, importing Arrow takes longer than formatting them in Python
_FORMULA = re.compile(r"\s*[=+\-@][+\-\s]*[^+\-\s]")
_SPECIAL = re.compile(r'[",\t\r\n;]')  # some spreadsheets split at a semicolon
_NEEDS_CARE = re.compile(r'[",\t\r\n;]|\0\s*[=+\-@]')  # in cells that each follow a NUL


def write_table(batches: Batches, path: PathLike | None) -> list[str]:
    """Write batches of named columns to a file, or as CSV to standard output if `path` is None.

    The name's ending chooses Parquet, TSV or gzip. Any other gives CSV, in UTF-8. Return a sentence for the
    user if any cell had to be changed.
    """
    name = str(path).lower()
    if name.endswith((".xlsx", ".xls", ".ods", ".json", ".jsonl", ".feather", ".arrow", ".zip")):
        raise DataError(f"Cannot write {path}: tables are written as .csv, .tsv or .parquet.")
    text = _Delimited("\t" if name.removesuffix(".gz").endswith(".tsv") else ",")
    if path is None:
        print_bytes(text.chunks(batches))
        return text.notes()
    with atomic_write(path) as temporary:
        if name.endswith((".parquet", ".pq")):
            _write_parquet(batches, temporary)
            return []
        with temporary.open("wb") as file:
            if name.endswith(".gz"):
                with gzip.GzipFile("", "wb", 6, file, mtime=0) as packed:
                    packed.writelines(text.chunks(batches))
            else:
                file.writelines(text.chunks(batches))
    return text.notes()


class _Delimited:
    """Turns batches into CSV or TSV text, and counts the cells that it escapes."""

    def __init__(self, delimiter: str) -> None:
        self.delimiter, self.escaped = delimiter, 0

    def chunks(self, batches: Batches) -> Iterator[bytes]:
        for i, batch in enumerate(batches):
            if not i:
                yield _encode(self.delimiter.join(self._cells(list(batch))) + "\n")
            columns = [self._ready(_array(values), alone=len(batch) == 1) for values in batch.values()]
            if len(columns[0]) > SMALL_BATCH:
                yield _join_quickly(columns, self.delimiter)
            else:
                rows = zip(*(map(str, column.tolist()) for column in columns), strict=True)
                yield _encode("".join([self.delimiter.join(row) + "\n" for row in rows]))

    def notes(self) -> list[str]:
        if not self.escaped:
            return []
        return [
            f"Put an apostrophe before {counted(self.escaped, 'cell')} that a spreadsheet would run as a "
            "formula. A .parquet file keeps such cells as they are."
        ]

    def _ready(self, values: Array, alone: bool) -> Array:
        """Return a column as numbers that need no care, or else as the finished text of each cell."""
        if values.dtype.kind in "iu" or (values.dtype == np.float64 and not np.isnan(values).any()):
            return values
        if values.dtype.kind in "fM":
            values = np.where(np.isnan(values), "", values.astype(str))
        cells = self._cells(values.tolist())
        if alone:  # or a missing value would be a blank line, which readers skip
            cells = [cell or '""' for cell in cells]
        return np.fromiter(cells, object, len(cells))

    def _cells(self, values: list[Any]) -> list[str]:
        """Return each cell's text. An apostrophe stops a spreadsheet from running it as a formula."""
        texts = values if set(map(type, values)) == {str} else list(map(_text_of, values))
        if not _NEEDS_CARE.search("\0" + "\0".join(distinct := set(texts))):
            return texts
        formulas = {text for text in distinct if _FORMULA.match(text) and not is_number(text.strip())}
        self.escaped += sum(map(formulas.__contains__, texts)) if formulas else 0
        written = {text: _quoted("'" * (text in formulas) + text) for text in distinct}
        return list(map(written.__getitem__, texts))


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


def _text_of(value: Any) -> str:
    return "" if value is None or (isinstance(value, float) and value != value) else str(value)


def _quoted(text: str) -> str:
    return '"' + text.replace('"', '""') + '"' if _SPECIAL.search(text) else text


def _write_parquet(batches: Batches, path: Path) -> None:
    """The batches wait in a file until all their types are known: a column may start out empty."""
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
