"""`ensemblekit fit`."""

import os
import sys
import time
from collections.abc import Mapping, Sequence
from typing import Any

import click

from ensemblekit.base.errors import DataError, EnsembleKitError
from ensemblekit.base.files import check_destination, save_under_free_name
from ensemblekit.base.threads import thread_budget
from ensemblekit.cli import output, shared
from ensemblekit.data import Dataset, write_table
from ensemblekit.data.columns import counted
from ensemblekit.data.screening import whole_sketch, with_copies
from ensemblekit.engine.backend import use_cluster
from ensemblekit.model.file import load
from ensemblekit.model.trained import TrainedModel
from ensemblekit.parts.metric import Metric
from ensemblekit.spec.plain import files_in
from ensemblekit.spec.spec import Spec
from ensemblekit.table.rows import Rows
from ensemblekit.workflows import evaluation, fitting
from ensemblekit.workflows.checkpoint import Checkpoint
from ensemblekit.workflows.cross_fitting import FOLDS
from ensemblekit.workflows.framing import job_for, outputs_of

_MOST_NAMES = 12  # listed for each type of column


@click.command("fit")
@click.argument("spec")
@click.argument("data")
@shared.target
@click.option("--test", metavar="FILE", help="Report figures on these rows. They never affect the model.")
@click.option(
    "--out", metavar="MODEL", help="Save the model here. By default model.ek, or the next free name."
)
@shared.settings
@shared.seed
@shared.threads
@shared.scheduler
@click.option("--validation", metavar="FILE", help="Rows for the history and for early stopping.")
@click.option("--oof", metavar="FILE", help="Write each training row's out-of-fold prediction here.")
@click.option(
    "--folds", type=click.IntRange(2, 10**6), metavar="N", help="Cross-validate in this many folds."
)
@click.option("--no-estimate", is_flag=True, help="Skip the further fits that give held-out figures.")
@shared.metrics
@click.option("--checkpoint", metavar="MODEL", help="Save the unfinished model here from time to time.")
@click.option("--resume", metavar="MODEL", help="Go on from a checkpoint, or from a model with fewer rounds.")
@shared.as_json
@shared.trust
@shared.plugin
def command(
    spec: str,
    data: str,
    target: str | None,
    test: str | None,
    out: str | None,
    settings: Sequence[str],
    seed: int | None,
    threads: int | None,
    scheduler: str | None,
    validation: str | None,
    oof: str | None,
    folds: int | None,
    no_estimate: bool,
    metrics: Sequence[str],
    checkpoint: str | None,
    resume: str | None,
    as_json: bool,
    trust: Sequence[str],
) -> None:
    """Train a model, save it, and measure it on held-out rows.

    SPEC is a bundled spec's name or a YAML file. DATA is a table, or - for standard input.
    """
    chosen = shared.read_spec(spec, settings)
    inputs = [spec, data, test, validation, *files_in(chosen), *shared.plugin_files()]
    _check_outputs({"--out": out, "--oof": oof, "--checkpoint": checkpoint}, inputs, resume)
    if no_estimate and (oof or folds):
        raise click.UsageError("--oof and --folds need the fits that --no-estimate skips.")
    earlier = load(resume, trust=trust) if resume else None

    with thread_budget(threads), use_cluster(scheduler):
        chosen, dataset = fitting.read_for_spec(chosen, data, target, seed=seed, resume=earlier)
        dataset, watched = fitting.with_validation(with_copies(dataset), validation)
        output.note(*_describe(dataset), *dataset.notes)
        measures = evaluation.metrics_for(outputs_of(job_for(chosen, dataset), dataset), metrics)
        test_rows = _read_test(dataset, test, validation) if test else None

        started = time.perf_counter()
        with output.progress_bar("Fitting") as callbacks:
            callbacks += [Checkpoint(checkpoint)] if checkpoint else []
            model = fitting.fit_dataset(
                chosen, dataset, validation=watched, callbacks=callbacks, resume=earlier
            )
        seconds = time.perf_counter() - started
        output.note(_outcome(model, seconds), *(each for each in model.notes if each not in dataset.notes))
        saved = _save(model, out)

        measured = None
        if oof or folds or not (test_rows or no_estimate):
            measured = _estimate(chosen, dataset, measures, watched, folds, oof)
        if test_rows:
            measured = evaluation.evaluate_dataset(model, test_rows, measures, whole_sketch(dataset))
            output.note(*measured.notes)

    if as_json:
        result = {"metrics": {}} if measured is None else output.metrics_as_json(measured)
        output.say_json(result | _summary(model, dataset, saved, seconds))
    elif measured is not None:
        output.say_metrics(measured)
    if saved is None:
        sys.stdout.flush()
        click.get_current_context().exit(1)


def _check_outputs(outputs: Mapping[str, str | None], inputs: Sequence[object], resume: str | None) -> None:
    options: dict[str, str] = {}
    for option, path in outputs.items():
        if path is not None:
            # A resumed fit may go on writing the checkpoint that it came from.
            check_destination(path, inputs if option == "--checkpoint" else [*inputs, resume])
            if (other := options.setdefault(os.path.realpath(path), option)) != option:
                raise click.UsageError(f"{other} and {option} name the same file.")


def _describe(dataset: Dataset) -> list[str]:
    schema = dataset.schema
    classes = f", {len(schema.labels):,} classes" if schema.labels else ""
    target = "No target" if schema.target is None else f"Target `{schema.target}`"
    lines = [f"Read {_rows_read(dataset):,} rows. {target}: {schema.kind}{classes}."]
    for use in dict.fromkeys(rule.use for rule in schema.columns if rule.is_feature):
        names = [rule.name for rule in schema.columns if rule.use == use]
        more = f" and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
        lines.append(f"  {use} ({len(names):,}): {', '.join(names[:_MOST_NAMES])}{more}")
    return lines


def _rows_read(dataset: Dataset) -> int:
    return len(dataset.table) if (places := dataset.places) is None else int((places >= 0).sum())


def _outcome(model: TrainedModel, seconds: float) -> str:
    if model.ensemble is None or (
        model.ensemble.recipe.rounds == 1 and "time limit" not in model.stop_reason
    ):
        return f"Fitted in {seconds:.2f} s."
    return f"Fitted {counted(model.rounds, 'round')} in {seconds:.2f} s: {model.stop_reason}."


def _read_test(dataset: Dataset, test: str, validation: str | None) -> Dataset | None:
    """Read the test rows before training, so that a fault in them wastes no time."""
    rows = dataset.schema.encode_labelled(test, {})
    if validation and os.path.realpath(validation) == os.path.realpath(test):
        raise click.UsageError("--test rows must not affect the model, so they cannot be --validation too.")
    if dataset.schema.sketch and dataset.schema.sketch.is_of(rows.hashes()):
        output.note(f"{test} holds the training rows, so it is not used as a test.")
        return None
    return rows


def _save(model: TrainedModel, out: str | None) -> str | None:
    if out is not None:
        model.save(out)
    else:
        try:
            out = save_under_free_name(model.save, "model", "ek")
        except EnsembleKitError as error:  # no file was asked for, so the scores still come first
            output.note(f"Error: the model was not saved. {error}")
            return None
    output.note(f"Saved the model to {out}.")
    return out


def _estimate(
    spec: Spec,
    dataset: Dataset,
    metrics: Mapping[str, Metric],
    validation: Rows | None,
    folds: int | None,
    oof: str | None,
) -> evaluation.Evaluation | None:
    skipping = "" if oof or folds else " To skip this, give --test FILE or --no-estimate."
    output.note(f"Fitting again on parts of the rows, only for held-out figures.{skipping}")
    try:
        with output.spinner("Measuring"):
            measured = evaluation.estimate(
                spec, dataset, metrics, folds or (FOLDS if oof else None), validation
            )
    except DataError as error:
        if oof or folds:
            raise
        output.note(f"There are no held-out figures. {error}")
        return None
    if oof and measured.predictions:
        changes = write_table([measured.predictions], oof)
        output.note(f"Wrote {len(measured.predictions['row']):,} out-of-fold predictions to {oof}.", *changes)
    return measured


def _summary(model: TrainedModel, dataset: Dataset, saved: str | None, seconds: float) -> dict[str, Any]:
    return {
        "task": model.schema.kind,
        "target": model.schema.target,
        "classes": model.schema.labels or None,
        "training_rows": _rows_read(dataset),
        "columns": dict(model.schema.describe_columns()),
        "rounds": model.rounds,
        "stop_reason": model.stop_reason,
        "seconds": seconds,
        "model": saved,
        "notes": model.notes,
    }
