"""How good a model is on rows that it has not seen, beside a model that knows only the training targets."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from ensemblekit.base.arrays import Array, Floats, Ints
from ensemblekit.base.errors import SpecError, warn
from ensemblekit.base.threads import thread_budget
from ensemblekit.data import Dataset
from ensemblekit.data.hashing import Hashes
from ensemblekit.data.screening import with_copies
from ensemblekit.data.sketch import RowSketch, share_text
from ensemblekit.data.sources import is_partitioned
from ensemblekit.engine.backend import backend, use_cluster
from ensemblekit.engine.ensemble import Ensemble
from ensemblekit.model.trained import TrainedModel
from ensemblekit.parts.metric import Metric
from ensemblekit.parts.options.building import Named
from ensemblekit.parts.registry import create, name_of
from ensemblekit.spec import Spec
from ensemblekit.table.rows import Rows
from ensemblekit.table.targets import Classes, Kind
from ensemblekit.workflows.cross_fitting import (
    FOLDS,
    answers_of,
    baseline_answers,
    basis_of,
    check_folds,
    measure,
    splits_for,
)
from ensemblekit.workflows.fitting import baseline_of, job_for, read_for_spec, with_validation
from ensemblekit.workflows.predicting import as_model, prediction_columns

_USUAL = {
    "classification": ("accuracy", "balanced_accuracy", "auc", "log_loss"),
    "regression": ("rmse", "mae", "r2"),
}


@attrs.frozen(eq=False, repr=False)
class Evaluation(Mapping[str, float]):
    """A mapping of each metric's name to its figure, which is NaN where these rows leave it undefined."""

    metrics: dict[str, float]
    baseline: dict[str, float]  # of always answering with the training rows' class shares, or their mean
    rows: int
    basis: str  # which rows the figures come from
    held_out: bool = True  # False: some or all of them are training rows
    notes: tuple[str, ...] = ()
    predictions: dict[str, Array] | None = None  # from `cross_validate`: `row`, then what `predict` writes

    def __getitem__(self, name: str) -> float:
        return self.metrics[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.metrics)

    def __len__(self) -> int:
        return len(self.metrics)

    def __repr__(self) -> str:
        width = max(map(len, ["metric", *self]))
        lines = [f"{name:{width}}  {self[name]:>11.6g}  {self.baseline[name]:>11.6g}" for name in self]
        return "\n".join(
            [f"On {self.basis}:", f"{'metric':{width}}  {'model':>11}  {'baseline':>11}", *lines]
        )


def evaluate(
    model: Any,
    data: Any,
    target: Any = None,
    *,
    weight: Any = None,
    exposure: Any = None,
    metrics: Sequence[Any] = (),
    threads: int | None = None,
    client: Any = None,
) -> Evaluation:
    """Measure a trained model on labelled rows.

    Args:
        model: A trained model, or its file.
        data: An array, a data frame or a path.
        target: A column's name or an array; by default the column that the model was trained on.
        weight: Likewise, the rows' weights.
        exposure: Likewise, the rows' exposure.
        metrics: Names, mappings or instances, to be reported after the task's usual metrics.
        threads: The most threads to use.
        client: A Dask client, or a scheduler's address, to score a Dask data frame or a folder on.
    """
    model = as_model(model)
    chosen = metrics_for(model.spec, model.schema.kind, metrics)
    roles = {"target": target, "weight": weight, "exposure": exposure}
    given = {role: value for role, value in roles.items() if value is not None}
    with thread_budget(threads), use_cluster(client):
        if is_partitioned(data):
            scored = backend().score_labelled(model, data, given)
            return _evaluate_outputs(model, *scored, chosen, model.schema.sketch)
        return evaluate_dataset(model, model.schema.encode_labelled(data, given), chosen)


def cross_validate(
    spec: Any,
    data: Any,
    target: Any = None,
    *,
    folds: int | None = FOLDS,
    metrics: Sequence[Any] = (),
    validation: Any = None,
    seed: int | None = None,
    threads: int | None = None,
    client: Any = None,
    **options: Any,
) -> Evaluation:
    """Measure a spec on out-of-fold predictions, which the result holds too. Folds obey `group` and `time`.

    With `folds=None`, a large table has one share held out instead. The other arguments are those of `fit`
    and `evaluate`.
    """
    check_folds(folds)
    with thread_budget(threads), use_cluster(client):
        spec, dataset = read_for_spec(spec, data, target, seed=seed, **options)
        chosen = metrics_for(spec, dataset.schema.kind, metrics)
        dataset, watched = with_validation(with_copies(dataset), validation)
        warn(*dataset.cautions)
        return attrs.evolve(estimate(spec, dataset, chosen, folds, watched), notes=dataset.notes)


def metrics_for(spec: Spec, kind: Kind, extra: Sequence[Any] = ()) -> dict[str, Metric]:
    """Return the task's usual metrics that this model can be measured by, its loss's own, and `extra`."""
    probabilities = spec.model.abilities(kind).probabilities
    usual = [create(Metric, name) for name in _USUAL[kind]]
    loss = spec.model.recipe(kind).loss if isinstance(spec.model, Ensemble) else None
    if loss is not None and (own := loss.own_metric()) is not None:
        usual.append(own)
    chosen = {name_of(each): each for each in usual if probabilities or not each.needs_probabilities}
    for each in [extra] if isinstance(extra, str | Mapping | Metric) else extra:
        if not Named(Metric).fit(each):
            raise SpecError(f"A metric is a name, a mapping or an `ek.Metric`, not {each!r}.")
        metric = Named(Metric).take(each)
        name = name_of(metric)
        if kind not in metric.kinds:
            raise SpecError(f"The metric `{name}` is not for {kind}.")
        if metric.needs_probabilities and not probabilities:
            raise SpecError(f"The metric `{name}` needs probabilities, which this model does not give.")
        chosen[name if chosen.get(name, metric) == metric else repr(metric)] = metric
    return chosen


def evaluate_dataset(
    model: TrainedModel, dataset: Dataset, metrics: Mapping[str, Metric], sketch: RowSketch | None = None
) -> Evaluation:
    """Measure a model on rows that its schema has encoded. `sketch` stands in for the model's own."""
    outputs, sketch = model.outputs(dataset.table), sketch or model.schema.sketch
    return _evaluate_outputs(model, dataset, outputs, dataset.fingerprint, dataset.hashes(), metrics, sketch)


def _evaluate_outputs(
    model: TrainedModel,
    dataset: Dataset,
    outputs: Floats,
    fingerprint: str,
    hashes: Hashes,
    metrics: Mapping[str, Metric],
    sketch: RowSketch | None,
) -> Evaluation:
    rows = np.arange(len(dataset.table))
    figures = measure(metrics, dataset, rows, outputs, model.label_codes(outputs))
    baseline = _measure_constant(metrics, dataset, rows, model.baseline)
    are_same = sketch.is_of(hashes) if sketch else fingerprint == model.schema.fingerprint
    basis, share = f"{len(rows):,} test rows", sketch.share_in(hashes) if sketch else float(are_same)
    flattered = "so the figures are better than new rows will give."
    if are_same:
        basis = f"the {len(rows):,} training rows (not held out)"
        dataset = dataset.cautioned(f"These are the training rows, {flattered}")
    elif share:
        basis = f"{len(rows):,} rows, {share_text(share)} of them training rows"
        dataset = dataset.cautioned(f"Of these rows, {share_text(share)} are training rows, {flattered}")
    warn(*dataset.cautions)
    return Evaluation(figures, baseline, len(rows), basis, not share, dataset.notes)


def estimate(
    spec: Spec,
    dataset: Dataset,
    metrics: Mapping[str, Metric],
    folds: int | None = None,
    validation: Rows | None = None,
) -> Evaluation:
    """Fit the spec again on parts of the training rows, and measure it on the rest."""
    job = attrs.evolve(job_for(spec, dataset), validation=validation)
    splits = splits_for(spec, job, folds)
    answers = answers_of(job, dataset, splits)
    order = np.argsort(answers.rows)
    rows, outputs = answers.rows[order], answers.outputs[order]
    codes = None if answers.codes is None else answers.codes[order]
    if len(rows) == len(job):  # the folds' own baselines differ only by chance, and would blur an AUC of 0.5
        baseline = _measure_constant(metrics, dataset, rows, baseline_of(job))
    else:
        flat = baseline_answers(dataset, splits)
        baseline = measure(metrics, dataset, flat.rows, flat.outputs, flat.codes)

    probabilities = spec.model.abilities(dataset.schema.kind).probabilities
    predictions = {"row": rows if dataset.source_rows is None else dataset.source_rows[rows]}
    predictions |= prediction_columns(dataset.schema, dataset.table.take(rows), outputs, codes, probabilities)
    if not (
        is_first := np.diff(predictions["row"], prepend=-1) > 0
    ).all():  # a counted row is held out in parts
        predictions = {name: column[is_first] for name, column in predictions.items()}
    return Evaluation(
        measure(metrics, dataset, rows, outputs, codes),
        baseline,
        len(rows),
        basis_of(job.table, splits),
        predictions=predictions,
    )


def _measure_constant(
    metrics: Mapping[str, Metric], dataset: Dataset, rows: Ints, constant: Floats
) -> dict[str, float]:
    codes = np.full(len(rows), constant.argmax()) if isinstance(dataset.target, Classes) else None
    return measure(metrics, dataset, rows, np.broadcast_to(constant, (len(rows), len(constant))), codes)
