"""`ensemblekit describe`."""

from collections.abc import Sequence

import click

from ensemblekit.cli import output, shared
from ensemblekit.explain.structure import MEMBERS, describe
from ensemblekit.model.file.archive import load


@click.command("describe")
@click.argument("model")
@click.option("--members", type=int, default=MEMBERS, metavar="N", help="List this many members.")
@shared.trust
@shared.plugin
def command(model: str, members: int, trust: Sequence[str]) -> None:
    """Print a model's structure, members and columns, and why training stopped."""
    output.say(describe(load(model, trust=trust), members=members))
