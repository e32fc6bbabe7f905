"""Fitting a table that no machine holds: each round of an ensemble runs on one shuffled partition."""

import contextlib
import itertools
import time
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import attrs
import distributed
import numpy as np
import yaml

from ensemblekit.base.errors import EnsembleKitError, SpecError
from ensemblekit.cluster.frames import fingerprint_of_parts, open_frame, reading, shape_only
from ensemblekit.cluster.packing import pack
from ensemblekit.cluster.shuffling import Block, Tally, dataset_of, deal
from ensemblekit.cluster.survey import survey
from ensemblekit.cluster.workers import Workers
from ensemblekit.data import Dataset, Schema
from ensemblekit.data.columns import counted
from ensemblekit.engine.ensemble import Ensemble
from ensemblekit.engine.ensemble_model import EnsembleModel
from ensemblekit.engine.executor import current_executor
from ensemblekit.engine.loop import OUT_OF_TIME, fit_round
from ensemblekit.parts.combiner import Combiner
from ensemblekit.parts.job import Job
from ensemblekit.parts.learner import Learner
from ensemblekit.parts.model import Model
from ensemblekit.parts.progress import Callback, Progress
from ensemblekit.parts.recipe import Recipe, Task
from ensemblekit.parts.record import Round
from ensemblekit.parts.registry import name_of
from ensemblekit.parts.updater import Partitioning, Updater
from ensemblekit.spec import Spec, as_spec
from ensemblekit.spec.plain import to_plain
from ensemblekit.table.columns import Feature
from ensemblekit.table.rows import Rows
from ensemblekit.table.targets import Kind, target_of
from ensemblekit.workflows.fitting import naming_rows
from ensemblekit.workflows.framing import rows_of

_EXAMPLE = "pasting"  # the bundled spec that a refusal is modelled on


@attrs.frozen(eq=False)
class Partitions:
    """Shuffled training rows, held by a cluster."""

    workers: Workers
    schema: Schema
    blocks: tuple[Any, ...]  # futures
    tallies: tuple[Tally, ...]

    @property
    def target_range(self) -> tuple[float, float]:
        lows, highs = zip(*(each.target_range for each in self.tallies), strict=True)
        return min(lows), max(highs)

    @property
    def summary(self) -> Rows:
        """A row for each class, or one row, weighted as all the rows are."""
        shares, schema = np.array([each.weight for each in self.tallies]), self.schema
        baseline = np.average([each.baseline for each in self.tallies], axis=0, weights=shares)
        table = shape_only(count := len(baseline), schema)
        target = target_of(schema.kind, np.arange(count) if schema.labels else baseline, schema.labels)
        return Rows(table, target, baseline * count if schema.labels else np.ones(1))

    def fit(self, job: Job) -> Model:
        """Run the summary job's loop here, on rounds that the workers fit."""
        ensemble, count = job.learner, len(self.blocks)
        assert isinstance(ensemble, Ensemble)
        recipe, rows = ensemble.recipe(self.schema.kind), sum(each.rows for each in self.tallies)
        saved = job.resume.record.rounds[: recipe.rounds] if isinstance(job.resume, EnsembleModel) else ()
        remaining = range(len(saved), recipe.rounds)
        deadline = None if ensemble.time_limit is None else time.time() + ensemble.time_limit
        narrowed = attrs.evolve(recipe, updater=_on_partition(recipe.updater, count) or recipe.updater)
        fit_on_block = partial(_fit_round, self.schema, narrowed, ensemble, job.seed, deadline)

        def on_all_rows(callback: Callback, progress: Progress) -> bool | str | None:
            return callback(progress.with_models(partial(attrs.evolve, rows=rows)))

        job = attrs.evolve(job, callbacks=tuple(partial(on_all_rows, each) for each in job.callbacks))
        blocks = (self.blocks[index % count] for index in remaining)
        with contextlib.closing(self.workers(fit_on_block, remaining, blocks)) as fitted:
            return attrs.evolve(ensemble.fit(job, itertools.chain(saved, fitted)), rows=rows)


def read_partitioned(
    spec: Spec, data: Any, given: Mapping[str, Any], needed: Sequence[Feature]
) -> tuple[Spec, Dataset]:
    """Agree on a schema and shuffle the rows. The dataset's table has their shape, but no values."""
    frame, names = open_frame(data, given)
    spec, parts = spec.override(data=names), frame.to_delayed()
    if spec.data.offset is not None:
        raise SpecError("A fit to data in partitions takes no `offset`. For counts, give an `exposure`.")
    obstacles = {kind: _obstacle(spec.model, kind, len(parts)) for kind in spec.kinds}
    if all(obstacles.values()):
        raise _refusal(spec, obstacles[spec.kinds[0]], len(parts))
    workers = _workers()
    workers.check(pack(spec).modules)
    with reading():
        witnesses, read = survey(workers.client, frame, parts, spec.data, spec.kinds, needed)
        schema = witnesses.schema
        if obstacle := obstacles[schema.kind]:
            raise _refusal(spec, obstacle, len(parts))
        blocks, tallies = zip(*deal(workers.client, frame, schema, spec.seed), strict=True)

    rows = sum(each.rows for each in tallies)
    schema = attrs.evolve(
        schema,
        fingerprint=fingerprint_of_parts(rows, [each.fingerprint for each in tallies]),
        digest=fingerprint_of_parts(rows, [each.digest for each in tallies]),
    )
    cautions = [
        each for each in witnesses.cautions if not each.startswith("Set aside")
    ]  # those count witnesses
    cautions += [f"Set aside {counted(read - rows, 'row')} with no target or no weight."] * (rows < read)
    spec = _with_enough_rounds(spec, schema.kind, len(blocks))
    cautions += [caution for each in tallies for caution in each.cautions][:3]
    cautions += _unused(spec, schema.kind, len(blocks))
    remark = (
        f"Shuffled the rows into {counted(len(blocks), 'partition')} of about {rows // len(blocks):,}. "
        "Each member learns from one."
    )
    table = shape_only(rows, schema)
    partitions = Partitions(workers, schema, blocks, tallies)
    return spec, attrs.evolve(
        witnesses,
        schema=schema,
        table=table,
        cautions=tuple(cautions),
        remarks=(*witnesses.remarks, remark),
        partitions=partitions,
    )


def _workers() -> Workers:
    if isinstance(workers := current_executor(), Workers):
        return workers
    try:
        return Workers(distributed.default_client())
    except ValueError:
        raise EnsembleKitError(
            "Data in partitions is fitted on a Dask cluster, which may be on this machine. "
            "Give `client=distributed.Client()` in Python, or `--scheduler ADDRESS` to the command."
        ) from None


def _on_partition(updater: Updater[Any], partitions: int) -> Updater[Any] | None:
    return updater.on_partition(partitions) if isinstance(updater, Partitioning) else None


def _obstacle(model: Learner, kind: Kind, partitions: int) -> str:
    """Name what, in this model, needs all the rows in one place. Empty if nothing does."""
    if not isinstance(model, Ensemble):
        return f"A lone `{name_of(model)}`"
    recipe = model.recipe(kind)
    if not recipe.updater.independent or _on_partition(recipe.updater, partitions) is None:
        return f"The updater `{name_of(recipe.updater)}`, as this spec has it,"
    if type(recipe.combiner).fit is not Combiner.fit:
        return f"The combiner `{name_of(recipe.combiner)}`"
    options = (name for name in ("early_stopping", "transform", "columns") if getattr(model, name))
    return next((f"The outermost `{name}`" for name in options), "")


def _refusal(spec: Spec, obstacle: str, partitions: int) -> SpecError:
    """Show the same model as the learner of an ensemble that gives each partition one member."""
    plain = to_plain(spec, strict=False)
    example = as_spec(_EXAMPLE).override({"model.updater.row_share": 1.0, "model.rounds": partitions})
    model = example.to_dict()["model"] | {"learner": plain["model"]}
    if isinstance(spec.model, Ensemble) and spec.model.class_weight:  # only the outermost chooses labels
        model["class_weight"] = plain["model"].pop("class_weight")
    whole = example.to_dict() | plain | {"model": model}
    shown = yaml.safe_dump(whole, default_flow_style=True, sort_keys=False, width=np.inf).strip()
    return SpecError(
        f"{obstacle} needs all the rows in one place, but data in partitions is never collected. "
        f"This spec fits the same model to each partition, and averages them: {shown}"
    )


def _with_enough_rounds(spec: Spec, kind: Kind, partitions: int) -> Spec:
    """Unless the spec says how many rounds it wants, leave no partition unused."""
    assert isinstance(spec.model, Ensemble)
    if spec.model.rounds is None and spec.model.recipe(kind).rounds < partitions:
        return attrs.evolve(spec, model=attrs.evolve(spec.model, rounds=partitions))
    return spec


def _unused(spec: Spec, kind: Kind, partitions: int) -> list[str]:
    assert isinstance(spec.model, Ensemble)
    if (rounds := spec.model.recipe(kind).rounds) >= partitions:
        return []
    return [f"With {counted(rounds, 'round')}, some are unused. To use all, say `rounds: {partitions}`."]


def _fit_round(
    schema: Schema,
    recipe: Recipe,
    ensemble: Learner,
    seed: int,
    deadline: float | None,
    index: int,
    block: Block,
) -> Round:
    dataset, updater = dataset_of(block, schema), recipe.updater
    rows = rows_of(dataset)
    job = Job(rows.table, rows.target, rows.weights, ensemble, seed, deadline=deadline)
    with naming_rows(dataset):
        state = updater.start(Task(recipe, job))
        fitted = fit_round(updater, state, index)
        return OUT_OF_TIME if fitted is None else updater.update(state, fitted)
