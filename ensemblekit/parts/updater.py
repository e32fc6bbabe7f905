"""An updater decides which rows, weights and targets the next members see."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Protocol, TypeVar, cast, runtime_checkable

import attrs

from ensemblekit.base.arrays import Floats
from ensemblekit.parts.job import Fitted, Job
from ensemblekit.parts.outputs import Outputs
from ensemblekit.parts.part import Part
from ensemblekit.parts.recipe import Recipe, Task
from ensemblekit.parts.record import Member, Round
from ensemblekit.parts.registry import offered_by
from ensemblekit.table.targets import KINDS, Kind

if TYPE_CHECKING:
    pass


@attrs.define(eq=False)
class State:
    """What an updater remembers between rounds. Subclass it to remember more."""

    task: Task  # the ensemble's recipe and job
    start: Floats | None = attrs.field(default=None, kw_only=True)  # the scores before any member
    # If members see rows drawn by class, each class's chance. The model's probabilities are corrected for it,
    # and its labels are chosen as if they were not.
    sampling_prior: Floats | None = attrs.field(default=None, kw_only=True)


S = TypeVar("S", bound=State)


@offered_by("updaters")
class Updater(Part, Generic[S]):
    """Define any of `start`, `plan` and `update`. The rest declares how it pairs with other parts."""

    __slots__ = ()
    kinds: ClassVar[tuple[Kind, ...]] = KINDS
    combiner: ClassVar[str] = "mean"  # used when the spec names none
    metric: ClassVar[str | None] = None  # what validation watches, if not the loss
    independent: ClassVar[bool] = False  # `plan` ignores earlier rounds, so that rounds may run at once
    takes_turns: ClassVar[bool] = True  # a round fits one of the listed learners, so each needs a round
    gives_held_out: ClassVar[bool] = False  # its jobs ask for the folds that the combiner needs
    keeps_monotone: ClassVar[bool] = False  # members rise where the ensemble should, and weigh at least zero

    def usual_loss(self, kind: Kind) -> str | None:
        """Name the loss to use when the spec names none. None means that this updater takes no loss."""
        return None

    def usual_rounds(self, learners: int) -> int:
        """Return the rounds to run when the spec gives none."""
        return 100

    def member_kind(self, kind: Kind) -> Kind:
        """Return the kind of task that members are set when the ensemble's is `kind`."""
        return kind

    def check(self, recipe: Recipe) -> None:
        """Raise a `SpecError` if the other parts do not suit this one."""

    def describe(self, outputs: Outputs) -> Outputs:
        """Say how it changes what is predicted. Under a loss it drops any offset, unless this keeps it."""
        return outputs if self.usual_loss(outputs.kind) is None else attrs.evolve(outputs, offset=False)

    def start(self, task: Task) -> S:
        return cast(S, State(task))

    def plan(self, state: S, round: int) -> Sequence[Job]:
        """Return the round's jobs, which are fitted in parallel. Rounds count from zero."""
        return [state.task.member_job(round)]

    def update(self, state: S, fitted: Sequence[Fitted]) -> Round:
        """Accept, weigh or reject the round's models, and prepare the state for the next round."""
        return Round(tuple(Member(each.model, held_out=each.held_out) for each in fitted))

    def contribution(self, outputs: Floats) -> Floats:
        """Return what a member's outputs add to the scores, before its weight. Treat each row alone."""
        return outputs


@runtime_checkable
class Replaying(Protocol):
    """An updater whose `update` changes or picks among models, so saved members cannot pass through it."""

    def replay(self, state: Any, round: int, members: Sequence[Member]) -> Round:
        """Bring the state past a saved round."""


@runtime_checkable
class Partitioning(Protocol):
    """An updater whose rounds can each do with one shuffled partition of the rows."""

    def on_partition(self, partitions: int) -> "Updater[Any] | None":
        """Return the updater for a round on one of so many partitions, or None if these options need all."""
