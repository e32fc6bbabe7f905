"""Finding the table in the first rows of a sheet or text file: below any title, with or without a header."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest

import attrs

from ensemblekit.data.columns import counted
from ensemblekit.data.names import loose
from ensemblekit.data.spelling import PLACEHOLDERS, is_date, is_number, read_number

HEAD_ROWS = 100  # the table must start within these

Row = Sequence[str]

_TOTAL = re.compile(r"(?:grand |overall )?(?:total[es]?|sum|summe|gesamt|totaal)\s*:?", re.IGNORECASE)
_UNIT = re.compile(
    r"[kmcdµμu]?[mgl]|[kmg]?(?:wh?|hz|pa|j|v|b)|[mµμu]?(?:s|mol)|h|hrs?|min|sec|ft|in|mi|lbs?|oz|ha|hpa|m?bar"
    r"|psi|mph|kph|rpm|bpm|pp[mb]|mmhg|k?cal|db|pcs|usd|eur|gbp|chf|[%‰$€£¥]|(?:°|deg) ?[cfk]?|percent|count"
    r"|(?:second|minute|hour|day|week|month|year|degree|gram|meter|metre|mile|dollar|euro)s?"
)


@attrs.frozen
class Layout:
    top: int  # the table's first row, be it a header or data
    headers: list[str] | None
    width: int
    units: int | None = None  # a row under the header, such as `kg, m/s`

    @property
    def start(self) -> int:
        """The first row of data."""
        return self.top + (self.headers is not None) if self.units is None else self.units + 1

    @property
    def has_words(self) -> bool:
        """Whether a row like the header can only be the header again, as where files were joined."""
        return self.width > 1 and any(cell and not _is_value(cell) for cell in self.headers or ())

    def notes(self, rows: Sequence[Row], title: str) -> list[str]:
        notes = []
        if skipped := sum(bool(_filled(row)) for row in rows[: self.top]):
            notes.append(f"Skipped {counted(skipped, 'line')} above the table in {title}.")
        if self.width > len(rows[self.top]) and self.headers:
            notes.append(
                f"The header of {title} is one name short, so the first column is taken as row names."
            )
        if self.headers is None:
            notes.append(f"There is no header in {title}, so its columns are named x0 to x{self.width - 1}.")
        return notes


def usual_width(rows: Sequence[Row]) -> tuple[int, int]:
    """Return the commonest number of cells in a row, and how many rows have it (0 for a single column)."""
    widths = Counter(len(row) for row in rows if len(row) > 1)
    width, count = max(widths.items(), key=lambda pair: pair[::-1], default=(1, 0))
    lone = sum(len(row) == 1 and bool(row[0].strip()) for row in rows[len(rows) // 2 :])
    return (width, count) if count >= lone else (1, 0)


def find_layout(head: Sequence[Row], expected: Sequence[str], header: bool | None, later: bool) -> Layout:
    """Return where the table is. One of the first rows must have a cell that is not blank.

    `header` is the user's word on whether there is one. For a `later` file, that word was about another
    file, so the `expected` names overrule it.
    """
    stripped = (list(map(str.strip, row)) for row in head[:HEAD_ROWS])
    rows = {i: row for i, row in enumerate(stripped) if any(row)}
    width, _ = usual_width(list(rows.values()))
    in_use = sum(map(any, zip_longest(*list(rows.values())[len(rows) // 2 :])))
    titles = {i for i, row in rows.items() if _is_title(row, width, in_use)}
    named = _naming_row(rows, titles, expected) if header is not False or later else None
    top = next((i for i in rows if i not in titles), min(rows)) if named is None else named
    body = [row for i, row in rows.items() if i > top]
    if named is None and (header is None or (later and header)):
        header = _looks_like_header(rows[top], body)
    if named is None and not header:
        return Layout(top, None, width)
    headers, units = rows[top], None
    if body and _are_units(body[0], body[1:]):
        body, units = body[1:], next(i for i in rows if i > top)
    one_longer = all(len(row) == len(headers) + 1 for row in body) and any(row[-1] for row in body)
    if one_longer and len(headers) > 1 and len({row[0] for row in body}) == len(body) > 2:
        headers = ["", *headers]  # R writes no header cell above its row names
    return Layout(top, headers, len(headers), units)


def is_total(last: Row, sample: Sequence[Row]) -> bool:
    """Return whether a table's last row is its total. A firm called Total has a row like any other."""
    filled = [(j, cell.strip()) for j, cell in enumerate(last) if cell.strip()]
    if not filled or not _TOTAL.fullmatch(filled[0][1]):
        return False
    (at, label), *figures = filled
    above = [
        [*filter(None, map(str.strip, cells))]
        for cells in zip(*(r for r in sample if r != last), strict=True)
    ]
    if len(above) < len(last) or label in above[at] or not all(is_number(cell) for _, cell in figures):
        return False
    if above[at] and all(map(_is_value, above[at])):
        return True
    if any(
        cells and not "".join(last[j : j + 1]).strip()
        for j, cells in enumerate(above)
        if len(cells) == len(above[at])
    ):
        return True
    return any(
        len(above[j]) > 2
        and read_number(cell)[style] >= 0.999 * sum(abs(read_number(c)[style]) for c in above[j]) > 0
        for j, cell in figures
        for style in (0, 1)
    )


def skipped_note(title: str, layout: Layout, total: bool = False, empty: int = 0) -> str | None:
    """Say which rows are not data, since they get no row in the output."""
    notes = [f"Skipped the row of units under the header of {title}."] if layout.units else []
    notes += [f"Skipped the last row of {title}, which is a total."] if total else []
    notes += [f"Skipped {counted(empty, 'row')} of empty cells in {title}."] if empty else []
    return " ".join(notes) or None


def _filled(row: Row) -> int:
    return sum(map(bool, map(str.strip, row)))


def _is_value(cell: str) -> bool:
    return is_number(cell) or is_date(cell)


def _is_title(row: Row, width: int, in_use: int) -> bool:
    first = next(filter(None, row))
    if first.startswith("sep="):
        return True
    if len(row) < width:
        return len(row) == 1 or (not _is_value(first) and _filled(row) <= max(1, in_use / 2))
    return len(row) - row.count("") <= min(3, in_use / 2) and not _is_value(first)  # a sheet pads its titles


def _are_units(row: Row, body: Sequence[Row]) -> bool:
    """A row of units has known ones above columns of numbers, and nothing that a record would have.

    Any words will not do: a record may have `pending` or `ND` for each of its numbers, or `M` for missing.
    """
    if len(row) < 2 or any(map(_is_value, row)):
        return False
    units = set()
    for j, cell in enumerate(row):
        if cell.lower() in PLACEHOLDERS:
            continue
        below = [each[j] for each in body if j < len(each) and each[j].lower() not in PLACEHOLDERS]
        if cell in below:
            return False
        if below and all(map(_is_value, below)):
            unit = cell.strip("()[]")
            if all(map(_UNIT.fullmatch, unit.lower().rstrip("^23²³").split("/"))):
                units.add(unit)
        elif cell[0] not in "([" and 2 * len(set(below)) > len(below):  # a new id is no surprise
            return False
    return any(len(unit) > 1 or not unit.isalpha() for unit in units) or sum(map(str.islower, units)) > 1


def _naming_row(rows: dict[int, list[str]], titles: set[int], expected: Sequence[str]) -> int | None:
    """Return the row above the data that has the most of the expected names, if any has one."""
    names = set(map(loose, expected))
    if not names:
        return None
    best, most = None, (0, 0)
    others = 0
    for i, row in rows.items():
        found = len(names.intersection(loose(cell) for cell in row if cell))
        if found and (found, i not in titles) > most:
            best, most = i, (found, i not in titles)
        others += i not in titles
        if (
            others > 3
            or most == (len(names), True)
            or (i not in titles and 2 * sum(map(_is_value, row)) >= len(row))
        ):
            break
    return best


def _looks_like_header(first: Row, body: Sequence[Row]) -> bool:
    """A header has a word above some column of numbers, or mostly cells that its columns never repeat."""
    if len(first) > 2 and list(filter(None, first)) == [str(j) for j in range(_filled(first))]:
        return True  # pandas' own names for the columns of an array
    if not body:
        return not any(map(_is_value, first))
    like_data = judged = 0
    for j, cell in enumerate(first):
        if cell.lower() in PLACEHOLDERS:
            continue
        below = [row[j] for row in body if j < len(row) and row[j].lower() not in PLACEHOLDERS]
        if not _is_value(cell) and below and cell not in below and all(map(_is_value, below[:10])):
            return True
        judged += 1
        like_data += _is_value(cell) or cell in below
    return 2 * like_data < judged
