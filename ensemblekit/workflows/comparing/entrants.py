"""The specs to compare: their names, and the table as each of them reads it."""

import os
from collections.abc import Mapping
from typing import Any

import attrs

from ensemblekit.base.errors import DataError, SpecError
from ensemblekit.data import DataOptions, Dataset
from ensemblekit.data.screening import with_copies
from ensemblekit.parts.registry import name_of
from ensemblekit.spec import Spec, as_spec
from ensemblekit.workflows.comparing.standings import BASELINE
from ensemblekit.workflows.fitting import needed_features, read_for_spec
from ensemblekit.workflows.framing import with_implied_loss

_OWN_TO_A_SPEC = ("drop", "categorical", "numeric", "dates", "fields")  # other keys decide rows and targets


def by_name(specs: Any) -> dict[str, Spec]:
    if isinstance(specs, Mapping) and "model" not in specs:
        pairs = [(str(name), as_spec(source)) for name, source in specs.items()]
    else:
        pairs = []
        for source in specs if isinstance(specs, list | tuple) else [specs]:
            spec = as_spec(source)
            pairs.append(
                (str(source) if isinstance(source, str | os.PathLike) else name_of(spec.model), spec)
            )
    if not pairs:
        raise SpecError("There are no specs to compare.")
    named: dict[str, Spec] = {}
    for name, spec in pairs:
        candidates = [name, *(f"{name} ({number})" for number in range(2, len(pairs) + 2))]
        named[next(each for each in candidates if each not in named and each != BASELINE)] = spec
    return named


def read_entrants(
    specs: dict[str, Spec], data: Any, target: Any, seed: int | None, options: dict[str, Any]
) -> dict[str, tuple[Spec, Dataset]]:
    """Read the table once, and again only for a spec that drops or types its columns differently."""
    given = {key: value for key, value in (options | {"target": target}).items() if value is not None}
    given = _shared_options(specs, given) | given
    kinds = set.intersection(*(set(spec.kinds) for spec in specs.values()))
    if not kinds:
        tasks = "; ".join(f"`{name}`: {' or '.join(spec.kinds)}" for name, spec in specs.items())
        raise SpecError(f"These specs have no task in common ({tasks}).")
    if any(set(spec.kinds) != kinds for spec in specs.values()):
        given.setdefault("task", kinds.pop())
    # A spec that says nothing about the data must not win by a column that another drops as a leak.
    defaults = next((spec.data for spec in specs.values() if spec.data != DataOptions()), DataOptions())
    read: dict[str, tuple[Spec, Dataset]] = {}
    entrants = {}
    for name, spec in specs.items():
        spec = attrs.evolve(spec, data=defaults) if spec.data == DataOptions() else spec
        columns = repr(
            [getattr(spec.data, key) for key in _OWN_TO_A_SPEC if key not in given] + needed_features(spec)
        )
        if columns not in read:
            if read and isinstance(data, str) and data == "-":
                raise DataError("These specs use different columns, so the table must be a file, not a pipe.")
            resolved, dataset = read_for_spec(spec, data, seed=seed, **given)
            read[columns] = resolved, with_copies(dataset)
        resolved, dataset = read[columns]
        spec = attrs.evolve(spec.override(seed=seed), data=resolved.data)
        entrants[name] = with_implied_loss(spec, dataset), dataset
    return entrants


def _shared_options(specs: dict[str, Spec], given: Mapping[str, Any]) -> dict[str, Any]:
    """Return what any spec says about the rows and the target, which then holds for all."""
    shared: dict[str, Any] = {}
    for key in (key for key in attrs.fields_dict(DataOptions) if key not in (*_OWN_TO_A_SPEC, *given)):
        said = {value: name for name, spec in specs.items() if (value := getattr(spec.data, key)) is not None}
        if len(said) > 1:
            both = " and ".join(f"`{value}` in {name}" for value, name in said.items())
            raise SpecError(f"Specs can be compared only on the same task, but `data.{key}` is {both}.")
        if said:
            (shared[key],) = said
    return shared
