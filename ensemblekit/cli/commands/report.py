"""`ensemblekit report`."""

from collections.abc import Sequence

import click

from ensemblekit.base.files import check_destination
from ensemblekit.cli import output, shared
from ensemblekit.model.file.archive import load
from ensemblekit.reporting.page import report


@click.command("report")
@click.argument("model")
@click.argument("data")
@click.option("--out", metavar="FILE.html", required=True, help="Write the page here.")
@shared.target
@shared.threads
@shared.trust
@shared.plugin
def command(
    model: str, data: str, out: str, target: str | None, threads: int | None, trust: Sequence[str]
) -> None:
    """Write one HTML page that shows how a model does on labelled rows, and why."""
    check_destination(out, shared.plugin_files())
    measured = report(load(model, trust=trust), data, out, target=target, threads=threads)
    output.note(*measured.notes, f"Wrote {out}.")
