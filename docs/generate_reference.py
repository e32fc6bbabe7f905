"""Write reference.md from the parts' fields and docstrings: python docs/generate_reference.py"""

import json
from collections.abc import Collection, Iterator
from pathlib import Path

import attrs

import ensemblekit as ek
from ensemblekit.data import DataOptions
from ensemblekit.parts import registry
from ensemblekit.parts.options.annotations import option_docs, summary_of
from ensemblekit.parts.options.building import options_of
from ensemblekit.spec.plain import to_plain

INTRODUCTION = """\
# Reference

Every built-in part and option. `ensemblekit plugins NAME` prints the same for installed plugins too.
In Python, an option is a keyword of the class named beside the part. The classes are in
`ensemblekit_plugins`, and the metrics in `ensemblekit_plugins.metrics`. `Ensemble` is in `ensemblekit`.

This page is generated from the code by `python docs/generate_reference.py`."""


def table(cls: type, without: Collection[str] = ()) -> Iterator[str]:
    docs, rows = option_docs(cls), []
    for name, option in options_of(cls).items():
        if name not in without:
            plain = None if option.default is attrs.NOTHING else to_plain(option.default, strict=False)
            default = "required" if option.required else "" if plain is None else f"`{json.dumps(plain)}`"
            cells = [f"`{name}`", str(option.form), default, docs.get(name, "")]
            rows.append("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |")
    if rows:
        yield "\n".join(["| Option | Takes | Default | Meaning |", "|---|---|---|---|", *rows])


def sections() -> Iterator[str]:
    yield INTRODUCTION
    for title, cls in (("Spec", ek.Spec), ("Data", DataOptions), ("Early stopping", ek.EarlyStopping)):
        yield from (f"## {title}", summary_of(cls), *table(cls))
    for role, title in sorted(registry.ROLES.items(), key=lambda each: list(registry.NOUNS).index(each[1])):
        yield f"## {title.capitalize()}"
        if shared := options_of(role):
            yield from (f"All {title} take these options.", *table(role))
        for entry in sorted(registry.entries(role), key=lambda entry: entry.name):
            if entry.package == registry.OWN_PACKAGE:
                yield f"### `{entry.name}`"
                yield f"{summary_of(entry.part)} In Python: `{entry.part.__name__}`."
                yield from table(entry.part, without=shared)


def page() -> str:
    return "\n\n".join(sections()) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("reference.md").write_text(page(), encoding="utf-8")
