"""Reading training data: the one time that columns get their types."""

from collections.abc import Container, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from ensemblekit.base.arrays import Array
from ensemblekit.base.errors import DataError
from ensemblekit.data.columns import code_cells, unchanged
from ensemblekit.data.drift import Profile
from ensemblekit.data.inference import infer_rule
from ensemblekit.data.labels import read_target
from ensemblekit.data.notation import DATES, NUMBERS
from ensemblekit.data.options import INPUTS, DataOptions
from ensemblekit.data.outliers import with_caps
from ensemblekit.data.roles import LabelledRows, check_aligned, read_labelled, series_name, split_given
from ensemblekit.data.rules import ColumnRule, Encoder, Lookup, Use
from ensemblekit.data.sampling import fingerprint_of, giveaways, sample_rows
from ensemblekit.data.schema import Dataset, Schema
from ensemblekit.data.seasons import misleading_parts
from ensemblekit.data.sources import Source, Want, open_source, vector
from ensemblekit.table.columns import Feature
from ensemblekit.table.targets import KINDS, Classes, Kind, Numbers, Target, Unlabelled, target_of

_DECLARED: dict[str, Use] = {"categorical": "category", "numeric": "number", "dates": "date"}


def read_training(
    data: Any,
    options: DataOptions,
    given: Mapping[str, Any],
    kinds: tuple[Kind, ...],
    needed: Sequence[Feature] = (),
) -> Dataset:
    """Read an array, a frame or a file for one of the tasks in `kinds`.

    `given` holds any of the target, the weight and the fields that come apart from the table.
    The `needed` features keep their place and their categories, even if these rows have no use for them.
    """
    given_names, arrays = split_given(given)
    check_aligned(data, arrays)
    named = options.roles | given_names
    source = open_source(data, options, [*named.values(), *options.drop, *options.categorical])
    for role in [role for role in arrays if role not in named]:
        if own := _own_column(source, arrays[role]):
            named[role] = own
            if role != "target":  # whose labels keep the series' own type
                del arrays[role]
    kinds = _possible_kinds(source, kinds, "target" in named or "target" in arrays)
    positions = _find_roles(source, named, arrays)
    rules = _find_unused(source, options, named, positions)
    declared = _find_declared(source, options)
    # The time's column is read as any other is, and stays a feature if it holds dates or is given a type.
    clock = {j: rules.pop(j) for j in _possible_clock(source, options, positions)}
    free = [j for j in range(source.width) if j not in rules]

    # A matrix of numbers is the table already.
    as_is = not (rules or clock or declared or options.missing) and source.matrix is not None
    wanted: dict[int, Want] = {j: "cells" if declared.get(j) == "category" else "values" for j in free}
    rows = read_labelled(source, {} if as_is else wanted, positions, arrays, options)
    if len(rows.roles["target"]) < 2:
        raise DataError(f"There is only one row (1 sample) to learn from in {source.title}.")
    if "classification" in kinds and declared.get(positions.get("target", -1)) == "category":
        kinds = ("classification",)
    typed = source.typed or "target" in arrays
    target: Target
    target, label_type = read_target(
        rows.titles["target"],
        rows.roles["target"],
        rows.parser,
        kinds if kinds[0] in KINDS else ("regression",),
        "exposure" in rows.roles,
        typed,
    )
    if kinds[0] not in KINDS:
        target = target_of(kinds[0], target.values)
    weights, notes = rows.weights(), rows.notes
    remarks = [_task_note(rows.titles["target"], target, "exposure" in rows.roles)] if len(kinds) > 1 else []

    if as_is and source.matrix is not None:
        columns = tuple(ColumnRule(name, "number") for name in source.names.names)
        values = source.matrix if rows.origin.rows is None else source.matrix[rows.origin.rows]
    else:
        if not rows.has_dated_times():
            rules |= {j: rule for j, rule in clock.items() if j not in declared}
        rules |= _infer_rules(source, rows, declared, rules)
        if "time" in rows.roles and not isinstance(target, Unlabelled):
            rules |= _without_trends(rules, rows, target, {feature.name for feature in needed})
        columns = tuple(_with_categories(rules[j], needed) for j in range(source.width))
        values = _encode(columns, rows)

    chosen = sample_rows(len(values), min(max(256, len(values) // 200), 2048) * (1 if as_is else 4))
    sample = values[chosen]
    schema = Schema(
        columns=columns,
        named=source.named,
        kind=target.kind,
        target=_target_name(columns, arrays.get("target")),
        labels=target.labels if isinstance(target, Classes) else (),
        label_type=label_type,
        inputs={
            role: rows.titles[role] if role in positions else None for role in INPUTS if role in rows.roles
        },
        options=options,
        profile=Profile.of(values, sample),
        fingerprint=fingerprint_of(values, target),
        target_style=rows.parser.style(rows.roles["target"], NUMBERS) if source.delimiter else None,
        bare_commas=source.delimiter not in (None, ",") and any(rule.style == "comma" for rule in columns),
    )
    notes += [
        f"The {role} is a series named `{name}`, but differs from the column of that name, which therefore "
        "stays a feature. If it will not be known when you predict, name it in `drop`."
        for role, values in arrays.items()
        if role != "target" and (name := series_name(values))
        if any(rule.name == name and rule.is_feature for rule in columns)
    ]
    notes += [
        f"Left out the {' and '.join(rule.omitted)} of `{rule.name}`, which could stand in for a trend."
        for rule in columns
        if rule.omitted
    ]
    leaks = (
        schema.features[j] for j in (giveaways(sample, target.take(chosen)) if kinds[0] in KINDS else ())
    )
    notes += [
        f"Column `{name}` alone predicts the target almost perfectly. "
        "If it will not be known when you predict, it is a leak: name it in `drop`."
        for name in dict.fromkeys(feature.source or feature.name for feature in leaks)
    ]
    table = rows.table(values, schema.features)
    return Dataset(
        schema, table, target, weights, tuple(notes), rows.origin.rows, rows.origin, remarks=tuple(remarks)
    )


def _own_column(source: Source, series: Any) -> str | None:
    """Return the name of the column that a series is, as in `fit(spec, frame, frame["price"])`."""
    name = series_name(series)
    if name is None or len(found := source.names.matches(name)) != 1:
        return None
    ours, theirs = (
        unchanged(source.read({found[0]: "cells"}).columns[found[0]]),
        unchanged(vector(series, "column")),
    )
    return name if len(ours) == len(theirs) and ((ours == theirs) | (ours != ours)).all() else None


def _target_name(rules: tuple[ColumnRule, ...], series: Any) -> str | None:
    """Return the column in which a later table has its target."""
    for rule in rules:
        if (rule.use, rule.detail) == ("role", "target"):
            return rule.name
    name = series_name(series)
    return None if any(rule.name == name for rule in rules) else name


def _possible_kinds(source: Source, kinds: tuple[Kind, ...], has_target: bool) -> tuple[Kind, ...]:
    """Return classification, regression or both, if the model does them, or else its first other task."""
    labelled = tuple(kind for kind in kinds if not issubclass(Target.of_kind[kind], Unlabelled))
    if has_target and not labelled:
        raise DataError("This model takes no target. If that column is no feature either, name it in `drop`.")
    if labelled and not has_target:
        names = source.names.names
        listed = ", ".join(
            f"`{name}`" for name in (names if len(names) <= 50 else [*names[:45], *names[-5:]])
        )
        more = f", and {len(names) - 50:,} more" if len(names) > 50 else ""
        raise DataError(
            f"Say which column of {source.title} is the target, with --target or `target`. "
            f"Its columns are {listed}{more}."
        )
    return tuple(kind for kind in labelled if kind in KINDS) or (labelled or kinds)[:1]


def _find_roles(source: Source, named: Mapping[str, str], arrays: Mapping[str, Any]) -> dict[str, int]:
    positions = {
        role: source.names.position(name, f" for the {role}")
        for role, name in named.items()
        if role not in arrays
    }
    for role, j in positions.items():
        if role != "target" and j == positions.get("target"):
            raise DataError(f"Column `{named[role]}` cannot be both the target and the {role}.")
    return positions


def _find_unused(
    source: Source, options: DataOptions, named: Mapping[str, str], positions: Mapping[str, int]
) -> dict[int, ColumnRule]:
    """Return the rules of the columns that are dropped or have a role, even one that an array overrides."""
    names, rules = source.names, {}
    for name in options.drop:
        for j in names.matches(name) or [names.position(name, " to drop")]:
            rules[j] = ColumnRule(names.names[j], "dropped", "it is named in `drop`")
    for role, name in named.items():
        for j in [positions[role]] if role in positions else names.matches(name):
            rules[j] = ColumnRule(names.names[j], "role", role)
    return rules


def _possible_clock(source: Source, options: DataOptions, positions: Mapping[str, int]) -> list[int]:
    """Return the time's column, unless it is dropped or has another role."""
    others = [j for role, j in positions.items() if role != "time"]
    others += [j for name in options.drop for j in source.names.matches(name)]
    return [j for role, j in positions.items() if role == "time" and j not in others]


def _find_declared(source: Source, options: DataOptions) -> dict[int, Use]:
    declared: dict[int, Use] = {}
    for option, use in _DECLARED.items():
        for name in getattr(options, option):
            if declared.setdefault(source.names.position(name, f" for `{option}`"), use) != use:
                raise DataError(
                    f"Column `{name}` is given two types. Name it in `{option}` or the other option."
                )
    return declared


def _infer_rules(
    source: Source, rows: LabelledRows, declared: Mapping[int, Use], decided: Container[int]
) -> dict[int, ColumnRule]:
    rules = {}
    for j, column in rows.columns.items():
        if j in decided:
            continue
        name = source.names.names[j]
        source.names.position(name)  # refuses a duplicate
        header = source.headers[j] if source.headers else None
        rule = rules[j] = infer_rule(name, header, column, rows.parser, declared.get(j), rows.notes)
        if rule.is_feature or (header == "" and rule.detail == "it is empty"):
            continue
        remedy = "" if rule.detail == "it is empty" else " To use it, name it in `categorical` or `numeric`."
        rows.notes.append(f"Left out column `{name}`: {rule.detail}.{remedy}")
    return rules


def _without_trends(
    rules: Mapping[int, ColumnRule], rows: LabelledRows, target: Target, needed: Container[str]
) -> dict[int, ColumnRule]:
    """Return the rules of the dates whose month or day would mislead a model about the future."""
    changed = {}
    for j, rule in rules.items():
        if rule.notation is DATES:
            seconds = rows.parser.values(rule.name, rows.columns[j], DATES, rule.style)
            parts = misleading_parts(seconds, with_caps(target) if isinstance(target, Numbers) else target)
            if omitted := tuple(part for part in parts if f"{rule.name}.{part}" not in needed):
                changed[j] = attrs.evolve(rule, omitted=omitted)
    return changed


def _with_categories(rule: ColumnRule, needed: Sequence[Feature]) -> ColumnRule:
    wanted = [name for each in needed if each.name == rule.name for name in each.categories or ()]
    if rule.use != "category" or not wanted:
        return rule
    codes = Lookup(rule.categories).codes(code_cells(wanted := list(dict.fromkeys(wanted))))
    return attrs.evolve(rule, categories=(*rule.categories, *(wanted[k] for k in np.flatnonzero(codes < 0))))


def _encode(rules: tuple[ColumnRule, ...], rows: LabelledRows) -> Array:
    columns = [rows.columns[j] for j, rule in enumerate(rules) if rule.is_feature]
    if not columns:
        reasons = "; ".join(f"`{rule.name}` ({rule.describe()})" for rule in rules[:20])
        raise DataError(f"No column is left to learn from: {reasons}.")
    return Encoder(rules).matrix(columns, rows.parser)


def _task_note(name: str, target: Target, exposed: bool) -> str:
    if exposed:
        return f"Took the task to be regression, since `{name}` has an exposure."
    if isinstance(target, Classes):
        took = f"classification, since `{name}` has {len(target.labels):,} distinct values"
        numeric = all(label.lstrip("-").removesuffix(".0").isdigit() for label in target.labels)
        other = "regression" if numeric and len(target.labels) > 2 else None
    else:
        first = target.values[:100]
        other = "classification" if (np.floor(first) == first).all() else None
        held = "whole numbers that look like counts, ratings or amounts" if other else "quantities"
        took = f"regression, since `{name}` holds {held}"
    return f"Took the task to be {took}." + (f" If that is wrong, say `task: {other}`." if other else "")
