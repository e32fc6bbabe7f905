"""`ensemblekit check`."""

from collections.abc import Sequence

import click

from ensemblekit.cli import output, shared


@click.command("check")
@click.argument("spec")
@shared.settings
@click.option("--resolved", is_flag=True, help="Print the spec with every option in it.")
@shared.plugin
def command(spec: str, settings: Sequence[str], resolved: bool) -> None:
    """Check a spec, without reading any data."""
    checked = shared.read_spec(spec, settings)
    if resolved:
        output.say(checked.to_yaml(defaults=True).rstrip())
    else:
        output.say(f"{spec} is valid, for {' and '.join(checked.kinds)}.")
