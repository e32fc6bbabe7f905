"""The rules for a fitted model, whichever part made it."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ensemblekit.base.errors import DataError, SpecError
from ensemblekit.engine.ensemble import Ensemble
from ensemblekit.engine.training import train
from ensemblekit.model.file import load
from ensemblekit.model.trained import TrainedModel
from ensemblekit.parts.learner import Learner
from ensemblekit.table.targets import Kind
from ensemblekit.testing.rules import Rules, require, require_array, require_close, require_probabilities
from ensemblekit.testing.samples import Sample, samples

_FITS = "Mend the cause, or refuse such a task by raising `ek.SpecError` or `ek.DataError`."
SAVES = (
    "Make parts and models `@attrs.frozen` subclasses of ensemblekit's, with all that they know in fields: "
    "numbers, text, numeric arrays, other such objects, and tuples and dicts of those."
)


def fitted_models(
    rules: Rules,
    kinds: Sequence[Kind],
    learner_for: Callable[[Kind], Learner],
    check_first: Callable[[Rules, Sample, TrainedModel], None] = lambda *_: None,
) -> Iterator[tuple[Rules, Sample, TrainedModel]]:
    """Yield a model, which has passed the rules below, of each sample that the part does not refuse."""
    refusals, fitted = [], False
    for sample in samples(kinds):
        here = rules.on(sample.title)
        with here("fits", _FITS):
            try:
                learner = learner_for(sample.kind)
                _check_inputs(here, sample, learner)
                model = sample.fit(learner)
            except (SpecError, DataError) as error:
                refusals.append(str(error))
                continue
        fitted = True
        check_first(here, sample, model)
        check_outputs(here, sample, model)
        _check_repeatable(here, sample, model)
        check_nested(here, sample, learner)
        yield here, sample, model
    with rules(
        "fits", "Give it options and partners with which it can learn from the columns x0, x1 and x2."
    ):
        require(fitted, f"it refused every task. {' '.join(dict.fromkeys(refusals))}")


def check_outputs(rules: Rules, sample: Sample, model: TrainedModel) -> None:
    table, fitted = sample.table(model), model.fitted
    with rules("outputs", "`predict` returns (rows, outputs): a probability for each class, or one number."):
        outputs = fitted.predict(table)
        require_array("`predict`", outputs, (len(table), len(model.baseline)))
        if sample.kind == "classification":
            require_probabilities("`predict`", outputs)
            model.predict(sample.columns)
        model.decision_function(sample.columns)
    with rules("rows", "Use only what `fit` stored, and nothing that is computed from the other rows."):
        for rows in (np.array([5]), np.arange(len(table))[::-3]):
            require_close(
                "a smaller batch", fitted.predict(table.take(rows)), "the whole", outputs[rows], 1e-6
            )
    with rules(
        "trees", "`trees` and `formula` must give `predict` exactly, and their `score_` forms `scores`."
    ):
        for trees, method in ((fitted.trees(), fitted.predict), (fitted.score_trees(), fitted.scores)):
            if trees is not None:
                trees.verify()
                require_close("the trees' sum", trees.predict(table), f"`{method.__name__}`", method(table))


def check_nested(rules: Rules, sample: Sample, learner: Learner) -> None:
    """In a bag, a learner sees a view of some rows and columns, and its model is one of several."""
    mend = "Read the table only through its own methods, such as `matrix()`, and never through its `store`."
    with rules("nested", mend), contextlib.suppress(SpecError, DataError):
        options: Any = {"updater": {"type": "bootstrap", "column_share": 0.7}, "rounds": 2}
        bag = sample.fit(Ensemble(learner=learner, **options))
        check_outputs(rules.inside("a bag"), sample, bag)


def check_boosted(rules: Rules, sample: Sample, learner: Learner, **options: Any) -> TrainedModel | None:
    """Under gradient boosting, a learner of numbers is fitted to steps. Return None if that is refused."""
    mend = "Fit the job's own target and weights, which under a booster are steps and their curvatures."
    with rules("boosted", mend), contextlib.suppress(SpecError, DataError):
        options = {"updater": {"type": "gradient", "learning_rate": 0.3}, "rounds": 3, **options}
        booster = sample.fit(Ensemble(learner=learner, **options))
        check_outputs(rules.inside("a booster"), sample, booster)
        _check_repeatable(rules.inside("a booster"), sample, booster)
        losses = booster.history["train_loss"]
        require(
            losses[-1] <= losses[0] + 0.05 * abs(losses[0]), "the training loss rises from round to round"
        )
        return booster
    return None


def reloaded(model: TrainedModel) -> TrainedModel:
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder, "model.ek"))
        return load(path)


def _check_inputs(rules: Rules, sample: Sample, learner: Learner) -> None:
    job = sample.job(learner)
    shared = {"table": job.table.store.values, "weights": job.weights, "target": job.target.values}
    before = {name: values.copy() for name, values in shared.items()}
    train(job)
    with rules("inputs", "Other members share the job's arrays. Copy one before changing it."):
        for name, values in shared.items():
            require(np.array_equal(values, before[name], equal_nan=True), f"fitting changed the job's {name}")


def _check_repeatable(rules: Rules, sample: Sample, model: TrainedModel) -> None:
    table = sample.table(model)
    outputs = model.outputs(table)
    with rules(
        "repeatable", "Draw only from `job.random()` or `task.random(round)`. Keep no state in a part."
    ):
        again = sample.fit(model.spec.model, threads=1)
        require_close("a second fit", again.outputs(table), "the first", outputs, 0)
    with rules("saved", SAVES):
        require_close("the loaded model", reloaded(model).outputs(table), "the saved one", outputs, 0)
