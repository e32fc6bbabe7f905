"""An ensemble's parts once every default is resolved, and the job that they are set."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np

from ensemblekit.base.arrays import Floats, Ints
from ensemblekit.base.caching import cached_property
from ensemblekit.base.stored import Stored
from ensemblekit.parts.job import Job, derive_seed
from ensemblekit.parts.learner import Learner
from ensemblekit.parts.loss import BaseLoss
from ensemblekit.parts.outputs import Outputs
from ensemblekit.table.targets import Kind, Target

if TYPE_CHECKING:
    from ensemblekit.parts.combiner import Combiner
    from ensemblekit.parts.updater import Updater

_COMBINER = -2  # the round that the combiner's jobs have
_GRACE = 1.0  # seconds that the combiner has once the members have used all


@attrs.frozen
class Recipe(Stored):
    """An ensemble's parts, with every default resolved. `loss` is None unless the updater takes one."""

    kind: Kind  # of task
    learners: tuple[Learner, ...]  # as listed
    loss: BaseLoss | None  # that the updater lowers
    updater: Updater[Any]  # plans each round
    combiner: Combiner  # makes one model of the members
    rounds: int  # the most that are run


@attrs.frozen(eq=False, slots=False)
class Task:
    """One ensemble's recipe and job. Updaters and combiners make their members' jobs from it."""

    recipe: Recipe  # its parts
    job: Job  # its rows and target

    @cached_property
    def outputs(self) -> Outputs:
        """What the ensemble predicts."""
        return self.job.learner.describe(Outputs.of(self.job.target))

    def learner(self, round: int) -> Learner:
        """Return the round's learner, taking the listed ones in turn."""
        return self.recipe.learners[round % len(self.recipe.learners)]

    def random(self, round: int) -> np.random.Generator:
        """Return the round's random stream, from its start. Round -1 is for the start, -2 the combiner."""
        return np.random.default_rng(derive_seed(self.job.seed, round, -1))

    def member_job(
        self,
        round: int,
        index: int = 0,
        *,
        learner: Learner | None = None,
        target: Target | None = None,
        weights: Floats | None = None,
        rows: Ints | None = None,
        **requests: Any,
    ) -> Job:
        """Return the round's `index`th job. Left alone, it has the ensemble's rows, target and weights.

        `target` and `weights` cover all the ensemble's rows, and `rows` then picks among them. `requests`
        set further fields of the `Job`, such as `columns` or `folds`.
        """
        own, deadline = self.job, self.job.deadline
        if round == _COMBINER and deadline is not None:
            deadline = max(deadline, time.time() + _GRACE)
        job = Job(
            own.table,
            own.target if target is None else target,
            own.weights if weights is None else weights,
            learner or self.learner(round),
            derive_seed(own.seed, round, index),
            fold_seed=own.seed,
            deadline=deadline,
            **requests,
        )
        return job if rows is None else job.take(rows)
