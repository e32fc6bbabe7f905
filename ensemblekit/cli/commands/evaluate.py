"""`ensemblekit evaluate`."""

from collections.abc import Sequence

import click

from ensemblekit.cli import output, shared
from ensemblekit.model.file.archive import load
from ensemblekit.workflows.evaluation import evaluate


@click.command("evaluate")
@click.argument("model")
@click.argument("data")
@shared.target
@shared.metrics
@shared.threads
@shared.scheduler
@shared.as_json
@shared.trust
@shared.plugin
def command(
    model: str,
    data: str,
    target: str | None,
    metrics: Sequence[str],
    threads: int | None,
    scheduler: str | None,
    as_json: bool,
    trust: Sequence[str],
) -> None:
    """Measure a model on labelled rows, beside a baseline."""
    measured = evaluate(
        load(model, trust=trust), data, target, metrics=metrics, threads=threads, client=scheduler
    )
    output.note(*measured.notes)
    if as_json:
        output.say_json(output.metrics_as_json(measured) | {"notes": measured.notes})
    else:
        output.say_metrics(measured)
