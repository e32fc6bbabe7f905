"""`ensemblekit schema`."""

import click

from ensemblekit.cli import output, shared
from ensemblekit.spec import Spec


@click.command("schema")
@shared.plugin
def command() -> None:
    """Print the JSON Schema of a spec, for completion in an editor."""
    output.say_json(Spec.json_schema())
