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


def check_balanced(balanced: bool, recipe: ek.Recipe) -> None:
    if balanced and recipe.kind != "classification":
        raise ek.SpecError("`balanced` is for classification.", "updater")
