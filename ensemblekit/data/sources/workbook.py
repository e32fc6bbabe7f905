"""Spreadsheets."""

import zipfile
from collections.abc import Sequence
from typing import IO, Any

import python_calamine

from ensemblekit.base.errors import DataError, suggest
from ensemblekit.data.columns import as_text, column_of
from ensemblekit.data.names import loose
from ensemblekit.data.options import DataOptions
from ensemblekit.data.sources.base import Source
from ensemblekit.data.sources.file import File
from ensemblekit.data.sources.layout import HEAD_ROWS, find_layout, is_total, skipped_note
from ensemblekit.data.sources.memory import Columns

MAX_UNPACKED_BYTES = 1_000_000_000  # calamine itself limits the cells of a sheet

_VISIBLE = python_calamine.SheetVisibleEnum.Visible


class Sheet(Columns):
    typed = False

    def __init__(
        self, title: str, cells: list[list[Any]], expected: Sequence[str], header: bool | None, later: bool
    ):
        numbered = [(i, row) for i, row in enumerate(cells, 1) if any(map(as_text, row))]
        head = [[as_text(_plain(cell)) for cell in row] for _, row in numbered[:HEAD_ROWS]]
        layout = find_layout(head, expected, header, later)
        repeated = numbered[layout.top][1] if layout.has_words else None
        body = [(i, row) for i, row in numbered[layout.start :] if row != repeated]
        total = bool(body) and is_total([as_text(_plain(cell)) for cell in body[-1][1]], head[layout.start :])
        if total:
            del body[-1]
        between = set(range(body[0][0], body[-1][0])) if body else set()
        self.skipped = skipped_note(title, layout, total, len(between.difference(i for i, _ in numbered)))
        self._row_numbers = [i for i, _ in body]
        series = [[row[j] for _, row in body] for j in range(len(cells[0]))]
        # A table may start in any column.
        used = [j for j, each in enumerate(series) if head[layout.top][j] or any(map(as_text, each))]
        headers = layout.headers and [layout.headers[j] for j in used]
        super().__init__(
            headers, [series[j] for j in used], lambda part, _: column_of([*map(_plain, part)]), title
        )
        self.notes = layout.notes(head, title)

    def place(self, row: int) -> str:
        return f"{self.title}, row {self._row_numbers[row]}"


def open_workbook(file: File, options: DataOptions, expected: Sequence[str], later: bool) -> Source:
    """Return the sheet that the options name, or else the first with most of the expected columns."""
    try:
        with file.open() as stream:
            _check_size(stream, file.title)
            workbook = python_calamine.CalamineWorkbook.from_filelike(stream)
        names = workbook.sheet_names
        if options.sheet in names:
            names = [options.sheet]
        elif options.sheet is not None and not later:
            raise DataError(
                f"There is no sheet `{options.sheet}` in {file.title}.{suggest(options.sheet, names)}"
            )
        hidden = {each.name for each in workbook.sheets_metadata if each.visible != _VISIBLE}
        cells = {
            name: _cells_of(workbook.get_sheet_by_name(name, load_merged_cells=True))
            for name in sorted(names, key=hidden.__contains__)
        }
    except (python_calamine.CalamineError, zipfile.BadZipFile) as error:
        raise DataError(f"Cannot read {file.title} as a workbook: {error}.") from error
    sheets = {
        name: Sheet(file.title, rows, expected, options.header, later)
        for name, rows in cells.items()
        if any(as_text(cell) for row in rows for cell in row)
    }
    if not sheets:
        raise DataError(f"There are no rows in {file.title}: it is empty.")
    wanted = set(map(loose, expected))
    name = max(sheets, key=lambda name: len(wanted.intersection(map(loose, sheets[name].names.names))))
    sheet = sheets[name]
    if len(sheets) > 1:
        note = f"Read the sheet `{name}` of {file.title}. To read another, name it in `sheet`."
        sheet.notes = [note, *sheet.notes]
    return sheet


def _check_size(stream: IO[bytes], title: str) -> None:
    if zipfile.is_zipfile(stream):
        with zipfile.ZipFile(stream) as archive:
            if (size := sum(each.file_size for each in archive.infolist())) > MAX_UNPACKED_BYTES:
                raise DataError(
                    f"The workbook {title} unpacks to {size:,} bytes, and the limit is "
                    f"{MAX_UNPACKED_BYTES:,}. Save the table as CSV."
                )
    stream.seek(0)


def _cells_of(sheet: python_calamine.CalamineSheet) -> list[list[Any]]:
    """Return a sheet's rows. A cell that is merged downwards speaks for every row that it spans."""
    rows: list[list[Any]] = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, right) in sheet.merged_cell_ranges or ():
        if left == right:
            for row in rows[top + 1 : bottom + 1]:
                row[left : left + 1] = rows[top][left : left + 1]
    return rows


def _plain(cell: Any) -> Any:
    """A workbook stores every number as a float, but shows 3, not 3.0."""
    return int(cell) if type(cell) is float and cell.is_integer() and abs(cell) < 2**53 else cell
