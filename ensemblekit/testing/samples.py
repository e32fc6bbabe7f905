"""Small tables that are easy to learn, and a learner for the parts that need one to work with."""

from collections.abc import Iterator, Sequence
from typing import Any

import attrs
import numpy as np

from ensemblekit.base.arrays import Array, Floats, Ints
from ensemblekit.model.trained import TrainedModel
from ensemblekit.parts.job import Job
from ensemblekit.parts.learner import Learner
from ensemblekit.parts.model import Model
from ensemblekit.table.columns import Table
from ensemblekit.table.targets import KINDS, Classes, Kind, Target, Unlabelled
from ensemblekit.workflows.fitting import fit, read_for_spec
from ensemblekit.workflows.framing import job_for

ROWS = 240


@attrs.frozen(eq=False)
class Sample:
    title: str
    kind: Kind
    columns: dict[str, Array]
    y: Array
    weights: Floats | None = None
    roles: dict[str, Any] = attrs.Factory(dict)  # further keywords of `fit`

    @property
    def is_labelled(self) -> bool:
        return not issubclass(Target.of_kind[self.kind], Unlabelled)

    def fit(self, learner: Learner, **options: Any) -> TrainedModel:
        return fit(learner, self.columns, **self._keywords(), **options)

    def job(self, learner: Learner) -> Job:
        return job_for(*read_for_spec(learner, self.columns, **self._keywords()))

    def with_fields(self, flags: Sequence[str]) -> "Sample":
        """Add groups of eight rows, each of one weight, and a column of 0 and 1 for each named field."""
        groups, columns = np.arange(ROWS) // 8, dict.fromkeys(flags, (np.arange(ROWS) % 3 > 0) * 1.0)
        weights = None if self.weights is None else self.weights[groups]
        roles = {"group": groups, "fields": tuple(flags)}
        return attrs.evolve(self, columns=self.columns | columns, weights=weights, roles=roles)

    def _keywords(self) -> dict[str, Any]:
        y = self.y.copy() if self.is_labelled else None  # a faulty part may write to it
        return {"target": y, "task": self.kind, "weight": self.weights, **self.roles}

    def table(self, model: TrainedModel) -> Table:
        return model.schema.encode(self.columns)

    def with_missing(self) -> "Sample":
        incomplete = np.where(np.arange(ROWS) % 7 == 0, np.nan, self.columns["x0"])
        return attrs.evolve(self, columns=self.columns | {"x0": incomplete})

    def with_categories(self) -> "Sample":
        colours = np.array(["red", "green", "blue"], object)[np.argsort(np.argsort(self.y)) * 3 // ROWS]
        return attrs.evolve(self, columns=self.columns | {"colour": colours})


def samples(kinds: Sequence[Kind]) -> Iterator[Sample]:
    """Yield tables of the columns x0 to x2, whose target rises with the first two."""
    random = np.random.default_rng(0)
    values = random.normal(size=(3, ROWS))
    columns = {f"x{j}": column for j, column in enumerate(values)}
    signal = values[0] + values[1] / 2 + random.normal(size=ROWS) / 3
    weights = random.uniform(0.5, 1.5, ROWS)
    if "regression" in kinds:
        yield Sample("numbers", "regression", columns, 10 + signal, weights)
    if "classification" in kinds:
        yield Sample("two classes", "classification", columns, np.digitize(signal, [0.3]), weights)
        yield Sample("three classes", "classification", columns, np.digitize(signal, [-0.5, 0.5]), weights)
    for kind in (each for each in kinds if each not in KINDS):
        yield Sample(f"the task `{kind}`", kind, columns, 10 + signal, weights)


def targets_of(job: Job) -> Floats:
    """Return what a perfect model would output."""
    if isinstance(job.target, Classes):
        return np.eye(job.target.outputs)[job.target.values]
    return job.target.values[:, None]


@attrs.frozen(eq=False)
class BandMeans(Model):
    column: int
    edges: Floats
    means: Floats

    def predict(self, table: Table) -> Floats:
        return self.means[np.searchsorted(self.edges, table.matrix()[:, self.column])]


@attrs.frozen(kw_only=True)
class Bands(Learner):
    """Cuts the one column that helps most into bands, and answers with each band's mean."""

    bands: int = 4
    carries: Any = None  # any part, which is then saved with the model

    def fit(self, job: Job) -> Model:
        targets, fits = targets_of(job), []
        prior = np.average(targets, axis=0, weights=job.weights)
        for column, values in enumerate(job.table.matrix().T):
            edges = np.quantile(values, np.arange(1, self.bands) / self.bands)
            band: Ints = np.searchsorted(edges, values)
            inside = (band == np.arange(self.bands)[:, None]) * job.weights
            means = (inside @ targets + prior) / (inside.sum(axis=1, keepdims=True) + 1)
            error = job.weights @ ((targets - means[band]) ** 2).sum(axis=1)
            fits.append((error, BandMeans(column, edges, means)))
        return min(fits, key=lambda pair: pair[0])[1]
