"""The target: which task it implies, and its classes as the user wrote them."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ensemblekit.base.arrays import Array, Floats, Ints, Mask
from ensemblekit.base.errors import DataError
from ensemblekit.data.columns import Coded, Column, coded, shown
from ensemblekit.data.inference import has_codes, notation_of
from ensemblekit.data.notation import NUMBERS, Parser
from ensemblekit.data.rules import category_of, one_spelling
from ensemblekit.data.spelling import BOOLEANS, PLAIN_NUMBER, stands_for_gap
from ensemblekit.data.task import FEW_VALUES, MOST_CODES, are_codes
from ensemblekit.table.targets import Classes, Kind, Numbers

MAX_CLASSES = 1000

_FIRST_ROWS = 500

_READERS: dict[str, Callable[[str], Any]] = {
    "bool": {"False": False, "True": True}.__getitem__,
    "int64": int,
    "float64": float,
    "object": str,
}


def classes_of(labels: Sequence[str], dtype: str) -> Array:
    """Return labels as values of their own type."""
    return np.array([_READERS[dtype](label) for label in labels], dtype)


def missing_targets(column: Column, parser: Parser, known: Sequence[str] = ()) -> Mask | None:
    """Return which rows have no target, or None if all have one. A `known` label is never a missing value."""
    missing = parser.options.missing
    if not isinstance(column, Coded):
        if column.dtype.kind in "biu" and not missing:
            return None
        gaps = np.isnan(column if column.dtype.kind == "M" else parser.values("", column, NUMBERS))
        return gaps if gaps.any() else None
    spellings = stands_for_gap(known or column.texts, missing)
    absent = np.array([text in spellings for text in column.texts], bool)
    if parser.may_hold(column, NUMBERS):
        readings = parser.readings(column, NUMBERS)
        numbers = np.count_nonzero(readings.valid)
        if numbers > FEW_VALUES:
            absent |= readings.gaps
        elif (
            numbers > 1 and not readings.strays.any()
        ):  # beside 1 and 2, a dash is a missing value, but "none" a class
            absent |= readings.gaps & np.array([not text.isalpha() for text in column.texts])
    if known:
        absent &= np.array([text not in known for text in column.texts], bool)
    return absent[column.codes] if absent.any() else None


def read_target(
    name: str, column: Column, parser: Parser, kinds: Sequence[Kind], has_exposure: bool, typed: bool
) -> tuple[Classes | Numbers, str]:
    """Return the target for one of these tasks, and the type of its labels.

    `typed` says that the source would have given numbers as numbers, so that its text means labels.
    """
    if not isinstance(column, Coded) and column.dtype.kind == "M":
        raise DataError(
            f"The target `{name}` holds dates. Give classes or numbers, such as days since a start."
        )
    is_text = isinstance(column, Coded) and notation_of(column, parser) is not NUMBERS
    if has_exposure and ("regression" not in kinds or (is_text and parser.first_stray(column, NUMBERS))):
        raise DataError(
            f"An `exposure` is for counts and amounts, but the target `{name}` is taken as classes. "
            "To shift each row's log-odds, give an `offset`, such as the logarithm of the exposure."
        )
    if "classification" not in kinds or ("regression" in kinds and has_exposure):
        return Numbers(target_numbers(name, column, parser)), "object"
    if _is_measured(column, parser) and not (typed and _is_text_of_labels(column)):
        # Most quantities give themselves away in their first rows, before a million of them are sorted.
        original = column
        for whole in (False, True):
            if whole:
                column = coded(column)
            values, counts = _distinct_numbers(column, parser)
            fractions = values[np.floor(values) < values]
            if "regression" in kinds and (
                len(fractions)
                or np.isinf(values).any()
                or len(values) > MOST_CODES
                or (whole and not are_codes(values, counts, _has_integer_type(coded(column))))
            ):
                return Numbers(target_numbers(name, original, parser)), "object"
            if len(fractions) and len(values) > min(FEW_VALUES, max(3, len(column) // 2)):
                raise _continuous(name, f"{fractions[0]:g}")
    return _read_classes(name, coded(column), parser)


def target_numbers(name: str, column: Column, parser: Parser, style: str | None = None) -> Floats:
    if stray := parser.first_stray(column, NUMBERS):
        raise DataError(
            f"{parser.place(stray[0])}: regression needs numbers, but the target `{name}` has "
            f"{shown(stray[1])}. Mend that cell, name its text in `missing`, or use a model for classes."
        )
    values = np.ascontiguousarray(parser.values(name, column, NUMBERS, style), np.float64)
    if not (finite := np.isfinite(values)).all():
        row = int(finite.argmin())
        raise DataError(f"{parser.place(row)}: the target `{name}` is {values[row]}, but must be finite.")
    return values


def _is_measured(column: Column, parser: Parser) -> bool:
    """Return whether a target is numbers, which may yet stand for classes."""
    if not isinstance(column, Coded):
        return column.dtype.kind != "b"
    if column.declared or all(text.lower() in BOOLEANS for text in column.texts) or has_codes(column):
        return False
    if notation_of(column, parser) is not NUMBERS:
        return False
    return len(column.cells) > FEW_VALUES or not parser.readings(column, NUMBERS).strays.any()


def _is_text_of_labels(column: Column) -> bool:
    """Text such as "$3.50", or that hardly recurs, is a quantity that its reader did not convert."""
    if not isinstance(column, Coded) or len(column.cells) > min(MAX_CLASSES, len(column) / 2):
        return False
    return all(isinstance(cell, str) and cell.strip().lstrip("+-").isdigit() for cell in column.cells)


def _has_integer_type(column: Coded) -> bool:
    return all(map(str.isdigit, column.texts))


def _distinct_numbers(column: Column, parser: Parser) -> tuple[Floats, Ints]:
    """Return the distinct numbers of a coded column, or of an array's first rows, and their counts."""
    if isinstance(column, Coded):
        values, counts = parser.readings(column, NUMBERS).pick(parser.style(column, NUMBERS)), column.counts
    else:
        values = column[:_FIRST_ROWS].astype(np.float64)
        counts = np.ones(len(values), np.intp)
    present = ~np.isnan(values)
    distinct, codes = np.unique(values[present], return_inverse=True)
    return distinct, np.bincount(codes, counts[present]).astype(np.intp)


def _continuous(name: str, example: str) -> DataError:
    return DataError(
        f"This model predicts classes, but the target `{name}` is continuous, with values such as {example}. "
        "Use a model for regression."
    )


def _read_classes(name: str, column: Coded, parser: Parser) -> tuple[Classes, str]:
    texts = column.texts
    count = len(set(texts))
    if count > MAX_CLASSES:
        raise DataError(
            f"The target `{name}` has {count:,} distinct values, and the limit is {MAX_CLASSES:,} classes. "
            "If it is a continuous quantity, use a model for regression."
        )
    if count > max(FEW_VALUES, len(column) / 2) and parser.options.task is None:
        if _is_measured(column, parser):
            raise _continuous(name, texts[0])
        raise DataError(
            f"The target `{name}` has {count:,} distinct values in {len(column):,} rows, so it looks like "
            "an id or free text. If they are classes, say `task: classification`."
        )
    texts, dtype = _typed_labels(column, from_file=parser.delimiter is not None)
    if dtype == "float64" and (infinite := np.isinf(classes_of(texts, dtype))).any():
        row, text = column.first(infinite)
        raise DataError(f"{parser.place(row)}: the target `{name}` is {text}, but must be finite.")
    spelling = one_spelling(set(texts))
    labels = [*dict.fromkeys(spelling.values())]
    if dtype != "object":
        labels.sort(key=_READERS[dtype])
    if len(labels) < 2:
        raise DataError(
            f"The target `{name}` has only one class, {shown(labels[0])}. At least two are needed."
        )
    codes = {label: code for code, label in enumerate(labels)}
    order = np.array([codes[spelling[text]] for text in texts], np.int32)
    in_order = column.codes.dtype == np.int32 and (order == np.arange(len(order))).all()
    return Classes(column.codes if in_order else order.take(column.codes), tuple(labels)), dtype


def _typed_labels(column: Coded, from_file: bool) -> tuple[list[str], str]:
    """Return each cell's label, and the narrowest type that gives every label back as it was written."""
    texts = column.texts
    if not from_file and any(isinstance(cell, str | bytes) for cell in column.cells):
        return texts, "object"
    if all(map(PLAIN_NUMBER.fullmatch, texts)) and not has_codes(column):
        if len(set(map(category_of, texts))) < len(set(texts)):  # 1 and 1.0 are one class
            texts = list(map(category_of, texts))
        if not from_file and any("." in text for text in texts):
            texts = [str(float(text)) for text in texts]
    for dtype in ("bool", "int64", "float64"):
        with contextlib.suppress(KeyError, ValueError, OverflowError):
            if list(map(str, classes_of(texts, dtype).tolist())) == texts:
                return texts, dtype
    return texts, "object"
