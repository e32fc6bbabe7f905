"""The rules for learners and transforms."""

import contextlib

import attrs
import numpy as np

from ensemblekit.base.errors import DataError, SpecError
from ensemblekit.engine.training import train
from ensemblekit.model.trained import TrainedModel
from ensemblekit.parts.learner import Learner, Transform
from ensemblekit.table.targets import KINDS, Classes, Gradients, Numbers, Target
from ensemblekit.testing.models import check_boosted, check_outputs, fitted_models
from ensemblekit.testing.rules import Rules, require, require_array, require_close
from ensemblekit.testing.samples import ROWS, Bands, Sample, targets_of


def check_learner(learner: Learner) -> None:
    """Test a learner's outputs, abilities, weights, repeatability and saving: alone, bagged and boosted.

    It is fitted to small tables whose columns are x0, x1 and x2.
    """
    for rules, sample, model in fitted_models(
        Rules.of(learner, Learner), [*Target.of_kind], lambda _: learner
    ):
        _check_columns(rules, sample, learner)
        _check_leaves(rules, sample, learner)
        _check_monotone(rules, sample, model)
        if not sample.is_labelled:
            _check_weights_of_rows(rules, sample, learner)
        elif sample.kind in KINDS and _reads_target(sample, model):  # a fixed rule has nothing to learn
            _check_weights(rules, sample, learner)
            if sample.kind == "regression":
                _check_gradients(rules, sample, learner)
                check_boosted(rules, sample, learner)
            elif sample.y.max() > 1:
                _check_absent_class(rules, sample, learner)


def check_transform(transform: Transform) -> None:
    """Test that a transform treats each row alone, keeps the rows' identity, repeats itself and is saved."""
    rules = Rules.of(transform, Transform)
    learner = Bands(transform=(transform,))
    for here, sample, _ in fitted_models(rules, KINDS, lambda _: learner):
        _check_columns(here, sample, learner)
        with here("identity", "Build the new table with `table.with_values`, so that folds cannot leak."):
            job = sample.job(learner)
            some = job.table.take(np.arange(ROWS)[::-2])
            require(
                np.array_equal(transform.fit(job).apply(some).ids, some.ids), "`apply` lost the rows' ids"
            )


_WEIGHTS = "Use `job.weights`, or declare `ek.Abilities(weights=False)`, and the rows will be resampled."


def _reads_target(sample: Sample, model: TrainedModel) -> bool:
    table, other = (
        sample.table(model),
        attrs.evolve(sample, y=np.sort(sample.y)[::-1] * (1 + (sample.kind == "regression"))),
    )
    return not np.array_equal(other.fit(model.spec.model).outputs(table), model.outputs(table))


def _check_weights_of_rows(rules: Rules, sample: Sample, learner: Learner) -> None:
    """With no target, all that can be asked is that weights change the model."""
    with rules("weights", _WEIGHTS):
        job, side = sample.job(learner), sample.columns["x0"] > 0
        first, second = (
            train(attrs.evolve(job, weights=np.where(side, 2 - weight, weight))).model.predict(job.table)
            for weight in (0.02, 1.98)
        )
        require(not np.allclose(first, second), "its outputs ignore the rows' weights")


def _check_weights(rules: Rules, sample: Sample, learner: Learner) -> None:
    """Every row appears twice, with targets that disagree, so only the weights can decide the answer."""
    with rules("weights", _WEIGHTS):
        job = sample.job(learner)
        own, y = job.target, sample.y
        both: Classes | Numbers = Numbers(np.append(y, 25 - y))
        if isinstance(own, Classes):
            both = Classes(np.append(own.values, (own.values + 1) % own.outputs), own.labels)
        twice = attrs.evolve(job.take(np.tile(np.arange(ROWS), 2)), target=both)
        first, second = np.split(targets_of(twice), 2)

        def leaning(weights: list[float]) -> float:
            model = train(attrs.evolve(twice, weights=np.repeat(weights, ROWS))).model
            return float((model.predict(job.table) * (first - second)).sum())

        # Rows of weight zero are dropped before the learner sees them, which shows how far it can move.
        most = leaning([1.0, 0.0]) - leaning([0.0, 1.0])
        moved = leaning([1.98, 0.02]) - leaning([0.02, 1.98])
        require(moved >= most / 4, "rows that weigh 99 times as much as others barely move its predictions")


def _check_columns(rules: Rules, sample: Sample, learner: Learner) -> None:
    incomplete, coloured = sample.with_missing(), sample.with_categories()
    unseen = attrs.evolve(coloured, columns=coloured.columns | {"colour": np.full(ROWS, "mauve")})
    for name, trials in (
        ("gaps", [(incomplete, incomplete), (sample, incomplete)]),
        ("categories", [(coloured, unseen)]),
    ):
        mend = f"A missing value or an unseen category is NaN. Handle it, or do not declare `{name}`."
        with rules(name, mend):
            for training, later in trials:
                model = training.fit(learner)
                outputs = model.fitted.predict(later.table(model))
                require_array("`predict`", outputs, (ROWS, len(model.baseline)))
                check_outputs(rules, training, model)


def _check_leaves(rules: Rules, sample: Sample, learner: Learner) -> None:
    with rules("leaves", "`Fitted.leaves` is (trees, rows): each row's leaf, counted from its tree's root."):
        fitted = train(job := sample.job(learner))
        require_close("`leaves`", fitted.outputs(), "`predict`", fitted.model.predict(job.table))


def _check_monotone(rules: Rules, sample: Sample, model: TrainedModel) -> None:
    for name, sign in model.spec.model.abilities(sample.kind).monotone.items():
        with rules("monotone", "Keep the constraint, or do not declare it in `ek.Abilities`."):
            moved = attrs.evolve(sample, columns=sample.columns | {name: sample.columns[name] + 0.5})
            change = model.outputs(moved.table(model)) - model.outputs(sample.table(model))
            require(
                (sign * change[:, -1] >= -1e-9).all(), f"raising `{name}` moved a prediction the wrong way"
            )


def _check_gradients(rules: Rules, sample: Sample, learner: Learner) -> None:
    mend = "Answer `ek.Gradients` with -gradient / Hessian within `max_step`, or do not declare `gradients`."
    with rules("gradients", mend), contextlib.suppress(SpecError, DataError):
        wanted = np.stack([sample.y - 9, 9 - sample.y])
        target = Gradients(np.stack([-2 * wanted, np.full_like(wanted, 2)], axis=2), max_step=1.5)
        job = attrs.evolve(sample.job(learner), target=target)
        steps = train(job).model.predict(job.table)
        require_array("`predict`", steps, (ROWS, 2))
        require(np.abs(steps).max() <= target.max_step * (1 + 1e-9), "a step is longer than `max_step`")
        require(((steps * wanted.T).sum(axis=0) > 0).all(), "its steps go uphill")


def _check_absent_class(rules: Rules, sample: Sample, learner: Learner) -> None:
    with rules("classes", "A bag or a fold may lack a class. Give `job.target.outputs` columns, by code."):
        job = sample.job(learner)
        outputs = train(job.take(np.flatnonzero(sample.y != 1))).model.predict(job.table)
        require_array("`predict`, after rows that lack a class,", outputs, (ROWS, 3))
