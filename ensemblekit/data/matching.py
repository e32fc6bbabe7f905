"""Finding a model's columns in a later table."""

from collections.abc import Mapping, Sequence

from ensemblekit.base.errors import DataError, suggest
from ensemblekit.data.columns import counted
from ensemblekit.data.rules import ColumnRule
from ensemblekit.data.sources import Source


def match_columns(
    rules: Sequence[ColumnRule], had_names: bool, source: Source, named: Mapping[str, str]
) -> tuple[list[int], dict[str, int]]:
    """Return the position of each feature's column, and of each role that is there or is `named`."""
    names = source.names
    roles = {role: names.position(name, f" for the {role}") for role, name in named.items()}
    features = [rule.name for rule in rules if rule.is_feature]
    numbered = all(name == str(j) for j, name in enumerate(names.names))  # as in pandas.DataFrame(array)
    if source.named and ((had_names and not numbered) or all(map(names.matches, features))):
        _require_all(features, rules, source)
        found = {
            rule.detail: names.position(rule.name)
            for rule in rules
            if rule.use == "role" and names.matches(rule.name)
        }
        return [names.position(name) for name in features], found | roles

    free = [j for j in range(source.width) if j not in roles.values()]
    for layout in _layouts([rule for rule in rules if rule.use != "role" or rule.detail not in roles]):
        if len(layout) == len(free):
            pairs = list(zip(layout, free, strict=True))
            found = {rule.detail: j for rule, j in pairs if rule.use == "role"}
            return [j for rule, j in pairs if rule.is_feature], found | roles
    raise DataError(
        f"The model needs {counted(len(features), 'column')} ({_listed(features)}), but {source.title} has "
        f"{len(free):,}. {'These have no names' if had_names else 'It was fitted without column names'}, "
        "so they are matched by position."
    )


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - 10:,} more" if len(names) > 10 else ""
    return ", ".join(f"`{name}`" for name in names[:10]) + more


def _layouts(rules: list[ColumnRule]) -> list[list[ColumnRule]]:
    """Return the columns that a table without names may have. Each holds the next, so a width picks one."""
    layouts = [rules, [rule for rule in rules if (rule.use, rule.detail) != ("role", "target")]]
    for use in ("role", "dropped", "left_out"):
        layouts.append([rule for rule in layouts[-1] if rule.use != use])
    return layouts


def _require_all(features: Sequence[str], rules: Sequence[ColumnRule], source: Source) -> None:
    names = source.names
    known = {rule.name for rule in rules}
    # `Age` may stand in for `age`, but not if the model has an `Age` of its own.
    absent = [
        name
        for name in features
        if not any(names.names[j] == name or names.names[j] not in known for j in names.matches(name))
    ]
    if absent:
        hint = suggest(absent[0], [name for name in names.names if name not in known])
        raise DataError(
            f"The model needs {'a column that is' if len(absent) == 1 else 'columns that are'} missing from "
            f"{source.title}: {_listed(absent)}.{hint if hint.endswith('?') else ''}"
        )
