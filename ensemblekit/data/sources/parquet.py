"""Parquet files."""

import contextlib
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ensemblekit.base.errors import DataError
from ensemblekit.data.arrow import to_column
from ensemblekit.data.sources.base import Block, Source, Want
from ensemblekit.data.sources.file import File


class Parquet(Source):
    def __init__(self, file: File) -> None:
        self._file = file
        with self._open([]) as reader:
            self._fields = list(reader.schema_arrow)
        super().__init__(file.title, len(self._fields), [field.name for field in self._fields])

    def place(self, row: int) -> str:
        return f"{self.title}, row {row + 1}"

    def read(self, wanted: Mapping[int, Want]) -> Block:
        names = [self._fields[j].name for j in wanted]
        with self._open(names) as reader:
            return self._block(0, reader.read(names, use_threads=False), wanted)

    def blocks(self, wanted: Mapping[int, Want]) -> Iterator[Block]:
        names, start = [self._fields[j].name for j in wanted], 0
        with self._open(names) as reader:
            for batch in reader.iter_batches(self.block_rows(wanted), columns=names, use_threads=False):
                yield self._block(start, pa.Table.from_batches([batch]), wanted)
                start += len(batch)
        if not start:
            yield self.read(wanted)

    def _block(self, start: int, table: Any, wanted: Mapping[int, Want]) -> Block:
        columns, originals = {}, {}
        for j, want in wanted.items():
            field = self._fields[j]
            self.names.position(self.names.names[j])  # refuses a duplicate
            declared = pa.types.is_dictionary(field.type)
            columns[j] = to_column(table[field.name], want != "values", declared=declared)
            originals[j] = partial(_restored, table[field.name], field.type)
        return Block(start, len(table), columns, originals=originals)

    @contextlib.contextmanager
    def _open(self, names: list[str]) -> Iterator[Any]:
        """Yield a reader that gives the text among these columns as codes."""
        texts = [
            field.name
            for field in (self._fields if names else ())
            if field.type in (pa.string(), pa.large_string(), pa.string_view())
        ]
        try:
            with pa.OSFile(str(self._file.path)) as stream:
                yield pq.ParquetFile(stream, read_dictionary=texts, buffer_size=1 << 16, pre_buffer=False)
        except (pa.ArrowException, OSError, OverflowError, ValueError) as error:
            reason = str(error).partition("\n")[0]
            raise DataError(f"Cannot read {self._file.title} as Parquet: {reason}") from error


def _restored(values: Any, kind: Any) -> Any:
    """Undo the coding of text."""
    return values if values.type == kind else values.cast(values.type.value_type).cast(kind)
