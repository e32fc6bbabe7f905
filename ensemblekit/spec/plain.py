"""Turn parts back into plain values: wholly, to write them, or along one path, to change an option."""

import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, TypeVar

import attrs

from ensemblekit.base.errors import SpecError
from ensemblekit.engine.ensemble import Ensemble
from ensemblekit.parts import registry
from ensemblekit.parts.options.building import options_of
from ensemblekit.parts.options.forms import is_list, shown
from ensemblekit.parts.part import Part
from ensemblekit.table.targets import Target

T = TypeVar("T")


def to_plain(value: Any, defaults: bool = False, *, strict: bool = True) -> Any:
    """Return what YAML would say. Unless `strict`, what it cannot say is only described."""
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, os.PathLike):
        return os.path.abspath(value)  # a relative one would move with the file that it is written to
    if isinstance(value, Mapping):
        return {key: to_plain(item, defaults, strict=strict) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [to_plain(item, defaults, strict=strict) for item in value]
    cls = type(value)
    if not _has_options(value):
        if strict:
            raise SpecError(f"A spec cannot be written with a Python {cls.__name__} in it.")
        return f"<{cls.__name__}>"
    options = to_plain(_options(value, defaults), defaults, strict=strict)
    if cls is Ensemble or registry.role_of(cls) is None:
        return options
    name = registry.spec_name(cls)
    if name is None and strict:
        raise SpecError(f"`{cls.__name__}` has no name for a spec to use. Give it one with `ek.register`.")
    return {"type": name or cls.__name__, **options} if options else name or cls.__name__


def found_in(value: Any, cls: type[T]) -> list[T]:
    """Return all the instances of a class in a spec or part, at any depth."""
    found = [value] if isinstance(value, cls) else []
    if _has_options(value):
        value = _options(value, defaults=True)
    inside = value.values() if isinstance(value, Mapping) else value if isinstance(value, tuple) else ()
    return found + [instance for each in inside for instance in found_in(each, cls)]


def files_in(value: Any) -> list[os.PathLike[str]]:
    """Return the files that a spec or part names."""
    return found_in(value, os.PathLike)  # type: ignore[type-abstract]


def with_value(tree: Any, path: str, value: Any) -> Any:
    """Return `tree`, of parts or plain values, with the option at this dotted path replaced."""

    def replaced(node: Any, keys: list[str]) -> Any:
        if not keys:
            return value
        key, *rest = keys
        if key.isdecimal() and not is_list(node) and (isinstance(node, str) or _has_options(node)):
            node = [node]
        if is_list(node):
            if not (key.isdecimal() and len(key) < 10 and int(key) <= len(node) - bool(rest)):
                raise SpecError(f"In `{path}`, `{key}` must be a list's index, from 0 to {len(node) - 1}.")
            index = int(key)
            return [*node[:index], replaced(node[index] if rest else None, rest), *node[index + 1 :]]
        options = _opened(node, key if rest else None)
        if options is None:
            raise SpecError(f"In `{path}`, `{key}` cannot be set, since {shown(node)} has no options.")
        return {**options, key: replaced(options.get(key), rest)}

    if not all(keys := path.split(".")) or len(keys) > 100:
        raise SpecError(f"`{path}` is not a path to an option, such as `model.rounds`.")
    return replaced(tree, keys)


def _opened(node: Any, entering: str | None) -> dict[str, Any] | None:
    if node is None or isinstance(node, str):
        return {"type": node} if node else {}
    if isinstance(node, Mapping):
        options = dict(node)
    elif _has_options(node):
        options = ({"type": type(node)} if registry.role_of(type(node)) else {}) | _options(node, False)
        if entering in options_of(type(node)):
            options[entering] = getattr(node, options_of(type(node))[entering].field.name)
    else:
        return None
    if options.get("type") is Ensemble and entering in ("updater", "combiner", "loss"):
        options[entering] = options.get(entering) or _implied(options, entering)
    return options


def _implied(options: Mapping[str, Any], role: str) -> Any:
    """Return the part that an ensemble takes when it names none, if that is the same for every task."""
    parts = []
    for kind in Target.of_kind:
        with suppress(SpecError):
            ensemble = Ensemble(**{name: value for name, value in options.items() if name != "type"})
            parts.append(getattr(ensemble.recipe(kind), role))
    return parts[0] if parts and all(each == parts[0] for each in parts) else None


def _has_options(value: Any) -> bool:
    return isinstance(value, Part) or attrs.has(type(value))


def _options(part: object, defaults: bool) -> dict[str, Any]:
    values = {name: getattr(part, option.field.name) for name, option in options_of(type(part)).items()}
    return {
        name: value
        for name, value in values.items()
        if defaults or repr(value) != repr(options_of(type(part))[name].default)  # 1 and 1.0 may differ
    }
