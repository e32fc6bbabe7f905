"""What exporters start from: the formulas of a model's outputs and labels, checked against the model."""

from collections.abc import Sequence
from typing import Any, cast

import attrs
import numpy as np

from ensemblekit.base.arrays import Floats, Ints
from ensemblekit.base.errors import EnsembleKitError
from ensemblekit.engine.ensemble_model import EnsembleModel
from ensemblekit.model.trained import TrainedModel
from ensemblekit.parts.expression import Expression, NoFormula, interpret
from ensemblekit.parts.learner import Learner
from ensemblekit.parts.model import Model
from ensemblekit.parts.registry import name_of, noun_of
from ensemblekit.table.columns import Store, Table
from ensemblekit.trees.format import LEAF, NODE, NUMERIC, Trees

_PROBES = 512
_NUDGE = 1e-11  # more than a different order of addition can move a probability


@attrs.frozen(eq=False)
class Formulas:
    outputs: Expression  # (rows, outputs), with rates not yet made counts
    codes: Expression | None  # of the labels


def formulas_of(model: TrainedModel, target: str) -> Formulas:
    """Return a model's formulas, or refuse, naming the part that `target`, such as ONNX, cannot reproduce."""

    def refusal(part: object, reason: str) -> EnsembleKitError:
        who = f"the {noun_of(type(part))} `{name_of(part)}`"
        return EnsembleKitError(f"This model cannot be exported to {target}: {who} {reason}.")

    described, codes = model.description, None
    outermost = model.ensemble.recipe.combiner if model.ensemble else model.spec.model
    try:
        outputs = Expression().through(model.fitted)
    except NoFormula as error:
        raise refusal(
            *((error.part, error.reason) if error.part else _culprit(error.path, model.spec.model))
        ) from None
    outputs = cast(Expression, described.in_range(cast(Floats, outputs)))
    table = _probes(model, outputs)
    if further := model.extra_outputs(table):
        raise refusal(outermost, f"gives further outputs ({', '.join(further)}), which would be lost")
    # A subclass may have changed a method and left its formula as it was.
    ours, theirs = interpret(outputs, _InNumpy(table)), model.outputs(table)
    if ours.shape != theirs.shape or not np.allclose(ours, theirs, 1e-8, 1e-8 * np.abs(theirs).max()):
        raise refusal(outermost, "or a part inside it does not compute what its formula says")
    if described.of_classes:
        weights = model.fitted.decision_weights()
        # Votes often tie exactly, and a tie goes to the first class.
        factors = (1 if weights is None else weights) * (1 - _NUDGE * np.arange(len(described.names)))
        chances = np.random.default_rng(0).dirichlet(np.full(len(factors), 0.5), 2000)
        if ((chances * factors).argmax(axis=1) != model.label_codes(chances)).any():
            raise refusal(outermost, "chooses labels by more than its `decision_weights`")
        codes = (outputs * factors).argmax(axis=1)
    return Formulas(outputs, codes)


def _culprit(path: Sequence[Model], learner: Learner) -> tuple[object, str]:
    """Follow the path to a model that has no formula, from the outside in, and name the part that made it."""
    for at, model in reversed(list(enumerate(path))):
        if isinstance(model, EnsembleModel):
            inside, learners = {id(each) for each in path[:at]}, model.recipe.learners
            members = [k for k, each in enumerate(model.children()) if id(each) in inside]
            if not members:
                return model.recipe.combiner, "is not known to be a plain sum of its members' outputs"
            learner = learners[members[0] % len(learners)]
    if learner.transform:
        return learner.transform[0], "changes the columns before the trees see them"
    return learner, "does not give trees of the table's own columns"


class _InNumpy:
    """The operations of an `Expression`, done on a table."""

    def __init__(self, table: Table) -> None:
        self.table = table

    def features(self) -> Table:
        return self.table

    def offset(self) -> Floats:
        return self.table.field("offset")[:, None]

    def select(self, table: Table, columns: Ints, _: object) -> Table:
        return table.select(columns)

    def trees(self, trees: Trees, table: Table) -> Floats:
        return trees.predict(table)

    def weighted_sum(self, weights: Floats, *terms: Any) -> Any:
        return sum(weight * _numbers(term) for weight, term in zip(weights, terms, strict=True))

    def elementwise(self, function: Any, *operands: Any) -> Floats:
        with np.errstate(all="ignore"):
            return np.asarray(function(*map(_numbers, operands)), float)

    def along_rows(self, name: str, values: Any) -> Floats:
        return np.asarray(getattr(_numbers(values), name)(axis=1, keepdims=True), float)

    def columns(self, values: Any, key: int | slice | None) -> Any:
        return _numbers(values)[:, key]

    def side_by_side(self, *parts: Any) -> Floats:
        return np.hstack([*map(_numbers, parts)])


def _numbers(values: Any) -> Any:
    return values.matrix() if isinstance(values, Table) else values


class _SplitFinder(_InNumpy):
    """Notes the thresholds of all the trees, by the table's own columns."""

    def __init__(self, table: Table) -> None:
        super().__init__(table)
        self.nodes = [np.zeros(0, NODE)]

    def trees(self, trees: Trees, table: Table) -> Floats:
        self.nodes.append((trees if table.columns is None else trees.renumbered(table.columns, ())).nodes)
        return np.zeros((len(table), len(trees.base)))


def _probes(model: TrainedModel, outputs: Expression) -> Table:
    """Return rows that fall on both sides of the trees' splits, some with missing values."""
    random, features = np.random.default_rng(0), model.schema.features
    values = np.zeros((_PROBES, len(features)))
    table = Table(
        Store(values, features, {role: 0.1 + random.random(_PROBES) for role in model.schema.inputs})
    )
    interpret(outputs, finder := _SplitFinder(table.take(np.arange(1))))
    nodes = np.concatenate(finder.nodes)
    nodes = nodes[
        (nodes["feature"] != LEAF) & (nodes["categories"] == NUMERIC) & np.isfinite(nodes["threshold"])
    ]
    nodes = nodes[np.argsort(nodes["feature"], kind="stable")]
    ends = np.searchsorted(nodes["feature"], np.arange(1, len(features)))
    for j, (feature, cuts) in enumerate(zip(features, np.split(nodes["threshold"], ends), strict=True)):
        choices = np.arange(len(feature.categories)) if feature.categories else np.append(cuts, 0.0)
        values[:, j] = random.choice(choices, _PROBES)
        if not feature.categories:
            values[:, j] = np.nextafter(values[:, j], random.choice([-np.inf, np.inf], _PROBES))
    values[random.random(values.shape) < 0.05] = np.nan
    return table
