"""Refusals that several parts share."""

import ensemblekit as ek


def require_probabilities(part: ek.Part, learners: tuple[ek.Learner, ...]) -> None:
    for learner in learners:
        if not learner.abilities("classification").probabilities:
            raise ek.SpecError(
                f"`{ek.name_of(part)}` needs probabilities, which `{ek.name_of(learner)}` lacks. "
                "Put it under the combiner `calibrated`.",
                "learner",
            )


def check_metric(metric: ek.Metric, recipe: ek.Recipe) -> None:
    if recipe.kind not in metric.kinds:
        raise ek.SpecError(f"The metric `{ek.name_of(metric)}` is not for {recipe.kind}.", "combiner")
    if metric.needs_probabilities:
        require_probabilities(metric, recipe.learners)


def only_typical(updater: ek.Part, outputs: ek.Outputs) -> ek.Outputs:
    """Refuse members that estimate a quantile, which weighing rows by their errors would move."""
    if outputs.statistic:
        raise ek.SpecError(
            f"`{ek.name_of(updater)}` weighs rows by their errors, so its members would no longer estimate "
            f"{outputs.statistic}.",
            "updater",
        )
    return outputs


def check_balanced(balanced: bool, recipe: ek.Recipe) -> None:
    if balanced and recipe.kind != "classification":
        raise ek.SpecError("`balanced` is for classification.", "updater")
