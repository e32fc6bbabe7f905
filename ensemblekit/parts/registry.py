"""Which class each name stands for, and which package gave it."""

import importlib.util
import inspect
import os
import re
import sys
import threading
import traceback
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from importlib import metadata
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, cast, overload

import attrs
import pluggy

from ensemblekit.base.errors import PluginError, SpecError, suggest
from ensemblekit.parts import hooks
from ensemblekit.parts.part import Part

P = TypeVar("P", bound=Part)
T = TypeVar("T")

OWN_PACKAGE = "ensemblekit"
NOUNS = {  # for the ending of each hook that offers parts
    "learners": "learner",
    "losses": "loss",
    "updaters": "updater",
    "combiners": "combiner",
    "transforms": "transform",
    "metrics": "metric",
}
ROLES: dict[type[Part], str] = {}  # each base class, and the ending of its hook's name


def offered_by(hook: str) -> Callable[[type[P]], type[P]]:
    """Declare the base class of the parts that a hook offers."""

    def declare(base: type[P]) -> type[P]:
        ROLES[base] = hook
        return base

    return declare


def noun_of(cls: type) -> str:
    """Return what kind of part a class is, such as "loss"."""
    role = role_of(cls)
    return NOUNS[ROLES[role]] if role else cls.__name__.lower()


@attrs.frozen
class Entry:
    """One registered name."""

    role: type[Part]
    name: str
    part: type[Part]
    package: str
    plugin: object = attrs.field(default=None, eq=False, repr=False)  # what `register` was given


@attrs.frozen
class Offer:
    """A spec's path or a command, and the package that gave it."""

    value: Any
    package: str


@attrs.frozen(eq=False)
class _Plugin:
    """A module or object that has hooks."""

    source: object
    package: str
    manager: pluggy.PluginManager

    @classmethod
    def of(cls, source: object, package: str) -> "_Plugin":
        plugin = cls(source, package, pluggy.PluginManager("ensemblekit"))
        plugin.manager.add_hookspecs(hooks)
        with plugin._failing():
            plugin.manager.register(source, package)
            plugin.manager.check_pending()
        return plugin

    @property
    def has_hooks(self) -> bool:
        return bool(self.manager.get_hookcallers(self.source))

    def offered(self, hook: str) -> dict[Any, Any]:
        with self._failing():
            results = getattr(self.manager.hook, f"ensemblekit_{hook}")()
        if not all(isinstance(each, Mapping) for each in results):
            raise PluginError(f"`ensemblekit_{hook}` must return a mapping whose keys are names.")
        return {name: value for each in results for name, value in each.items()}

    def entries(self) -> list[Entry]:
        return [
            _entry(role, name, cls, self.package, self.source)
            for role, hook in ROLES.items()
            for name, cls in self.offered(hook).items()
        ]

    @contextmanager
    def _failing(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise PluginError(
                f"A hook of {self.package} failed: {describe_failure(error, self.package)}"
            ) from error


class _Registry:
    """Loads the installed plugins on first use, one by one, so that a broken one spoils no other."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.waiting: list[metadata.EntryPoint] | None = None
        self.complete = False
        self.entries: list[Entry] = []
        self.by_class: dict[type, Entry] = {}
        self.plugins: tuple[_Plugin, ...] = ()
        self.failures: dict[str, str] = {}
        self.distributions: dict[str, metadata.Distribution] = {}  # by top-level module

    def loaded(self) -> "_Registry":
        if not self.complete:
            with self.lock:
                self._load_waiting()
        return self

    def replace(self, entries: list[Entry]) -> None:
        self.entries, self.by_class = entries, {entry.part: entry for entry in reversed(entries)}

    def _load_waiting(self) -> None:
        if self.waiting is None:
            self.replace(list(_own))
            points = metadata.entry_points(group="ensemblekit")
            self.waiting = sorted(points, key=lambda point: (_package_of(point) != OWN_PACKAGE, point.name))
        for point in list(self.waiting):
            # A plugin that composes parts while it is being imported has not defined its hooks yet.
            spec = getattr(sys.modules.get(point.module), "__spec__", None)
            if point not in self.waiting or getattr(spec, "_initializing", False):
                continue
            package = _package_of(point)
            try:
                found = (plugin := _Plugin.of(point.load(), package)).entries()
                self.plugins += (plugin,)
                self.replace([*self.entries, *(each for each in found if each not in self.entries)])
            except (Exception, SystemExit) as error:
                self.failures[package] = describe_failure(error, package_name(point.module))
            if point.dist is not None:
                self.distributions[package_name(point.module)] = point.dist
            self.waiting = [each for each in self.waiting if each is not point]
        self.complete = not self.waiting


_registry, _own = _Registry(), list[Entry]()


def register_own(name: str, part: type[Part]) -> None:
    """Name a part of the core itself, without loading any plugin."""
    _own.append(Entry(role_of(part) or Part, name, part, OWN_PACKAGE))


def offers(hook: str) -> Mapping[str, Offer]:
    """Return the `specs` or `commands` by name. A contested name is `package:name`, but for a built-in's."""
    return _offers(hook, _registry.loaded().plugins)


@lru_cache(maxsize=4)
def _offers(hook: str, plugins: tuple[_Plugin, ...]) -> Mapping[str, Offer]:
    found = list[tuple[str, Offer]]()
    for plugin in plugins:
        try:
            found += [
                (str(name), Offer(value, plugin.package)) for name, value in plugin.offered(hook).items()
            ]
        except PluginError as error:
            _registry.failures[plugin.package] = str(error)
    claims = Counter(name for name, _ in found)
    return {
        name if claims[name] == 1 or offer.package == OWN_PACKAGE else f"{offer.package}:{name}": offer
        for name, offer in found
    }


def entries(base: type[Part] = Part) -> list[Entry]:
    """Return every registered name of this kind of part."""
    return [entry for entry in _registry.loaded().entries if issubclass(entry.part, base)]


def failures() -> dict[str, str]:
    """Return, for each installed plugin that could not be loaded, the reason."""
    return dict(_registry.loaded().failures)


def failures_note() -> str:
    """Return sentences, each with a leading space, about the plugins that could not be loaded."""
    return "".join(f" The plugin {package} failed to load ({why})." for package, why in failures().items())


def package_name(module: str) -> str:
    return module.partition(".")[0]


def describe_failure(error: BaseException, package: str) -> str:
    """Return the exception, and the last line of this package that it passed through."""
    places = [
        f" ({Path(frame.f_code.co_filename).name}, line {line})"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if package_name(frame.f_globals.get("__name__", "")) == package
    ]
    return f"{type(error).__name__}: {error}".removesuffix(": ") + "".join(places[-1:])


def distribution_of(module: str) -> metadata.Distribution | None:
    """Return the installed plugin that provides this top-level module."""
    return _registry.loaded().distributions.get(module)


def role_of(cls: type) -> type[Part] | None:
    return next((role for role in ROLES if issubclass(cls, role)), None)


def find(base: type[P], name: str, prefer: str | None = None) -> type[P]:
    """Return the class called `name` or `package:name`. The package `prefer` wins a contested name."""
    package, _, short = name.rpartition(":")
    named = [each for each in entries(base) if each.name == short and package in ("", each.package)]
    named = [each for each in named if each.package == prefer] or named
    role = noun_of(base)
    if not named:
        other = next((noun_of(each.role) for each in entries() if each.name == name), None)
        hint = f" It is registered as a part of another kind: {other}." if other else ""
        hint = (
            f" That {role} is not an `ek.{base.__name__}`, as this option needs." if other == role else hint
        )
        hint = hint or suggest(name.lower(), sorted({spec_name(each.part) or "" for each in entries(base)}))
        raise SpecError(f"There is no {role} `{name[:80]}`.{hint}{failures_note()}")
    if len({each.part for each in named}) > 1:
        packages = " and ".join(each.package for each in named)
        choices = " or ".join(f"`{each.package}:{short}`" for each in named)
        raise SpecError(f"The packages {packages} each have their own {role} `{short}`. Write {choices}.")
    return cast(type[P], named[0].part)


def create(base: type[P], name: str, /, *, by: Part | None = None, **options: Any) -> P:
    """Return the part of this name, with these options.

    A contested name goes to the package of the part that asks, `by`, and failing that to the built-ins, so
    that installing a package cannot change a default.
    """
    asking = _registry.loaded().by_class.get(type(by))
    if asking is not None and any(e.name == name and e.package == asking.package for e in entries(base)):
        return find(base, name, asking.package)(**options)
    return find(base, name, OWN_PACKAGE)(**options)


def name_of(part: object) -> str:
    """Return the name that a spec gives this part or class, or the class's own if it is not registered."""
    cls = part if isinstance(part, type) else type(part)
    entry = _registry.loaded().by_class.get(cls)
    return entry.name if entry else cls.__name__


def spec_name(cls: type) -> str | None:
    """Return what a spec must write to get this class: its name, after its package if that is contested."""
    if (entry := _registry.loaded().by_class.get(cls)) is None:
        return None
    contested = any(each.name == entry.name and each.part is not cls for each in entries(entry.role))
    return f"{entry.package}:{entry.name}" if contested else entry.name


@overload
def register(plugin: str) -> Callable[[type[P]], type[P]]: ...
@overload
def register(plugin: os.PathLike[str]) -> ModuleType: ...
@overload
def register(plugin: T, name: str | None = None) -> T: ...
def register(plugin: Any, name: str | None = None) -> Any:
    """Make parts usable by name in this process, with no packaging.

    Give a part's class (as a decorator, `@register` or `@register("name")`), a module or object that has
    hooks, or the path of a Python file that has either. Registering a name again from the same package
    replaces it.
    """
    if isinstance(plugin, os.PathLike) or (isinstance(plugin, str) and plugin.endswith(".py")):
        return _register_file(Path(plugin))
    if isinstance(plugin, str):
        return lambda cls: register(cls, plugin)
    module = plugin.__name__ if isinstance(plugin, ModuleType) else getattr(plugin, "__module__", "")
    package = package_name(module)
    if isinstance(plugin, type) and (role := role_of(plugin)):
        name = name or re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", plugin.__name__).lower()
        found, added = [_entry(role, name, plugin, package, plugin)], []
    elif (hooked := _Plugin.of(plugin, package)).has_hooks:
        found, added = hooked.entries(), [hooked]
    else:
        raise PluginError(f"{plugin!r} is neither a part's class nor a plugin with an `@ek.hookimpl` hook.")
    with _registry.lock:
        _registry.plugins = (
            *(each for each in _registry.loaded().plugins if each.source is not plugin),
            *added,
        )
        taken = {(each.role, each.name, each.package) for each in found}
        kept = [each for each in entries() if (each.role, each.name, each.package) not in taken]
        _registry.replace([*kept, *found])
    return plugin


def unregister(plugin: object) -> None:
    """Undo `register`, given what it returned."""
    module = plugin.__name__ if isinstance(plugin, ModuleType) else None
    with _registry.lock:
        _registry.plugins = tuple(each for each in _registry.loaded().plugins if each.source is not plugin)
        _registry.replace(
            [
                each
                for each in entries()
                if each.plugin is not plugin and not (each.plugin is each.part and each.package == module)
            ]
        )


def _register_file(path: Path) -> ModuleType:
    """Import the file under its own stem, as `import` would, since model files name classes by that."""
    name = path.stem.replace(".", "_")
    spec = importlib.util.spec_from_file_location(name, path.resolve())
    if spec is None or spec.loader is None or not path.is_file():
        raise PluginError(f"The plugin {path} is not a Python file that exists.")
    known = sys.modules.get(name)
    if known is not None and Path(getattr(known, "__file__", None) or "").name != path.name:
        raise PluginError(f"The plugin {path} has the name of a module that is in use. Rename the file.")
    if name in sys.stdlib_module_names and name not in ("test", "this"):
        raise PluginError(f"The plugin {path} has the name of one of Python's own modules. Rename the file.")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        del sys.modules[name]
        raise PluginError(f"The plugin {path} failed to load: {describe_failure(error, name)}") from error
    if _Plugin.of(module, name).has_hooks:
        _registry.plugins = tuple(each for each in _registry.plugins if each.source is not known)
        register(module)
    elif not any(each.package == name for each in entries()):
        raise PluginError(f"The plugin {path} registers nothing. Put `@ek.register` above a part's class.")
    return module


def _entry(role: type[Part], name: object, cls: object, package: str, plugin: object) -> Entry:
    if not isinstance(name, str) or not re.fullmatch(r"[\w.-]+", name):
        raise PluginError(f"A part's name takes letters, digits, `_`, `-` and `.`, unlike {name!r}.")
    if not (isinstance(cls, type) and issubclass(cls, role)):
        raise PluginError(
            f"`{name}` must be a subclass of `ek.{noun_of(role).capitalize()}`, but is {cls!r}."
        )
    if undeclared := _undeclared_options(cls):
        raise PluginError(
            f"`{undeclared[0]}` is not an option of `{cls.__name__}`. Put `@attrs.frozen(kw_only=True)` "
            "directly above the class, or annotate a constant as `ClassVar`."
        )
    return Entry(role, name, cls, package, plugin)


def _undeclared_options(cls: type) -> list[str]:
    """Return the names that are written like options, but that no decorator has made into fields."""
    if "__attrs_attrs__" in vars(cls):
        return []
    inherited = attrs.fields_dict(cls) if attrs.has(cls) else {}
    settings = {name for base in cls.__bases__ for name in dir(base) if name not in inherited}
    return [
        name
        for name, kind in inspect.get_annotations(cls).items()
        if not (name.startswith("_") or name in settings or "ClassVar" in str(kind))
    ]


def _package_of(point: metadata.EntryPoint) -> str:
    return point.dist.name if point.dist else package_name(point.module)
