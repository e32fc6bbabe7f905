"""The weighted median of the members' numbers."""

import attrs
import numpy as np

import ensemblekit as ek
from ensemblekit import Floats, Ints

_CELLS = 2**22  # rows times members held at once


@attrs.frozen(eq=False)
class WeightedMedian(ek.Model):
    members: tuple[ek.Model, ...]
    weights: Floats

    def predict(self, table: ek.Table) -> Floats:
        def of_some(rows: Ints) -> Floats:
            median, some = RunningMedian(len(rows)), table.take(rows)
            for member, weight in zip(self.members, self.weights, strict=True):
                median.add(member.predict(some), weight)
            return median.outputs()

        pieces = np.array_split(np.arange(len(table)), 1 + len(table) * len(self.members) // _CELLS)
        return np.concatenate(list(ek.parallel_map(of_some, pieces)))


@attrs.define
class RunningMedian:
    rows: int
    answers: list[Floats] = attrs.Factory(list)  # NaN where a member did not answer
    weights: list[float] = attrs.Factory(list)

    def add(self, outputs: Floats, weight: float, rows: Ints | slice = slice(None)) -> None:
        self.answers.append(np.full(self.rows, np.nan))
        self.answers[-1][rows] = outputs[:, 0]
        self.weights.append(weight)

    def scores(self) -> Floats:
        return self.outputs()

    def outputs(self) -> Floats:
        answers = np.stack(self.answers, axis=1)
        order = np.argsort(answers, axis=1)
        answers = np.take_along_axis(answers, order, axis=1)
        ends = np.cumsum(np.array(self.weights)[order] * ~np.isnan(answers), axis=1)
        # Where the weight divides exactly in half, the median lies midway between two answers.
        halves = [(ends >= ends[:, -1:] * half).argmax(axis=1) for half in (0.5 - 1e-12, 0.5 + 1e-12)]
        median: Floats = np.take_along_axis(answers, np.stack(halves, axis=1), axis=1).mean(
            axis=1, keepdims=True
        )
        return median


@attrs.frozen
class Median(ek.Combiner):
    """Take the weighted median of the members' numbers, which a few wild members cannot move."""

    kinds = ("regression",)
    keeps_monotone = True
    passes_on = ("offset",)

    def combine(self, record: ek.Record, recipe: ek.Recipe) -> ek.Model:
        members = record.members
        return WeightedMedian(
            tuple(each.model for each in members), np.array([each.weight for each in members])
        )

    def accumulator(self, record: ek.Record, recipe: ek.Recipe, rows: int) -> ek.Accumulator:
        return RunningMedian(rows)
