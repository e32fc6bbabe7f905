"""Score a table of any size, batch by batch, into named columns."""

import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from ensemblekit.base.arrays import Array
from ensemblekit.base.errors import DataError, warn
from ensemblekit.base.files import PathLike, check_destination, check_standard_output, print_bytes
from ensemblekit.base.threads import thread_budget
from ensemblekit.data import Drift, write_table
from ensemblekit.data.sources import is_partitioned
from ensemblekit.engine.backend import backend
from ensemblekit.model.trained import TrainedModel
from ensemblekit.workflows.reasons import Reasons


def predict(
    model: TrainedModel | PathLike,
    data: Any,
    out: PathLike | None,
    *,
    keep: Sequence[str] = (),
    reasons: int = 0,
    strict: bool = False,
    threads: int | None = None,
) -> list[str]:
    """Write a row of predictions for each row of `data`, in constant memory.

    Args:
        model: A trained model, or its file.
        data: An array, a data frame or a path.
        out: A CSV or Parquet file, or None for CSV on standard output.
        keep: Columns of `data` to copy, ahead of the predictions.
        reasons: How many of each row's largest SHAP values to add, as `reason_1`, `effect_1` and so on.
        strict: Write nothing if the rows are unlike the training rows. A strict model always does so.
        threads: The most threads to use.

    Returns:
        A sentence for each way in which the rows are unlike the training rows, or the output was changed.
        Each is raised as an `ek.DataWarning` too.
    """
    model, drift = as_model(model), Drift()
    strict = strict or bool(model.schema.options.strict)
    if out is None:
        check_standard_output([data, model.file])
    else:
        check_destination(out, [data, model.file])

    def batches() -> Iterator[dict[str, Array]]:
        yield from _batches(model, data, keep, reasons, drift)
        if strict:
            drift.refuse("nothing was written")

    with thread_budget(threads):
        changes = _print_if_complete(batches()) if strict and out is None else write_table(batches(), out)
    warn(*drift.messages(), *changes)
    return [*drift.messages(), *changes]


def predict_batches(
    model: TrainedModel | PathLike,
    data: Any,
    *,
    keep: Sequence[str] = (),
    reasons: int = 0,
    drift: Drift | None = None,
) -> Iterator[dict[str, Array]]:
    """Yield, in order, batches of the columns that `predict` writes."""
    model, drift = as_model(model), drift or Drift()
    for batch in _batches(model, data, keep, reasons, drift):
        model.lookout.tell(drift)
        yield batch


def _batches(
    model: TrainedModel, data: Any, keep: Sequence[str], reasons: int, drift: Drift
) -> Iterator[dict[str, Array]]:
    explaining = Reasons(model, reasons) if reasons else None
    parts = backend().each_partition(data) if is_partitioned(data) else [data]
    for batch in (batch for part in parts for batch in model.schema.batches(part, keep, drift)):
        table = batch.table
        outputs = model.outputs(table)
        columns = model.columns_of(outputs, table)
        if explaining:
            columns |= explaining.columns(table, model.label_codes(outputs))
        if clash := next((name for name in batch.kept if name in columns), None):
            raise DataError(f"Column `{clash}` cannot be kept, since the output has a column of that name.")
        yield batch.kept | columns


def as_model(model: TrainedModel | PathLike) -> TrainedModel:
    if isinstance(model, TrainedModel):
        return model
    from ensemblekit.model.file import load

    return load(model)


def _print_if_complete(batches: Iterator[dict[str, Array]]) -> list[str]:
    """Printed rows cannot be taken back, so they wait in a file until the last has passed."""
    with tempfile.TemporaryDirectory() as folder:
        changes = write_table(batches, waiting := Path(folder, "predictions.csv"))
        with waiting.open("rb") as file:
            print_bytes(iter(partial(file.read, 1 << 20), b""))
    return changes
