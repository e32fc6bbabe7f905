"""`ensemblekit compare`."""

from collections.abc import Sequence

import click

from ensemblekit.cli import output, shared
from ensemblekit.workflows.comparing.contest import compare
from ensemblekit.workflows.cross_fitting import FOLDS


@click.command("compare")
@click.argument("specs", metavar="SPEC...", nargs=-1, required=True)
@click.option("--data", required=True, metavar="DATA", help="The table, or - for standard input.")
@shared.target
@shared.ranking_metric("Rank by this metric.")
@click.option("--folds", type=click.IntRange(2, 10**6), default=FOLDS, metavar="N", help="By default 5.")
@shared.settings
@shared.seed
@shared.threads
@shared.scheduler
@shared.as_json
@shared.plugin
def command(
    specs: Sequence[str],
    data: str,
    target: str | None,
    metric: str | None,
    folds: int,
    settings: Sequence[str],
    seed: int | None,
    threads: int | None,
    scheduler: str | None,
    as_json: bool,
) -> None:
    """Measure specs on the same folds, beside a baseline.

    Each SPEC is a bundled spec's name or a YAML file. --set changes all of them.
    """
    named = {name: shared.read_spec(name, settings) for name in specs}
    with output.spinner("Fitting each spec on each fold"):
        result = compare(
            named, data, target, metric=metric, folds=folds, seed=seed, threads=threads, client=scheduler
        )
    output.note(*result.notes)
    if as_json:
        output.say_json(result.to_dict())
    else:
        output.say(result.to_text(output.width()))
