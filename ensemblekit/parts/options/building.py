"""Make parts from plain values. YAML, dicts and Python's keywords all come through here."""

import difflib
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from types import NoneType, UnionType
from typing import Annotated, Any, ClassVar, Literal, TypeVar, Union, get_args, get_origin

import attrs

from ensemblekit.base.errors import SpecError, suggest
from ensemblekit.parts import registry
from ensemblekit.parts.learner import Learner
from ensemblekit.parts.options import forms
from ensemblekit.parts.options.annotations import (
    annotation_of,
    init_fields,
    option_docs,
    per_class,
    summary_of,
)
from ensemblekit.parts.options.forms import Fit, Form, Mismatch, OptionError, natural, shown, truth
from ensemblekit.parts.part import Part, Range

T = TypeVar("T")
_PLAIN: dict[Any, Form] = {
    NoneType: forms.Null(),
    bool: forms.Flag(),
    str: forms.Text(),
    Any: forms.Anything(),
    object: forms.Anything(),
}


@attrs.frozen
class Option:
    name: str
    form: Form
    field: "attrs.Attribute[Any]"

    @property
    def required(self) -> bool:
        return self.field.default is attrs.NOTHING

    @property
    def default(self) -> Any:
        """The default as the part would hold it, or `attrs.NOTHING` if there is no constant one."""
        default: Any = self.field.default
        if hasattr(default, "factory"):
            default = attrs.NOTHING if default.takes_self else default.factory()
        return default if default is attrs.NOTHING else _checked(object, self, default)


@per_class
def options_of(cls: type) -> dict[str, Option]:
    """Return a class's options by name: its own first, and then those that it inherits."""
    fields = sorted(init_fields(cls), key=lambda field: getattr(field, "inherited", False))
    names = [field.alias or field.name for field in fields]
    return {
        name: Option(name, form_of(annotation_of(cls, field.name)), field)
        for name, field in zip(names, fields, strict=True)
    }


def form_of(annotation: Any, bounds: Range | None = None) -> Form:
    origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if origin is Annotated:
        return form_of(arguments[0], next((each for each in arguments if isinstance(each, Range)), bounds))
    if origin in (Union, UnionType):
        optional = NoneType in arguments
        choices = [form_of(each, bounds) for each in arguments]
        return forms.Either(
            tuple(
                attrs.evolve(each, optional=optional) if isinstance(each, Group) else each for each in choices
            )
        )
    if origin is Literal:
        return forms.Choice(arguments)
    if not isinstance(origin, type) or origin in _PLAIN:
        return _PLAIN[origin if isinstance(origin, type) else Any]
    if origin in (int, float):
        return forms.Number(origin, bounds)
    if origin is tuple and arguments and arguments[-1] is not ...:
        return forms.Items(tuple(map(form_of, arguments)), fixed=True)
    if origin in (tuple, list, Sequence):
        return forms.Items((form_of(arguments[0] if arguments else Any),))
    if origin in (dict, Mapping):
        return forms.Pairs(*map(form_of, arguments or (str, Any)))
    if issubclass(origin, os.PathLike):
        return forms.File()
    if issubclass(origin, Part) and registry.role_of(origin):
        return Named(origin)
    return Group(origin) if attrs.has(origin) else forms.Instance(origin)


def resolve(part: object) -> None:
    """Check each field of a new part against its annotation, and convert it in place."""
    for option in options_of(type(part)).values():
        value = getattr(part, option.field.name)
        if (value is not None or option.field.default is not None) and (
            converted := _checked(type(part), option, value)
        ) is not value:
            object.__setattr__(part, option.field.name, converted)


def check_names(cls: type, given: Collection[Any], *, complete: bool = True) -> None:
    """Refuse an option that the class lacks and, if these are all its options, a lack of one it needs."""
    options = options_of(cls)
    for name in given:
        if name not in options:
            hint = _misplaced(str(name), options) or suggest(str(name).lower(), options) or " It has none."
            if "__attrs_attrs__" not in vars(cls) and name in vars(cls).get("__annotations__", ()):
                hint = f" To make it one, put `@attrs.frozen` above `class {cls.__name__}`."
            raise OptionError(f"{_title(cls)} has no option `{name}`.{hint}", (str(name),))
    for name, option in options.items() if complete else ():
        if option.required and name not in given:
            raise OptionError(f"{_title(cls)} needs `{name}`.")


def _misplaced(name: str, options: Mapping[str, Option]) -> str:
    """Say which of these options holds parts that do have an option of this name."""
    roles = {registry.noun_of(entry.role) for entry in registry.entries() if name in options_of(entry.part)}
    places = [f"`{role}`" for role in options if role in roles]
    return f" It belongs under {' or '.join(places)}, beside a `type`." if places else ""


def build(cls: type[T], given: Mapping[Any, Any]) -> T:
    """Return `cls(**given)`. Any error says where in `given` its cause lies."""
    check_names(cls, given)
    options = options_of(cls)
    # Converted here as well, so that a field's own converter or validator never sees raw YAML.
    values = {str(name): _checked(cls, options[name], value) for name, value in given.items()}
    try:
        return cls(**values)
    except OptionError:
        raise
    except SpecError as error:
        raise OptionError(str(error), (error.option,) if error.option else ()) from None
    except (TypeError, ValueError) as error:
        raise OptionError(
            f"{_title(cls)} refused its options: {error.args[0] if error.args else ''}"
        ) from error


@attrs.frozen
class Named(Form):
    """A part of some role: an instance, a name, or a mapping whose `type` is a name."""

    base: type[Part]
    read_spec: ClassVar[Callable[[str], Learner]]  # gives a named spec's model; the layer of specs sets it

    def fit(self, value: Any) -> Fit:
        is_class = isinstance(value, type) and issubclass(value, self.base)
        return Fit.NEAR if is_class or isinstance(value, self.base | str | Mapping) else Fit.NONE

    def convert(self, value: Any) -> Any:
        if isinstance(value, self.base):
            return value
        given = dict(value) if isinstance(value, Mapping) else {"type": value}
        name = given.pop("type", None)
        if isinstance(name, str) and self._is_method(name):
            model = Named.read_spec(str(name))
            own = {key: getattr(model, option.field.name) for key, option in options_of(type(model)).items()}
            return build(type(model), own | given)
        return build(self._untyped(given) if name is None else self._find(name), given)

    def schema(self, definitions: dict[str, Any]) -> dict[str, Any]:
        key = self.base.__name__
        if key not in definitions:
            definitions[key] = {}
            definitions[key] = {"anyOf": [each for each in self._choices(definitions) if each]}
        return {"$ref": f"#/definitions/{key}"}

    def __str__(self) -> str:
        noun = registry.noun_of(self.base)
        return f"{'an' if noun[0] in 'aeiou' else 'a'} {noun}"

    def _methods(self) -> list[str]:
        """Return the bundled specs, which serve as learners too."""
        return list(registry.offers("specs")) if self.base is Learner else []

    def _is_method(self, name: str) -> bool:
        return all(entry.name != name for entry in registry.entries(self.base)) and name in self._methods()

    def _find(self, name: Any) -> type[Part]:
        if isinstance(name, type) and issubclass(name, self.base):
            return name
        if not isinstance(name, str):
            raise OptionError(f"`type` must be the name of {self}, not {shown(name)}.", ("type",))
        try:
            return registry.find(self.base, name, getattr(name, "package", None))
        except SpecError as error:
            message = str(error)
            near = difflib.get_close_matches(name.lower(), self._methods(), 1, 0.8)
            if near and near[0] != name:
                message = f"There is no learner `{name}`. Did you mean `{near[0]}`?"
            elif self.base is Learner and name.endswith((".yaml", ".yml")):
                message = f"A spec cannot name another's file. Copy the `model` of {shown(name)} here."
            raise OptionError(message, ("type",)) from None

    def _untyped(self, given: Mapping[Any, Any]) -> type[Part]:
        """Return the class of a mapping with no `type`, or say what was probably meant."""
        if any(entry.part is self.base for entry in registry.entries()):
            return self.base
        names = sorted(entry.name for entry in registry.entries(self.base))
        keys = [str(key) for key in given]
        hint = suggest("", names)
        if self.base is Learner:
            ensemble = registry.find(Learner, "ensemble", registry.OWN_PACKAGE)
            if set(keys) & (options_of(ensemble).keys() - options_of(Learner).keys()):
                return ensemble
            hint = " Or, for an ensemble, give a `learner` and an `updater` or `combiner`."
        if meant := [key for key in keys if key in names]:
            hint = f" Write `{{type: {meant[0]}, ...}}`."
        elif meant := difflib.get_close_matches("type", keys, 1, 0.7):
            hint = f" Did you mean `type` by `{meant[0]}`?"
        raise OptionError(f"This needs a `type`, naming {self}.{hint}", tuple(meant[:1]))

    def _choices(self, definitions: dict[str, Any]) -> list[dict[str, Any]]:
        choices = []
        for entry in registry.entries(self.base):
            names = [entry.name, f"{entry.package}:{entry.name}"]
            name = {"enum": names, "description": summary_of(entry.part)}
            mapping = object_schema(entry.part, definitions)
            mapping["properties"] = {"type": name, **mapping["properties"]}
            choices += [mapping] if mapping["required"] else [name, mapping]
            if names[1] != f"{registry.OWN_PACKAGE}:ensemble" and entry.part is not self.base:
                mapping["required"] = ["type", *mapping["required"]]
            elif methods := [method for method in self._methods() if self._is_method(method)]:
                name = {"enum": methods, "description": "A bundled spec."}
                properties = mapping["properties"] | {"type": name}
                choices += [name, mapping | {"properties": properties, "required": ["type"]}]
        return choices


@attrs.frozen
class Group(Form):
    """Options with no name to choose: a mapping, `true` for the defaults, or a count for the first one."""

    cls: type
    optional: bool = False  # so that `false` can stand for null

    def fit(self, value: Any) -> Fit:
        if isinstance(value, self.cls | Mapping):
            return Fit.NEAR
        if truth(value) is not None:
            return Fit(self.optional)
        return Fit(self._counted is not None and isinstance(natural(value), int))

    def convert(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return build(self.cls, value)
        if isinstance(value, self.cls):
            return value
        if truth(value) is not None:
            return build(self.cls, {}) if truth(value) else None
        return build(self.cls, {self._counted and self._counted.name: value})

    def schema(self, definitions: dict[str, Any]) -> dict[str, Any]:
        if (key := self.cls.__name__) not in definitions:
            definitions[key] = {}
            definitions[key] = object_schema(self.cls, definitions)
        short = [{"type": "boolean"}] if self.optional else []
        short += [self._counted.form.schema(definitions)] if self._counted else []
        return {"anyOf": [{"$ref": f"#/definitions/{key}"}, *short]}

    def __str__(self) -> str:
        counted = f", or its `{self._counted.name}` alone" if self._counted else ""
        return f"a mapping of options{counted}{', or true or false' * self.optional}"

    @property
    def _counted(self) -> Option | None:
        first = next(iter(options_of(self.cls).values()), None)
        return first if first and isinstance(first.form, forms.Number) and first.form.kind is int else None


def object_schema(cls: type, definitions: dict[str, Any]) -> dict[str, Any]:
    """Return the JSON Schema of a mapping of this class's options."""
    docs, properties = option_docs(cls), {}
    for name, option in options_of(cls).items():
        form = option.form.schema(definitions)
        properties[name] = {
            "description": docs.get(name, ""),
            **({"allOf": [form]} if "$ref" in form else form),
        }
        if isinstance(option.default, bool | int | str) or (
            isinstance(option.default, float) and option.default in Range()
        ):
            properties[name]["default"] = option.default
    return {
        "type": "object",
        "description": summary_of(cls),
        "properties": properties,
        "required": [name for name, option in options_of(cls).items() if option.required],
        "additionalProperties": False,
    }


def _checked(cls: type, option: Option, value: Any) -> Any:
    if value is None and option.field.default is None:
        return None
    if value is option.field.default and isinstance(value, str) and _names_part(option.form):
        value = forms.Written(value, bare=False, package=registry.OWN_PACKAGE)
    try:
        return option.form.take_at(option.name, value)
    except Mismatch as error:
        if option.field.converter is not None and not isinstance(value, forms.Written):
            return value  # the field's own converter may take more than its annotation says
        name = ".".join(map(str, error.place))
        choices = [
            choice
            for form in getattr(error.form, "forms", [error.form])
            for choice in getattr(form, "choices", ())
        ]
        hint = suggest(error.value.lower(), choices) if isinstance(error.value, str) else ""
        message = f"`{name}` of {_title(cls, 'the')} must be {error.form}, not {shown(error.value)}."
        raise OptionError(message + hint * hint.startswith(" Did"), error.place) from None


def _names_part(form: Form) -> bool:
    return isinstance(form, Named) or any(map(_names_part, getattr(form, "forms", ())))


def _title(cls: type, article: str = "The") -> str:
    """Return what a message calls this class: as a spec writes it, where that is known."""
    if registry.role_of(cls):
        return f"`{registry.name_of(cls)}`"
    words = "".join(f"_{letter.lower()}" if letter.isupper() else letter for letter in cls.__name__)[1:]
    return f"{article} spec" if words == "spec" else f"`{words.removesuffix('_options')}`"
