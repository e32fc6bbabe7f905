"""The result of a comparison, and its table."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import attrs

from ensemblekit.workflows.cross_fitting import heading_of

BASELINE = "baseline"


@attrs.frozen
class Standing:
    """How one spec did."""

    name: str
    score: float
    difference: float  # its score less the best one
    margin: float  # half the width of that difference's 95% interval; NaN if the rows are too few to say
    seconds: float  # for one fit and its predictions: the median over the folds
    metrics: dict[str, float]

    @property
    def worse(self) -> bool:
        """Whether it is behind the best by more than chance explains."""
        return abs(self.difference) > self.margin


@attrs.frozen(eq=False, repr=False)
class Comparison(Mapping[str, Standing]):
    """Each spec's standing by name, the best first. The baseline is among them."""

    metric: str
    standings: tuple[Standing, ...]
    basis: str  # which rows the scores come from
    notes: tuple[str, ...] = ()
    positive: str | None = None  # the class that precision, recall and the like are about

    @property
    def best(self) -> str:
        return self.standings[0].name

    @property
    def tied(self) -> tuple[str, ...]:
        """The names of those that cannot be told apart from the best."""
        return tuple(each.name for each in self.standings[1:] if not each.worse)

    def to_dict(self) -> dict[str, Any]:
        standings = [attrs.asdict(each) | {"worse": each.worse} for each in self.standings]
        summary = {
            name: getattr(self, name) for name in ("metric", "best", "tied", "basis", "positive", "notes")
        }
        return summary | {"standings": standings}

    def __getitem__(self, name: str) -> Standing:
        return {each.name: each for each in self.standings}[name]

    def __iter__(self) -> Iterator[str]:
        return (each.name for each in self.standings)

    def __len__(self) -> int:
        return len(self.standings)

    def __repr__(self) -> str:
        return self.to_text()

    def to_text(self, width: float = math.inf) -> str:
        """Return the table, without those of the further metrics that would not fit in `width`."""
        others = [name for name in self.standings[0].metrics if name != self.metric]
        rows = [["spec", self.metric, "from the best (95%)", "seconds", *others]]
        for each in self.standings:
            gap = f"{'+' * (each.difference > 0)}{_shown(each.difference, 3)} +/- {_shown(each.margin, 2)}"
            cells = [_shown(each.score, 5), "best" if each.name == self.best else gap, f"{each.seconds:.2f}"]
            rows.append([each.name, *cells, *(_shown(each.metrics[name], 4) for name in others)])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        while len(widths) > len(rows[0]) - len(others) and sum(widths) + 2 * len(widths) > width:
            widths.pop()
        lines = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        conclusion = f"`{self.best}` is better than the rest by more than chance explains."
        if self.tied:
            tied = ", ".join(f"`{name}`" for name in self.tied)
            conclusion = f"`{self.best}` scored best, but on these rows it cannot be told apart from {tied}."
        return "\n".join([heading_of(self.basis, self.positive), *lines, conclusion])


def _shown(score: float, digits: int) -> str:
    return "undefined" if math.isnan(score) else f"{float(f'{score:.{digits}g}'):g}"
