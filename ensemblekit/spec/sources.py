"""Get a spec from whatever the user has: a name, a file, a dict or parts."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ensemblekit.base.errors import SpecError, suggest
from ensemblekit.data import DataOptions
from ensemblekit.engine.ensemble import Ensemble
from ensemblekit.parts import registry
from ensemblekit.parts.error_attribution import attributing_errors
from ensemblekit.parts.learner import Learner
from ensemblekit.parts.options.building import Named, build, options_of
from ensemblekit.parts.options.forms import OptionError, natural, shown
from ensemblekit.spec.spec import VERSION, Spec


def as_spec(source: Any) -> Spec:
    """Return the `Spec` for a bundled spec's or a learner's name, a path, a dict, a learner or a `Spec`."""
    if isinstance(source, Spec):
        return source
    if isinstance(source, Learner):
        return Spec(source)
    if isinstance(source, Mapping):
        return _from_mapping(source)
    if not isinstance(source, str | os.PathLike):
        raise SpecError(f"A spec is a name, a path, a dict or a learner, not {shown(source)}.")
    if isinstance(source, str):
        if (offer := registry.offers("specs").get(source)) is not None:
            return _from_file(Path(offer.value), offer.package)
        learners = [entry.name for entry in registry.entries(Learner)]
        if source.rpartition(":")[2] in learners and not os.path.isfile(source):
            return build(Spec, {"model": source})
        if "\n" in source:
            raise SpecError("This is not a spec's name or path. For YAML text, use `ek.Spec.from_yaml`.")
        if not os.path.exists(source) and not any(mark in source for mark in "./\\"):
            hint = suggest(source, [*bundled_specs(), *learners]) + registry.failures_note()
            raise SpecError(f"There is no bundled spec, learner or file named `{source}`.{hint}")
    return _from_file(Path(source))


def bundled_specs() -> dict[str, Path]:
    """Return the file of each spec that the built-ins or another plugin supply."""
    return {name: Path(offer.value) for name, offer in registry.offers("specs").items()}


def parse_spec(text: str | bytes, name: str, folder: Path | None = None, package: str | None = None) -> Spec:
    from ensemblekit.spec.yaml_text import Document

    document = Document(text, name, folder, package)
    try:
        if not isinstance(document.value, Mapping):
            found = "is empty" if document.value is None else f"holds {shown(document.value)}"
            raise OptionError(f"A spec is a mapping with the key `model`, but this {found}.")
        return _from_mapping(document.value)
    except OptionError as error:
        raise SpecError(f"{document.where(error.place)}: {error}", error.option) from None


def with_settings(spec: Spec, settings: Iterable[str]) -> Spec:
    """Return the spec changed by texts such as `model.rounds=500`, whose values are YAML."""
    from ensemblekit.spec.yaml_text import Document

    values: dict[str, Any] = {}
    for setting in settings:
        path, equals, text = setting.partition("=")
        if not equals:
            raise SpecError(f"--set takes PATH=VALUE, such as model.rounds=500, not `{setting}`.")
        values.pop(path.strip(), None)  # so that they apply in the order given
        values[path.strip()] = Document(text, f"--set {path}").value
    try:
        return spec.override(values)
    except SpecError as error:
        first = next(iter(values)).partition(".")[0]
        hint = f" Write `model.{next(iter(values))}`." if first in options_of(Ensemble) else ""
        raise SpecError(f"--set: {error}{hint}", error.option) from None


def _from_file(path: Path, package: str | None = None) -> Spec:
    from ensemblekit.spec.yaml_text import MAX_BYTES

    if path.suffix.lower() in (".csv", ".tsv", ".xlsx", ".parquet", ".ek"):
        raise SpecError(
            f"{path} is not a spec. A spec is a YAML file, or a name such as `gradient_boosting`."
        )
    try:
        with path.expanduser().open("rb") as file:
            text = file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        hint = f" For the bundled spec, write `{path.stem}`." if path.stem in bundled_specs() else ""
        raise SpecError(f"Cannot read the spec {path}: {getattr(error, 'strerror', error)}.{hint}") from None
    return parse_spec(text, path.name if package else str(path), path.expanduser().absolute().parent, package)


def _from_mapping(values: Mapping[Any, Any]) -> Spec:
    values = {key: value for key, value in values.items() if key != "$schema"}
    version = values.pop("version", VERSION)
    if str(natural(version)) not in (f"{VERSION}", f"{VERSION}.0"):
        message = f"This release reads specs of `version` {VERSION}, not {shown(version)}."
        raise OptionError(message, ("version",))
    for key in values:
        if key == "type" or key in options_of(Ensemble):
            raise OptionError(f"`{key}` belongs under `model`.", (str(key),))
        if key not in options_of(Spec):
            hint = suggest(key, ["version", *options_of(Spec)])
            in_data = key in options_of(DataOptions)
            raise OptionError(
                f"The spec has no key `{key}`.{' It belongs under `data`.' if in_data else hint}", (str(key),)
            )
    if values.get("data", ...) is None:
        del values["data"]
    with attributing_errors():
        try:
            return build(Spec, values)
        except RecursionError:
            raise OptionError("This spec is nested too deeply, or contains itself.") from None


Named.read_spec = lambda name: as_spec(name).model
