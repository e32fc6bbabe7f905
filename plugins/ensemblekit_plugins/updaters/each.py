"""No updating at all: each listed learner is fitted once, on all the rows."""

from collections.abc import Sequence

import attrs

import ensemblekit as ek


@attrs.frozen(kw_only=True)
class Each(ek.Updater[ek.State]):
    """Fit each listed learner once, on all the rows. A round is one learner.

    Options:
        refit: If the combiner asks for folds, false keeps each learner's fold models, averaged, in place of
            one more fit on all the rows. A learner with early stopping then stops on its held-out fold.
    """

    refit: bool = True
    kinds = ek.EVERY_KIND
    independent = True
    gives_held_out = True
    keeps_monotone = True

    def usual_rounds(self, learners: int) -> int:
        return learners

    def check(self, recipe: ek.Recipe) -> None:
        if not self.refit and not recipe.combiner.held_out_folds():
            raise ek.SpecError("`refit: false` needs a combiner that asks for folds.", "updater")

    def describe(self, outputs: ek.Outputs) -> ek.Outputs:
        if outputs.extras and not self.refit:
            raise ek.SpecError(
                "An average of the folds' models has no intervals. Leave `refit` true.", "updater"
            )
        return outputs

    def plan(self, state: ek.State, round: int) -> Sequence[ek.Job]:
        folds = state.task.recipe.combiner.held_out_folds()
        return [state.task.member_job(round, folds=folds, refit=self.refit)]
