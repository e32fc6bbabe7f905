"""Models that the core puts around a learner's own, to make up for what the learner cannot do."""

from typing import Any, cast

import attrs
import numpy as np

from ensemblekit.base.arrays import Array, Floats, Ints
from ensemblekit.parts.expression import Expression
from ensemblekit.parts.model import Encoder, Model, Tables
from ensemblekit.table.columns import Feature, Table
from ensemblekit.trees.format import Trees


@attrs.frozen(eq=False)
class Selection(Encoder):
    """Some of a table's columns."""

    columns: Ints
    features: tuple[Feature, ...]  # all of them

    def verify(self) -> None:
        if self.columns.ndim != 1 or not np.isin(self.columns, np.arange(len(self.features))).all():
            raise ValueError("a selected column does not exist")

    def apply(self, table: Table) -> Table:
        return table.select(self.columns)

    def formula(self, features: Expression) -> Expression:
        return features.select(self.columns, self.features)


class Wrapper(Model):
    """Stands for the one model inside it, and changes only what goes in or what comes out."""

    __slots__ = ()
    model: Model

    def going_in(self, table: Table) -> Table:
        return table

    def coming_out(self, values: Floats, table: Table) -> Floats:
        return values

    def predict(self, table: Table) -> Floats:
        return self.coming_out(self.model.predict(self.going_in(table)), table)

    def scores(self, table: Table) -> Floats:
        return self.coming_out(self.model.scores(self.going_in(table)), table)

    def extra_outputs(self, table: Table) -> dict[str, Array]:
        return self.model.extra_outputs(self.going_in(table))

    def decide(self, outputs: Floats) -> Ints:
        return self.model.decide(outputs)

    def decision_weights(self) -> Floats | None:
        return self.model.decision_weights()

    def diagnostics(self) -> Tables:
        return self.model.diagnostics()

    def __str__(self) -> str:
        return str(self.model)


@attrs.frozen(eq=False)
class Encoded(Wrapper):
    """A model that was fitted to another representation of the table."""

    encoder: Encoder
    model: Model

    def going_in(self, table: Table) -> Table:
        return self.encoder.apply(table)

    def formula(self, features: Expression) -> Expression:
        return self.encoder.formula(features).through(self.model)

    def score_formula(self, features: Expression) -> Expression:
        return self.encoder.formula(features).scores_of(self.model)


@attrs.frozen(eq=False)
class Shifted(Wrapper):
    """A model that was fitted to the targets less their offsets."""

    model: Model

    def coming_out(self, values: Floats, table: Table) -> Floats:
        return np.asarray(values + table.field("offset")[:, None])

    def formula(self, features: Expression) -> Expression:
        return cast(Expression, features.through(self.model) + features.offset())

    def score_formula(self, features: Expression) -> Expression:
        return cast(Expression, features.scores_of(self.model) + features.offset())


def innermost(model: Model) -> Model:
    """Return the model that a learner itself gave."""
    return innermost(model.model) if isinstance(model, Wrapper) else model


def innermost_table(model: Model, table: Table) -> Table:
    """Return a table as the `innermost` model sees it."""
    return innermost_table(model.model, model.going_in(table)) if isinstance(model, Wrapper) else table


def with_innermost(model: Model, inner: Model) -> Model:
    """Return `inner` in the wrappers that this model has."""
    if not isinstance(model, Wrapper):
        return inner
    return cast(Model, attrs.evolve(cast(Any, model), model=with_innermost(model.model, inner)))


def passed_out(model: Model, outputs: Floats, table: Table) -> Floats:
    """Return what becomes of the `innermost` model's outputs. Only the table's fields are read."""
    if not isinstance(model, Wrapper):
        return outputs
    return model.coming_out(passed_out(model.model, outputs, table), table)


@attrs.frozen(eq=False)
class Steps(Model):
    """A model of numbers for each output of a `Gradients` target."""

    models: tuple[Model, ...]
    max_step: float

    def predict(self, table: Table) -> Floats:
        steps = np.hstack([model.predict(table) for model in self.models])
        return steps.clip(-self._limit, self._limit)

    def formula(self, features: Expression) -> Expression:
        if (trees := self.trees()) is not None:
            return features.through(trees)
        steps: Any = np.column_stack([features.through(model) for model in self.models])
        return cast(Expression, steps.clip(-self._limit, self._limit))

    def trees(self) -> Trees | None:
        parts = []
        for output, model in enumerate(self.models):
            if (trees := model.trees()) is None:
                return None
            reach = np.maximum.reduceat(np.abs(trees.values[:, 0]), trees.roots[:-1]).sum()
            if reach + abs(trees.base[0]) > self._limit:  # then `predict` is more than a sum
                return None
            base = trees.base * (np.arange(len(self.models)) == output)
            parts.append(attrs.evolve(trees, first_output=trees.first_output + output, base=base))
        return Trees.weighted_sum(parts, 1.0)

    @property
    def _limit(self) -> float:
        return self.max_step * (1 + 1e-9)  # a mean of steps at the limit may round to just past it

    def __str__(self) -> str:
        return "\n".join(map(str, self.models))


@attrs.frozen(eq=False)
class FoldAverage(Model):
    """The models of all the folds, standing in for one fitted on all the rows."""

    models: tuple[Model, ...]

    def predict(self, table: Table) -> Floats:
        return np.asarray(sum(model.predict(table) for model in self.models) / len(self.models))

    def scores(self, table: Table) -> Floats:
        return np.asarray(sum(model.scores(table) for model in self.models) / len(self.models))

    def formula(self, features: Expression) -> Expression:
        return Expression.weighted_sum([*map(features.through, self.models)], 1 / len(self.models))

    def score_formula(self, features: Expression) -> Expression:
        return Expression.weighted_sum([*map(features.scores_of, self.models)], 1 / len(self.models))
