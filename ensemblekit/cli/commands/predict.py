"""`ensemblekit predict`."""

from collections.abc import Sequence

import click

from ensemblekit.base.files import check_destination
from ensemblekit.cli import output, shared
from ensemblekit.model.file.archive import load
from ensemblekit.workflows.predicting import predict


@click.command("predict")
@click.argument("model")
@click.argument("data")
@click.option("--out", metavar="FILE", help="Write CSV or Parquet here. By default, CSV on standard output.")
@click.option("--keep", metavar="COLUMN", multiple=True, help="Copy this column to the output.")
@click.option("--reasons", type=int, default=0, metavar="N", help="Add each row's N main reasons.")
@click.option("--strict", is_flag=True, help="Refuse rows that are unlike the training rows.")
@shared.threads
@shared.trust
@shared.plugin
def command(
    model: str,
    data: str,
    out: str | None,
    keep: Sequence[str],
    reasons: int,
    strict: bool,
    threads: int | None,
    trust: Sequence[str],
) -> None:
    """Write a prediction for each row of a table.

    The columns are those kept, then `prediction`, then `p_<class>` for each class, then any reasons.
    """
    out = None if out == "-" else out
    if out is not None:
        check_destination(out, shared.plugin_files())
    loaded = load(model, trust=trust)
    with output.guarded_terminal():
        drift = predict(loaded, data, out, keep=keep, reasons=reasons, strict=strict, threads=threads)
    if reasons and loaded.description.of_classes:
        label = loaded.description.positive_label
        favoured = "the row's own prediction" if label is None else f"`{label}`"
        output.note(f"A positive effect favours {favoured}.")
    output.note(*drift)
