"""The `data` section of a spec."""

from collections.abc import Iterable
from typing import Any, Literal, get_args

import attrs

from ensemblekit.base.errors import SpecError, suggest
from ensemblekit.base.stored import Stored
from ensemblekit.table.columns import ROLE_FIELDS
from ensemblekit.table.targets import Kind, Target

Decimal = Literal["point", "comma"]
DateOrder = Literal["day_first", "month_first"]
ROLES = ("target", "weight", *ROLE_FIELDS)
INPUTS = ("exposure", "offset")  # the roles that are needed to predict


def _name(value: str | int | None) -> str | None:
    if value is not None and not isinstance(value, str | int):
        raise SpecError(f"A column is named by text, not by {type(value).__name__}.")
    return None if value is None else str(value)


def _names(value: str | Iterable[str] | None) -> tuple[str, ...]:
    if value is None:
        return ()
    return tuple(map(str, [value] if isinstance(value, str) or not isinstance(value, Iterable) else value))


@attrs.frozen(kw_only=True)
class DataOptions(Stored):
    """What the columns of a table are for, and how to read what the table itself leaves unclear.

    Options:
        target: The column to predict.
        drop: Columns to leave out.
        task: `classification`, `regression` or a plugin's; left out, the model and the target decide.
        positive: The class of interest. Of two, by default true, 1 or yes; else a rare one; else the second.
        categorical: Columns to take as categories, whatever they hold.
        numeric: Columns to take as numbers; any other cell in them is a missing value.
        dates: Columns to take as dates; any other cell in them is a missing value.
        weight: The column of row weights.
        exposure: The column of each row's exposure, such as its time at risk.
        offset: The column that is added to each row's score before the link.
        fields: Columns of numbers that a plugin's loss or metric reads by name. They are not features.
        group: The column whose equal values mark rows that must stay in the same fold.
        time: The column of numbers or dates that orders the rows.
        header: Whether the file names its columns; left out, it follows from the first rows.
        decimal: The decimal mark, for a file in which nothing shows it.
        date_order: Whether 01/02/2024 starts with the day or the month, for a file in which nothing shows it.
        missing: The spellings of a missing value, in place of the usual ones; a blank is always missing.
        encoding: The encoding of a text file that is not UTF-8; left out, it is detected.
        sheet: The sheet of a workbook; left out, the first that has the columns.
        strict: Refuse to predict for rows that are unlike the training rows, rather than warn of them.
    """

    target: str | None = attrs.field(default=None, converter=_name)
    drop: tuple[str, ...] = attrs.field(default=(), converter=_names)
    task: Kind | None = None
    positive: str | None = attrs.field(default=None, converter=attrs.converters.optional(str))
    categorical: tuple[str, ...] = attrs.field(default=(), converter=_names)
    numeric: tuple[str, ...] = attrs.field(default=(), converter=_names)
    dates: tuple[str, ...] = attrs.field(default=(), converter=_names)
    weight: str | None = attrs.field(default=None, converter=_name)
    exposure: str | None = attrs.field(default=None, converter=_name)
    offset: str | None = attrs.field(default=None, converter=_name)
    fields: tuple[str, ...] = attrs.field(default=(), converter=_names)
    group: str | None = attrs.field(default=None, converter=_name)
    time: str | None = attrs.field(default=None, converter=_name)
    header: bool | None = None
    decimal: Decimal | None = None
    date_order: DateOrder | None = None
    missing: tuple[str, ...] | None = attrs.field(default=None, converter=attrs.converters.optional(_names))
    encoding: str | None = None
    sheet: str | None = None
    strict: bool | None = None

    def __attrs_post_init__(self) -> None:
        if taken := [name for name in self.fields if name in ROLES]:
            raise SpecError(f"A field cannot be called `{taken[0]}`. Rename its column.", "fields")
        for option, valid in {"task": Target.of_kind, **_CHOICES}.items():
            value = getattr(self, option)
            if value is not None and value not in valid:
                raise SpecError(f"`{option}` cannot be `{value}`.{suggest(value, valid)}", option)
        if self.encoding is not None:
            try:
                "a".encode(self.encoding)
            except (LookupError, TypeError, ValueError):
                raise SpecError(f"There is no text encoding `{self.encoding}`.", "encoding") from None

    @property
    def roles(self) -> dict[str, str]:
        """The column that each role, or field, is named to."""
        named = {role: name for role in ROLES if (name := getattr(self, role)) is not None}
        return named | {name: name for name in self.fields}


_CHOICES: dict[str, Any] = {
    "header": (True, False),
    "strict": (True, False),
    "decimal": get_args(Decimal),
    "date_order": get_args(DateOrder),
}
