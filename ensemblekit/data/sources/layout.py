"""Finding the table in the first rows of a sheet or a text file: below any title, with or without a header."""

from collections import Counter
from collections.abc import Sequence

import attrs

from ensemblekit.data.names import loose
from ensemblekit.data.spelling import NEITHER, PLACEHOLDERS, read_date, read_number

_TITLE_ROWS = 50
_BODY_ROWS = 50

Rows = Sequence[Sequence[str]]


@attrs.frozen
class Layout:
    top: int  # the table's first row, be it a header or data
    headers: list[str] | None
    width: int

    @property
    def start(self) -> int:
        """The first row of data."""
        return self.top + (self.headers is not None)

    def notes(self, rows: Rows, title: str) -> list[str]:
        notes = []
        if skipped := sum(bool(_filled(row)) for row in rows[: self.top]):
            notes.append(
                f"Skipped {'a line' if skipped == 1 else f'{skipped} lines'} above the table in {title}."
            )
        if self.headers is None:
            notes.append(f"There is no header in {title}, so its columns are named x0 to x{self.width - 1}.")
        return notes


def usual_width(rows: Rows) -> tuple[int, int]:
    """Return the commonest number of cells in a row, and how many rows have it."""
    widths = Counter(len(row) for row in rows if len(row) > 1)
    width, count = max(widths.items(), key=lambda pair: pair[::-1], default=(1, 0))
    lone = sum(len(row) == 1 and bool(row[0].strip()) for row in rows[len(rows) // 2 :])
    return (width, count) if count >= lone else (1, 0)


def find_layout(rows: Rows, expected: Sequence[str], header: bool | None, later: bool) -> Layout:
    """Return where the table is. Some row must have a cell that is not blank.

    `header` is the user's word on whether there is one; for a `later` file, the expected names overrule it.
    """
    rows = [[cell.strip() for cell in row] for row in rows[: _TITLE_ROWS + _BODY_ROWS]]
    width, _ = usual_width(rows)
    candidates = [i for i, row in enumerate(rows) if _filled(row)]
    in_use = len({j for i in candidates[len(candidates) // 2 :] for j, cell in enumerate(rows[i]) if cell})
    names = {loose(name) for name in expected}

    def is_title(i: int) -> bool:
        filled = _filled(rows[i])
        if len(rows[i]) < width - 1 or rows[i][0].startswith("sep="):
            return filled <= max(2, in_use / 2) or filled < len(rows[i]) + 1 < in_use / 2
        return 2 * filled <= in_use and not _is_value(next(filter(None, rows[i])))

    def naming(i: int) -> tuple[int, int]:
        found = len(names.intersection(loose(cell) for cell in rows[i] if cell))
        return (found, _filled(rows[i])) if found > 1 or (found and not is_title(i)) else (0, 0)

    top = next((i for i in candidates[:_TITLE_ROWS] if not is_title(i)), candidates[0])
    named = max(candidates[: min(_TITLE_ROWS, candidates.index(top) + 10)], key=naming)
    body = [row for row in rows[top + 1 :] if _filled(row)]
    if (
        naming(named)[0]
        and (header is not False or later)
        and not any(map(_is_data, [rows[i] for i in candidates if top <= i < named]))
    ):
        top, header = named, True
        body = [row for row in rows[top + 1 :] if _filled(row)]
    elif header is None or later:
        header = _looks_like_header(rows[top], body)
    if not header:
        return Layout(top, None, width)
    headers = list(rows[top])
    if body and all(len(row) == len(headers) + 1 for row in body) and any(row[-1] for row in body):
        if len({row[0] for row in body}) == len(body) > 1:
            headers.insert(0, "")  # R writes no header cell above its row names
    return Layout(top, headers, len(headers))


def _filled(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _is_value(cell: str) -> bool:
    return read_number(cell) != NEITHER or read_date(cell) != NEITHER


def _is_data(row: Sequence[str]) -> bool:
    return sum(map(_is_value, row)) > 1


def _looks_like_header(first: Sequence[str], body: Rows) -> bool:
    """A header has a word above some column of numbers, or cells that its columns never repeat."""
    if len(first) > 2 and list(filter(None, first)) == [str(j) for j in range(_filled(first))]:
        return True  # pandas' own names for the columns of an array
    like_data = judged = 0
    for j, cell in enumerate(first):
        if cell.lower() in PLACEHOLDERS:
            continue
        below = [row[j] for row in body if j < len(row) and row[j].lower() not in PLACEHOLDERS]
        if not _is_value(cell) and below and cell not in below and all(map(_is_value, below[:10])):
            return True
        judged += 1
        like_data += _is_value(cell) or cell in below
    return 2 * like_data <= judged - (judged == 2 and any(map(_is_value, first)))
