"""A mixture of experts: a gate says, row by row, how much each expert counts."""

from typing import Any

import attrs
import numpy as np

import ensemblekit as ek
from ensemblekit import Floats
from ensemblekit_plugins.combiners.held_out import member_names

_PROFILED_ROWS, _PROFILED_COLUMNS = 5000, 5


@attrs.frozen(eq=False)
class Gated(ek.Model):
    experts: tuple[ek.Model, ...]
    gate: ek.Model
    summary: dict[str, Any]

    def predict(self, table: ek.Table) -> Floats:
        trust = self.gate.predict(table)
        terms: list[Floats] = [trust[:, k, None] * each.predict(table) for k, each in enumerate(self.experts)]
        return sum(terms[1:], terms[0])

    def diagnostics(self) -> ek.Tables:
        return {"Who handles what": self.summary}


@attrs.frozen
class Mixture(ek.Combiner):
    """Average the experts by the gate's probabilities (Jacobs, Jordan, Nowlan and Hinton 1991)."""

    updater = "em"
    passes_on = ("offset",)

    def check(self, recipe: ek.Recipe) -> None:
        if recipe.updater.combiner != "mixture":
            raise ek.SpecError("`mixture` needs a gate, which the updater `em` trains.", "updater")

    def combine(self, record: ek.Record, recipe: ek.Recipe) -> Gated:
        *experts, gate = record.members
        shares = np.array([each.weight for each in experts])
        summary = {"expert": member_names(recipe, len(experts)), "share of rows": shares}
        return Gated(tuple(each.model for each in experts), gate.model, summary)

    def fit(self, record: ek.Record, task: ek.Task) -> Gated:
        """Add each expert's mean of the columns in which the experts' rows differ most."""
        model = self.combine(record, task.recipe)
        rows = task.job.take(np.arange(0, len(task.job), 1 + len(task.job) // _PROFILED_ROWS))
        table = ek.fit_filler(rows).apply(rows.table)
        trust, values = model.gate.predict(rows.table) * rows.weights[:, None] + 1e-100, table.matrix()
        means = np.einsum("ik,ij->jk", trust / trust.sum(axis=0), values)
        size = np.abs(values).max(axis=0) + 1e-300
        contrast = np.ptp(means, axis=1) / size / ((values / size).std(axis=0) + 1e-12)
        telling = np.argsort(-contrast, kind="stable")[:_PROFILED_COLUMNS]
        profile = {f"mean {table.features[j].name}": means[j] for j in telling}
        return attrs.evolve(model, summary=model.summary | profile)
