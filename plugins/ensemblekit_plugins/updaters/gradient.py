"""Gradient boosting: each member is fitted to the loss's derivatives at the scores so far."""

from collections.abc import Sequence
from typing import ClassVar, Literal

import attrs
import numpy as np

import ensemblekit as ek
from ensemblekit_plugins.checks import check_balanced
from ensemblekit_plugins.losses.classification import Log
from ensemblekit_plugins.updaters.descent import Descent, Scores, is_constrained, is_curved, with_best_leaves
from ensemblekit_plugins.updaters.sampling import balancing_chances, draw_columns, draw_rows, if_balanced

_LONGEST_STEP = 100.0  # that one row may ask of a further parameter


@attrs.frozen(kw_only=True)
class Gradient(Descent):
    """Gradient boosting (Friedman 2001), by Newton steps if the loss is curved, or else a line search.

    Options:
        row_share: The share of the rows that each member sees (Friedman 2002).
        column_share: The share of the columns that each member sees.
        balanced: Show each member as many rows of each class as the rarest has. Probabilities stay true.
        max_step: The most that a member may move a score, before the learning rate. By default, the loss's.
    """

    row_share: ek.Share = 1.0
    column_share: ek.Share = 1.0
    balanced: bool = False
    max_step: ek.Positive | None = None
    damped: ClassVar[bool] = True

    def search_space(self) -> ek.SearchSpace:
        return super().search_space() | {"row_share": ek.Span(0.5, 1.0)}

    def check(self, recipe: ek.Recipe) -> None:
        check_balanced(self.balanced, recipe)

    def describe(self, outputs: ek.Outputs) -> ek.Outputs:
        return if_balanced(self.balanced, outputs)

    def start(self, task: ek.Task) -> Scores:
        # Derivatives by log-odds are of a modest size, and with many classes they fill most of the memory.
        precision = np.float32 if task.recipe.kind == "classification" else np.float64
        state = self.begin(task, balancing_chances(task.job) if self.balanced else None, precision)
        state.step_limit = self.max_step or state.step_limit
        if not is_curved(state):
            state.curved, state.kinked = False, state.in_units
            state.differentiate()
        return state

    def plan(self, state: Scores, round: int) -> Sequence[ek.Job]:
        task, pairs, rows, columns = state.task, state.pairs, None, None
        if self.row_share < 1 or self.column_share < 1 or self.balanced:
            random = task.random(round)
            columns = draw_columns(task.job.table, self.column_share, random)
            if self.row_share < 1 or self.balanced:
                rows = np.flatnonzero(
                    draw_rows(task.job, self.row_share, random, replace=False, chances=state.sampling_prior)
                )
            if state.sampling_prior is not None:  # a drawn row stands for those left out
                pairs = pairs * (state.sampling_prior[state.y].mean() / state.sampling_prior)[state.y, None]
        # As classes become sure their Hessians vanish, but not their steps, which few rows cannot support.
        l2 = min(1.0, 1000 / len(state.y)) if self.damped and task.recipe.kind == "classification" else 0.0
        target = ek.Gradients(pairs, state.step_limit if state.curved else np.inf, l2)
        target = _of_parameters(target) if task.outputs.parameters else target
        jobs = [task.member_job(round, target=target, rows=rows, columns=columns)]
        if not round and state.curved and (excess := _excess_of_wild_rows(state)) is not None:
            jobs.append(task.member_job(round, 1, target=excess))
        return jobs

    def update(self, state: Scores, fitted: Sequence[ek.Fitted]) -> ek.Round:
        member, step = fitted[0], 1.0
        if member.job.table is not state.task.job.table:
            member = ek.Fitted(state.task.job, member.model)
        if not state.curved:
            member, step = _search(state, member)
        result = self.add(state, member, self.rate(state) * step)
        local = [ek.Member(each.model) for each in fitted[1:] if _is_local(each)]
        return attrs.evolve(result, members=(*result.members, *local)) if local else result

    def rate(self, state: Scores) -> float:
        return self.learning_rate


def _of_parameters(target: ek.Gradients) -> ek.Gradients:
    """Each parameter has its own units. Give each a mean Hessian of one, which changes no Newton step."""
    pairs = target.pairs / target.pairs[:, :, 1:].mean(axis=1, keepdims=True).clip(1e-300)
    # The limit on a step suits the first parameter, and is far too loose for the logarithm of a scale.
    most = _LONGEST_STEP * pairs[1:, :, 1].clip(1)
    pairs[1:, :, 0] = pairs[1:, :, 0].clip(-most, most)
    return attrs.evolve(target, pairs=pairs, same_units=False)


def _excess_of_wild_rows(state: Scores) -> ek.Gradients | None:
    """Return the part of the derivatives that capping wild targets has removed.

    Round after round, it would ripple out over all the rows. So one member of its own takes it, in a whole
    step, and the scores that the others see leave that member out.
    """
    target, loss = state.task.job.target, state.pointwise
    if not isinstance(target, ek.Numbers) or target.capped is None or loss is None or loss.parameters:
        return None
    excess = loss.gradient(target.values, state.scores) - loss.gradient(state.y, state.scores)
    pairs = np.stack([excess * state.weights, state.pairs[0, :, 1]], axis=1)
    return ek.Gradients(pairs[None], loss.step_limit(target.values)) if excess.any() else None


def _is_local(member: ek.Fitted) -> bool:
    """Say whether a member leaves nearly all the rows as they are."""
    moves = np.abs(member.outputs())
    return bool((moves > 1e-6 * moves.max()).mean() <= 0.05)


def _search(state: Scores, member: ek.Fitted) -> tuple[ek.Fitted, float]:
    """Size the step by the loss itself: leaf by leaf for a tree, and otherwise as a whole."""
    if (refitted := with_best_leaves(state, member)) is not None:
        return refitted, 1.0
    direction = ek.flat(member.outputs())
    step = state.objective.step(state.scores, direction)
    most = state.step_limit / max(float(np.abs(direction).max()), 1e-200)
    return member, min(max(step, 0.0 if is_constrained(state.task.recipe) else -most), most)


@attrs.frozen(kw_only=True)
class LogitBoost(Gradient):
    """LogitBoost: whole Newton steps on the log loss, from zero (Friedman, Hastie and Tibshirani 2000)."""

    learning_rate: ek.Positive = 1.0
    origin: Literal["constant", "zero"] = "zero"
    max_step: ek.Positive | None = 4.0
    kinds = ("classification",)
    damped = False

    def check(self, recipe: ek.Recipe) -> None:
        if not isinstance(recipe.loss, Log):
            raise ek.SpecError("`logitboost` minimises the `log` loss. For another, use `gradient`.", "loss")

    def rate(self, state: Scores) -> float:
        # The classes' steps are fitted apart, so together they overshoot by K / (K - 1).
        width = len(state.by_output)
        return self.learning_rate * (1 - 1 / width if width > 1 else 1)
