"""`ensemblekit export`."""

from collections.abc import Sequence

import click

import ensemblekit as ek
from ensemblekit.cli import output, shared
from ensemblekit.files import check_destination


@click.command("export")
@click.argument("model")
@click.option("--out", metavar="FILE.onnx", required=True, help="Write the ONNX model here.")
@shared.trust
@shared.plugin
def command(model: str, out: str, trust: Sequence[str]) -> None:
    """Write a tree ensemble as ONNX."""
    check_destination(out, shared.plugin_files())
    ek.export(ek.load(model, trust=trust), out)
    output.note(f"Wrote {out}.")
