"""What a learner is given, and what comes back."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Self

import attrs
import numpy as np

from ensemblekit.base.arrays import Array, Floats, Ints
from ensemblekit.base.errors import PluginError
from ensemblekit.parts.progress import Callback
from ensemblekit.table.columns import Table
from ensemblekit.table.rows import Rows

if TYPE_CHECKING:
    from ensemblekit.parts.learner import Learner
    from ensemblekit.parts.model import Model
    from ensemblekit.trees import Trees

_MASK = 2**64 - 1
# Places under a job's seed. Its rounds take those from zero up, and its start and combiner -1 and -2.
FOLDS, OUTPUTS, HOLD_OUT = -3, -4, -5


def derive_seed(seed: int, *place: int) -> int:
    """Return the seed of the stream at `place` under `seed`, mixed as SplitMix64 does."""
    for key in place:
        seed = (seed + (key + 1) * 0x9E3779B97F4A7C15) & _MASK
        seed = ((seed ^ seed >> 30) * 0xBF58476D1CE4E5B9) & _MASK
        seed = ((seed ^ seed >> 27) * 0x94D049BB133111EB) & _MASK
        seed ^= seed >> 31
    return seed


@attrs.frozen(eq=False)
class Job(Rows):
    """One learner to be fitted to some rows. Learners see only positive weights, of mean about one."""

    learner: Learner  # what is to be fitted
    seed: int = 0  # of its random stream
    columns: Ints | None = None  # the learner sees only these
    folds: int = 0  # also fit on this many folds, for held-out outputs
    fold_seed: int = 0  # jobs with the same rows and the same fold seed get the same folds
    refit: bool = True  # False: with `folds`, fit only the folds' models, and let each stop early on its fold
    left_out: tuple[Ints, Table] | None = None  # positions of rows that the job lacks, and those rows
    validation: Rows | None = None  # rows to watch, if there are any
    callbacks: tuple[Callback, ...] = ()  # to be called after each round
    deadline: float | None = None  # as `time.time()` counts; inherited by every job inside this one
    resume: Model | None = None  # what the same job gave earlier, with fewer rounds
    wrappers: tuple[Callable[[Model], Model], ...] = ()  # what the core will put around the model, in order

    def random(self) -> np.random.Generator:
        """Return this job's random stream, from its start."""
        return np.random.default_rng(self.seed)

    def is_late(self) -> bool:
        """Say whether the deadline has passed. A learner should then return the best that it has."""
        return self.deadline is not None and time.time() > self.deadline

    def with_share_of_time(self, share: float) -> Self:
        """Return this job with only a share of the time that it has left, if that is limited."""
        if self.deadline is None:
            return self
        return attrs.evolve(self, deadline=self.deadline - (1 - share) * max(self.deadline - time.time(), 0))


@attrs.frozen(eq=False)
class HeldOut:
    """Outputs for rows that the model had not seen."""

    rows: Ints  # positions among the job's rows (folds), or as the job's `left_out` gave them
    outputs: Floats  # (rows, outputs)
    models: tuple[Model, ...] = ()  # one for each fold
    scores: Floats | None = None  # with folds, from a classifier that has no probabilities


@attrs.frozen(eq=False)
class Fitted:
    """A job's model, and what fitting it revealed."""

    job: Job  # what was asked
    model: Model  # what the learner gave
    leaves: Ints | None = None  # of `Trees`: (trees, rows), each row's leaf, counted from its root
    held_out: HeldOut | None = None  # if the job asked for folds, or left rows out

    @property
    def trees(self) -> Trees | None:
        """The model, if it is plain trees."""
        trees = self.model.trees()
        return trees if trees is self.model else None

    def distinct_outputs(self) -> tuple[Floats, Ints]:
        """Return the outputs that the model gives the job's rows, and which of them each row gets."""
        if self.leaves is not None and (trees := self.trees) is not None and trees.is_single:
            return trees.values, self.leaves[0]
        outputs = self.model.predict(self.job.table)
        if np.shape(outputs)[:-1] != (len(self.job),):
            name = type(self.model).__name__
            raise PluginError(f"`{name}.predict` must return (rows, outputs), not {np.shape(outputs)}.")
        return outputs, np.arange(len(outputs))

    def outputs(self, read: Callable[[Floats], Array] = np.asarray) -> Array:
        """Return `read` of the model's outputs for the job's rows. `read` must treat each row alone."""
        outputs, of_row = self.distinct_outputs()
        return read(outputs).take(of_row, axis=0)
