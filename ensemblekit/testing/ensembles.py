"""The rules for updaters and combiners, which are tested at work in an ensemble."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import attrs
import numpy as np

from ensemblekit.base.errors import SpecError
from ensemblekit.engine.ensemble import Ensemble
from ensemblekit.engine.ensemble_model import EnsembleModel
from ensemblekit.engine.training import train
from ensemblekit.model.trained import TrainedModel
from ensemblekit.parts.combiner import Combiner
from ensemblekit.parts.job import Job
from ensemblekit.parts.recipe import Task
from ensemblekit.parts.updater import Updater
from ensemblekit.table.targets import KINDS, Kind
from ensemblekit.testing.models import check_boosted, fitted_models
from ensemblekit.testing.rules import Rules, require, require_array, require_close
from ensemblekit.testing.samples import ROWS, Bands, Sample

_ROUNDS = 6


def check_updater(updater: Updater[Any], **partners: Any) -> None:
    """Test an updater's jobs, that it learns and repeats itself, and that its models can be continued.

    `partners` are options of the `Ensemble` to test it in. By default it gets a small learner, and its
    default loss and combiner.
    """
    for rules, sample, model in _fitted(
        Rules.of(updater, Updater), updater, {"updater": updater, **partners}
    ):
        mend = "All state must follow from the members. Override `replay` if `update` changes or picks them."
        with rules("resume", mend), contextlib.suppress(SpecError):  # some combiners refuse fewer rounds
            shorter: Any = {"rounds": max(1, model.rounds // 2)}
            begun = sample.fit(attrs.evolve(model.spec.model, **shorter))
            table, continued = sample.table(model), sample.fit(model.spec.model, resume=begun)
            *_, staged = model.staged_outputs(table)
            require_close("the last stage", staged, "the model", model.outputs(table))
            require_close(
                "a continued fit", continued.outputs(table), "an unbroken one", model.outputs(table)
            )


def check_combiner(combiner: Combiner, **partners: Any) -> None:
    """Test a combiner's model, and that its accumulator, member weights and shortened models agree with it.

    `partners` are options of the `Ensemble` to test it in. By default it gets small learners, and its
    default updater.
    """
    options = {"combiner": combiner, **partners}
    for rules, sample, model in _fitted(Rules.of(combiner, Combiner), combiner, options):
        assert model.ensemble is not None
        _check_accumulator(rules, sample, model, model.ensemble)
        with rules("member_weights", "Return an array with one weight for each member."):
            require_array("`member_weights`", model.member_weights, (len(model.members),))
        mend = "`combine` and `shorten` must work with any number of rounds, or raise `ek.SpecError`."
        with rules("shorten", mend), contextlib.suppress(SpecError):
            model.first(1).predict(sample.columns)


def _fitted(
    rules: Rules, part: Updater[Any] | Combiner, options: dict[str, Any]
) -> Iterator[tuple[Rules, Sample, TrainedModel]]:
    def ensemble_for(kind: Kind) -> Ensemble:
        try:
            ensemble = Ensemble(**{"learner": (Bands(), Bands(bands=3), Bands(bands=5)), **options})
        except SpecError:  # some parts take only one
            ensemble = Ensemble(**{"learner": Bands(), **options})
        return attrs.evolve(ensemble, rounds=ensemble.rounds or min(ensemble.recipe(kind).rounds, _ROUNDS))

    for here, sample, model in fitted_models(
        rules, [kind for kind in KINDS if kind in part.kinds], ensemble_for, _check_plans
    ):
        with here("learns", "Check the signs of the members' weights and targets, and the scores' start."):
            answers, y = model.predict(sample.columns), sample.y
            if sample.kind == "regression":
                require(np.mean((answers - y) ** 2) < y.var(), "on an easy table, the mean does better")
            else:
                commonest = np.bincount(y).max()
                require(
                    (answers == y).sum() > commonest, "on an easy table, the commonest class does as well"
                )
        if sample.kind == "regression":
            check_boosted(here, sample, model.spec.model)
        yield here, sample, model


def _check_plans(rules: Rules, sample: Sample, model: TrainedModel) -> None:
    assert model.ensemble is not None
    task = Task(model.ensemble.recipe, sample.job(model.spec.model))
    updater = task.recipe.updater
    state = updater.start(task)
    for round in range(model.rounds):
        with rules(
            "jobs", "Give each job finite weights of mean about one, so that penalties keep their size."
        ):
            jobs = updater.plan(state, round)
            for job in jobs:
                require_array("a job's weights", job.weights, (len(job.table),))
                require((job.weights >= 0).all(), "a job has a negative weight")
                mean = job.weights[job.weights > 0].mean()
                require(0.1 < mean < 10, f"in round {round + 1}, a job's weights have the mean {mean:.3g}")
        if updater.independent:
            with rules("independent", "Its rounds run at once, in any order. Set `independent = False`."):
                fresh = updater.plan(updater.start(task), round)
                require(np.array_equal(_contents(fresh), _contents(jobs)), "`plan` reads earlier rounds")
        updater.update(state, [train(job) for job in jobs])


def _contents(jobs: Sequence[Job]) -> Any:
    arrays = [
        *(job.target.values for job in jobs),
        *(job.weights for job in jobs),
        *(job.table.ids for job in jobs),
    ]
    return np.concatenate([each.ravel() for each in arrays])


def _check_accumulator(rules: Rules, sample: Sample, model: TrainedModel, ensemble: EnsembleModel) -> None:
    recipe, record, table = ensemble.recipe, ensemble.record, sample.table(model)
    with rules("accumulator", "It must give what the combined model does. Or offer none: return None."):
        for rows in (slice(None), np.arange(0, ROWS, 2)):
            if (accumulator := recipe.combiner.accumulator(record.first(0), recipe, ROWS)) is None:
                return
            for member in record.members:
                accumulator.add(member.model.predict(table)[rows], member.weight, rows)
            outputs, scores = ensemble.combined.predict(table), ensemble.combined.scores(table)
            require_close("`outputs`", accumulator.outputs()[rows], "the model's `predict`", outputs[rows])
            require_close("`scores`", accumulator.scores()[rows], "the model's `scores`", scores[rows])
