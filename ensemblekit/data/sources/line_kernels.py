"""Splitting regular CSV lines into cells, of which the plain numbers become floats at once."""

from typing import Any, NamedTuple

import numpy as np

from ensemblekit.base.arrays import Floats, Ints
from ensemblekit.data.sources.number_kernels import read_number, read_short_number
from ensemblekit.data.sources.word_kernels import PADDING, SIZE_BITS, find_byte
from ensemblekit.kernels import count_ones, inline, kernel, load_word, pointer, trailing_zeros

UNREAD = 4  # beside what its numbers show: the column has a cell, such as NULL, that was left as a span
IRREGULAR = -1

_LF, _CR, _QUOTE = b'\n\r"'
_NA = int.from_bytes(b"NA", "little")


class Dialect(NamedTuple):
    slots: Ints  # each column's place among the `Cells`, or -1
    header: Ints  # each name's size and first byte; a row with the same may be the header again
    delimiter: int
    decimal_mark: int
    longest_cell: int
    na_is_gap: bool


class Cells(NamedTuple):
    spans: Ints  # (slots, rows): of each cell that is not a number
    numbers: Floats  # (the first slots, earlier_rows + rows)
    earlier_rows: int
    shown: Ints  # for each slot of numbers: DECIMAL, AMBIGUOUS and UNREAD


@inline
def _next_stop(text: Any, block: int, stops: int, delimiter: int) -> tuple[int, int, int]:
    """Return the place of the next delimiter, quote or line end, its block, and the stops left in that."""
    while not stops:
        block += 64
        stops = find_byte(text, block, delimiter) | find_byte(text, block, _QUOTE)
        stops |= find_byte(text, block, _LF) | find_byte(text, block, _CR)
    return block + trailing_zeros(stops), block, stops & (stops - 1)


@kernel
def count_bytes(data: Any, start: int, stop: int, byte: int) -> int:
    """Count a byte in `data[start:stop]`, which the padding must follow."""
    count = 0
    for at in range(start, stop, 64):
        count += count_ones(find_byte(pointer(data, 0), at, byte) << max(at + 64 - stop, 0))
    return count


@kernel
def split_cells(
    data: Any, start: int, end: int, row: int, stop_row: int, dialect: Dialect, out: Cells
) -> int:
    """Read the lines in `data[start:end]` into the rows from `row`. Return the next row, or `IRREGULAR`.

    No scan passes the final line end, and no load passes the padding.
    """
    slots, header, delimiter, decimal_mark, longest_cell, na_is_gap = dialect
    spans, numbers, earlier_rows, shown = out
    text, last = pointer(data, 0), len(slots) - 1
    if not start < end <= len(data) - PADDING or (text[end - 1] != _LF and text[end - 1] != _CR):
        return IRREGULAR
    block, stops, column, like_header = start - 64, 0, 0, True
    while start < end:
        at, block, stops = _next_stop(text, block, stops, delimiter)
        stop = at
        if text[at] == _QUOTE:
            if at != start:
                return IRREGULAR
            start, quotes = start + 1, 1
            while quotes & 1 or text[at] == _QUOTE:
                if at == end - 1:
                    return IRREGULAR
                stop = at
                at, block, stops = _next_stop(text, block, stops, delimiter)
                if not quotes & 1 and at != stop + 1:
                    return IRREGULAR
                quotes += text[at] == _QUOTE
        if (text[at] == delimiter) == (column == last):  # the line is too long or too short
            if column or at != start or column == last:
                return IRREGULAR
            start += 1  # it is blank, or the rest of a CRLF
            continue
        size, slot, value, shows = stop - start, pointer(slots, 0)[column], np.nan, 0
        if size > longest_cell or row == stop_row:
            return IRREGULAR
        if 0 <= slot < len(numbers):
            value, shows = read_short_number(text, start, stop, decimal_mark)
            if (
                value != value
                and size
                and not (na_is_gap and size == 2 and load_word(text, start) & 0xFFFF == _NA)
            ):
                value, shows = read_number(text, start, stop, decimal_mark)
                shows = shows if value == value else UNREAD
            numbers[np.uint64(slot), np.uint64(earlier_rows + row)] = value
            pointer(shown, 0)[slot] |= shows
        if slot >= 0 and value != value:
            spans[np.uint64(slot), np.uint64(row)] = start << SIZE_BITS | size
        if like_header:
            like_header = header[column, 0] == size and (size == 0 or header[column, 1] == text[start])
        start, column = at + 1, column + 1
        if column > last:
            if like_header:
                return IRREGULAR
            row, column, like_header = row + 1, 0, True
    return row
