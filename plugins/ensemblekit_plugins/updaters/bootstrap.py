"""Members that differ by luck: each sees its own random rows and columns."""

from collections.abc import Sequence

import attrs
import numpy as np

import ensemblekit as ek
from ensemblekit_plugins.checks import check_balanced
from ensemblekit_plugins.diagnostics import bagging_tables
from ensemblekit_plugins.updaters.sampling import balancing_chances, draw_columns, draw_rows, if_balanced


@attrs.frozen(kw_only=True)
class Bootstrap(ek.Updater[ek.State]):
    """Fit each member to a random bag of the rows (Breiman 1996).

    Options:
        row_share: The size of a bag, as a share of the rows.
        replace: Draw with replacement. False is pasting (Breiman 1999).
        column_share: The share of the columns that each member sees: random subspaces (Ho 1998).
        balanced: Draw as many rows of each class as the rarest has. Probabilities are corrected for it.
        out_of_bag: Score each row by the members that left it out, in the history and in `out_of_bag`.
    """

    row_share: ek.Share = 1.0
    replace: bool = True
    column_share: ek.Share = 1.0
    balanced: bool = False
    out_of_bag: bool = False
    kinds = ek.EVERY_KIND
    combiner = "bagging"
    independent = True
    keeps_monotone = True

    def validate(self) -> None:
        if self.out_of_bag and not self.replace and self.row_share == 1 and not self.balanced:
            raise ek.SpecError("These bags leave no row out. Lower `row_share`.", "out_of_bag")

    def search_space(self) -> ek.SearchSpace:
        return {"row_share": ek.Span(0.2, 1.0)}

    def check(self, recipe: ek.Recipe) -> None:
        check_balanced(self.balanced, recipe)
        if self.out_of_bag and recipe.combiner.accumulator(ek.Record(1), recipe, 0) is None:
            name = ek.name_of(recipe.combiner)
            raise ek.SpecError(
                f"`out_of_bag` needs a combiner that adds members one by one, not `{name}`.", "combiner"
            )

    def describe(self, outputs: ek.Outputs) -> ek.Outputs:
        return if_balanced(self.balanced, outputs)

    def start(self, task: ek.Task) -> ek.State:
        if self.out_of_bag and task.job.table.times is not None:
            raise ek.SpecError(
                "With `time`, out-of-bag scores would predict rows from their future. "
                "Remove `out_of_bag`, and give validation rows instead."
            )
        chances = balancing_chances(task.job) if self.balanced else None
        return ek.State(task, sampling_prior=chances)

    def plan(self, state: ek.State, round: int) -> Sequence[ek.Job]:
        task, random = state.task, state.task.random(round)
        table = task.job.table
        # Drawn one by one, a row's copies would seldom all be out of the bag.
        copies = table.copies if self.out_of_bag and not self.balanced else None
        counts = draw_rows(
            task.job,
            self.row_share,
            random,
            replace=self.replace,
            chances=state.sampling_prior,
            together=copies,
        )
        drawn = np.flatnonzero(counts)
        # A row drawn twice is not copied: it weighs twice as much.
        weights = task.job.weights * counts
        weights *= len(drawn) / weights.sum()
        left_out = None
        if self.out_of_bag and len(spare := _unseen(table, counts > 0)):
            left_out = spare, table.take(spare)
        columns = draw_columns(table, self.column_share, random)
        return [task.member_job(round, weights=weights, rows=drawn, columns=columns, left_out=left_out)]

    def on_partition(self, partitions: int) -> "Bootstrap | None":
        if self.balanced or self.out_of_bag:
            return None
        return attrs.evolve(self, row_share=min(1.0, self.row_share * partitions))  # still of all the rows

    def diagnose(self, model: ek.EnsembleModel, rows: ek.Rows) -> ek.Tables:
        return bagging_tables(model, rows)


def _unseen(table: ek.Table, drawn: ek.Mask) -> ek.Ints:
    """Return the rows that were not drawn, and of whose group or copies none was."""
    seen = drawn
    for codes in (table.groups, table.copies):
        seen = seen if codes is None else seen | np.isin(codes, codes[drawn])
    return np.flatnonzero(~seen)
