"""An ensemble is a learner made of four parts, so that anything nests in anything."""

import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, Literal, Self, cast

import attrs
import numpy as np

from ensemblekit.base.arrays import Floats
from ensemblekit.base.errors import SpecError
from ensemblekit.engine.describing import describe_ensemble
from ensemblekit.engine.ensemble_model import ClassBalance, EnsembleModel
from ensemblekit.engine.loop import Loop
from ensemblekit.engine.monitor import EarlyStopping
from ensemblekit.engine.pairing import check_pairing, shared_constraints
from ensemblekit.engine.stopping import stop_early
from ensemblekit.parts.combiner import Combiner
from ensemblekit.parts.job import Job
from ensemblekit.parts.learner import Abilities, Learner, TakesLoss, under_loss
from ensemblekit.parts.loss import BaseLoss
from ensemblekit.parts.outputs import MIXED, Outputs
from ensemblekit.parts.part import Count, Positive
from ensemblekit.parts.pointwise import Loss, check_target
from ensemblekit.parts.recipe import Recipe, Task
from ensemblekit.parts.record import Round
from ensemblekit.parts.registry import create, name_of, register_own
from ensemblekit.parts.updater import Updater
from ensemblekit.table.targets import KINDS, Classes, Kind, Target


@attrs.frozen(kw_only=True)
class Ensemble(Learner):
    """Members fitted in rounds, and combined into one model.

    Options:
        learner: How a member is fitted: one learner, or a list of them.
        loss: What a wrong score costs. By default, the updater's own. A stack or a pool is fitted under it,
            as are those of its members that name none.
        updater: What each round's members see. By default, the combiner's default updater.
        combiner: How the members make one prediction. By default, the updater's default combiner.
        rounds: The number of rounds, or with `early_stopping` the most. By default 100, or one per learner.
        early_stopping: Stop once held-out rows no longer gain, and keep the best round.
        class_weight: A weight for each label, or `balanced`. Changes which class is predicted.
            Probabilities stay calibrated.
        time_limit: Seconds after which this ensemble and all inside it stop, keeping the rounds so far.
    """

    learner: Learner | Sequence[Learner]
    loss: BaseLoss | None = None
    updater: Updater[Any] | None = None
    combiner: Combiner | None = None
    rounds: Count | None = None
    early_stopping: EarlyStopping | None = None
    class_weight: Literal["balanced"] | dict[str, Positive] | None = None
    time_limit: Positive | None = None
    _recipes: dict[Kind, Recipe | SpecError] = attrs.field(init=False, factory=dict, eq=False, repr=False)
    _abilities: dict[Kind, Abilities] = attrs.field(init=False, factory=dict, eq=False, repr=False)

    def validate(self) -> None:
        if self.learner == ():
            raise SpecError("An ensemble needs at least one learner.", "learner")
        if self.updater is None and self.combiner is None:
            raise SpecError("An ensemble needs an `updater`, a `combiner`, or both.")
        if not any(self._can_do(kind) for kind in Target.of_kind):
            # That a part cannot do another kind of task is no news.
            parts = [part for part in (self.updater, self.combiner) if part]
            kinds = [kind for kind in KINDS if all(kind in part.kinds for part in parts)] or list(KINDS)
            if self.loss and not set(self.loss.kinds) & set(KINDS):
                kinds = list(self.loss.kinds)
            errors = [each for each in map(self._recipe_or_error, kinds) if isinstance(each, SpecError)]
            raise SpecError(" ".join(dict.fromkeys(map(str, errors))), errors[0].option or errors[-1].option)

    def recipe(self, kind: Kind) -> Recipe:
        """Return the parts that would do this kind of task, or raise the reason that they cannot."""
        if isinstance(recipe := self._recipe_or_error(kind), SpecError):
            raise SpecError(str(recipe), recipe.option)
        return recipe

    def describe(self, asked: Outputs) -> Outputs:
        outputs = describe_ensemble(self.recipe(asked.kind), asked, self.loss)
        decision = outputs.decision if self.class_weight is None else "`class_weight`"
        if decision == MIXED:
            raise SpecError(
                "Only some members choose their labels by class weights or a threshold, which this ensemble "
                "would ignore. Give it a `class_weight` of its own, which may be `{}`.",
                "learner",
            )
        return attrs.evolve(
            outputs, decision=decision, probabilities=self.abilities(asked.kind).probabilities
        )

    def with_loss(self, loss: BaseLoss) -> Self:
        if self.loss is None:
            with suppress(SpecError):
                return attrs.evolve(self, loss=loss)
            if all(self.recipe(kind).loss is None for kind in loss.kinds if self._can_do(kind)):
                learners = tuple(under_loss(each, loss) for each in self._learners)
                with suppress(SpecError):
                    return attrs.evolve(
                        self, learner=learners[0] if isinstance(self.learner, Learner) else learners
                    )
        return self

    def check(self, kind: Kind) -> None:
        self.recipe(kind)
        super().check(kind)

    def abilities(self, kind: Kind) -> Abilities:
        if kind not in self._abilities:  # each level of nesting asks the next more than once
            self._abilities[kind] = self._derive_abilities(self.recipe(kind))
        return self._abilities[kind]

    def _derive_abilities(self, recipe: Recipe) -> Abilities:
        kind = recipe.kind
        return Abilities(
            kinds=tuple(filter(self._can_do, Target.of_kind)),
            gaps=True,
            categories=True,
            probabilities=kind != "classification" or recipe.combiner.gives_probabilities(recipe),
            monotone=shared_constraints(recipe),
        )

    def fit(self, job: Job, results: Iterable[Round] | None = None) -> EnsembleModel:
        recipe, stopping = self.recipe(job.target.kind), self.early_stopping
        if recipe.updater.takes_turns and recipe.rounds < (listed := len(recipe.learners)):
            raise SpecError(
                f"A round fits one learner, so `rounds: {recipe.rounds}` would leave out "
                f"{listed - recipe.rounds} of the {listed} listed. Give at least {listed}, or list fewer.",
                "rounds",
            )
        if self.time_limit is not None:
            job = attrs.evolve(job, deadline=min(job.deadline or np.inf, time.time() + self.time_limit))
        decision_weights = self._class_weights(job)
        if isinstance(self.loss or recipe.loss, Loss):
            check_target(cast(Loss, self.loss or recipe.loss), job)
        if isinstance(recipe.loss, Loss):
            loss, weights = recipe.loss.prepare(job)
            recipe, job = attrs.evolve(recipe, loss=loss), attrs.evolve(job, weights=weights)
        # Only under a loss do weighted rows skew the probabilities by a known factor, which can be undone.
        balance = ClassBalance(
            decision_weights if recipe.combiner.reads_contributions else None, decision_weights
        )
        task = Task(recipe, job)
        if stopping is None or job.validation is not None:
            return recipe.combiner.finish(Loop(task, balance, stopping, results=results).run(), task)
        return recipe.combiner.finish(stop_early(task, stopping, balance), task)

    @property
    def _learners(self) -> tuple[Learner, ...]:
        return (self.learner,) if isinstance(self.learner, Learner) else tuple(self.learner)

    def _can_do(self, kind: Kind) -> bool:
        return isinstance(self._recipe_or_error(kind), Recipe)

    def _recipe_or_error(self, kind: Kind) -> Recipe | SpecError:
        if kind not in self._recipes:
            try:
                self._recipes[kind] = self._resolve(kind)
            except SpecError as error:
                self._recipes[kind] = SpecError(str(error), error.option)  # without the frames that it holds
        return self._recipes[kind]

    def _resolve(self, kind: Kind) -> Recipe:
        learners = self._learners
        updater = self.updater or create(
            Updater, self.combiner.updater if self.combiner else "", by=self.combiner
        )
        combiner = self.combiner or create(Combiner, updater.combiner, by=updater)
        default_loss = updater.usual_loss(kind) if kind in updater.kinds else None
        loss = self.loss or (create(BaseLoss, default_loss, by=updater) if default_loss else None)
        if loss and kind in loss.kinds and not default_loss and isinstance(combiner, TakesLoss):
            learners = tuple(under_loss(each, loss) for each in learners)
            combiner, loss = combiner.with_loss(loss), None
        fewest = len(learners) if updater.takes_turns else 1
        rounds = self.rounds or max(updater.usual_rounds(len(learners)), fewest)
        recipe = Recipe(kind, learners, loss, updater, combiner, rounds)
        check_pairing(recipe)
        if self.class_weight is not None and kind != "classification":
            raise SpecError("`class_weight` is for classification.", "class_weight")
        if metric := self.early_stopping and self.early_stopping.metric:
            if kind not in metric.kinds:
                raise SpecError(f"The metric `{name_of(metric)}` is not for {kind}.", "early_stopping")
            if metric.needs_probabilities and not combiner.gives_probabilities(recipe):
                raise SpecError(f"The metric `{name_of(metric)}` needs probabilities.", "early_stopping")
        return recipe

    def _class_weights(self, job: Job) -> Floats | None:
        if self.class_weight is None or not isinstance(job.target, Classes):
            return None
        if isinstance(self.class_weight, str):
            return job.target.balancing(job.weights)
        weights = np.ones(job.target.outputs)
        for label, weight in self.class_weight.items():
            weights[job.target.code_of(label)] = weight
        return weights


register_own("ensemble", Ensemble)
