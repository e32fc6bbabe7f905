"""Write api.md from the code of `ensemblekit.plugin`: python docs/generate_api.py"""

import inspect
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import attrs

from ensemblekit import Progress, plugin
from ensemblekit.parts import registry

INTRODUCTION = """\
# Plugin API

The objects that a part is handed or returns, and the functions that it can call. All are in
`ensemblekit.plugin`, and are attributes of `ensemblekit` too. The base classes of the parts themselves
are in [the tutorial's reference](plugins.md#reference).

This page is generated from the code by `python docs/generate_api.py`."""
IN_THE_TUTORIAL = (*registry.ROLES, plugin.Loss, plugin.Model, plugin.Abilities, plugin.Part, plugin.Stored)


def summary(thing: object) -> str:
    return " ".join((inspect.getdoc(thing) or "").split("\n\n")[0].split()).replace("|", r"\|")


def call(name: str, function: object) -> str:
    given = [each for each in inspect.signature(function).parameters if each != "self"]
    return f"`{name}({', '.join(given)})`"


def field_comments(cls: type) -> dict[str, str]:
    """Return the comment beside, or else above, each field of a class and its bases."""
    comments = {}
    for source in (inspect.getsource(each) for each in cls.__mro__[::-1] if "ensemblekit" in each.__module__):
        for above, name, beside in re.findall(
            r"((?:^    #.*\n)*)^    (\w+):[^#\n]*(?:# (.*))?$", source, re.M
        ):
            text = " ".join((beside or above.replace("#", "")).split())
            comments[name] = text[:1].upper() + text[1:].rstrip(".") + "." if text else comments.get(name, "")
    return comments


def members(cls: type) -> Iterator[tuple[str, str]]:
    fields = [each.name for each in attrs.fields(cls)] if attrs.has(cls) else []
    for name in fields:
        yield f"`{name}`", field_comments(cls).get(name, "")
    for name, member in vars(cls).items():
        if name.startswith("_") or name in (*fields, "verify"):
            continue
        if isinstance(member, property | cached_property):
            yield f"`{name}`", summary(getattr(cls, name))
        elif inspect.isroutine(member):
            yield call(name, getattr(cls, name)), summary(getattr(cls, name))


def table(rows: list[tuple[str, str]]) -> str:
    return "\n".join(["| Member | Meaning |", "|---|---|", *(f"| {name} | {text} |" for name, text in rows)])


def sections() -> Iterator[str]:
    yield INTRODUCTION
    named = {name: getattr(plugin, name) for name in sorted(plugin.__all__)} | {"Progress": Progress}
    for name, cls in sorted(named.items()):
        if inspect.isclass(cls) and cls.__module__.startswith("ensemblekit") and cls not in IN_THE_TUTORIAL:
            yield from (f"## {name}", inspect.getdoc(cls) or "")
            if rows := list(members(cls)):
                yield table(rows)
    yield "## Functions"
    yield table(
        [(call(name, each), summary(each)) for name, each in named.items() if inspect.isfunction(each)]
    )
    yield "## Types"
    yield (
        "`Floats`, `Ints` and `Mask` are NumPy arrays of float64, integers and booleans, and `Array` is "
        "any. `Kind` is the name of a task. `Tables` maps titles to tables, each a dict of columns. "
        "`Count`, `Positive`, `NonNegative`, `Share`, `Probability` and `SearchSpace` are for "
        "[options](plugins.md#options-and-saving). `EVERY_KIND` is for `kinds`, and `hookimpl` marks a hook."
    )


def page() -> str:
    return "\n\n".join(sections()) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(page(), encoding="utf-8")
