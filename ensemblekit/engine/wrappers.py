"""Models that the core puts around a learner's own, to make up for what the learner cannot do."""

from typing import Any

import attrs
import numpy as np

from ensemblekit.base.arrays import Array, Floats, Ints
from ensemblekit.parts.learner import Encoder, Model
from ensemblekit.table.columns import Feature, Table
from ensemblekit.trees import Trees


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


@attrs.frozen(eq=False)
class Encoded(Model):
    """A model that was fitted to another representation of the table."""

    encoder: Encoder
    model: Model

    def predict(self, table: Table) -> Floats:
        return self.model.predict(self.encoder.apply(table))

    def scores(self, table: Table) -> Floats:
        return self.model.scores(self.encoder.apply(table))

    def decide(self, outputs: Floats) -> Ints:
        return self.model.decide(outputs)

    def trees(self) -> Trees | None:
        return self._on_all_columns(self.model.trees())

    def score_trees(self) -> Trees | None:
        return self._on_all_columns(self.model.score_trees())

    def extra_outputs(self, table: Table) -> dict[str, Array]:
        return self.model.extra_outputs(self.encoder.apply(table))

    def diagnostics(self) -> dict[str, dict[str, Any]]:
        return self.model.diagnostics()

    def __str__(self) -> str:
        return str(self.model)

    def _on_all_columns(self, trees: Trees | None) -> Trees | None:
        if trees is None or not isinstance(self.encoder, Selection):
            return None
        return trees.renumbered(self.encoder.columns, self.encoder.features)


@attrs.frozen(eq=False)
class Steps(Model):
    """A model of numbers for each output of a `Gradients` target."""

    models: tuple[Model, ...]
    max_step: float

    def predict(self, table: Table) -> Floats:
        steps = np.hstack([model.predict(table) for model in self.models])
        return steps.clip(-self._limit, self._limit)

    def trees(self) -> Trees | None:
        parts = []
        for output, model in enumerate(self.models):
            if (trees := model.trees()) is None:
                return None
            reach = np.maximum.reduceat(np.abs(trees.values[:, 0]), trees.roots[:-1]).sum() + abs(
                trees.base[0]
            )
            if reach > self._limit:  # then `predict` is more than a sum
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

    def score_trees(self) -> Trees | None:
        return Trees.weighted_sum([model.score_trees() for model in self.models], 1 / len(self.models))

    def trees(self) -> Trees | None:
        return Trees.weighted_sum([model.trees() for model in self.models], 1 / len(self.models))
