"""Reading a table together with its target, its weights and its fields."""

from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from ensemblekit.base.arrays import Array, Floats, Ints, Mask
from ensemblekit.base.errors import DataError
from ensemblekit.data.columns import Coded, Column, Place, coded, counted, shown, take
from ensemblekit.data.inference import notation_of
from ensemblekit.data.labels import missing_targets
from ensemblekit.data.notation import DATES, NUMBERS, Notation, Parser
from ensemblekit.data.options import ROLES, DataOptions
from ensemblekit.data.rules import category_of
from ensemblekit.data.sources import Source, Want, vector
from ensemblekit.table.columns import Feature, Store, Table

_WANTS: dict[str, Want] = {"target": "labels", "group": "cells"}


@attrs.frozen
class Origin:
    """Where the kept rows were in the input."""

    locate: Place
    rows: Ints | None
    length: int  # of the input

    def __call__(self, row: int) -> str:
        return self.locate(int(row if self.rows is None else self.rows[row]))


@attrs.frozen
class LabelledRows:
    """The rows that have a target and some weight."""

    columns: dict[int, Column]
    roles: dict[str, Column]
    titles: dict[str, str]  # the name of each role's column, or else of the role
    parser: Parser
    origin: Origin
    notes: list[str]

    def weights(self) -> Floats | None:
        if "weight" not in self.roles:
            return None
        values = read_numbers("weight", self.titles["weight"], self.roles["weight"], self.parser)
        _require(values > 0, values, "weight", "must not be negative", self.parser)
        return values

    def has_dated_times(self) -> bool:
        return "time" in self.roles and _is_dated(self.roles["time"], self.parser)

    def table(self, values: Array, features: tuple[Feature, ...], later: bool = False) -> Table:
        """In `later` rows, which no fit splits, those with no group form one of their own."""
        fields: dict[str, Array] = {}
        for role, column in self.roles.items():
            if role == "group":
                fields[role] = _read_groups(self.titles[role], column, self.parser, later)
            elif role not in ("target", "weight"):
                fields[role] = read_field(role, self.titles[role], column, self.parser)
        return Table(Store(values, features, fields))


def split_given(given: Mapping[str, Any]) -> tuple[dict[str, str], dict[str, Any]]:
    """Return the roles that are given as column names, and those that are given as values."""
    names = {role: str(value) for role, value in given.items() if isinstance(value, str | int)}
    return names, {role: value for role, value in given.items() if value is not None and role not in names}


def check_aligned(data: Any, arrays: Mapping[str, Any]) -> None:
    """Refuse pandas objects that have the same index labels in another order. Rows pair by position."""
    indexed = [(name, each.index) for name, each in {"data": data, **arrays}.items() if hasattr(each, "iloc")]
    for role, index in indexed[1:]:
        name, first = indexed[0]
        if len(index) == len(first) and not index.equals(first) and _same_labels(index, first):
            raise DataError(
                f"The {name} and the {role} have the same index labels in another order, so their rows would "
                f"be mismatched. Put them in one order or, if they match by position, pass the {role} as "
                "`.to_numpy()`."
            )


def _same_labels(first: Any, second: Any) -> bool:
    return bool(first.isin(second).all() and second.isin(first).all())


def series_name(values: object) -> str | None:
    name = getattr(values, "name", None)
    return name if isinstance(name, str) and name else None


def read_labelled(
    source: Source,
    wanted: Mapping[int, Want],
    positions: Mapping[str, int],
    arrays: Mapping[str, Any],
    options: DataOptions,
    labels: Sequence[str] = (),
) -> LabelledRows:
    """Read the `wanted` columns, and each role from its column's position or from its array."""
    block = source.read({**wanted, **{j: _WANTS.get(role, "values") for role, j in positions.items()}})
    if not block.rows:
        raise DataError(f"There are no rows in {source.title}.")
    roles = {role: block.columns[j] for role, j in positions.items()}
    roles |= {role: given_column(role, values, block.rows) for role, values in arrays.items()}
    roles.setdefault("target", np.zeros(block.rows))  # for a task that has none
    titles = {role: source.names.names[positions[role]] if role in positions else role for role in roles}
    if "target" not in positions:
        titles["target"] = series_name(arrays.get("target")) or "y"
    notes = [*source.notes, *filter(None, [source.skipped])]

    rows: Ints | None = None
    decimals = block.decimals_of(block.columns)
    parser = Parser([*block.columns.values()], options, source.place, source.delimiter, decimals)
    if "weight" in roles:
        unweighted = parser.values(titles["weight"], roles["weight"], NUMBERS) == 0
        if unweighted.all():
            raise DataError("Every row has a weight of zero, so there is nothing to learn from.")
        if unweighted.any():
            rows = np.flatnonzero(~unweighted)
            notes.append(f"Set aside {counted(block.rows - len(rows), 'row')} of weight zero.")
    if (gaps := missing_targets(take(roles["target"], rows), parser, labels)) is not None:
        if gaps.all():
            raise DataError(f"The target `{titles['target']}` is missing in every row of {source.title}.")
        rows = np.flatnonzero(~gaps) if rows is None else rows[~gaps]
        notes.append(f"Set aside {counted(int(gaps.sum()), 'row')} with no target.")

    columns = {j: take(block.columns.pop(j), rows) for j in wanted}
    roles = {role: take(column, rows) for role, column in roles.items()}
    origin = Origin(source.place, rows, block.rows)
    in_table = [*columns.values(), *(roles[role] for role in positions)]
    decimals = block.decimals_of(columns) | block.decimals_of(
        {j: roles[role] for role, j in positions.items()}
    )
    parser = Parser(in_table, options, origin, source.delimiter, decimals)
    return LabelledRows(columns, roles, titles, parser, origin, notes)


def given_column(role: str, values: Any, rows: int) -> Column:
    column = vector(values, role)
    if len(column) != rows:
        raise DataError(
            f"The data has {counted(rows, 'row')}, but the {role} has {counted(len(column), 'value')}."
        )
    return column


def read_numbers(
    role: str, name: str, column: Column, parser: Parser, notation: Notation = NUMBERS
) -> Floats:
    """Return a role's values, each of which must be there and be finite."""
    if stray := parser.first_stray(column, notation):
        raise DataError(
            f"{parser.place(stray[0])}: the {role} must be a {notation.noun}, "
            f"but `{name}` has {shown(stray[1])}."
        )
    values = np.ascontiguousarray(parser.values(name, column, notation), np.float64)
    _require(np.isfinite(values), values, role, f"must be a finite {notation.noun}", parser)
    return values


def read_field(role: str, name: str, column: Column, parser: Parser) -> Floats:
    is_dated = role == "time" and _is_dated(column, parser)
    values = read_numbers(
        role if role in ROLES else "field", name, column, parser, DATES if is_dated else NUMBERS
    )
    if role == "exposure":
        _require(values > 0, values, role, "must be positive", parser)
    return values


def _is_dated(column: Column, parser: Parser) -> bool:
    return notation_of(column, parser) is DATES if isinstance(column, Coded) else column.dtype.kind == "M"


def _read_groups(name: str, column: Column, parser: Parser, may_be_blank: bool) -> Ints:
    column = coded(column)
    if not may_be_blank and (blank := np.array([not text for text in column.texts])).any():
        raise DataError(
            f"{parser.place(column.first(blank)[0])}: every row needs a group, but `{name}` is missing."
        )
    groups = list(map(category_of, column.texts))
    codes = {group: code for code, group in enumerate(sorted(set(groups)))}
    return np.array([codes[group] for group in groups], np.int32).take(column.codes)


def _require(holds: Mask, values: Floats, role: str, rule: str, parser: Parser) -> None:
    if not holds.all():
        row = int(holds.argmin())
        found = "missing" if np.isnan(values[row]) else f"{values[row]:g}"
        raise DataError(f"{parser.place(row)}: the {role} is {found}, but {rule}.")
