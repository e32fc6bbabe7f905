"""CSV and its relatives.

The standard library's reader defines what a file means, and can name the line of a fault. Large files go
through DuckDB, which is many times quicker; a chunk that it refuses is read the slow way.
"""

import codecs
import contextlib
import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import IO

from ensemblekit.data import duck
from ensemblekit.data.columns import Coded, Column, code_cells, counted
from ensemblekit.data.options import DataOptions
from ensemblekit.data.sources.base import Block, Source, Want
from ensemblekit.data.sources.file import File
from ensemblekit.data.sources.layout import HEAD_ROWS, find_layout, usual_width
from ensemblekit.data.sources.quick import QuickReader
from ensemblekit.data.spelling import is_number
from ensemblekit.errors import DataError

SMALL_CHARACTERS = 1 << 19  # below this, starting DuckDB takes longer than the slow way
CHUNK_CHARACTERS = 1 << 24
_HEAD_CHARACTERS = 1 << 17
_CONTROL = re.compile(r"[\0-\x08\x0e-\x1a]")
_PADDED = re.compile(r' +"')
_UTF8 = "utf-8-sig"
_ENCODINGS = ["cp1252", "cp1251", "cp1253", "cp932", "cp949", "gb18030", "big5"]
_ENCODINGS += ["utf-16", "utf-16-le", "utf-16-be", "utf-32"]
_DELIMITERS = "\t;|,"  # a tie goes to the one that is rarer inside cells


class Delimited(Source):
    delimiter: str

    def __init__(self, file: File, options: DataOptions, expected: Sequence[str], later: bool) -> None:
        self._file, self.title = file, file.title
        self._encoding = _encoding_of(file, options.encoding)
        with self._open() as stream:
            lines = stream.readlines(_HEAD_CHARACTERS)
            lines += itertools.islice(stream, max(HEAD_ROWS - len(lines), 0))
        if lines and len(_CONTROL.findall(start := "".join(lines)[:2000])) > max(2, len(start) / 50):
            raise DataError(f"Cannot read {self.title}: it is not CSV, Parquet or a workbook.")
        top = lines[:HEAD_ROWS]
        self.delimiter = max(_DELIMITERS, key=lambda each: usual_width(_split(top, each)[0])[1])
        # Spaces around quoted cells need the reader's forgiving mode.
        self._padded = any(_PADDED.match(cell) for row in _split(top, self.delimiter)[0] for cell in row)
        self._padded |= any(f'" {self.delimiter}' in line for line in top)
        head, ends = _split(lines, self.delimiter, self._padded)
        if not any(cell.strip() for row in head[:HEAD_ROWS] for cell in row):
            raise DataError(f"There are no rows in {self.title}: it is empty.")
        layout = find_layout(head, expected, options.header, later)
        super().__init__(file.title, layout.width, layout.headers)
        self.notes = notes = layout.notes(head, self.title)
        if not options.encoding and not self._encoding.lower().startswith("utf"):
            notes.append(
                f"Read {self.title} as {self._encoding}. If its text looks wrong, name its `encoding`."
            )
        self._skip = ends[layout.start - 1] if layout.start else 0
        self._header = head[layout.top] if layout.has_words else None
        self._sample = [row for row in head[layout.start :] if len(row) == self.width]

    def read(self, wanted: Mapping[int, Want]) -> Block:
        """Return all the rows, letting DuckDB read a large file in place if it needs no decoding."""
        path = self._file.path
        plain = self._encoding == _UTF8 and not self._file.is_packed and self._skip == self.named
        if plain and self._suits_duckdb(wanted, path.stat().st_size):
            with duck.connect(f"Cannot read {self.title}") as connection:
                found = self._quick_reader(wanted).read(connection, path, header=self.named)
            if found and not self._holds_header(found[1]):
                return Block(0, *found)
        return super().read(wanted)

    def blocks(self, wanted: Mapping[int, Want]) -> Iterator[Block]:
        start = 0
        with self._body() as stream, contextlib.ExitStack() as stack:
            quick = None
            while text := _read_chunk(stream):
                found = None
                if self._suits_duckdb(wanted, len(text)) and not _inside_quotes(text):
                    if quick is None:
                        quick = self._quick_reader(wanted)
                        connection = stack.enter_context(duck.connect(f"Cannot read {self.title}"))
                        chunk = stack.enter_context(duck.scratch_folder()) / "chunk"
                    chunk.write_bytes(text.encode())
                    found = quick.read(connection, chunk, header=False)
                regular = found and not self._holds_header(found[1])
                for rows, columns in (
                    [found] if found and regular else self._read_slowly(text, stream, wanted)
                ):
                    yield Block(start, rows, columns)
                    start += rows
        if not start:
            yield Block(0, 0, {j: code_cells(()) for j in wanted})

    def place(self, row: int) -> str:
        with contextlib.suppress(DataError), self._body() as stream:
            for line, _ in itertools.islice(self._records(stream), row, None):
                return f"{self.title}, line {line}"
        return f"{self.title}, row {row + 1}"

    def _suits_duckdb(self, wanted: Mapping[int, Want], size: int) -> bool:
        large = size > SMALL_CHARACTERS * (1 + len(wanted) // 200)  # each column has a fixed cost too
        return large and bool(wanted) and self.width > 1 and not self._padded

    def _quick_reader(self, wanted: Mapping[int, Want]) -> QuickReader:
        return QuickReader(self._sample, self.width, self.delimiter, wanted)

    def _holds_header(self, columns: Mapping[int, Column]) -> bool:
        """Return whether the header may be among these rows, as it is where files were joined."""
        header = self._header
        if header is None or len(header) != self.width:
            return False
        words = [j for j in columns if header[j] and not is_number(header[j])]
        return all(isinstance(column := columns[j], Coded) and header[j] in column.cells for j in words)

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
        blanks = 0
        try:
            for row in reader:
                if width == 1:  # here a blank line is a gap, unless only blank lines follow
                    yield from ((line - back, [""]) for back in range(blanks if row else 0, 0, -1))
                    blanks = 0 if row else blanks + 1
                if row != header and (len(row) == width or any(cell.strip() for cell in row)):
                    yield line, row if len(row) == width else self._fitted(row, line)
                line = self._skip + reader.line_num + 1
                if stop is not None and reader.line_num >= stop and not blanks:
                    return
        except csv.Error as error:
            raise DataError(
                f"{self.title}, line {line}: a quotation mark is misplaced or not closed, or a cell is "
                f"too long ({error})."
            ) from error

    def _fitted(self, row: list[str], line: int) -> list[str]:
        """Return a row whose only fault is its trailing delimiters. Refuse any other ragged row."""
        if len(row) > self.width and not any(cell.strip() for cell in row[self.width :]):
            return row[: self.width]
        if len(row) < self.width and self.headers and not any(self.headers[len(row) :]):
            return row + [""] * (self.width - len(row))
        raise DataError(
            f"{self.title}, line {line}: this row has {counted(len(row), 'cell')}, not {self.width}. "
            f"A cell that holds {self.delimiter!r} needs quotation marks, and an empty cell still needs "
            "its delimiter."
        )

    @contextlib.contextmanager
    def _open(self) -> Iterator[IO[str]]:
        try:
            with self._file.open() as stream, io.TextIOWrapper(stream, self._encoding, newline="") as text:
                yield text
        except UnicodeError as error:
            raise DataError(
                f"Cannot read {self.title} as {self._encoding}. Save it as UTF-8, or name its `encoding`."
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
        block = stream.read(1 << 20)
        wide = block.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or block[:100].count(0) > 2
        while block and block.isascii() and not wide:
            block = stream.read(1 << 20)
        block += stream.read(1 << 10)
    if not wide:
        with contextlib.suppress(UnicodeDecodeError):
            codecs.getincrementaldecoder("utf-8")().decode(block, final=len(block) < 1 << 20)
            return _UTF8
        block = b"\n".join(line for line in block.splitlines() if not line.isascii())
    if declared and not wide:
        return declared
    import chardet

    # A guess from a few accents is no better than chance, so the commonest code page gets those.
    guess = chardet.detect(block, include_encodings=_ENCODINGS)
    return guess["encoding"] if guess["encoding"] and guess["confidence"] >= 0.05 else "Windows-1252"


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
