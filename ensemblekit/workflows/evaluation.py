"""How good a model is on rows that it has not seen, beside a model that knows only the training targets."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from ensemblekit.base.arrays import Array, Floats
from ensemblekit.base.errors import SpecError, warn
from ensemblekit.base.threads import thread_budget
from ensemblekit.data import Dataset
from ensemblekit.data.hashing import Hashes
from ensemblekit.data.screening import with_copies
from ensemblekit.data.sketch import RowSketch, share_text
from ensemblekit.data.sources import is_partitioned
from ensemblekit.engine.backend import backend, use_cluster
from ensemblekit.model.trained import TrainedModel
from ensemblekit.parts.metric import Metric
from ensemblekit.parts.options.building import Named
from ensemblekit.parts.outputs import Outputs
from ensemblekit.parts.registry import name_of
from ensemblekit.spec import Spec
from ensemblekit.table.rows import Rows
from ensemblekit.workflows.cross_fitting import (
    FOLDS,
    Answers,
    answers_of,
    baseline_answers,
    basis_of,
    check_folds,
    heading_of,
    splits_for,
)
from ensemblekit.workflows.fitting import read_for_spec, with_validation
from ensemblekit.workflows.framing import baseline_of, job_for, outputs_of, rows_of
from ensemblekit.workflows.predicting import as_model


@attrs.frozen(eq=False, repr=False)
class Evaluation(Mapping[str, float]):
    """A mapping of each metric's name to its score, which is NaN where these rows leave it undefined."""

    metrics: dict[str, float]
    baseline: dict[str, float]  # of always answering with the training rows' class shares, mean or quantile
    rows: int
    basis: str  # which rows the scores come from
    held_out: bool = True  # False: some or all of them are training rows
    notes: tuple[str, ...] = ()
    predictions: dict[str, Array] | None = None  # from `cross_validate`: `row`, then what `predict` writes
    positive: str | None = None  # the class that precision, recall and the like are about

    @property
    def heading(self) -> str:
        """Says which rows, and which class, the metrics are about."""
        return heading_of(self.basis, self.positive)

    def __getitem__(self, name: str) -> float:
        return self.metrics[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.metrics)

    def __len__(self) -> int:
        return len(self.metrics)

    def __repr__(self) -> str:
        width = max(map(len, ["metric", *self]))
        lines = [f"{name:{width}}  {self[name]:>11.6g}  {self.baseline[name]:>11.6g}" for name in self]
        return "\n".join([self.heading, f"{'metric':{width}}  {'model':>11}  {'baseline':>11}", *lines])


def evaluate(
    model: Any,
    data: Any,
    target: Any = None,
    *,
    weight: Any = None,
    exposure: Any = None,
    offset: Any = None,
    group: Any = None,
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
        offset: Likewise, the rows' offsets.
        group: Likewise, the rows' groups, for a metric that reads them.
        metrics: Names, mappings or instances, to be reported after the task's default metrics.
        threads: The most threads to use.
        client: A Dask client, or a scheduler's address, to score a Dask data frame or a folder on.
    """
    model = as_model(model)
    chosen = metrics_for(model.description, metrics)
    roles = {"target": target, "weight": weight, "exposure": exposure, "offset": offset, "group": group}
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
        chosen = metrics_for(outputs_of(job_for(spec, dataset), dataset), metrics)
        dataset, watched = with_validation(with_copies(dataset), validation)
        warn(*dataset.cautions)
        return attrs.evolve(estimate(spec, dataset, chosen, folds, watched), notes=dataset.notes)


def metrics_for(described: Outputs, extra: Sequence[Any] = ()) -> dict[str, Metric]:
    """Return the metrics that are reported for these outputs, and then `extra`."""
    chosen = {name_of(each): each for each in described.reported_metrics()}
    for each in [extra] if isinstance(extra, str | Mapping | Metric) else extra:
        name = name_of(metric := metric_named(described, each))
        chosen[name if chosen.get(name, metric) == metric else repr(metric)] = metric
    return chosen


def metric_named(described: Outputs, given: Any) -> Metric:
    """Return the metric that the user means, or refuse one that cannot measure these outputs."""
    if not Named(Metric).fit(given):
        raise SpecError(f"A metric is a name, a mapping or an `ek.Metric`, not {given!r}.")
    metric: Metric = Named(Metric).take(given)
    described.check_metric(metric)
    return metric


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
    rows, described = np.arange(len(dataset.table)), model.description
    measured = Answers(described, rows, outputs, model.label_codes(outputs)).measure_all(dataset, metrics)
    baseline = Answers.constant(described, rows, model.baseline).measure_all(dataset, metrics)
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
    return Evaluation(
        measured, baseline, len(rows), basis, not share, dataset.notes, positive=described.positive_label
    )


def estimate(
    spec: Spec,
    dataset: Dataset,
    metrics: Mapping[str, Metric],
    folds: int | None = None,
    validation: Rows | None = None,
) -> Evaluation:
    """Fit the spec again on parts of the training rows, and measure it on the rest."""
    job = attrs.evolve(job_for(spec, dataset), validation=validation)
    splits = splits_for(spec, rows_of(dataset), folds)
    answers = answers_of(job, dataset, splits)
    answers = answers.take(np.argsort(answers.rows))
    described, rows = answers.described, answers.rows
    if len(rows) == len(job):  # the folds' own baselines differ only by chance, and would blur an AUC of 0.5
        baseline = Answers.constant(described, rows, baseline_of(job, described))
    else:
        baseline = baseline_answers(dataset, described, splits)

    labels = None if dataset.schema.classes is None else dataset.schema.classes[answers.codes]
    predictions = {"row": rows if dataset.source_rows is None else dataset.source_rows[rows]}
    predictions |= described.columns(answers.outputs, dataset.table.take(rows), labels)
    is_first = np.diff(predictions["row"], prepend=-1) > 0  # a counted row is held out in parts
    return Evaluation(
        answers.measure_all(dataset, metrics),
        baseline.measure_all(dataset, metrics),
        len(rows),
        basis_of(job.table, splits),
        predictions={name: column[is_first] for name, column in predictions.items()},
        positive=described.positive_label,
    )
