"""Deciding what each of the user's columns is."""

import re

import numpy as np

from ensemblekit.base.errors import DataError
from ensemblekit.data.columns import Coded, Column, as_text, coded, counted, shown
from ensemblekit.data.notation import DATES, NUMBERS, Notation, Parser
from ensemblekit.data.rules import DAY, MAX_CATEGORIES, MAX_STRAYS, ColumnRule, Use, category_of, one_spelling
from ensemblekit.data.spelling import CODE, stands_for_gap

_ID_HEADER = re.compile(
    r"(?i:(?:.*[\W_])?(?:id|uuid|guid)|id[\W_].*|index|idx|key|pk|#|row[\W_]?(?:id|no|num|number|names?|index)?)"
    r"|.*[a-z0-9](?:Id|ID)"
)
_BLANK_HEADER = re.compile(r"|Unnamed: \d+(?:\.\d+)?|__index_level_\d+__")  # pandas' names for a blank


def infer_rule(
    name: str, header: str | None, column: Column, parser: Parser, declared: Use | None, notes: list[str]
) -> ColumnRule:
    """Return the rule for a column. `header` is None if it has none, and `declared` is the user's choice."""
    if declared == "category":
        return _categories(name, coded(column), parser, declared=True)
    if declared:
        notation = NUMBERS if declared == "number" else DATES
        rule = _measured(name, column, notation, parser, notes, lenient=True)
        if not rule.is_feature and (stray := parser.first_stray(column, notation)):
            raise DataError(
                f"Column `{name}` is declared to hold {notation.noun}s, but has none: "
                f"{parser.place(stray[0])} has {shown(stray[1])}."
            )
        return rule
    if not isinstance(column, Coded):
        notation = DATES if column.dtype.kind == "M" else NUMBERS
    elif not column.declared and (found := notation_of(column, parser)):
        notation = found
    else:
        rule = _categories(name, column, parser, declared=False)
        if not rule.is_feature and not column.declared and _mostly_fractions(column, parser):
            return _measured(name, column, NUMBERS, parser, notes, lenient=False)
        if rule.is_feature and not column.declared:
            _note_mixture(name, column, parser, notes)
        return rule
    rule = _measured(name, column, notation, parser, notes, lenient=False)
    if rule.use == "number" and header is not None and _is_row_id(name, header, column, parser):
        return ColumnRule(name, "left_out", "it looks like a row id")
    return rule


def notation_of(column: Coded, parser: Parser) -> Notation | None:
    """Return the notation of a column that holds numbers or dates, and at most a few stray words."""
    for notation in (NUMBERS, DATES):
        if not parser.may_hold(column, notation):
            continue
        if notation is NUMBERS and has_codes(column):
            return None
        readings = parser.readings(column, notation)
        values, strays = column.counts[readings.valid], column.counts[readings.strays]
        rare = strays.sum() <= max(0.05 * values.sum(), min(2, values.sum() / 3))
        few_words = len(strays) <= 5 and len(values) >= max(10, 4 * len(strays))  # "<0.1", "not measured"
        if len(values) and (rare or few_words):
            return notation
    return None


def has_codes(column: Coded) -> bool:
    return any(CODE.fullmatch(text) for text in column.texts if text[:1] == "0")


def _mostly_fractions(column: Coded, parser: Parser) -> bool:
    """Such a column is a measurement and no id, whatever words or codes stand among its numbers."""
    if not parser.may_hold(column, NUMBERS):
        return False
    readings = parser.readings(column, NUMBERS)
    values = readings.pick(None)
    return bool(2 * column.counts[np.floor(values) < values].sum() > column.counts[~readings.gaps].sum())


def _measured(
    name: str, column: Column, notation: Notation, parser: Parser, notes: list[str], lenient: bool
) -> ColumnRule:
    values = parser.values(name, column, notation)
    if np.isnan(values[0]) and np.isnan(values).all():
        return ColumnRule(name, "left_out", "it is empty")
    words: set[str] = set()
    if stray := parser.first_stray(column, notation):
        column = coded(column)
        strays = parser.readings(column, notation).strays
        words = {column.texts[i] for i in np.flatnonzero(strays)}
        cells = counted(int(column.counts[strays].sum()), "other cell")
        notes.append(
            f"Column `{name}` holds {notation.noun}s, and {cells} taken as missing, such as "
            f"{shown(stray[1])} ({parser.place(stray[0])}). To take it as categories, name it in "
            "`categorical`."
        )
    timed = notation is DATES and (np.floor(values / DAY) * DAY < values).any()
    use: Use = "number" if notation is NUMBERS else "datetime" if timed else "date"
    written = isinstance(column, Coded) or parser.delimiter
    style = parser.style(column, notation) if written else None
    return ColumnRule(
        name, use, style=style, lenient=lenient or bool(words), strays=tuple(sorted(words)[:MAX_STRAYS])
    )


def _is_row_id(name: str, header: str, column: Column, parser: Parser) -> bool:
    blank = _BLANK_HEADER.fullmatch(header)
    if not blank and not _ID_HEADER.fullmatch(header):
        return False
    values = parser.values(name, column, NUMBERS).astype(np.float64)
    values = np.sort(values[~np.isnan(values)])
    if (np.floor(values) != values).any():
        return False
    # Joined frames repeat their index. A named id that repeats, such as a shop's, is worth keeping.
    distinct = 1 + np.count_nonzero(values[1:] != values[:-1])
    return bool(distinct > (0.1 if blank else 0.9) * len(values))


def _categories(name: str, column: Coded, parser: Parser, declared: bool) -> ColumnRule:
    # Most ids give themselves away before their cells are made strings, even if every gap is a lone cell.
    lone = np.count_nonzero(column.counts == 1) - len(stands_for_gap((), parser.options.missing))
    if not declared and lone > max(20, len(column) / 2):
        return _unrepeated(name, column)
    gaps = stands_for_gap(column.texts, parser.options.missing)
    categories, counts = set(column.texts), column.counts
    if not gaps.isdisjoint(categories):
        counts = counts[~np.fromiter(map(gaps.__contains__, column.texts), bool, len(counts))]
    rows, lone = counts.sum(), np.count_nonzero(counts == 1)
    if not rows:
        return ColumnRule(name, "left_out", "it is empty")
    if not declared and (lone == rows >= 10 or lone > max(20, rows / 2)):
        return _unrepeated(name, column)
    categories -= gaps
    if ".0" in (joined := "".join(categories)):
        categories = {category_of(text) if text.isascii() else text for text in categories}
    names = sorted(categories) if joined.isascii() else [*dict.fromkeys(one_spelling(categories).values())]
    if len(names) > MAX_CATEGORIES:
        raise DataError(
            f"Column `{name}` has {len(names):,} categories, and the limit is {MAX_CATEGORIES:,}. "
            "Name it in `drop`, or merge its rare values."
        )
    return ColumnRule(name, "category", categories=tuple(names))


def _unrepeated(name: str, column: Coded) -> ColumnRule:
    """Nothing can be learned from a value that occurs once. Zip codes are many, but they recur."""
    first = column.cells[:100]
    wordy = sum(as_text(cell).count(" ") for cell in first) >= 2 * len(first)
    return ColumnRule(name, "left_out", f"it looks like {'free text' if wordy else 'an id'}")


def _note_mixture(name: str, column: Coded, parser: Parser, notes: list[str]) -> None:
    for notation, option in ((NUMBERS, "numeric"), (DATES, "dates")):
        if not parser.may_hold(column, notation):
            continue
        readings = parser.readings(column, notation)
        if column.counts[readings.valid].sum() >= column.counts[readings.strays].sum():
            codes = np.array([bool(CODE.fullmatch(text)) for text in column.texts])
            _, text = column.first(readings.strays | codes)
            notes.append(
                f"Column `{name}` is taken as categories, since it has cells such as {shown(text)}. "
                f"To take it as {notation.noun}s, name it in `{option}`."
            )
