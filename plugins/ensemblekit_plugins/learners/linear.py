"""A generalised linear model with a ridge penalty, under any loss."""

from typing import Self, cast

import attrs
import numpy as np

import ensemblekit as ek
from ensemblekit import Floats
from ensemblekit_plugins.losses.classification import Log
from ensemblekit_plugins.losses.regression import Squared
from ensemblekit_plugins.numeric.blas import row_products
from ensemblekit_plugins.numeric.chunks import map_rows, over_chunks
from ensemblekit_plugins.numeric.glm import Block, fit_glm
from ensemblekit_plugins.transforms.scale import Scaler, Scaling, fit_scaler


@attrs.frozen(eq=False)
class LinearModel(ek.Model):
    scaler: Scaler
    slopes: Floats  # (columns, width), for scaled columns
    levels: Floats  # (width): the scores at the columns' means
    loss: ek.Loss
    kind: ek.Kind
    columns: tuple[str, ...]
    labels: tuple[str, ...]  # of the scores
    offset: bool = False  # each row's is added to its score

    @property
    def coefficients(self) -> Floats:
        """(columns, width), in the columns' own units."""
        return self.slopes * self.scaler.factor[:, None]

    @property
    def intercepts(self) -> Floats:
        intercepts: Floats = self.levels - (self.scaler.centre[:, None] * self.coefficients).sum(axis=0)
        return intercepts

    def terms_under(self, scaler: Scaler) -> Floats:
        """Return the slopes, and then the levels, that give the same scores from another scaler's columns."""
        slopes = self.coefficients / np.where(scaler.factor > 0, scaler.factor, np.inf)[:, None]
        return np.vstack(
            [slopes, self.levels + row_products(self.scaler.scaled(scaler.centre[None]), self.slopes)]
        )

    def scores(self, table: ek.Table) -> Floats:
        def score(values: Floats) -> Floats:
            return row_products(self.scaler.scaled(values), self.slopes) + self.levels

        scores = map_rows(score, table, len(self.levels))
        return scores + table.field("offset")[:, None] if self.offset else scores

    def predict(self, table: ek.Table) -> Floats:
        return self.loss.outputs(self.scores(table), self.kind)

    def diagnostics(self) -> ek.Tables:
        terms = np.vstack([self.intercepts, self.coefficients]).T
        titles = [f"coefficient for {label}" for label in self.labels] or ["coefficient"]
        return {
            "Coefficients": {
                "column": ("(intercept)", *self.columns),
                **dict(zip(titles, terms, strict=True)),
            }
        }

    def verify(self) -> None:
        if self.slopes.shape != (len(self.scaler.centre), len(self.levels)):
            raise ValueError("a linear model does not have one coefficient for each column and score")

    def __str__(self) -> str:
        lines = []
        for k, name in enumerate(self.labels or ["score"]):
            terms = zip(self.coefficients[:, k], self.columns, strict=True)
            lines.append(f"{name}: {self.intercepts[k]:.6g}" + "".join(f" {c:+.6g} [{x}]" for c, x in terms))
        return "\n".join(lines)


@attrs.frozen(kw_only=True)
class Linear(ek.Learner):
    """A linear score that minimises the total loss plus `l2 / 2` times the sum of squared coefficients.

    Options:
        loss: By default `log` for classes, which is logistic regression, and `squared`, which is ridge.
        l2: The penalty on the scaled columns' coefficients. The intercept has none.
        scaling: How columns are scaled first. `auto` standardises them unless their ranges are alike.
    """

    loss: ek.Loss | None = None
    l2: ek.NonNegative = 1.0
    scaling: Scaling = "standard"

    def abilities(self, kind: ek.Kind) -> ek.Abilities:
        if self.loss is None:
            return ek.Abilities()
        return ek.Abilities(
            kinds=self.loss.kinds, probabilities=kind != "classification" or self.loss.has_link
        )

    def with_loss(self, loss: ek.BaseLoss) -> Self:
        takes_it = self.loss is None and isinstance(loss, ek.Loss) and not loss.parameters
        return attrs.evolve(self, loss=cast(ek.Loss, loss)) if takes_it else self

    def validate(self) -> None:
        if self.loss is not None and self.loss.parameters:
            raise ek.SpecError(
                "`linear` takes a loss of one score. For more, boost it under that loss.", "loss"
            )

    def describe(self, asked: ek.Outputs) -> ek.Outputs:
        return self._loss(asked.of_classes).describe(asked)

    def _loss(self, of_classes: bool) -> ek.Loss:
        return self.loss or (Log() if of_classes else Squared())

    def search_space(self) -> ek.SearchSpace:
        return {"l2": ek.Span(1e-3, 1e3, log=True)}

    def fit(self, job: ek.Job) -> LinearModel:
        target = job.target
        if isinstance(target, ek.Numbers) and target.capped is not None:
            values = self._within_reach(job, target.values, target.values != target.capped)
            target = attrs.evolve(target, values=values, capped=None)
            job = attrs.evolve(job, target=target)
        loss, offset = self._loss(isinstance(target, ek.Classes)), job.offset
        if self.loss is not None:
            ek.check_target(loss, job)
        loss, weights = loss.prepare(job)
        scaler, width = fit_scaler(job, self.scaling), target.outputs if target.outputs > 2 else 1

        def block(values: Floats, rows: slice) -> Block:
            x = np.ones((len(values), values.shape[1] + 1), order="F")
            scaler.scaled(values, out=x[:, :-1])
            return Block(
                x,
                target.values[rows],
                np.ascontiguousarray(weights[rows]),
                None if offset is None else offset[rows],
            )

        blocks = list(over_chunks(block, job.table, 4 * width))
        start = loss.bind(attrs.evolve(job, weights=weights)).start()
        in_units = loss.in_units(target.values)
        columns, earlier = tuple(feature.name for feature in job.table.features), job.resume
        guess = None
        if isinstance(earlier, LinearModel) and earlier.columns == columns:
            guess = earlier.terms_under(scaler)
        fitted = fit_glm(loss, blocks, start, self.l2, in_units, guess, job.is_late)
        labels = target.labels[-width:] if isinstance(target, ek.Classes) else ()
        return LinearModel(
            scaler,
            np.ascontiguousarray(fitted[:-1]),
            fitted[-1],
            loss,
            target.kind,
            columns,
            labels,
            offset is not None,
        )

    def _within_reach(self, job: ek.Job, values: Floats, wild: ek.Mask) -> Floats:
        """Cap the errors of wild targets, not their values: one may be on the line, at a wild cell."""
        if wild.all() or not wild.any():
            return values
        expected = self.fit(job.take(np.flatnonzero(~wild)).tamed()).predict(job.table)[:, 0]
        reach = np.abs(values - expected)[~wild].max()
        return np.where(wild, values.clip(expected - reach, expected + reach), values)
