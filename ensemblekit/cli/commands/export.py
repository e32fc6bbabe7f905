"""`ensemblekit export`."""

from collections.abc import Sequence

import click

from ensemblekit.base.files import check_destination
from ensemblekit.cli import output, shared
from ensemblekit.exporting.onnx.document import export
from ensemblekit.model.file.archive import load


@click.command("export")
@click.argument("model")
@click.option("--out", metavar="FILE.onnx", required=True, help="Write the ONNX model here.")
@shared.trust
@shared.plugin
def command(model: str, out: str, trust: Sequence[str]) -> None:
    """Write a tree ensemble as ONNX."""
    check_destination(out, shared.plugin_files())
    export(load(model, trust=trust), out)
    output.note(f"Wrote {out}.")
