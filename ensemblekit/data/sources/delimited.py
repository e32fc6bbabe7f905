"""CSV and its relatives.

The standard library's reader defines what a file means, and can name the line of a fault. Large files go, a
chunk at a time, through DuckDB, which is many times quicker; a chunk that it refuses is read the slow way.
"""

import codecs
import contextlib
import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import IO

from ensemblekit.data.columns import Column, code_cells
from ensemblekit.data.options import DataOptions
from ensemblekit.data.sources.base import Block, Source, Want
from ensemblekit.data.sources.chunks import ChunkReader
from ensemblekit.data.sources.file import File
from ensemblekit.data.sources.layout import find_layout, usual_width
from ensemblekit.errors import DataError

SMALL_CHARACTERS = 1 << 19  # below this, starting DuckDB takes longer than the slow way
CHUNK_CHARACTERS = 1 << 24
_HEAD_CHARACTERS = 1 << 17
_HEAD_LINES = 100
_DELIMITERS = "\t;|,"  # a tie goes to the one that is rarer inside cells


class Delimited(Source):
    delimiter: str

    def __init__(self, file: File, options: DataOptions, expected: Sequence[str], later: bool) -> None:
        self._file, self.title = file, file.title
        self._encoding = _encoding_of(file, options.encoding)
        with self._open() as stream:
            lines = stream.readlines(_HEAD_CHARACTERS)
            lines += itertools.islice(stream, max(_HEAD_LINES - len(lines), 0))
        if any("\0" in line for line in lines[:_HEAD_LINES]):
            raise DataError(f"Cannot read {self.title}: it is not CSV, Parquet or a workbook.")
        top = lines[:_HEAD_LINES]
        self.delimiter = max(_DELIMITERS, key=lambda each: usual_width(_split(top, each)[0])[1])
        padding = re.compile(r' +"|.*" +$')
        self._padded = any(padding.match(cell) for row in _split(top, self.delimiter)[0] for cell in row)
        self._padded |= any(f'" {self.delimiter}' in line for line in top)
        head, ends = _split(lines, self.delimiter, self._padded)
        if not any(cell.strip() for row in head[:_HEAD_LINES] for cell in row):
            raise DataError(f"There are no rows in {self.title}: it is empty.")
        layout = find_layout(head, expected, options.header, later)
        super().__init__(file.title, layout.width, layout.headers)
        self.notes = layout.notes(head, self.title)
        self._skip = ends[layout.start - 1] if layout.start else 0
        self._header = head[layout.top] if layout.headers else None
        self._header_line = "\n" + lines[self._skip - 1].rstrip("\r\n") if layout.headers else None
        self._sample = [row for row in head[layout.start :] if len(row) == self.width]

    def blocks(self, wanted: Mapping[int, Want]) -> Iterator[Block]:
        start = 0
        with self._body() as stream, contextlib.ExitStack() as stack:
            quick = None
            while text := _read_chunk(stream):
                found = None
                if self._is_regular(text) and (quick or len(text) > SMALL_CHARACTERS) and wanted:
                    quick = quick or ChunkReader(stack, self._sample, self.width, self.delimiter, wanted)
                    found = quick.read(text)
                for rows, columns in [found] if found else self._read_slowly(text, stream, wanted):
                    yield Block(start, rows, columns)
                    start += rows
        if not start:
            yield Block(0, 0, {j: code_cells(()) for j in wanted})

    def place(self, row: int) -> str:
        with contextlib.suppress(DataError), self._body() as stream:
            for line, _ in itertools.islice(self._records(stream), row, None):
                return f"{self.title}, line {line}"
        return f"{self.title}, row {row + 1}"

    def _is_regular(self, text: str) -> bool:
        repeats_header = self._header_line is not None and self._header_line in "\n" + text[:10_000]
        repeats_header = repeats_header or (self._header_line is not None and self._header_line in text)
        return self.width > 1 and not self._padded and not repeats_header and not _inside_quotes(text)

    def _read_slowly(
        self, text: str, stream: IO[str], wanted: Mapping[int, Want]
    ) -> Iterator[tuple[int, dict[int, Column]]]:
        """Read a chunk, and as much more of the stream as its last record needs."""
        lines = io.StringIO(text, newline="").readlines()
        records = self._records(itertools.chain(lines, stream), stop=len(lines))
        try:
            while rows := [row for _, row in itertools.islice(records, 500_000 // self.width + 1)]:
                cells = list(zip(*rows, strict=True))
                yield len(rows), {j: code_cells(cells[j]) for j in wanted}
        except DataError:
            with self._body() as whole:  # only a reading from the top knows the line's number
                for _ in self._records(whole):
                    pass
            raise

    def _records(self, lines: Iterable[str], stop: int | None = None) -> Iterator[tuple[int, list[str]]]:
        """Yield each row of data, and the line that it starts on."""
        reader = csv.reader(
            lines, delimiter=self.delimiter, skipinitialspace=self._padded, strict=not self._padded
        )
        width, header, line = self.width, self._header, self._skip + 1
        try:
            for row in reader:
                if len(row) == width and row != header:
                    yield line, row
                elif row != header and any(cell.strip() for cell in row):
                    if len(row) < width or any(cell.strip() for cell in row[width:]):
                        row = self._completed(row, line)
                    yield line, row[:width]
                line = self._skip + reader.line_num + 1
                if stop is not None and reader.line_num >= stop:
                    return
        except csv.Error as error:
            raise DataError(
                f"{self.title}, line {line}: a quotation mark is not closed, or a cell is too long ({error})."
            ) from error

    def _completed(self, row: list[str], line: int) -> list[str]:
        """Return a row that lacks only cells with no header. Refuse any other ragged row."""
        if len(row) < self.width and self.headers and not any(self.headers[len(row) :]):
            return row + [""] * (self.width - len(row))
        raise DataError(
            f"{self.title}, line {line}: this row has {len(row)} cell{'s' * (len(row) > 1)}, but the table has "
            f"{self.width} columns. A cell that holds {self.delimiter!r} needs quotation marks, and a gap needs "
            "its own delimiter."
        )

    @contextlib.contextmanager
    def _open(self) -> Iterator[IO[str]]:
        try:
            with self._file.open() as stream, io.TextIOWrapper(stream, self._encoding, newline="") as text:
                yield text
        except UnicodeError as error:
            raise DataError(
                f"Cannot read {self.title} as {self._encoding} text. Save it as UTF-8, or name its `encoding`."
            ) from error

    @contextlib.contextmanager
    def _body(self) -> Iterator[IO[str]]:
        with self._open() as stream:
            for _ in range(self._skip):
                stream.readline()
            yield stream


def _encoding_of(file: File, declared: str | None) -> str:
    """Return the encoding, judging by the first bytes that are not ASCII."""
    with file.open() as stream:
        block = first = stream.read(1 << 20)
        while block and block.isascii() and b"\0" not in first[:100]:
            block = stream.read(1 << 20)
        block += stream.read(1 << 10)
    if b"\0" not in first[:100]:
        with contextlib.suppress(UnicodeDecodeError):
            codecs.getincrementaldecoder("utf-8")().decode(block, final=len(block) < 1 << 20)
            return "utf-8-sig"
        block = b"\n".join(line for line in block.splitlines() if not line.isascii())
    if declared:
        return declared
    import chardet

    return chardet.detect(block)["encoding"] or "utf-8-sig"


def _split(lines: Sequence[str], delimiter: str, padded: bool = False) -> tuple[list[list[str]], list[int]]:
    """Return the rows that these lines hold, and the line on which each ends."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=padded)
    rows, ends = [], []
    with contextlib.suppress(csv.Error):
        for row in reader:
            rows.append(row)
            ends.append(reader.line_num)
    return rows, ends


def _inside_quotes(text: str) -> bool:
    return '"' in text and text.count('"') % 2 == 1


def _read_chunk(stream: IO[str]) -> str:
    """Return whole lines, which end outside quotation marks unless the file has a stray one."""
    parts = [stream.read(CHUNK_CHARACTERS), stream.readline()]
    if _inside_quotes(parts[0]) != _inside_quotes(parts[1]):
        for line in itertools.islice(stream, 1000):
            parts.append(line)
            if _inside_quotes(line):
                break
    return "".join(parts)
