"""Calibration: of the rows that are given 0.8, about 80% should be of that class."""

from typing import Literal

import attrs
import numpy as np

import ensemblekit as ek
from ensemblekit import Floats
from ensemblekit_plugins.combiners.held_out import cost_of, held_out, truth_of
from ensemblekit_plugins.combiners.over_one import Around, OverOne
from ensemblekit_plugins.combiners.threshold import Threshold
from ensemblekit_plugins.numeric.calibration import (
    Isotonic,
    Sigmoid,
    evidence_of,
    fit_isotonic,
    fit_sigmoid,
    floor_of,
)


@attrs.frozen(eq=False)
class CalibratedModel(Around):
    curve: Sigmoid | Isotonic
    floor: float | None  # stands in for a probability of zero; None if the model has only scores
    brier: Floats  # before and after

    def predict(self, table: ek.Table) -> Floats:
        answers = self.model.scores(table) if self.floor is None else self.model.predict(table)
        return self.curve(evidence_of(answers, self.floor))

    def scores(self, table: ek.Table) -> Floats:
        return evidence_of(self.predict(table), 1e-300)

    def formula(self, features: ek.Expression) -> ek.Expression:
        raise ek.NoFormula

    score_formula = formula

    def diagnostics(self) -> ek.Tables:
        table = {"probabilities": ("as fitted", "calibrated"), "held-out brier": self.brier}
        return {**self.model.diagnostics(), "Calibration": table}


@attrs.frozen(kw_only=True)
class Calibrated(OverOne):
    """Correct one learner's probabilities by its held-out outputs, or make probabilities of its scores.

    Options:
        method: `sigmoid` fits one temperature, and a shift for each class (Platt 1999). `isotonic` fits any
            rising curve (Zadrozny and Elkan 2002), and wants a thousand rows or more.
    """

    method: Literal["sigmoid", "isotonic"] = "sigmoid"
    kinds = ("classification",)
    passes_on = ("extras",)

    def gives_probabilities(self, recipe: ek.Recipe) -> bool:
        return True

    def fit(self, record: ek.Record, task: ek.Task) -> ek.Model:
        judged, (answers,) = held_out(record, scores=True)
        rows, learner = task.job.take(judged), task.learner(0)
        floor = floor_of(answers) if learner.abilities("classification").probabilities else None
        evidence = evidence_of(answers, floor)
        curve = (fit_sigmoid if self.method == "sigmoid" else fit_isotonic)(
            evidence, truth_of(rows), rows.weights
        )
        _, (before,) = held_out(record)
        after, cost = curve(evidence), cost_of(ek.create(ek.Metric, "brier"), rows, task.outputs)
        model = CalibratedModel(
            record.members[0].model, curve, floor, np.array([cost(before, None), cost(after, None)])
        )
        while isinstance(learner, ek.Ensemble) and isinstance(learner.combiner, OverOne):
            if isinstance(learner.combiner, Threshold):  # it was fitted to the old probabilities
                return learner.combiner.around(model, after, rows, task.outputs)
            learner = learner.recipe("classification").learners[0]
        return model
