"""What a model knows about its data, by which it reads every later table."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast

import attrs
import numpy as np

from ensemblekit.base.arrays import Array, Floats, Ints
from ensemblekit.base.errors import DataError, ModelFileError
from ensemblekit.base.stored import Stored
from ensemblekit.data.columns import Column, Place, coded, counted, kept, shown
from ensemblekit.data.copies import CopySearch
from ensemblekit.data.drift import Drift, Profile
from ensemblekit.data.hashing import Hashes
from ensemblekit.data.labels import MAX_CLASSES, classes_of, target_numbers
from ensemblekit.data.matching import match_columns
from ensemblekit.data.notation import NUMBERS, Notation, Parser
from ensemblekit.data.options import INPUTS, DataOptions
from ensemblekit.data.roles import (
    LabelledRows,
    Origin,
    check_aligned,
    given_column,
    read_field,
    read_labelled,
    split_given,
)
from ensemblekit.data.rules import ColumnRule, Encoder, Lookup, are_distinct_texts
from ensemblekit.data.sampling import fingerprint_of
from ensemblekit.data.sketch import RowSketch, hash_rows
from ensemblekit.data.sources import Block, Source, Want, open_source
from ensemblekit.data.styles import Survey
from ensemblekit.table.columns import Feature, Store, Table
from ensemblekit.table.targets import Classes, Kind, Target, Unlabelled, target_of

_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
_Match = tuple[list[int], dict[str, int], dict[int, Want]]  # features, roles, and what to read


@attrs.frozen(eq=False)
class Batch:
    """Some consecutive rows to score, and the cells of the columns that go to the output as they are."""

    table: Table
    kept: dict[str, Array]


@attrs.frozen(eq=False)
class Dataset:
    """The rows of a table that have a target and some weight."""

    schema: "Schema"
    table: Table
    target: Target
    weights: Floats | None  # as given, not normalised
    cautions: tuple[str, ...]  # what the user should be warned of
    source_rows: Ints | None  # each row's position in the input; None if all were kept
    _origin: Place = attrs.field(repr=False)
    partitions: Any = None  # holds the rows if they are on a cluster; `table` then has only their shape
    remarks: tuple[str, ...] = ()  # what else the user may like to know
    search: CopySearch | None = None  # for copies among training rows
    copies: Ints | None = None  # as the store has them, once any have been found

    @property
    def notes(self) -> tuple[str, ...]:
        return (*self.cautions, *self.remarks)

    def hashes(self) -> Hashes:
        return hash_rows(self.table.store, self.target)

    def cautioned(self, *cautions: str) -> "Dataset":
        return attrs.evolve(self, cautions=(*self.cautions, *cautions))

    def repeated(self, rows: Ints, weights: Floats | None) -> "Dataset":
        """Return the rows at these positions, as rows in their own right, with these weights."""
        assert isinstance(self._origin, Origin)
        view, source_rows = (
            self.table.take(rows),
            rows if self.source_rows is None else self.source_rows[rows],
        )
        store = Store(view.store.values[rows], view.features, view.fields)
        changes = {"table": Table(store), "target": self.target.take(rows), "weights": weights}
        origin = attrs.evolve(self._origin, rows=source_rows)
        return attrs.evolve(self, **changes, source_rows=source_rows, origin=origin)  # type: ignore[arg-type]

    def place(self, row: int) -> str:
        """Say where a row was in the input, such as "orders.csv, line 3012"."""
        return self._origin(row)

    @property
    def places(self) -> Ints | None:
        """Where each of the input's rows is among these, or -1 if set aside. None if all are in place."""
        if not isinstance(self._origin, Origin) or self._origin.rows is None:
            return None
        places = np.full(self._origin.length, -1)
        places[self._origin.rows] = np.arange(len(self._origin.rows))
        return places

    @property
    def fingerprint(self) -> str:
        """A digest of these rows. It equals the schema's if they are the training rows."""
        return fingerprint_of(self.table.store.values, self.target)


@attrs.frozen(kw_only=True)
class Schema(Stored):
    """The training table's columns, how each is read, and its target."""

    columns: tuple[ColumnRule, ...]
    named: bool  # False for an array, or a file with no header
    kind: Kind
    target: str | None  # the column's name, if it had one
    labels: tuple[str, ...]
    label_type: str
    target_style: str | None
    inputs: dict[str, str | None] = attrs.field(hash=False)  # the fields needed to predict, and their columns
    options: DataOptions
    profile: Profile = attrs.field(eq=False, repr=False)
    fingerprint: str  # of the rows' number and of a few of them
    bare_commas: bool = False  # the training file had decimal commas, and another delimiter
    digest: str | None = attrs.field(
        default=None, eq=False
    )  # of all the rows; None if they were in partitions
    sketch: RowSketch | None = attrs.field(default=None, eq=False, repr=False)

    features: tuple[Feature, ...] = attrs.field(init=False, repr=False, eq=False)
    classes: Array | None = attrs.field(init=False, repr=False, eq=False)  # the labels, in their own type
    _encoder: Encoder = attrs.field(init=False, repr=False, eq=False)
    _matched: dict[str, tuple[object, _Match]] = attrs.field(init=False, repr=False, eq=False)
    _plain_width: int = attrs.field(init=False, repr=False, eq=False)  # of a matrix usable as it is

    def __attrs_post_init__(self) -> None:
        try:
            encoder = Encoder(self.columns)
            classes = classes_of(self.labels, self.label_type) if self.kind == "classification" else None
            sound = self._is_sound(len(encoder.features))
        except (AttributeError, KeyError, OverflowError, TypeError, ValueError):
            sound = False
        if not sound:
            raise ModelFileError("The model's description of its columns and classes is damaged.")
        plain = all(rule.use == "number" for rule in encoder.rules) and not self.options.missing
        object.__setattr__(self, "features", encoder.features)
        object.__setattr__(self, "classes", classes)
        object.__setattr__(self, "_encoder", encoder)
        object.__setattr__(self, "_matched", {})
        object.__setattr__(self, "_plain_width", len(encoder.features) if plain else -1)

    def describe_columns(self) -> list[tuple[str, str]]:
        """Return each of the user's columns, with what it was taken as or why it was left out."""
        return [(rule.name, rule.describe()) for rule in self.columns]

    def encode(self, data: Any, drift: Drift | None = None, **given: Any) -> Table:
        """Return rows to score as a table. Columns match by name, or by position where there are no names.

        `given` holds any of the `inputs`, as a number, an array or a column's name.
        """
        given = {role: values for role, values in given.items() if values is not None}
        if unwanted := [role for role in given if role not in self.inputs]:
            raise DataError(f"This model was fitted without an {unwanted[0]}, so it cannot apply one.")
        if drift is None and (table := self.wrap(data)) is not None:
            return table
        return next(self._read(data, (), given, drift, whole=True)).table

    def wrap(self, data: Any) -> Table | None:
        """Return rows to score as a table, if they are a matrix that needs no reading."""
        if (
            type(data) is np.ndarray
            and data.ndim == 2
            and data.shape[1] == self._plain_width
            and (data.dtype is _FLOAT64 or data.dtype is _FLOAT32)
            and data.flags.forc
            and not self.inputs
        ):
            return Table(Store(data, self.features))
        return None

    def batches(self, data: Any, keep: Sequence[str] = (), drift: Drift | None = None) -> Iterator[Batch]:
        """Yield every row in order, in constant memory. A table with no rows gives one empty batch."""
        return self._read(data, [keep] if isinstance(keep, str) else keep, {}, drift, whole=False)

    def encode_labelled(self, data: Any, given: Mapping[str, Any]) -> Dataset:
        """Return rows to validate or evaluate on. A label that training never saw gets the code -1."""
        named, arrays = split_given(given)
        check_aligned(data, arrays)
        source = self._open(data, [*named.values()])
        features, roles = match_columns(self.columns, self.named, source, named)
        positions = {role: roles[role] for role in roles if role not in arrays}
        positions = {role: j for role, j in positions.items() if role in named or role != "time"}
        if "target" not in {*positions, *arrays} and not issubclass(Target.of_kind[self.kind], Unlabelled):
            if self.target is None:
                raise DataError(
                    "The model was given its target apart from the table, so these rows need one too."
                )
            positions["target"] = source.names.position(self.target, " for the target")
        for role in INPUTS:
            if role not in self.inputs and role in given:
                raise DataError(f"This model was fitted without an {role}, so it cannot apply one.")
            if role in self.inputs and role not in positions and role not in arrays:
                raise self._no_input(role, source)

        matrix, drift = self._as_is(source), Drift()
        wanted = self._wanted(features) if matrix is None else {}
        rows = read_labelled(source, wanted, positions, arrays, self.options, self.labels)
        in_table = rows.columns | {j: rows.roles[role] for role, j in positions.items()}
        self._survey(source, features, roles).advise(rows.parser, in_table)
        if matrix is None:
            matrix = self._encoder.matrix([rows.columns[j] for j in features], rows.parser, drift)
        elif rows.origin.rows is not None:
            matrix = matrix[rows.origin.rows]
        drift.add_rows(matrix, self.features, self.profile)
        rows.notes.extend(drift.messages())
        table, target = rows.table(matrix, self.features, later=True), self._known_target(rows)
        return Dataset(self, table, target, rows.weights(), tuple(rows.notes), rows.origin.rows, rows.origin)

    def _read(
        self, data: Any, keep: Sequence[str], given: Mapping[str, Any], drift: Drift | None, whole: bool
    ) -> Iterator[Batch]:
        if given:
            check_aligned(data, given)
        source = self._open(data, keep)
        named = {role: name for role, name in given.items() if isinstance(name, str)}
        features, roles, wanted = self._match(source, named)
        matrix = self._as_is(source)
        wanted = dict(wanted) if matrix is None else {}
        in_table = [role for role in self.inputs if role in named or role not in given]
        for role in in_table:
            if role not in roles:
                raise self._no_input(role, source)
            wanted[roles[role]] = "values"
        copied = {name: source.names.position(name, " to keep") for name in keep}
        wanted.update(dict.fromkeys(copied.values(), "cells"))

        if source.delimiter and not whole:
            for j, rule in zip(features, self._encoder.rules, strict=True):
                if wanted[j] == "values" and (style := rule.style or self.options.decimal) in NUMBERS.styles:
                    wanted[j] = cast(Want, style)

        survey = self._survey(source, features, roles)
        for block in [source.read(wanted)] if whole else source.blocks(wanted):
            parser = Parser((), self.options, _place_in(source, block), source.delimiter)
            survey.advise(parser, block.columns)
            if matrix is None:
                values = self._encoder.matrix([block.columns[j] for j in features], parser, drift)
            else:
                values = matrix if whole else np.ascontiguousarray(matrix[block.start :][: block.rows])
            if drift is not None:
                drift.skipped = source.skipped or drift.skipped
                drift.add_rows(values, self.features, self.profile)
            fields = {}
            for role, name in self.inputs.items():
                column = (
                    block.columns[roles[role]] if role in in_table else _given(role, given[role], block.rows)
                )
                fields[role] = read_field(role, name or role, column, parser)
            columns = {name: kept(block.columns[j], block.originals.get(j)) for name, j in copied.items()}
            yield Batch(Table(Store(values, self.features, fields)), columns)

    def _open(self, data: Any, also: Sequence[str]) -> Source:
        expected = [*(rule.name for rule in self.columns), *also]
        return open_source(data, self.options, expected, later=True)

    def _match(self, source: Source, named: Mapping[str, str]) -> _Match:
        """Return where the columns are. The last answer is kept, since tables with equal names share them."""
        names, match = self._matched.get("last", (None, None))
        if match is None or names is not source.names or named:
            features, roles = match_columns(self.columns, self.named, source, named)
            match = features, roles, self._wanted(features)
            if not named:
                self._matched["last"] = source.names, match
        return match

    def _survey(self, source: Source, features: Sequence[int], roles: Mapping[str, int]) -> Survey:
        def witnesses(notation: Notation) -> dict[int, str | None]:
            pairs = zip(features, self._encoder.rules, strict=True)
            measured = {"target": self.target_style, **dict.fromkeys(INPUTS)} if notation is NUMBERS else {}
            others = {j: measured[role] for role, j in roles.items() if role in measured}
            return {j: rule.style for j, rule in pairs if rule.notation is notation} | others

        return Survey(source, self.options, witnesses, self.bare_commas)

    def _as_is(self, source: Source) -> Array | None:
        return source.matrix if source.width == self._plain_width else None

    def _wanted(self, positions: Sequence[int]) -> dict[int, Want]:
        pairs = zip(positions, self._encoder.rules, strict=True)
        return {j: "cells" if rule.use == "category" else "values" for j, rule in pairs}

    def _known_target(self, rows: LabelledRows) -> Target:
        name, column = rows.titles["target"], rows.roles["target"]
        if not self.labels:
            return target_of(self.kind, target_numbers(name, column, rows.parser, self.target_style))
        column = coded(column)
        codes = Lookup(self.labels).codes(column)
        if (unseen := codes < 0).any():
            row, text = column.first(unseen)
            rows.notes.append(
                f"The target `{name}` has labels not seen in training, such as {shown(text)} "
                f"({rows.origin(row)}), in {counted(int(column.counts[unseen].sum()), 'row')}."
            )
        return Classes(codes.take(column.codes), self.labels)

    def _no_input(self, role: str, source: Source) -> DataError:
        column = f"add a column `{self.inputs[role]}` to {source.title}, or " if self.inputs[role] else ""
        return DataError(f"The model needs each row's {role}: {column}pass `{role}`.")

    def _is_sound(self, width: int) -> bool:
        return (
            isinstance(self.columns, tuple)
            and all(isinstance(rule, ColumnRule) for rule in self.columns)
            and self.kind in Target.of_kind
            and are_distinct_texts(self.labels, MAX_CLASSES)
            and (len(self.labels) >= 2 if self.kind == "classification" else not self.labels)
            and all(isinstance(each, str | None) for each in (self.target, self.target_style))
            and all(isinstance(each, bool) for each in (self.named, self.bare_commas))
            and all(role in INPUTS for role in self.inputs)
            and isinstance(self.fingerprint, str)
            and isinstance(self.options, DataOptions)
            and isinstance(self.profile, Profile)
            and len(self.profile.low) == width > 0
        )


def _place_in(source: Source, block: Block) -> Place:
    return lambda row: source.place(block.start + row)


def _given(role: str, values: Any, rows: int) -> Column:
    return given_column(role, np.full(rows, values) if np.isscalar(values) else values, rows)
