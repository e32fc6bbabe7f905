"""Refuse, before training, parts that cannot work together or with the target."""

from collections.abc import Mapping

from ensemblekit.base.errors import SpecError
from ensemblekit.parts.recipe import Recipe
from ensemblekit.parts.registry import name_of


def check_pairing(recipe: Recipe) -> None:
    kind, loss, updater, combiner = recipe.kind, recipe.loss, recipe.updater, recipe.combiner
    for role, part in (("updater", updater), ("combiner", combiner), ("loss", loss)):
        if part is not None and kind not in part.kinds:
            raise SpecError(f"The {role} `{name_of(part)}` cannot do {kind}.", role)
    names = name_of(updater), name_of(combiner)
    if updater.usual_loss(kind) is None:
        if loss is not None:
            raise SpecError(f"The updater `{names[0]}` uses no loss, so `loss` would do nothing.", "loss")
        if combiner.reads_contributions:
            message = (
                f"The combiner `{names[1]}` adds up scores under a loss, which `{names[0]}` does not make."
            )
            raise SpecError(message, "combiner")
    elif not combiner.reads_contributions:
        message = f"The members of `{names[0]}` are terms of a sum, which `{names[1]}` cannot combine."
        raise SpecError(f"{message} Use `{updater.combiner}`.", "combiner")
    if combiner.held_out_folds() and not updater.gives_held_out:
        message = f"The combiner `{names[1]}` needs held-out outputs, which `{names[0]}` does not give."
        raise SpecError(message, "updater")
    for learner in recipe.learners:
        try:
            learner.check(updater.member_kind(kind))
        except SpecError as error:
            raise SpecError(str(error), "learner") from None
    updater.check(recipe)
    combiner.check(recipe)
    if shared_constraints(recipe):
        for role, part in (("updater", updater), ("combiner", combiner)):
            if not part.keeps_monotone:
                raise SpecError(f"The {role} `{name_of(part)}` could break a monotone constraint.", role)


def shared_constraints(recipe: Recipe) -> Mapping[str, int]:
    """Return the members' monotone constraints, which hold in the ensemble only if all keep them."""
    kind = recipe.updater.member_kind(recipe.kind)
    each_own = [(learner, learner.abilities(kind).monotone) for learner in recipe.learners]
    constraints = {name: sign for _, own in each_own for name, sign in own.items()}
    for learner, own in each_own:
        for name, sign in constraints.items():
            # A date's month is `name.month`.
            sees = learner.columns is None or any(
                name in (each, each.rpartition(".")[0]) for each in learner.columns
            )
            if own.get(name) != sign and sees:
                raise SpecError(
                    f"One learner is monotone in `{name}`, but `{name_of(learner)}` is not, or not the same "
                    "way, so the ensemble would not be.",
                    "learner",
                )
    return constraints
