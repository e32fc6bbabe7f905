"""CSV and its relatives.

The standard library's reader defines what a file means, and can name the line of a fault. Large files go
through Arrow, which is many times quicker; a chunk that is at all irregular is first tidied the slow way.
"""

import contextlib
import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from ensemblekit.data.columns import code_cells, counted
from ensemblekit.data.options import DataOptions
from ensemblekit.data.sources.base import Block, Source, Want
from ensemblekit.data.sources.file import File
from ensemblekit.data.sources.layout import HEAD_ROWS, find_layout, is_total, skipped_note, usual_width
from ensemblekit.data.sources.text import Text
from ensemblekit.data.spelling import is_number
from ensemblekit.errors import DataError
from ensemblekit.threads import parallel_map

if TYPE_CHECKING:
    from ensemblekit.data.sources.quick import Piece

SMALL_BYTES = 100_000  # below this, importing Arrow takes longer than the slow way
CHUNK_BYTES = 1 << 20  # one thread's share
_CHUNKS_AT_ONCE = 16
_CONTROL = re.compile(r"[\0-\x08\x0e-\x1a]")
_DELIMITERS = "\t;|,"  # a tie goes to the one that is rarer inside cells


class Delimited(Source):
    delimiter: str
    typed = False

    def __init__(self, file: File, options: DataOptions, expected: Sequence[str], later: bool) -> None:
        self.title, self._usual_gaps = file.title, options.missing is None
        self.notes = notes = list[str]()
        self._text, self._bytes = Text(file, options.encoding, notes), file.path.stat().st_size
        lines: list[str] = []
        for chunk in self._text.chunks(1 << 13):
            lines += self._text.lines(chunk)
            if len(lines) >= HEAD_ROWS:
                break
        top = lines[:HEAD_ROWS]
        text = "".join(top)
        if len(_CONTROL.findall(text[:2000])) > max(2, len(text[:2000]) / 50):
            raise DataError(f"Cannot read {self.title}: it is not CSV, Parquet or a workbook.")
        splits = {each: _split(top, each) for each in _DELIMITERS if each in text or each == ","}
        widths = {each: usual_width(rows)[1] for each, (rows, _) in splits.items()}
        self.delimiter = max(_DELIMITERS, key=lambda each: widths.get(each, 0))
        head, ends = splits.get(self.delimiter) or _split(top, self.delimiter)
        # Spaces around quoted cells need the reader's forgiving mode.
        self._padded = '"' in text and (
            f'" {self.delimiter}' in text
            or any(cell[:1] == " " and cell.lstrip(" ")[:1] == '"' for row in head for cell in row)
        )
        if self._padded:
            head, ends = _split(top, self.delimiter, padded=True)
        if not any(cell.strip() for row in head for cell in row):
            raise DataError(f"There are no rows in {self.title}: it is empty.")
        layout = find_layout(head, expected, options.header, later)
        super().__init__(file.title, layout.width, layout.headers)
        notes += layout.notes(head, self.title)
        self._skip = ends[layout.start - 1] if layout.start else 0
        self._skip_bytes = len("".join(top[: self._skip]).encode())
        self._header = head[layout.top] if layout.has_words else None
        self._sample = [row for row in head[layout.start :] if len(row) == self.width]

    def read(self, wanted: Mapping[int, Want]) -> Block:
        return next(self._blocks(wanted, None))

    def blocks(self, wanted: Mapping[int, Want]) -> Iterator[Block]:
        return self._blocks(wanted, self.block_rows(wanted))

    def place(self, row: int) -> str:
        with contextlib.suppress(DataError):
            for line, _ in itertools.islice(self._records(self._chunks()), row, None):
                return f"{self.title}, line {line}"
        return f"{self.title}, row {row + 1}"

    def _blocks(self, wanted: Mapping[int, Want], size: int | None) -> Iterator[Block]:
        """Yield blocks of about `size` rows, or else one of all the rows."""
        chunks = self._chunks()
        first = list(itertools.islice(chunks, 2))
        large = sum(map(len, first)) > SMALL_BYTES and self.width > 1 and wanted
        read = self._read_quickly if large else self._read_slowly
        start = 0
        for block in read(itertools.chain(first, chunks), wanted, size):
            yield Block(start, block.rows, block.columns)
            start += block.rows
        if not start:
            yield Block(0, 0, {j: code_cells(()) for j in wanted})

    def _read_slowly(
        self, chunks: Iterator[bytes], wanted: Mapping[int, Want], size: int | None
    ) -> Iterator[Block]:
        records = self._records(chunks)
        while rows := [row for _, row in itertools.islice(records, size)]:
            cells = list(zip(*rows, strict=True))
            yield Block(0, len(rows), {j: code_cells(cells[j]) for j in wanted})

    def _read_quickly(
        self, chunks: Iterator[bytes], wanted: Mapping[int, Want], size: int | None
    ) -> Iterator[Block]:
        from ensemblekit.data.sources.quick import join

        def block() -> Block:
            columns = join(pieces)
            # Where a late cell is no number, the column's other cells are needed as they were written.
            if mixed := {j: "cells" for j in wanted if j not in columns}:
                columns |= self.read(mixed).columns  # type: ignore[arg-type]
            return Block(0, rows, {j: columns[j] for j in wanted})

        pieces: list[Piece] = []
        rows = 0
        for piece in self._pieces(chunks, wanted):
            if size and pieces and (rows >= size or any(piece[j].type != pieces[0][j].type for j in wanted)):
                yield block()
                pieces, rows = [], 0
            pieces.append(piece)
            rows += len(next(iter(piece.values())))
        if rows:
            yield block()

    def _pieces(self, chunks: Iterator[bytes], wanted: Mapping[int, Want]) -> Iterator["Piece"]:
        from ensemblekit.data.sources.quick import QuickReader

        quick = QuickReader(self._sample, self.width, self.delimiter, wanted, self._usual_gaps)

        def parse(chunk: bytes) -> "Piece | None":
            piece = None if self._padded else quick.parse(chunk)
            return None if piece and self._may_hold_header(piece, chunk) else piece

        at_once = max(_CHUNKS_AT_ONCE * CHUNK_BYTES // self._chunk_bytes, 2)
        groups = iter(lambda: list(itertools.islice(chunks, at_once)), [])
        parsed = (pair for group in groups for pair in zip(group, parallel_map(parse, group), strict=True))
        for chunk, piece in parsed:
            if piece is None and (
                tidy := self._tidied(itertools.chain([chunk], (each for each, _ in parsed)))
            ):
                piece = quick.parse(tidy)
                assert piece is not None
            if piece:
                yield piece

    def _may_hold_header(self, piece: "Piece", chunk: bytes) -> bool:
        """Return whether the header may be among these rows, as it is where files were joined."""
        header = self._header
        if header is None or len(header) != self.width:
            return False
        if any(
            cells.type == "double" and header[j] and not is_number(header[j]) for j, cells in piece.items()
        ):
            return False
        return all(name.replace('"', '""').encode() in chunk for name in header)

    def _tidied(self, chunks: Iterator[bytes]) -> bytes:
        """Return as regular text the rows of the first chunk, and of any more that its last row runs into."""
        tidy = io.StringIO()
        try:
            rows = (row for _, row in self._records(chunks, to_the_end=False))
            csv.writer(tidy, delimiter=self.delimiter).writerows(rows)
        except DataError:
            for _ in self._records(self._chunks()):  # only a reading from the top knows the line's number
                pass
            raise
        return tidy.getvalue().encode()

    @property
    def _chunk_bytes(self) -> int:
        most = CHUNK_BYTES * min(1 + self.width // 64, 32)  # each column of a chunk has a fixed cost
        return max(self._bytes // (2 * (self._bytes // (2 * most) + 1)) + 1, most // 8)  # an even number

    def _chunks(self) -> Iterator[bytes]:
        """Yield the lines between the header and whatever a spreadsheet has left below the table."""
        filled = re.compile(rb"[^\s%b]" % re.escape(self.delimiter.encode()))
        last, skip = b"", self._skip_bytes
        for chunk in self._text.chunks(self._chunk_bytes):
            chunk, skip = chunk[skip:], max(skip - len(chunk), 0)
            if last and (self.width == 1 or filled.search(chunk)):
                yield last
                last = b""
            last += chunk
        if last := last if self.width == 1 else self._without_footer(last):
            yield last

    def _without_footer(self, chunk: bytes, may_have_total: bool = True) -> bytes:
        """Return the last chunk without its final rows of empty cells and its total."""
        stop = len(chunk.rstrip(b" \t\r\n" + self.delimiter.encode()))
        if not stop:
            return chunk if may_have_total else b""
        start = chunk.rfind(b"\n", 0, stop) + 1
        start = max(start, chunk.rfind(b"\r", start, stop) + 1)
        line = chunk[start:].splitlines(keepends=True)[0]
        rows, _ = _split(self._text.lines(line), self.delimiter, self._padded)
        if may_have_total and rows and is_total(rows[0], self._sample):
            self.skipped = skipped_note(self.title, total=True)
            return self._without_footer(chunk[:start], may_have_total=False)
        if may_have_total:
            below = chunk[start + len(line) :].splitlines()
            self.skipped = skipped_note(
                self.title, empty=sum(self.delimiter.encode() in row for row in below)
            )
        return chunk[: start + len(line)]

    def _records(self, chunks: Iterable[bytes], to_the_end: bool = True) -> Iterator[tuple[int, list[str]]]:
        """Yield each row of data, and the line that it starts on. It may stop where a chunk and a row end."""
        available = 0

        def lines() -> Iterator[str]:
            nonlocal available
            for each in map(self._text.lines, chunks):
                available += len(each)
                yield from each

        reader = csv.reader(
            lines(), delimiter=self.delimiter, skipinitialspace=self._padded, strict=not self._padded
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
                if not to_the_end and reader.line_num == available:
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


def _split(lines: Sequence[str], delimiter: str, padded: bool = False) -> tuple[list[list[str]], list[int]]:
    """Return the rows that these lines hold, and the line on which each ends."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=padded)
    rows, ends = [], []
    with contextlib.suppress(csv.Error):
        for row in reader:
            rows.append(row)
            ends.append(reader.line_num)
    return rows, ends
