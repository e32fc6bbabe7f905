"""`ensemblekit tune`."""

import os
from collections.abc import Sequence
from typing import Any

import attrs
import click

from ensemblekit.base.files import check_destination, save_under_free_name
from ensemblekit.cli import output, shared
from ensemblekit.spec.plain import files_in, to_plain
from ensemblekit.workflows.tuning.search import Trial, Tuning, tune


@click.command("tune")
@click.argument("spec")
@click.argument("data")
@shared.target
@click.option(
    "--out", metavar="SPEC", help="Write the spec here. By default tuned.yaml, or the next free name."
)
@click.option("--trials", type=int, metavar="N", help="Try at most this many specs. Without --seconds, 40.")
@click.option("--seconds", type=float, metavar="S", help="Stop searching after this long.")
@shared.ranking_metric("Search for the best of this metric.")
@click.option(
    "--folds", type=click.IntRange(2, 10**6), metavar="N", help="Score each trial in this many folds."
)
@shared.settings
@shared.seed
@shared.threads
@shared.scheduler
@shared.as_json
@shared.plugin
def command(
    spec: str,
    data: str,
    target: str | None,
    out: str | None,
    settings: Sequence[str],
    scheduler: str | None,
    as_json: bool,
    **search: Any,
) -> None:
    """Search a spec's options, and write the best spec.

    The ranges are those in the spec's `tune` section, or else its parts' own. The result is measured, beside
    the spec as given, on rows that the search has not seen.
    """
    chosen = shared.read_spec(spec, settings)
    if out is not None:
        check_destination(out, [spec, data, *files_in(chosen), *shared.plugin_files()])
    elif not os.access(".", os.W_OK):  # better said now than after the search
        raise click.UsageError("This folder is read-only, so say where to write the spec, with --out.")
    result = tune(chosen, data, target, client=scheduler, on_trial=_announce, **search)
    output.note(*result.notes)
    if out is None:
        out = save_under_free_name(result.save, "tuned", "yaml")
    else:
        result.save(out)
    output.note(f"Wrote the spec to {out}.")
    if as_json:
        output.say_json(_as_json(result) | {"out": out})
    else:
        output.say(repr(result))


def _announce(trial: Trial) -> None:
    values = ", ".join(f"{path.removeprefix('model.')}={value}" for path, value in trial.values.items())
    outcome = "failed" if trial.error else f"{trial.score:.5g}"
    output.note(f"Trial {trial.number}: {outcome} ({values or 'the spec as given'})")


def _as_json(result: Tuning) -> dict[str, Any]:
    return {
        "metric": result.held_out.metric,
        "score": result.score,
        "untuned_score": result.untuned_score,
        "held_out": result.held_out.to_dict(),
        "spec": result.spec.to_dict(),
        "best": attrs.asdict(result.best),
        "trials": [attrs.asdict(trial) for trial in result.trials],
        "space": to_plain(result.space),
        "notes": result.notes,
    }
