"""`ensemblekit plugins`."""

import json
from typing import Any

import attrs
import click

from ensemblekit.base.errors import SpecError, suggest
from ensemblekit.cli import output, shared
from ensemblekit.parts import registry
from ensemblekit.parts.options.annotations import option_docs, summary_of
from ensemblekit.parts.options.building import options_of
from ensemblekit.spec.plain import to_plain


@click.command("plugins")
@click.argument("name", required=False)
@shared.as_json
@shared.plugin
def command(name: str | None, as_json: bool) -> None:
    """List the parts, with their options, defaults and origins.

    NAME narrows the list to one part, one kind such as `losses`, or one package.
    """
    parts = [_described(entry) for entry in sorted(registry.entries(), key=_order)]
    chosen = [part for part in parts if name in (None, part["name"], part["kind"], part["package"])]
    if not chosen:
        valid = sorted({part[key] for part in parts for key in ("name", "kind", "package")})
        raise SpecError(f"There is no part `{name}`.{suggest(name, valid)}{registry.failures_note()}")
    if as_json:
        output.say_json({"parts": chosen, "failed": registry.failures()})
    for kind in () if as_json else dict.fromkeys(part["kind"] for part in chosen):
        output.say(f"{kind.capitalize()}\n")
        for part in chosen:
            if part["kind"] == kind:
                _show(part)
    if failures := registry.failures_note():
        output.note(failures.strip())


def _order(entry: registry.Entry) -> tuple[int, str]:
    return list(registry.NOUNS).index(registry.ROLES[entry.role]), entry.name


def _described(entry: registry.Entry) -> dict[str, Any]:
    docs, options = option_docs(entry.part), {}
    for name, option in options_of(entry.part).items():
        options[name] = {"takes": str(option.form), "description": docs.get(name, "")}
        if option.default is not attrs.NOTHING:
            options[name]["default"] = to_plain(option.default, strict=False)
    return {
        "name": entry.name,
        "kind": registry.ROLES[entry.role],
        "package": entry.package,
        "contested": ":" in (registry.spec_name(entry.part) or ""),
        "description": summary_of(entry.part),
        "options": options,
    }


def _show(part: dict[str, Any]) -> None:
    contested = f"; write `{part['package']}:{part['name']}`" if part["contested"] else ""
    output.say(f"  {part['name']} (from {part['package']}{contested})  {part['description']}".rstrip())
    rows = [
        (f"{name}: {json.dumps(each['default']) if 'default' in each else '(required)'}", each["description"])
        for name, each in part["options"].items()
    ]
    output.say_table(rows, indent="    ")
    output.say()
