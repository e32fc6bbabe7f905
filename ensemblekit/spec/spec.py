"""The spec itself."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any

import attrs

from ensemblekit.base.errors import SpecError
from ensemblekit.data import DataOptions
from ensemblekit.parts.learner import Learner
from ensemblekit.parts.options.building import build, object_schema
from ensemblekit.parts.options.forms import OptionError
from ensemblekit.parts.part import Part, Range, SearchSpace, Span
from ensemblekit.spec.plain import to_plain, with_value
from ensemblekit.table.targets import KINDS, Kind, Target

VERSION = 1


@attrs.frozen
class Spec(Part):
    """Everything that decides a model, but for the data itself.

    Options:
        model: The learner to fit. A mapping with no `type` is an ensemble.
        data: The roles and types of the columns.
        seed: Every random stream derives from this.
        tune: What `tune` searches: for each option's dotted path, a list of choices or `{low, high, log}`.
    """

    model: Learner
    data: DataOptions = attrs.field(factory=DataOptions)
    seed: Annotated[int, Range(at_least=0, below=2**64)] = 0
    tune: SearchSpace = attrs.field(factory=dict, hash=False)

    def validate(self) -> None:
        self.kinds  # noqa: B018
        for path, values in self.tune.items():
            try:
                self._check_range(path, (values.low, values.high) if isinstance(values, Span) else values)
            except SpecError as error:
                raise OptionError(f"In `tune`: {error}", ("tune", path)) from None

    def _check_range(self, path: str, values: tuple[Any, ...]) -> None:
        if path.partition(".")[0] != "model":
            raise SpecError(f"A path must start with `model`, but `{path}` does not.")
        if not values:
            raise SpecError(f"`{path}` has no choices.")
        for value in values:
            self.override({"tune": {}, path: value})

    @property
    def kinds(self) -> tuple[Kind, ...]:
        """The tasks that the model can do and that `data.task` allows."""
        kinds, errors = [], []
        for kind in Target.of_kind if self.data.task is None else [self.data.task]:
            try:
                self.model.check(kind)
                kinds.append(kind)
            except SpecError as error:
                if kind in (*KINDS, self.data.task):
                    errors.append(SpecError(str(error), error.option))  # without the frames that it holds
        if not kinds:
            raise _in_model(errors)
        return tuple(kinds)

    def override(
        self,
        values: Mapping[str, Any] | None = None,
        *,
        seed: int | None = None,
        data: Mapping[str, Any] | None = None,
    ) -> Spec:
        """Return a changed copy. The keys of `values` are dotted paths, such as `model.learner.0.l2`."""
        changes = {**(values or {}), **{f"data.{name}": value for name, value in (data or {}).items()}}
        changes |= {} if seed is None else {"seed": seed}
        if not changes:
            return self
        changed: Any = self
        for path, value in changes.items():
            changed = with_value(changed, str(path), value)
        return build(Spec, changed)

    def to_dict(self, *, defaults: bool = False, strict: bool = True) -> dict[str, Any]:
        """Return plain values that `as_spec` takes. With `defaults`, no option is left out.

        Unless `strict`, a part that has no registered name goes by that of its class.
        """
        plain = to_plain(self, defaults, strict=strict)
        keys = ["data", "seed", "model", *["tune"] * bool(self.tune)]
        return {"version": VERSION, **{key: plain[key] for key in keys if key in plain}}

    def to_yaml(self, *, defaults: bool = False, strict: bool = True) -> str:
        """Return what `to_dict` does, as YAML."""
        from ensemblekit.spec.yaml_text import write_yaml

        return write_yaml(self.to_dict(defaults=defaults, strict=strict))

    @staticmethod
    def from_yaml(text: str) -> Spec:
        from ensemblekit.spec.sources import parse_spec

        return parse_spec(text, "<yaml>")

    @staticmethod
    def json_schema() -> dict[str, Any]:
        """Return the JSON Schema of a spec, with every registered part in it."""
        definitions: dict[str, Any] = {}
        schema = object_schema(Spec, definitions)
        schema["properties"]["version"] = {"const": VERSION, "description": "The version of this format."}
        draft = "http://json-schema.org/draft-07/schema#"
        return {"$schema": draft, "title": "ensemblekit spec", **schema, "definitions": definitions}


def _in_model(errors: list[SpecError]) -> SpecError:
    options = [error.option for error in errors if error.option]
    return OptionError(" ".join(dict.fromkeys(map(str, errors))), ("model", *options[:1]))
