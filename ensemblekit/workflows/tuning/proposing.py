"""Optuna, which proposes the values to try next. Nothing else imports it."""

import math
from typing import Any

from ensemblekit.base.errors import import_extra
from ensemblekit.parts.part import SearchSpace, Span

_MOST_REPEATS = 300  # random draws that find nothing new, before a space counts as exhausted


class Proposer:
    """Proposes values that it has not proposed before, by a tree-structured Parzen estimator."""

    def __init__(self, space: SearchSpace, seed: int) -> None:
        optuna = self._optuna = import_extra("optuna", "tune")
        self._space, self._seen = space, set[str]()
        self._distributions = {path: self._distribution(each) for path, each in space.items()}
        self._guided = optuna.samplers.TPESampler(seed=seed % 2**32, n_startup_trials=8)
        self._random = optuna.samplers.RandomSampler(seed=seed >> 32)
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)  # it would announce the explained
        try:
            self._study = optuna.create_study(direction="minimize")
        finally:
            optuna.logging.set_verbosity(verbosity)

    def ask(self) -> tuple[int, dict[str, Any]] | None:
        """Return a ticket for `tell` and a value for each path, or None if all have been tried."""
        for attempt in range(_MOST_REPEATS):
            self._study.sampler = self._random if attempt else self._guided
            trial = self._study.ask(self._distributions)
            values = {path: _value(each, trial.params[path]) for path, each in self._space.items()}
            if repr(values) not in self._seen:
                self._seen.add(repr(values))
                return trial.number, values
            self._study.tell(trial, state=self._optuna.trial.TrialState.FAIL)
        return None

    def tell(self, ticket: int, cost: float) -> None:
        """Record what a proposal cost. One that failed costs infinity, which steers the search away."""
        self._study.tell(ticket, cost if math.isfinite(cost) else math.inf)

    def _distribution(self, each: Span | tuple[Any, ...]) -> Any:
        kinds = self._optuna.distributions
        if not isinstance(each, Span):
            return kinds.CategoricalDistribution(range(len(each)))  # a choice itself may be a whole part
        kind = kinds.IntDistribution if isinstance(each.low, int) else kinds.FloatDistribution
        return kind(each.low, each.high, log=each.log)


def _value(each: Span | tuple[Any, ...], drawn: Any) -> Any:
    if not isinstance(each, Span):
        return each[drawn]
    if isinstance(each.low, int):
        return drawn
    # Three digits make a readable spec. A narrow range, such as 0.99 to 0.999, needs more.
    digits = 3 + max(0, int(math.log10(max(abs(each.low), abs(each.high)) / (each.high - each.low))))
    return min(max(float(f"{drawn:.{digits}g}"), each.low), each.high)
