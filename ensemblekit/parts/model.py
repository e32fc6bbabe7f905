"""A model is what fitting gives. An encoder is a fitted transform."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

import attrs

from ensemblekit.base.arrays import Array, Floats, Ints
from ensemblekit.base.stored import Stored
from ensemblekit.parts.expression import Expression, NoFormula, as_trees
from ensemblekit.table.columns import Table

if TYPE_CHECKING:
    from ensemblekit.trees import Trees

Tables = dict[str, dict[str, Any]]  # by title; each maps a column's name to its values


class Model(Stored):
    """What fitting gives: an attrs class of arrays and plain values, which need only define `predict`."""

    __slots__ = ()

    def predict(self, table: Table) -> Floats:
        """Return (rows, outputs): a probability for each class, a number, or a step for each gradient."""
        raise NotImplementedError

    def scores(self, table: Table) -> Floats:
        """Return (rows, width): the outputs before any link."""
        return self.predict(table)

    def decide(self, outputs: Floats) -> Ints:
        """Return the class code that a classifier gives to each row of its outputs."""
        weights = self.decision_weights()
        return cast(Ints, (outputs if weights is None else outputs * weights).argmax(axis=1))

    def decision_weights(self) -> Floats | None:
        """Return what multiplies each class's probability in `decide`. An ensemble then does likewise."""
        return None

    def formula(self, features: Expression) -> Expression:
        """Describe `predict`, for exporters and SHAP. By default, through `trees`, if that is overridden."""
        return _of_trees(None if type(self).trees is Model.trees else self.trees(), features)

    def score_formula(self, features: Expression) -> Expression:
        """Describe `scores`. Override this too if they differ from the outputs."""
        if type(self).score_trees is Model.score_trees:
            return self.formula(features)
        return _of_trees(self.score_trees(), features)

    def trees(self) -> Trees | None:
        """Return trees that add up to `predict`, if any do. By default, read from `formula`."""
        return as_trees(self.formula)

    def score_trees(self) -> Trees | None:
        """Return trees that add up to `scores`, if any do. By default, read from `score_formula`."""
        return as_trees(self.score_formula)

    def children(self) -> Sequence[Model]:
        """Return the models inside this one. By default, those in its fields."""
        held = attrs.astuple(cast(Any, self), recurse=False) if attrs.has(type(self)) else ()
        each = (item for value in held for item in (value if isinstance(value, tuple) else (value,)))
        return [item for item in each if isinstance(item, Model)]

    def extra_outputs(self, table: Table) -> dict[str, Array]:
        """Return further columns for each row, such as the ends of an interval."""
        return {}

    def diagnostics(self) -> Tables:
        """Return titled tables about the fit."""
        return {}


def _of_trees(trees: Trees | None, features: Expression) -> Expression:
    if trees is None:
        raise NoFormula
    return Expression("trees", (trees, features))


class Encoder(Stored):
    """A fitted change of representation."""

    __slots__ = ()

    def apply(self, table: Table) -> Table:
        """Return the same rows with other columns. Build it with `table.with_values`."""
        raise NotImplementedError

    def formula(self, features: Expression) -> Expression:
        """Describe `apply`, for exporters and SHAP. By default it has no description."""
        raise NoFormula
