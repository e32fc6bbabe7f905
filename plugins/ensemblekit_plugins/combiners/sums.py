"""Combiners that add members up. They differ in what a member contributes, and in what the total becomes."""

import itertools
from collections.abc import Iterator
from typing import Any, ClassVar, Literal, cast

import attrs
import numpy as np

import ensemblekit as ek
from ensemblekit import Floats, Ints
from ensemblekit_plugins.combiners.temperature import fit_temperature
from ensemblekit_plugins.numeric.classes import whole_vote

_LARGE_TREE = 512  # nodes, on average
_CALLS_TO_JOIN, _ROWS_TO_STAY_APART = 20, 2000


# With slots, a `cached_property` would slow every attribute. What is cached is still not pickled.
@attrs.frozen(eq=False, slots=False, getstate_setstate=True)
class WeightedSum(ek.Model):
    members: tuple[ek.Model, ...]
    weights: Floats
    start: Floats
    rule: "Additive"
    recipe: ek.Recipe
    offset: bool = False  # each row's is added to its first score

    def scores(self, table: ek.Table) -> Floats:
        return _with_offset(self._total(table), table.field("offset")) if self.offset else self._total(table)

    def _total(self, table: ek.Table) -> Floats:
        # Joining large trees costs as much as many calls save by it, and a large batch saves nothing.
        if self._large_trees and (len(table) >= _ROWS_TO_STAY_APART or next(self._calls) < _CALLS_TO_JOIN):
            table = table if table.columns is None else ek.Table.of(table.matrix())
            scores: Floats = np.tile(self.start.astype(float), (len(table), 1))
            for trees, weight in zip(self._large_trees, self.weights.tolist(), strict=True):
                trees.add_predictions(scores, table, weight)
            return scores / self._divisor
        if (packed := self._packed) is not None:
            return packed.predict(table) if self._divisor == 1 else packed.predict(table) / self._divisor
        total = RunningSum(self.rule, self.recipe, self.start, len(table))
        for member, weight in zip(self.members, self.weights, strict=True):
            total.add(member.predict(table), weight)
        return total.scores()

    def predict(self, table: ek.Table) -> Floats:
        return _linked(self.scores(table) if self.offset else self._total(table), self.recipe)

    def score_formula(self, features: ek.Expression) -> ek.Expression:
        total: Any
        if self._packed is not None:
            total = features.through(self._packed)
        elif self.members:
            terms = [self._contribution_formula(features.through(each)) for each in self.members]
            total = ek.Expression.weighted_sum(terms, self.weights) + self.start
        else:
            total = (features[:, :1] > np.inf) + self.start  # a zero for each row
        total = total if self._divisor == 1 else total / self._divisor
        if self.offset:
            total = total + (
                features.offset() if len(self.start) == 1 else features.offset() * np.eye(len(self.start))[0]
            )
        return cast(ek.Expression, total)

    def formula(self, features: ek.Expression) -> ek.Expression:
        scores, loss = self.score_formula(features), self.recipe.loss
        return scores if loss is None else ek.outputs_formula(loss, scores, len(self.start), self.recipe.kind)

    def diagnostics(self) -> ek.Tables:
        divisor = self.rule.divisor
        return {} if divisor == 1 else {"Temperature": {"the scores are divided by": [divisor]}}

    def verify(self) -> None:
        if self.weights.shape != (len(self.members),) or self.start.ndim != 1:
            raise ValueError("a sum does not have one weight for each member")
        if not (np.isfinite(self.weights).all() and np.isfinite(self.start).all()):
            raise ValueError("in a sum, a value is not finite")
        if self._large_trees:
            for trees, member in zip(self._large_trees, self.members, strict=True):
                if trees is not member:
                    trees.verify()
                if trees.base.shape != self.start.shape or trees.features != self._large_trees[0].features:
                    raise ValueError("the members of a sum differ in their outputs or features")
        elif self._packed is not None:
            self._packed.verify()

    @ek.cached_property
    def _divisor(self) -> float:
        # Summed in the members' order, so that unanimous members give exactly one.
        return (sum(self.weights.tolist()) or 1.0) if self.rule.averages else self.rule.divisor

    @ek.cached_property
    def _packed(self) -> ek.Trees | None:
        return ek.Trees.weighted_sum(
            [self._as_trees(each) for each in self.members], self.weights, self.start
        )

    @ek.cached_property
    def _large_trees(self) -> list[ek.Trees]:
        """Each member's contribution, if all are single trees, and large ones."""
        trees = [each for each in self.members if isinstance(each, ek.Trees) and each.is_single]
        are_large = sum(len(each.nodes) for each in trees) > _LARGE_TREE * len(trees)
        return (
            list(filter(None, map(self._as_trees, trees)))
            if are_large and len(trees) == len(self.members)
            else []
        )

    @ek.cached_property
    def _calls(self) -> Iterator[int]:
        return itertools.count()

    def _contribution_formula(self, outputs: ek.Expression) -> ek.Expression:
        try:
            return cast(ek.Expression, self.rule.contribution(cast(Floats, outputs), self.recipe))
        except (ek.NoFormula, AttributeError, TypeError):
            part = self.recipe.updater if self.rule.reads_contributions else self.rule
            raise ek.NoFormula(part, "can be exported only if its members are single trees") from None

    def _as_trees(self, member: ek.Model) -> ek.Trees | None:
        if (trees := member.trees()) is None:
            return None
        values = self.rule.contribution(trees.values, self.recipe)
        if values is trees.values:
            return trees
        return trees.with_values(values) if trees.is_single else None


class RunningSum:
    def __init__(self, rule: "Additive", recipe: ek.Recipe, start: Floats, rows: int) -> None:
        self.rule, self.recipe = rule, recipe
        self.total, self.weight = np.tile(start, (rows, 1)), np.zeros((rows, 1))

    def set_offset(self, offset: Floats) -> None:
        self.total = _with_offset(self.total, offset * self.rule.divisor)

    def add(self, outputs: Floats, weight: float, rows: Ints | slice = slice(None)) -> None:
        self.total[rows] += weight * self.rule.contribution(outputs, self.recipe)
        if self.rule.averages:
            self.weight[rows] += weight

    def scores(self) -> Floats:
        if self.rule.averages:
            return self.total / np.where(self.weight > 0, self.weight, 1)
        return self.total if self.rule.divisor == 1 else self.total / self.rule.divisor

    def outputs(self) -> Floats:
        return _linked(self.scores(), self.recipe).copy()


def _with_offset(scores: Floats, offset: Floats) -> Floats:
    return np.asarray(scores + offset[:, None] * (np.arange(scores.shape[1]) == 0))


def _linked(scores: Floats, recipe: ek.Recipe) -> Floats:
    return scores if recipe.loss is None else recipe.loss.outputs(scores, recipe.kind)


class Additive(ek.Combiner):
    __slots__ = ()
    kinds = ek.EVERY_KIND
    keeps_monotone = True
    passes_on = ("offset", "parameters")
    averages: ClassVar[bool] = True  # divide by the total weight

    @property
    def divisor(self) -> float:
        """What the total is divided by, if not by its weight."""
        return 1.0

    def contribution(self, outputs: Floats, recipe: ek.Recipe) -> Floats:
        return outputs

    def combine(self, record: ek.Record, recipe: ek.Recipe) -> WeightedSum:
        members = record.members
        weights = np.array([member.weight for member in members], float)
        models = tuple(member.model for member in members)
        return WeightedSum(models, weights, _start(record), self, recipe, record.offset)

    def accumulator(self, record: ek.Record, recipe: ek.Recipe, rows: int) -> ek.Accumulator | None:
        return RunningSum(self, recipe, _start(record), rows)


def _start(record: ek.Record) -> Floats:
    return np.zeros(record.outputs) if record.start is None else record.start


@attrs.frozen(kw_only=True)
class Sum(Additive):
    """Add the members' weighted scores, and turn the total into a prediction by the loss's link.

    Options:
        temperature: Divides a classifier's scores, which makes it less sure and changes no label. `fitted`
            finds the best on held-out rows, at the cost of a second fit.
    """

    temperature: ek.Positive | Literal["fitted"] = 1.0
    updater = "gradient"
    reads_contributions = True
    averages = False

    @property
    def divisor(self) -> float:
        return 1.0 if isinstance(self.temperature, str) else self.temperature

    def check(self, recipe: ek.Recipe) -> None:
        if self.divisor != 1 and recipe.kind != "classification":
            raise ek.SpecError("A `temperature` is for classification.", "combiner")

    def describe(self, members: ek.Outputs, recipe: ek.Recipe) -> ek.Outputs:
        is_fitted = self.temperature == "fitted" and members.of_classes  # by scaling the offset too
        return attrs.evolve(members, offset=False) if is_fitted else members

    def finish(self, model: ek.EnsembleModel, task: ek.Task) -> ek.EnsembleModel:
        recipe = model.recipe
        if (
            self.temperature != "fitted"
            or recipe.kind != "classification"
            or not self.gives_probabilities(recipe)
        ):
            return model
        temperature = fit_temperature(model, task, attrs.evolve(self, temperature=1.0))
        recipe = attrs.evolve(recipe, combiner=attrs.evolve(self, temperature=temperature))
        return attrs.evolve(model, recipe=recipe, combined=recipe.combiner.combine(model.record, recipe))

    def gives_probabilities(self, recipe: ek.Recipe) -> bool:
        return recipe.loss is not None and recipe.loss.has_link

    def contribution(self, outputs: Floats, recipe: ek.Recipe) -> Floats:
        return recipe.updater.contribution(outputs)


@attrs.frozen
class Bagging(Additive):
    """Average members that were fitted to random bags of the rows (Breiman 1996)."""

    updater = "bootstrap"


@attrs.frozen(kw_only=True)
class Mean(Additive):
    """Average the members' numbers or probabilities.

    Options:
        weights: One weight for each listed learner.
    """

    weights: tuple[ek.NonNegative, ...] | None = None

    def check(self, recipe: ek.Recipe) -> None:
        if self.weights is not None and (len(self.weights) != len(recipe.learners) or not any(self.weights)):
            count = len(recipe.learners)
            raise ek.SpecError(
                f"`weights` needs one weight for each of the {count} learners, not all zero.", "combiner"
            )

    def combine(self, record: ek.Record, recipe: ek.Recipe) -> WeightedSum:
        model = super().combine(record, recipe)
        return attrs.evolve(model, weights=model.weights * np.resize(self.weights or 1.0, len(model.weights)))

    def member_weights(self, model: ek.Model, record: ek.Record) -> Floats:
        assert isinstance(model, WeightedSum)
        return model.weights

    def accumulator(self, record: ek.Record, recipe: ek.Recipe, rows: int) -> ek.Accumulator | None:
        if self.weights is None:
            return super().accumulator(record, recipe, rows)
        return _TakingTurns(RunningSum(self, recipe, _start(record), rows), self.weights)


@attrs.define
class _TakingTurns:
    """A running sum whose members come from the listed learners in turn, each with its learner's weight."""

    total: RunningSum
    weights: tuple[float, ...]
    added: int = 0

    def add(self, outputs: Floats, weight: float, rows: Ints | slice = slice(None)) -> None:
        self.total.add(outputs, weight * self.weights[self.added % len(self.weights)], rows)
        self.added += 1

    def scores(self) -> Floats:
        return self.total.scores()

    def outputs(self) -> Floats:
        return self.total.outputs()


@attrs.frozen(kw_only=True)
class Vote(Mean):
    """Give each row the class with the most votes. Its probabilities are the shares of the vote.

    Options:
        soft: Let a member divide its vote by its probabilities.
    """

    soft: bool = False
    kinds = ("classification",)

    def gives_probabilities(self, recipe: ek.Recipe) -> bool:
        return True

    def describe(self, members: ek.Outputs, recipe: ek.Recipe) -> ek.Outputs:
        if members.decision and not self.soft:
            raise ek.SpecError(
                "A hard vote would ignore a member's class weights or threshold. Say `soft: true`.",
                "combiner",
            )
        return attrs.evolve(members, loss=members.loss if self.soft else None)

    def contribution(self, outputs: Floats, recipe: ek.Recipe) -> Floats:
        return outputs if self.soft else whole_vote(outputs)
