"""CSV and its relatives.

The standard library's reader defines what a file means, and can name the line of a fault. Large files go
through a kernel, which is many times quicker; a chunk that is at all irregular is first tidied the slow way.
"""

import contextlib
import csv
import io
import itertools
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence

import attrs

from ensemblekit.base.arrays import Array
from ensemblekit.base.errors import DataError
from ensemblekit.data.columns import code_cells, counted
from ensemblekit.data.options import DataOptions
from ensemblekit.data.sources.base import Block, Source, Want
from ensemblekit.data.sources.file import File
from ensemblekit.data.sources.layout import HEAD_ROWS, find_layout, is_total, skipped_note, usual_width
from ensemblekit.data.sources.plan import plan_columns
from ensemblekit.data.sources.text import Text
from ensemblekit.data.spelling import stands_for_gap

SMALL_BYTES = 1 << 15  # below this, loading the kernels takes longer than the slow way
CHUNK_BYTES = 1 << 21
_HELD_BYTES = 1 << 25  # the most text behind one block
_CELLS: Want = "cells"
_CONTROL = re.compile(r"[\0-\x08\x0e-\x1a]")
_DELIMITERS = "\t;|,"  # a tie goes to the one that is rarer inside cells


class Delimited(Source):
    delimiter: str
    typed = False

    def __init__(self, file: File, options: DataOptions, expected: Sequence[str], later: bool) -> None:
        self.title, self._gaps = file.title, stands_for_gap((), options.missing)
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
        self._layout = layout = find_layout(head, expected, options.header, later)
        super().__init__(file.title, layout.width, layout.headers)
        notes += layout.notes(head, self.title)
        self.skipped = skipped_note(self.title, layout)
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
            yield attrs.evolve(block, start=start)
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
        from ensemblekit.data.sources.quick import QuickReader, dialect_of, padded

        plan = plan_columns(self._sample, wanted, self._gaps)
        dialect = dialect_of(plan, self.width, self.delimiter, self._header)
        unread, ahead, done = ((chunk, padded(chunk)) for chunk in chunks), deque[tuple[bytes, Array]](), 0
        prepared = iter(lambda: ahead.popleft() if ahead else next(unread, None), None)
        while True:
            reader = QuickReader(plan, dialect, size)
            held = []
            for chunk, data in prepared:
                reader.pending.append(lambda: ahead.extend(itertools.islice(unread, 1)))
                done += len(chunk)
                # Once a file proves longer than its size, as a packed one does, the room doubles.
                to_come = self._bytes - done if done <= self._bytes else done
                if self._padded or not reader.add(chunk, data, to_come):
                    chunk = self._tidied(itertools.chain([chunk], (each for each, _ in prepared)))
                    taken = reader.add(chunk, padded(chunk), to_come, tidied=True)
                    assert taken
                if size and chunk and reader.rows:
                    held.append(chunk)
                    if reader.rows >= size or sum(map(len, held)) > _HELD_BYTES:
                        break
            if not reader.rows:
                return
            block = reader.block()
            # Where a late cell belies the plan, its column is needed as it was written.
            if mixed := dict.fromkeys(wanted.keys() - block.columns, _CELLS):
                again = self._read_quickly(iter(held) if size else self._chunks(), mixed, None)
                block.columns.update(next(again).columns)
            yield block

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

    def _chunks(self) -> Iterator[bytes]:
        """Yield the lines between the header and whatever a spreadsheet has left below the table."""
        filled = re.compile(rb"[^\s%b]" % re.escape(self.delimiter.encode()))
        last, skip = b"", self._skip_bytes
        for chunk in self._text.chunks(CHUNK_BYTES * (1 + (self.width > 200))):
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
            self.skipped = skipped_note(self.title, self._layout, total=True)
            return self._without_footer(chunk[:start], may_have_total=False)
        if may_have_total:
            below = chunk[start + len(line) :].splitlines()
            self.skipped = skipped_note(
                self.title, self._layout, empty=sum(self.delimiter.encode() in row for row in below)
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
                if width == 1:  # here a blank line is a missing value, unless only blank lines follow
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
