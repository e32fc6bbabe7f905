"""Work out what an ensemble predicts from what its parts do, and refuse parts that would lose any of it."""

import math

import attrs

from ensemblekit.base.errors import SpecError
from ensemblekit.parts.learner import Learner
from ensemblekit.parts.loss import BaseLoss
from ensemblekit.parts.outputs import MIXED, Outputs
from ensemblekit.parts.part import Part
from ensemblekit.parts.recipe import Recipe
from ensemblekit.parts.registry import name_of
from ensemblekit.table.targets import Classes


def description_of(learner: Learner, asked: Outputs) -> Outputs:
    """Return what a learner predicts. If it lacks the `offset` asked for, the core can shift it by that."""
    outputs = learner.describe(asked)
    if asked.offset and not (outputs.offset or outputs.shiftable):
        raise _no_offset("learner", learner)
    return outputs


def describe_ensemble(recipe: Recipe, asked: Outputs, named_loss: BaseLoss | None) -> Outputs:
    if recipe.loss is not None:
        outputs = recipe.loss.describe(asked)
        outputs = attrs.evolve(outputs, decision=_terms_of_a_sum(recipe, asked).decision)
    else:
        outputs = Outputs.shared_by([description_of(each, asked) for each in recipe.learners])
        if asked.offset and outputs.link == MIXED:
            raise SpecError(
                "The members' scores are on different scales, so an `offset` cannot mean one thing to all.",
                "learner",
            )
        if named_loss is not None:
            own = named_loss.describe(asked)
            passed = {name: getattr(outputs, name) for name in ("extras", "decision", "offset")}
            outputs = attrs.evolve(own, **passed, shiftable=own.shiftable and outputs.shiftable)
    updated = recipe.updater.describe(outputs)
    combined = recipe.combiner.describe(updated, recipe)
    if asked.offset and not (combined.offset or combined.shiftable):
        raise (
            _no_offset("combiner", recipe.combiner)
            if updated.offset
            else _no_offset("updater", recipe.updater)
        )
    if combined.statistic == MIXED:
        raise SpecError(
            "The members estimate different things, such as a quantile and a mean, so "
            f"`{name_of(recipe.combiner)}` would give neither. Give them one loss, or stack them.",
            "learner",
        )
    # Shifting the whole ensemble is quicker than shifting each member.
    return attrs.evolve(combined, offset=False) if combined.shiftable and recipe.loss is None else combined


def _terms_of_a_sum(recipe: Recipe, asked: Outputs) -> Outputs:
    """Describe members that are fitted to steps or to reweighted rows, and whose outputs are added up."""
    kind = recipe.updater.member_kind(recipe.kind)
    plain = asked.plain() if kind == Classes.kind else Outputs(kind=kind, names=("prediction",))
    members = Outputs.shared_by([each.describe(plain) for each in recipe.learners])
    further = " and ".join(f"`{name}`" for name in (*members.parameters, *members.extras))
    if given := members.statistic or further or "only amounts" * (members.least > -math.inf):
        raise SpecError(
            f"`{name_of(recipe.updater)}` adds up its members' plain predictions, but these give {given}. "
            "Ask for that at this level, or around it.",
            "learner",
        )
    return members


def _no_offset(role: str, part: Part) -> SpecError:
    return SpecError(
        f"The {role} `{name_of(part)}` cannot add an `offset` to its score before the link. "
        "`gradient_boosting` and `linear` can, under any loss, as can a mean of them.",
        role,
    )
