"""What the combiners that adjust a single learner share."""

from typing import ClassVar

import attrs

import ensemblekit as ek
from ensemblekit import Floats, Ints
from ensemblekit_plugins.combiners.held_out import OnHeldOut


@attrs.frozen(kw_only=True)
class OverOne(OnHeldOut):
    """The base of combiners that adjust a single learner by its held-out outputs."""

    keeps_monotone = True
    passes_on: ClassVar[tuple[str, ...]] = ("offset", "extras")

    def check(self, recipe: ek.Recipe) -> None:
        if len(recipe.learners) != 1 or recipe.rounds != 1:
            raise ek.SpecError(
                f"`{ek.name_of(self)}` takes one learner, fitted once. To give it several, or `rounds`, "
                "make those an ensemble, and give that as the `learner`.",
                "combiner",
            )


@attrs.frozen(eq=False)
class Around(ek.Model):
    """A model that does whatever the one inside it does, until a subclass says otherwise."""

    model: ek.Model

    def predict(self, table: ek.Table) -> Floats:
        return self.model.predict(table)

    def scores(self, table: ek.Table) -> Floats:
        return self.model.scores(table)

    def decide(self, outputs: Floats) -> Ints:
        return self.model.decide(outputs)

    def decision_weights(self) -> Floats | None:
        return self.model.decision_weights()

    def formula(self, features: ek.Expression) -> ek.Expression:
        return features.through(self.model)

    def score_formula(self, features: ek.Expression) -> ek.Expression:
        return features.scores_of(self.model)

    def extra_outputs(self, table: ek.Table) -> dict[str, ek.Array]:
        return self.model.extra_outputs(table)

    def diagnostics(self) -> ek.Tables:
        return self.model.diagnostics()
