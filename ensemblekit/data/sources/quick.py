"""The quick way through a large text file: Arrow splits its chunks, and converts what is plain numbers."""

import contextlib
import re
from collections.abc import Iterable, Mapping, Sequence
from math import isnan
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv

from ensemblekit.data.arrow import CODED_TEXT, from_array, from_texts, joined, to_column
from ensemblekit.data.columns import Column
from ensemblekit.data.sources.base import Want
from ensemblekit.data.spelling import CODE, PLAIN_NUMBER, read_number
from ensemblekit.threads import parallel_map

_GAPS = ("", "NA", "N/A", "?", "null", "NULL")  # the commonest; any other sends the column back as text
_MANY = 50  # distinct fractions in a sample, which cannot be classes
_PLAIN_NUMBERS = re.compile(rf"(?:(?!{CODE.pattern}\n)(?>{PLAIN_NUMBER.pattern})\n)+", re.ASCII)
_NUMBER, _WHOLE, _UNSURE = pa.float64(), pa.int64(), pa.string()

Piece = dict[int, Any]  # some rows, as Arrow's array of each column


class QuickReader:
    """The sample only says what to try. A cell further down that belies it turns its column back to text."""

    def __init__(
        self,
        sample: Sequence[Sequence[str]],
        width: int,
        delimiter: str,
        wanted: Mapping[int, Want],
        usual_gaps: bool,
    ) -> None:
        self._names, self._delimiter = list(map(str, range(width))), delimiter
        self._gaps = _GAPS if usual_gaps else ("",)
        cells = list(zip(*sample, strict=True)) or [()] * width
        self._types = {j: self._type_to_try(cells[j], want) for j, want in wanted.items()}

    def parse(self, chunk: bytes) -> Piece | None:
        """Return whole lines of UTF-8 as columns of floats or coded text, or None unless they are regular."""
        if b'"' in chunk and not _is_well_quoted(chunk, self._delimiter):
            return None
        types = self._types
        if _WHOLE in types.values() and _may_have_codes(chunk, self._delimiter):
            types = _as_text(types, _WHOLE)
        if (piece := self._split(chunk, types)) is None and _WHOLE in types.values():
            piece = self._split(chunk, types := _as_text(types, _WHOLE))
            if piece is not None:  # such columns are usually so throughout
                self._types = types
        piece = piece or self._split(chunk, _as_text(types, _NUMBER))
        return piece and {j: self._settled(cells) for j, cells in piece.items()}

    def _split(self, chunk: bytes, types: Mapping[int, Any]) -> Piece | None:
        named = {self._names[j]: kind for j, kind in types.items()}
        quote = '"' if b'"' in chunk else False
        try:
            table = csv.read_csv(
                pa.BufferReader(chunk),
                csv.ReadOptions(use_threads=False, block_size=len(chunk) + 1, column_names=self._names),
                csv.ParseOptions(delimiter=self._delimiter, quote_char=quote, newlines_in_values=bool(quote)),
                csv.ConvertOptions(column_types=named, include_columns=list(named), null_values=self._gaps),
            )
        except pa.ArrowInvalid:
            return None
        return {
            j: cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()
            for j, cells in zip(types, table.columns, strict=True)
        }

    def _settled(self, cells: Any) -> Any:
        """Return cells as floats if that loses nothing, or else as coded text."""
        if cells.type == _WHOLE:
            return from_array(joined([cells], np.int64, np.nan, np.empty(len(cells))))
        if cells.type != _UNSURE:
            return cells
        from pyarrow import compute

        if _means_what_it_says(cells):
            with contextlib.suppress(pa.ArrowInvalid):
                cells[:100].cast(_NUMBER)  # failing is slow, so fail early
                return cells.cast(_NUMBER)
            gaps = compute.is_in(cells, from_texts(self._gaps).cast(_UNSURE))
            present = compute.if_else(gaps, pa.nulls(len(cells), _UNSURE), cells)
            with contextlib.suppress(pa.ArrowInvalid):
                return present.cast(_NUMBER)
        return cells.dictionary_encode()

    def _type_to_try(self, sample: Sequence[str], want: Want) -> Any:
        cells = set(map(str.strip, sample)).difference(self._gaps)
        if want == "cells" or not cells or not _PLAIN_NUMBERS.fullmatch("\n".join(cells) + "\n"):
            return CODED_TEXT
        if _shows_point(cells):
            return _NUMBER if want == "values" or len(cells) >= _MANY else CODED_TEXT
        return _WHOLE if want == "values" else CODED_TEXT


def join(pieces: Sequence[Piece]) -> dict[int, Column]:
    """Return the columns that have one type in all the pieces. Floats lie side by side, as in a matrix."""
    rows = sum(len(next(iter(piece.values()))) for piece in pieces)
    alike = [j for j, first in pieces[0].items() if all(piece[j].type == first.type for piece in pieces)]
    numbers = [j for j in alike if pieces[0][j].type == _NUMBER]
    homes = dict(zip(numbers, np.empty((len(numbers), rows)), strict=True))

    def column(j: int) -> Column:
        chunks = [piece.pop(j) for piece in pieces]
        if j in homes:
            return joined(chunks, np.float64, np.nan, homes[j])
        return to_column(pa.chunked_array(chunks, CODED_TEXT), exact=True)

    return dict(zip(alike, (parallel_map if len(pieces) > 1 else map)(column, alike), strict=True))


def _as_text(types: dict[int, Any], doubted: Any) -> dict[int, Any]:
    return {j: _UNSURE if kind == doubted else kind for j, kind in types.items()}


def _may_have_codes(chunk: bytes, delimiter: str) -> bool:
    """Return whether any cell may start like 007 or 0x7, which Arrow would take as a whole number."""
    data = np.frombuffer(b"\n" + chunk, np.uint8)
    before, first, second = data[:-2], data[1:-1], data[2:]
    found = (before <= ord('"')) | (before == ord(delimiter))
    found &= first == ord("0")
    found &= second >= ord("0")
    found &= second != ord(delimiter)
    return bool(found.any())


def _shows_point(cells: Iterable[str]) -> bool:
    """Return whether some plain number, such as 1.5 but not 1.234, can only have a decimal point."""
    return any("." in cell and isnan(read_number(cell)[1]) for cell in cells)


def _means_what_it_says(cells: Any) -> bool:
    """Return False if there is a code such as 00123, or if the points might stand for thousands."""
    _, offsets, data = cells.buffers()
    offsets = np.frombuffer(offsets, np.int32, len(cells) + 1)
    data = np.frombuffer(data or b"", np.uint8, offsets[-1])
    starts = offsets[:-1][np.diff(offsets) > 1]
    if (data[starts[data.take(starts) == ord("0")] + 1] >= ord("0")).any():
        return False
    pointed = np.searchsorted(offsets, np.flatnonzero(data == ord("."))[:100], side="right") - 1
    return not len(pointed) or _shows_point(cells[row].as_py() for row in pointed.tolist())


def _is_well_quoted(chunk: bytes, delimiter: str) -> bool:
    """Return whether quotation marks only enclose cells. Arrow would let a stray one swallow whole rows."""
    data = np.frombuffer(b"\n" + chunk + b"\n", np.uint8)
    marks = np.flatnonzero(data == ord('"'))
    borders = np.zeros(256, bool)
    borders[list(f'{delimiter}"\r\n'.encode())] = True
    return len(marks) % 2 == 0 and bool(
        borders[data[marks[::2] - 1]].all() & borders[data[marks[1::2] + 1]].all()
    )
