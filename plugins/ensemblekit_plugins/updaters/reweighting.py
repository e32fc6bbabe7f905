"""The bookkeeping behind AdaBoost: the rows' weights, a member's answers, and the jobs."""

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import attrs
import numpy as np

import ensemblekit as ek
from ensemblekit import Floats, Ints
from ensemblekit_plugins.checks import require_probabilities
from ensemblekit_plugins.diagnostics import boosting_tables
from ensemblekit_plugins.losses.classification import Exponential
from ensemblekit_plugins.numeric.classes import whole_vote
from ensemblekit_plugins.updaters.sampling import balancing_chances, draw_rows, if_balanced

_LIGHTEST = 1e-150  # no weight reaches zero, so every row can come back
_WATCHED_ROWS = 2048
_WIDEST = 300.0  # of margins, so that no product of a weight and an exponential overflows or vanishes


@attrs.frozen(eq=False)
class Margins(np.lib.mixins.NDArrayOperatorsMixin):
    """How far a member moves each row towards its own class: for two classes, alpha * y * G(x).

    It stands for an array of a number for each row. `map` is faster, since few of them are distinct.
    """

    distinct: Floats
    cells: Ints  # each row's place in `distinct`

    def map(self, function: Callable[[Floats], Floats]) -> Floats:
        """Return, for each row, an elementwise function of its margin."""
        return function(self.distinct).take(self.cells)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Floats:
        return np.asarray(self.distinct.take(self.cells), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(each, Margins) for each in options.get("out", ())):
            raise TypeError("the margins cannot be changed in place")
        arrays = [np.asarray(each) if isinstance(each, Margins) else each for each in inputs]
        return getattr(ufunc, method)(*arrays, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # NumPy's own protocols would point into an array that is gone
            raise AttributeError(name)
        return getattr(np.asarray(self), name)

    def __getitem__(self, rows: Any) -> Any:
        return self.distinct.take(self.cells[rows])

    def __len__(self) -> int:
        return len(self.cells)


@attrs.frozen(eq=False)
class Answers:
    """A tree has few answers, so all is worked out by answer and class, and then looked up for each row."""

    distinct: Floats  # (answers, classes) probabilities
    cells: Ints  # each row's answer * classes + its class

    @property
    def classes(self) -> int:
        return int(self.distinct.shape[1])

    def error(self, weights: Floats) -> float:
        wrong = 1 - whole_vote(self.distinct)
        return float(np.einsum("i,i", weights, wrong.take(self.cells)) / len(weights))

    def margins(self, scores: Floats) -> Margins:
        return Margins((scores - scores.mean(axis=1, keepdims=True)).clip(-_WIDEST, _WIDEST), self.cells)


@attrs.define(eq=False)
class Weights(ek.State):
    weights: Floats  # of mean one
    first: Floats = attrs.Factory(lambda self: self.weights, takes_self=True)  # as they were before any round
    bound: float = 1.0  # the product of the Z
    votes: float = 0.0
    _totals: Floats | float = 0.0
    _watched_scores: Floats | float = 0.0

    def answers_of(self, member: ek.Fitted) -> Answers:
        job = self.task.job
        assert isinstance(job.target, ek.Classes)
        on_all_rows = member if self.sampling_prior is None else ek.Fitted(job, member.model)
        distinct, answer_of_row = on_all_rows.distinct_outputs()
        return Answers(distinct, answer_of_row.astype(np.intp) * job.target.outputs + job.target.values)

    def accumulate(self, margins: Margins | Floats) -> Floats:
        """Add a round's margins to those given before, and return each row's total."""
        self._totals = totals = self._totals + np.asarray(margins)
        return totals

    def log_loss_after(self, answers: Answers, scores: Floats) -> float:
        """Add a round's class scores to those given before, and return the log loss of evenly spaced rows."""
        watched = slice(None, None, -(-len(self.weights) // _WATCHED_ROWS))
        answer, label = np.divmod(answers.cells[watched], answers.classes)
        self._watched_scores = totals = self._watched_scores + scores[answer]
        behind = totals - totals.max(axis=1, keepdims=True)
        losses = np.log(np.exp(behind).sum(axis=1)) - behind[np.arange(len(label)), label]
        return float(np.average(losses, weights=self.first[watched] + _LIGHTEST))

    def normalise(self, weights: Floats) -> float:
        """Keep these weights, divided in place by their mean, and return that mean."""
        mean, least = float(weights.sum()) / len(weights), float(weights.min())
        if weights.shape != self.weights.shape or not (0 < mean < math.inf and least >= 0):
            raise ValueError("each row needs a finite weight of at least zero, and some row more than that")
        weights *= 1 / mean
        self.weights = weights if least / mean >= _LIGHTEST else weights.clip(_LIGHTEST)
        self.bound *= mean
        return mean


@attrs.frozen(kw_only=True)
class Reweighting(ek.Updater[Weights]):
    """All of AdaBoost but its round: the options, the first weights, the jobs and the checks.

    Options:
        learning_rate: Multiplies every vote.
        balanced: Show each member as many rows of each class as the rarest has. Probabilities stay true.
    """

    learning_rate: ek.Positive = 1.0
    balanced: bool = False
    kinds = ("classification",)
    combiner = "sum"
    metric = "accuracy"
    keeps_monotone = True
    many_classes: ClassVar[bool]
    needs_probabilities: ClassVar[bool] = False  # members add their confidence, so need not beat guessing

    def search_space(self) -> ek.SearchSpace:
        return {"learning_rate": ek.Span(0.02, 1.5, log=True)}

    def class_scores(self, probabilities: Floats) -> Floats:
        """Return a member's score for each class, on the scale of log-probabilities."""
        raise NotImplementedError

    def contribution(self, outputs: Floats) -> Floats:
        scores = self.class_scores(outputs)
        return (scores[:, 1:] - scores[:, :1]) / 2 if scores.shape[1] == 2 else scores

    def describe(self, outputs: ek.Outputs) -> ek.Outputs:
        # Its probabilities are a by-product of the votes, and are not what its loss would make them.
        return if_balanced(self.balanced, attrs.evolve(outputs, loss=None, offset=False))

    def start(self, task: ek.Task) -> Weights:
        job = task.job
        assert isinstance(job.target, ek.Classes)
        classes = job.target.outputs
        if classes > 2 and not self.many_classes:
            raise ek.DataError(
                f"`{ek.name_of(self)}` takes two classes, but there are {classes}. Use `samme`."
            )
        prior = balancing_chances(job) if self.balanced else None
        weights = job.weights if prior is None else job.weights * prior[job.target.values]
        weights = weights / weights.mean()
        return Weights(task, weights, start=np.zeros(1 if classes == 2 else classes), sampling_prior=prior)

    def plan(self, state: Weights, round: int) -> Sequence[ek.Job]:
        task = state.task
        if state.sampling_prior is None:
            return [task.member_job(round, weights=state.weights)]
        assert isinstance(task.job.target, ek.Classes)
        rows = np.flatnonzero(
            draw_rows(task.job, 1, task.random(round), replace=False, chances=state.sampling_prior)
        )
        # A drawn row stands for those left out.
        weights = state.weights / state.sampling_prior[task.job.target.values]
        return [task.member_job(round, weights=weights / weights[rows].mean(), rows=rows)]

    def usual_loss(self, kind: ek.Kind) -> str:
        return "exponential"

    def check(self, recipe: ek.Recipe) -> None:
        if not isinstance(recipe.loss, Exponential):
            raise ek.SpecError(
                f"`{ek.name_of(self)}` minimises the `exponential` loss. For another, use `stagewise`.",
                "loss",
            )
        if self.needs_probabilities:
            require_probabilities(self, recipe.learners)

    def diagnose(self, model: ek.EnsembleModel, rows: ek.Rows) -> ek.Tables:
        return boosting_tables(model, rows)
