"""The rejection cascade: any stage may say no, and only a row that passes them all is positive."""

from typing import Any

import attrs
import numpy as np

import ensemblekit as ek
from ensemblekit import Floats
from ensemblekit_plugins.combiners.over_one import Around
from ensemblekit_plugins.numeric.calibration import Sigmoid, evidence_of


@attrs.frozen(eq=False)
class Sieve(Around):
    """One stage, and what it did to the held-out rows that reached it."""

    positive: int
    threshold: float  # a row passes if its probability of being positive is at least this
    measured: dict[str, float]
    if_rejected: float  # the chance that a row which it rejects is positive after all
    if_passed: Sigmoid  # and that of a row which it passes, by its evidence
    floor: float

    def passes(self, outputs: Floats) -> ek.Mask:
        return outputs[:, self.positive] >= self.threshold

    def verify(self) -> None:
        if self.positive not in (0, 1):
            raise ValueError("a stage's positive class does not exist")


@attrs.frozen(eq=False)
class Sieves(ek.Model):
    stages: tuple[Sieve, ...]

    def predict(self, table: ek.Table) -> Floats:
        chances, waiting = np.empty(len(table)), np.arange(len(table))
        for stage, chance in zip(self.stages, self._if_rejected(), strict=True):
            outputs = stage.predict(table if len(waiting) == len(table) else table.take(waiting))
            chances[waiting], passed = chance, stage.passes(outputs)
            if not len(waiting := waiting[passed]):
                break
        else:
            final = stage.if_passed(evidence_of(outputs[passed], stage.floor))[:, stage.positive]
            chances[waiting] = final.clip(chance * (1 + 2e-6))
        return np.stack([1 - chances, chances] if stage.positive else [chances, 1 - chances], axis=1)

    def decision_weights(self) -> Floats:
        """A row that passed every stage is more probable than any that did not, if not always likely."""
        cut = float(self._if_rejected()[-1]) * (1 + 1e-6)
        return np.array([1 / (1 - cut), 1 / cut])[:: 1 if self.stages[0].positive else -1]

    def diagnostics(self) -> ek.Tables:
        columns: dict[str, Any] = {"stage": np.arange(1, len(self.stages) + 1)}
        columns["threshold"] = np.array([stage.threshold for stage in self.stages])
        for name in self.stages[0].measured:
            columns[name.replace("_", " ")] = np.array([stage.measured[name] for stage in self.stages])
        return {"Rejection stages, on held-out rows": columns}

    def verify(self) -> None:
        if not self.stages:
            raise ValueError("a cascade has no stage")

    def _if_rejected(self) -> Floats:
        return np.maximum.accumulate([stage.if_rejected for stage in self.stages]).clip(max=0.5)


@attrs.frozen
class Rejection(ek.Combiner):
    """Call a row positive only if every stage passes it. Most rows leave early (Viola and Jones 2001)."""

    kinds = ("classification",)
    updater = "viola_jones"

    def check(self, recipe: ek.Recipe) -> None:
        if recipe.updater.combiner != "rejection":
            raise ek.SpecError(
                "`rejection` needs thresholds, which the updater `viola_jones` fits.", "updater"
            )

    def describe(self, members: ek.Outputs, recipe: ek.Recipe) -> ek.Outputs:
        return attrs.evolve(super().describe(members, recipe), loss=None, decision="`rejection`")

    def combine(self, record: ek.Record, recipe: ek.Recipe) -> Sieves:
        return Sieves(tuple(each.model for each in record.members if isinstance(each.model, Sieve)))

    def finish(self, model: ek.EnsembleModel, task: ek.Task) -> ek.EnsembleModel:
        """With `time`, the held-out rows were the latest. Fit each stage again, to its size, on them too."""
        job, stages = task.job, list[Sieve]()
        if job.table.times is None:
            return model
        assert isinstance(model.combined, Sieves) and isinstance(job.target, ek.Classes)
        reached = np.arange(len(job))
        for round, stage in enumerate(model.combined.stages):
            if not job.is_late() and np.ptp(job.target.values[reached]):
                learner = task.learner(round)
                if (
                    isinstance(learner, ek.Ensemble)
                    and learner.recipe("classification").rounds > stage.measured["size"] > 0
                ):
                    learner = attrs.evolve(learner, rounds=int(stage.measured["size"]), early_stopping=None)
                again = ek.train(balanced(task.member_job(round, learner=learner, rows=reached)))
                stage = stage if job.is_late() else attrs.evolve(stage, model=again.model)
            stages.append(stage)
            passed = stage.passes(stage.predict(job.table.take(reached)))
            reached = reached[passed | (job.target.values[reached] == stage.positive)]
        return attrs.evolve(model, combined=Sieves(tuple(stages)))


def balanced(job: ek.Job) -> ek.Job:
    """Return a stage's job, in which the two classes weigh the same."""
    assert isinstance(job.target, ek.Classes)
    weights = job.weights * job.target.balancing(job.weights)[job.target.values]
    return attrs.evolve(job, weights=weights / weights.mean())
