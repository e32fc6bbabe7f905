"""A saved model as a member, used as it is."""

import contextlib
import math
import os
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import attrs
import numpy as np

import ensemblekit as ek
from ensemblekit import Floats, Ints
from ensemblekit_plugins.numeric.classes import widened


@attrs.frozen(eq=False)
class Reused(ek.Model):
    """A model of another table, whose columns, categories and classes are found in this one by name."""

    model: ek.Model
    features: tuple[ek.Feature, ...]  # the model's own
    table_features: tuple[ek.Feature, ...]
    columns: Ints  # where the table has each of the model's
    # For a column that is coded differently, (2, values): this table's values, sorted, and the model's.
    recodings: tuple[Floats | None, ...]
    places: Ints  # where each of the model's outputs goes
    outputs: int
    least: float = -math.inf  # of a number

    def predict(self, table: ek.Table) -> Floats:
        outputs = np.zeros((len(table), self.outputs))
        outputs[:, self.places] = self.model.predict(self._translated(table))
        return outputs.clip(self.least)

    def scores(self, table: ek.Table) -> Floats:
        own = self.model.scores(self._translated(table))
        return own if self._same_outputs else widened(own, self.places, self.outputs)

    def decide(self, outputs: Floats) -> Ints:
        return self.places[self.model.decide(outputs[:, self.places])]

    def decision_weights(self) -> Floats | None:
        if (own := self.model.decision_weights()) is None:
            return None
        weights = np.full(self.outputs, own.min())
        weights[self.places] = own
        return weights

    def trees(self) -> ek.Trees | None:
        same = self._same_outputs and all(each is None for each in self.recodings)
        trees = self.model.trees() if same else None
        if trees and min(trees.values.min(), trees.base.min(), 0) < self.least:
            return None  # their sum may need clipping
        return trees and trees.renumbered(self.columns, self.table_features)

    def extra_outputs(self, table: ek.Table) -> dict[str, ek.Array]:
        return self.model.extra_outputs(self._translated(table))

    def diagnostics(self) -> ek.Tables:
        return self.model.diagnostics()

    def verify(self) -> None:
        if not len(self.features) == len(self.columns) == len(self.recodings):
            raise ValueError("a saved member does not say where each of its columns is")
        if not np.isin(self.columns, np.arange(len(self.table_features))).all():
            raise ValueError("a saved member's column does not exist")

    @property
    def _same_outputs(self) -> bool:
        return np.array_equal(self.places, np.arange(self.outputs))

    def _translated(self, table: ek.Table) -> ek.Table:
        values = table.select(self.columns).matrix()  # a copy
        for j, recoding in enumerate(self.recodings):
            if recoding is not None:
                ours, theirs = np.append(recoding, [[np.inf], [np.nan]], axis=1)
                at = np.searchsorted(ours, values[:, j]).clip(max=len(ours) - 1)
                values[:, j] = np.where(ours[at] == values[:, j], theirs[at], np.nan)
        return table.with_values(values, self.features)


@attrs.frozen(kw_only=True)
class Saved(ek.Learner):
    """A model that was trained earlier. It is not fitted again, and is copied into the new model's file.

    Options:
        path: Its file. In a spec file, a relative path starts from that file's folder.
        probabilities: Say false for a classifier that has only labels and scores.
        unseen: Say true if it was trained on none of this table's rows. Only then may any be held out.
    """

    path: Path
    probabilities: bool = True
    unseen: bool = False

    def validate(self) -> None:
        if self.columns is not None or self.transform:
            raise ek.SpecError("A saved model has its own columns, so it takes no `columns` or `transform`.")

    def abilities(self, kind: ek.Kind) -> ek.Abilities:
        # The file is not opened here, since a model that holds this spec must load without it.
        return ek.Abilities(
            gaps=True,
            categories=True,
            gradients=True,
            probabilities=self.probabilities or kind == "regression",
        )

    def needs(self) -> Sequence[ek.Feature]:
        return self._model.schema.features

    def describe(self, asked: ek.Outputs) -> ek.Outputs:
        if (own := self._model.description).kind != asked.kind:
            return super().describe(asked)  # and `fit` refuses it
        if own.offset != asked.offset:
            raise ek.SpecError(f"{self.path} and this fit must both have an `offset`, or neither.")
        task = {"positive": asked.positive, "positive_is_named": asked.positive_is_named, "rates": False}
        names = asked.names if asked.of_classes else own.names
        # It is not fitted again, so it cannot follow targets that have had an offset taken from them.
        return attrs.evolve(own, **task, names=names, shiftable=False)  # type: ignore[arg-type]

    @property
    def _model(self) -> ek.TrainedModel:
        return _load(
            self.path,
            os.path.exists(self.path) and (os.stat(self.path).st_mtime_ns, os.stat(self.path).st_ino),
        )

    def fit(self, job: ek.Job) -> Reused:
        store, target = job.table.store, job.target
        saved = store.derive((Saved, self.path), lambda: self._model)
        if isinstance(target, ek.Gradients):
            raise ek.SpecError("A saved model is not fitted again, so it cannot follow a loss's gradients.")
        if saved.schema.kind != target.kind:
            raise ek.SpecError(f"{self.path} is a model for {saved.schema.kind}, not for {target.kind}.")
        if target.kind == "classification" and self.probabilities and not saved.has_probabilities:
            raise ek.SpecError(f"{self.path} has no probabilities. Say so, with `probabilities: false`.")
        if saved.description.rates != (job.table.exposure is not None):
            raise ek.SpecError(f"{self.path} and this fit must both have an `exposure`, or neither.")
        if job.folds or len(job) < len(store.values) or store.origin is not None:
            self._require_unseen(store.fingerprint == saved.schema.fingerprint)
        features, theirs = job.table.features, saved.schema.features
        position = {feature.name: j for j, feature in enumerate(features)}
        if absent := [feature.name for feature in theirs if feature.name not in position]:
            hint = ek.suggest(absent[0], position)
            raise ek.DataError(f"{self.path} needs the column `{absent[0]}`, which is no feature here.{hint}")
        columns = np.array([position[feature.name] for feature in theirs], np.intp)
        recodings = tuple(_recoding(features[j], own) for j, own in zip(columns, theirs, strict=True))
        places, least = self._places(saved.description, target), saved.description.least
        return Reused(
            saved.fitted,
            theirs,
            features,
            columns,
            recodings,
            places,
            max(target.outputs, len(places)),
            least,
        )

    def _require_unseen(self, same_table: bool) -> None:
        """A model file keeps only a sketch of its rows, so only the user can know that none is shared."""
        if same_table:
            raise ek.DataError(
                f"{self.path} was trained on these very rows, so none of them can be held out from it. "
                "Combine it on other rows, or use a combiner that fits nothing, such as `mean`."
            )
        if not self.unseen:
            raise ek.DataError(
                f"Rows are being held out from {self.path}, which flatters it if it was trained on them. "
                "If it has seen none of this table's rows, give the `saved` learner `unseen: true`."
            )

    def _places(self, own: ek.Outputs, target: ek.Target) -> Ints:
        if not isinstance(target, ek.Classes):
            return np.arange(len(own.names))
        try:
            return np.array([target.code_of(label) for label in own.names], np.intp)
        except ek.SpecError as error:
            raise ek.DataError(f"{self.path} predicts a class that this table lacks. {error}") from None


@lru_cache(maxsize=4)
def _load(path: Path, version: object) -> ek.TrainedModel:
    """A fit asks about a saved member many times, and the file may be large."""
    return ek.load(path)


def _recoding(ours: ek.Feature, theirs: ek.Feature) -> Floats | None:
    """Pair a column's values in two tables. Either may have read it as numbers or as categories."""
    if ours.categories == theirs.categories:
        return None
    if ours.categories is None or theirs.categories is None:
        pairs = []
        for code, name in enumerate(ours.categories or theirs.categories or ()):
            with contextlib.suppress(ValueError):  # any other category is a missing value
                pairs.append((float(name), code) if ours.categories is None else (code, float(name)))
        if not pairs:
            raise ek.DataError(f"The column `{ours.name}` is numbers in one table and text in the other.")
    else:
        known = {name: code for code, name in enumerate(theirs.categories)}
        pairs = [(code, known[name]) for code, name in enumerate(ours.categories) if name in known]
    return np.array(sorted(pairs), float).reshape(-1, 2).T.copy()
