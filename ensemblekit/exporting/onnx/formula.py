"""Restate a model as trees, sums and links, and check that the restatement predicts what the model does."""

from collections.abc import Callable, Sequence
from functools import reduce

import attrs
import numpy as np

from ensemblekit.base.arrays import Floats
from ensemblekit.base.errors import EnsembleKitError
from ensemblekit.engine.ensemble_model import EnsembleModel
from ensemblekit.engine.wrappers import Encoded, FoldAverage, Selection, Steps
from ensemblekit.exporting.onnx.graph import Value
from ensemblekit.exporting.onnx.links import agree, recognise_link
from ensemblekit.exporting.onnx.trees import add_trees
from ensemblekit.parts.learner import Learner, Model
from ensemblekit.parts.registry import name_of
from ensemblekit.table.columns import Feature, Table
from ensemblekit.trees import LEAF, NODE, NUMERIC, Trees

_PROBES = 512


@attrs.frozen
class Formula:
    """A function of the features, in NumPy and in ONNX."""

    compute: Callable[[Table], Floats]
    write: Callable[[Value], Value]
    trees: tuple[Trees, ...]

    def then(self, compute: Callable[[Floats], Floats], write: Callable[[Value], Value]) -> "Formula":
        return Formula(lambda table: compute(self.compute(table)), lambda x: write(self.write(x)), self.trees)


def refusal(role: str, part: object, reason: str) -> EnsembleKitError:
    return EnsembleKitError(f"This model cannot be exported to ONNX: the {role} `{name_of(part)}` {reason}.")


def maker_of(model: Model, learner: Learner) -> tuple[str, object]:
    """Return the role and the part that had the last word on this model."""
    return ("combiner", model.recipe.combiner) if isinstance(model, EnsembleModel) else ("learner", learner)


def formula_of(model: Model, learner: Learner, features: tuple[Feature, ...]) -> Formula:
    """Return the model's `predict`, or refuse, naming the part that is in the way."""
    formula = _restated(model, learner, features)
    table = _probes(features, formula.trees)
    outputs = model.predict(table)
    if not agree(formula.compute(table), outputs, float(np.abs(outputs).max())):
        raise refusal(*maker_of(model, learner), "does more than add up trees")
    return formula


def _restated(model: Model, learner: Learner, features: tuple[Feature, ...]) -> Formula:
    if (trees := model.trees()) is not None:
        return _of_trees(trees)
    if isinstance(model, EnsembleModel):
        return _of_ensemble(model, features)
    if isinstance(model, FoldAverage):
        terms = [formula_of(each, learner, features) for each in model.models]
        return _weighted_sum(terms, np.full(len(terms), 1 / len(terms)))
    if isinstance(model, Steps):
        return _side_by_side([formula_of(each, learner, features) for each in model.models], model.max_step)
    if isinstance(model, Encoded) and isinstance(model.encoder, Selection):
        columns = model.encoder.columns.astype(np.int64)
        inner = formula_of(model.model, learner, tuple(features[j] for j in columns))
        return Formula(
            lambda table: inner.compute(table.select(columns)),
            lambda x: inner.write(x.apply("Gather", columns, axis=1)),
            tuple(each.renumbered(columns, features) for each in inner.trees),
        )
    if learner.transform:
        raise refusal("transform", learner.transform[0], "changes the columns before the trees see them")
    raise refusal("learner", learner, "does not give trees of the table's own columns")


def _of_trees(trees: Trees) -> Formula:
    return Formula(trees.predict, lambda features: add_trees(features, trees), (trees,))


def _of_ensemble(model: EnsembleModel, features: tuple[Feature, ...]) -> Formula:
    recipe, start, tilt = model.recipe, model.record.start, model.balance.tilt
    if (trees := model.combined.trees() if recipe.loss is None else model.score_trees()) is not None:
        formula = _of_trees(trees)
    elif len(model.record.members) == 1 and recipe.loss is None:  # the combiner may change only the labels
        formula = _of_member(model.record.members[0].model, model, 0, features)
    elif not model.record.members and start is not None:
        formula = _of_trees(_constant(start, features))
    else:
        formula = _of_members(model, features)
    if (loss := recipe.loss) is not None:
        width = model.record.outputs if start is None else len(start)
        if (link := recognise_link(lambda scores: loss.outputs(scores, recipe.kind), width)) is None:
            raise refusal("loss", loss, "has a link that is not linear, exponential, logistic or softmax")
        formula = formula.then(link.compute, link.write)
    if tilt is None:
        return formula
    return formula.then(model.balance.corrected, lambda outputs: _normalised(outputs / tilt))


def _of_members(model: EnsembleModel, features: tuple[Feature, ...]) -> Formula:
    """Return the scores of members that do not pack into one set of trees, such as boosters in a bag."""
    recipe, record = model.recipe, model.record
    not_a_sum = refusal("combiner", recipe.combiner, "is not known to be a plain sum of its members' outputs")
    if (accumulator := recipe.combiner.accumulator(record.first(0), recipe, _PROBES)) is None:
        raise not_a_sum
    terms = [_of_member(member.model, model, k, features) for k, member in enumerate(record.members)]
    start = 0.0 if record.start is None else record.start
    weights = recipe.combiner.member_weights(model.combined, record)
    if not recipe.combiner.reads_contributions:
        weights = weights / weights.sum()
    # Made-up outputs try the combiner on far more than the members' own would.
    random, width = np.random.default_rng(0), terms[0].compute(_probes(features, ())).shape[1]
    total = np.zeros((_PROBES, width))
    for member, weight in zip(record.members, weights, strict=True):
        accumulator.add(outputs := random.random(total.shape), member.weight)
        total += weight * outputs
    if not agree(total + start, accumulator.scores()):
        if recipe.combiner.reads_contributions:
            raise refusal("updater", recipe.updater, "can be exported only if its members are single trees")
        raise not_a_sum
    return _weighted_sum(terms, weights).then(lambda total: total + start, lambda total: total + start)


def _of_member(member: Model, model: EnsembleModel, index: int, features: tuple[Feature, ...]) -> Formula:
    learners = model.recipe.learners
    return formula_of(member, learners[index % len(learners)], features)


def _weighted_sum(terms: Sequence[Formula], weights: Floats) -> Formula:
    pairs = list(zip(terms, weights, strict=True))
    return Formula(
        lambda table: reduce(np.add, (term.compute(table) * weight for term, weight in pairs)),
        lambda x: reduce(Value.__add__, (term.write(x) * weight for term, weight in pairs)),
        tuple(trees for term in terms for trees in term.trees),
    )


def _side_by_side(terms: Sequence[Formula], limit: float) -> Formula:
    return Formula(
        lambda table: np.hstack([term.compute(table) for term in terms]),
        lambda x: x.graph.apply("Concat", *(term.write(x) for term in terms), axis=1),
        tuple(trees for term in terms for trees in term.trees),
    ).then(lambda steps: steps.clip(-limit, limit), lambda steps: steps.apply("Clip", -limit, limit))


def _normalised(outputs: Value) -> Value:
    return outputs / outputs.apply("ReduceSum", np.ones(1, np.int64))


def _constant(values: Floats, features: tuple[Feature, ...]) -> Trees:
    nothing = np.zeros(0, np.int64)
    nodes, leaves, statistics = np.zeros(0, NODE), np.zeros((0, 1)), np.zeros((0, 2))
    return Trees(
        nodes, leaves, statistics, np.zeros(1, np.int64), nothing, nothing.astype(np.uint32), values, features
    )


def _probes(features: tuple[Feature, ...], forests: Sequence[Trees]) -> Table:
    """Return rows that fall on both sides of the trees' splits, and in their gaps."""
    random = np.random.default_rng(0)
    nodes = np.concatenate([np.zeros(0, NODE), *(trees.nodes for trees in forests)])
    nodes = nodes[(nodes["feature"] != LEAF) & (nodes["categories"] == NUMERIC)]
    nodes = nodes[np.isfinite(nodes["threshold"])]
    nodes = nodes[np.argsort(nodes["feature"], kind="stable")]
    ends = np.searchsorted(nodes["feature"], np.arange(1, len(features)))
    values = np.empty((_PROBES, len(features)))
    for j, (feature, cuts) in enumerate(zip(features, np.split(nodes["threshold"], ends), strict=True)):
        choices = np.arange(len(feature.categories)) if feature.categories else np.append(cuts, 0.0)
        values[:, j] = random.choice(choices, _PROBES)
        if not feature.categories:
            values[:, j] = np.nextafter(values[:, j], random.choice([-np.inf, np.inf], _PROBES))
    values[random.random(values.shape) < 0.05] = np.nan
    return Table.of(values, features)
