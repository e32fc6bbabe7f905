"""Columns replaced by their principal components, or by random waves."""

from typing import Annotated

import attrs
import numpy as np

import ensemblekit as ek
from ensemblekit import Array, Floats
from ensemblekit_plugins.numeric.blas import one_thread, row_products
from ensemblekit_plugins.numeric.chunks import map_rows, over_chunks
from ensemblekit_plugins.transforms.scale import Scaler, Scaling, fit_scaler

_PAIRS = 2000  # of rows, whose distances set the kernel's width


@attrs.frozen(eq=False)
class Projection(ek.Encoder):
    scaler: Scaler
    axes: Floats  # (columns, components)

    def project(self, values: Floats) -> Floats:
        return row_products(self.scaler.scaled(values), self.axes)

    def apply(self, table: ek.Table) -> ek.Table:
        count = self.axes.shape[1]
        return table.with_values(map_rows(self.project, table, count), _numbered("component", count))


@attrs.frozen(kw_only=True)
class Pca(ek.Transform):
    """Replace the columns by their principal components.

    Options:
        components: How many to keep. By default, as many as `variance` needs.
        variance: The share of the variance to keep, if `components` is not given.
        whiten: Give every component a variance of one.
        scaling: How columns are scaled first. `auto` standardises them unless their ranges are alike.
    """

    components: ek.Count | None = None
    variance: ek.Share = 0.95
    whiten: bool = False
    scaling: Scaling = "auto"

    def fit(self, job: ek.Job) -> Projection:
        scaler, roots = fit_scaler(job, self.scaling), np.sqrt(job.weights / job.weights.sum())[:, None]
        width = len(job.table.features)
        if not width:
            return Projection(scaler, np.zeros((0, 1)))

        def scatter(values: Floats, rows: slice) -> Floats:
            weighted: Floats = scaler.scaled(values) * roots[rows]
            return weighted.T @ weighted

        with one_thread:
            if len(job) < width:  # the covariance would be larger than the table
                _, spreads, axes = np.linalg.svd(
                    scaler.scaled(job.table.matrix()) * roots, full_matrices=False
                )
                variances, axes = spreads**2, axes.T
            else:
                variances, axes = np.linalg.eigh(
                    sum(over_chunks(scatter, job.table), np.zeros((width, width)))
                )
                variances, axes = variances[::-1], axes[:, ::-1]
        real = variances[variances > 1e-12 * variances[0]]  # the rest is rounding
        if not len(real):
            return Projection(scaler, np.zeros((width, 1)))
        enough = int(np.searchsorted(np.cumsum(real), self.variance * real.sum())) + 1
        count = min(self.components or enough, len(real))
        axes = axes[:, :count]
        largest = axes[np.abs(axes).argmax(axis=0), np.arange(count)]
        axes = axes * np.sign(largest)  # a sign is otherwise arbitrary
        return Projection(scaler, np.ascontiguousarray(axes / np.sqrt(real[:count]) if self.whiten else axes))


@attrs.frozen(eq=False)
class Waves(ek.Encoder):
    frequencies: Projection
    count: int

    def apply(self, table: ek.Table) -> ek.Table:
        def waves(values: Floats) -> Array:
            # Single precision is ample beside the sampling error, and its sines are many times faster.
            angles: Array = self.frequencies.project(values).astype(np.float32)
            pairs: Array = np.hstack([np.cos(angles), np.sin(angles)])[:, : self.count] * np.float32(
                (2 / self.count) ** 0.5
            )
            return pairs

        return table.with_values(map_rows(waves, table, self.count), _numbered("wave", self.count))

    def verify(self) -> None:
        if self.count < 1 or self.frequencies.axes.shape[1:] != ((self.count + 1) // 2,):
            raise ValueError("random features do not match their frequencies")


@attrs.frozen(kw_only=True)
class RandomFeatures(ek.Transform):
    """Random waves, on which a linear model acts as one with an RBF kernel (Rahimi and Recht 2007).

    Options:
        count: The number of new columns.
        bandwidth: The kernel's standard deviation, as a multiple of the median distance between two rows.
        scaling: How columns are scaled first. `auto` standardises them unless their ranges are alike.
    """

    count: Annotated[int, ek.Range(at_least=1, at_most=100_000)] = 500
    bandwidth: ek.Positive = 0.7
    scaling: Scaling = "auto"

    def fit(self, job: ek.Job) -> Waves:
        scaler, random = fit_scaler(job, self.scaling), np.random.default_rng(ek.derive_seed(job.seed, -6))
        pairs = random.choice(len(job), (2, _PAIRS), p=job.weights / job.weights.sum())
        first, second = (scaler.scaled(job.table.take(rows).matrix()) for rows in pairs)
        distances = np.sqrt(((first - second) ** 2).sum(axis=1))
        typical = np.median(distances[distances > 0]) if distances.any() else 1.0
        axes = random.normal(size=(len(scaler.centre), (self.count + 1) // 2)) / (self.bandwidth * typical)
        return Waves(Projection(scaler, axes), self.count)


def _numbered(noun: str, count: int) -> list[ek.Feature]:
    return [ek.Feature(f"{noun} {k + 1}") for k in range(count)]
