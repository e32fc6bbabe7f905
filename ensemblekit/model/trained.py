"""The model that users hold: it takes their own tables, and answers in their own labels."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

import attrs
import numpy as np

from ensemblekit.base.arrays import Array, Floats, Ints
from ensemblekit.base.caching import cached_property
from ensemblekit.base.errors import EnsembleKitError, ModelFileError
from ensemblekit.base.files import check_destination
from ensemblekit.base.stored import Stored, transient
from ensemblekit.data import Schema
from ensemblekit.data.sources import is_dask
from ensemblekit.engine.backend import backend
from ensemblekit.engine.ensemble_model import EnsembleModel
from ensemblekit.engine.wrappers import innermost, innermost_table, passed_out, with_innermost
from ensemblekit.model.lookout import Lookout
from ensemblekit.parts.error_attribution import culprit_of, failure_of
from ensemblekit.parts.model import Model
from ensemblekit.parts.outputs import Outputs
from ensemblekit.spec import Spec
from ensemblekit.table.columns import Table

T = TypeVar("T")


# With slots, a `cached_property` would slow every attribute. What is cached is still not pickled.
@attrs.frozen(eq=False, repr=False, slots=False, getstate_setstate=True)
class TrainedModel(Stored):
    """What `ek.fit` and `ek.load` return.

    `data` is an array, a data frame, records or a path. `exposure` and `offset` take an array, a number or a
    column's name. They are needed only by a model that was given one as an array.
    """

    spec: Spec
    schema: Schema
    fitted: Model  # works on tables from `schema.encode`
    description: Outputs  # what it predicts
    baseline: Floats  # the outputs of a model that knows only the training targets
    notes: tuple[str, ...] = ()  # what the fit took the task and the columns to be, and its cautions
    file: str | None = transient()  # where it was loaded from
    inputs: tuple[str, ...] | None = transient()  # the files that it was fitted from
    places: Ints | None = transient()  # of the input's rows among those fitted, or -1; None if all in place

    def predict(self, data: Any, *, exposure: Any = None, offset: Any = None) -> Array:
        """Return a label or a number for each row. With an exposure, that is the count, not the rate."""
        if type(data) is not np.ndarray and is_dask(data):
            return self._lazily("predict", data, exposure=exposure, offset=offset)
        table = self.lookout.read(data, exposure, offset)
        return self._answers(self.outputs(table), table)

    def predict_proba(self, data: Any, *, offset: Any = None) -> Floats:
        """Return (rows, classes) probabilities, in the order of `classes`."""
        if not self.has_probabilities:
            raise self._no_probabilities()
        if type(data) is not np.ndarray and is_dask(data):
            return self._lazily("predict_proba", data, offset=offset)
        return self.outputs(self.lookout.read(data, None, offset))

    def predict_columns(self, data: Any, *, exposure: Any = None, offset: Any = None) -> dict[str, Array]:
        """Return, by name, all that `ensemblekit predict` writes: `prediction`, probabilities, intervals."""
        table = self.lookout.read(data, exposure, offset)
        return self.columns_of(self.outputs(table), table)

    def decision_function(self, data: Any, *, exposure: Any = None, offset: Any = None) -> Floats:
        """Return the scores before the link. For two classes there is one, positive for the second."""
        if type(data) is not np.ndarray and is_dask(data):
            return self._lazily("decision_function", data, exposure=exposure, offset=offset)
        scores = self.scores(self.lookout.read(data, exposure, offset))
        if self.description.of_classes and scores.shape[1] == 2:
            return scores[:, 1] - scores[:, 0]
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def staged_predict(self, data: Any, *, exposure: Any = None, offset: Any = None) -> Iterator[Array]:
        """Yield the predictions after each round."""
        table = self.lookout.read(data, exposure, offset)
        return (self._answers(outputs, table) for outputs in self.staged_outputs(table))

    def staged_predict_proba(self, data: Any, *, offset: Any = None) -> Iterator[Floats]:
        """Yield the probabilities after each round."""
        if not self.has_probabilities:
            raise self._no_probabilities()
        return self.staged_outputs(self.lookout.read(data, None, offset))

    def first(self, rounds: int) -> TrainedModel:
        """Return the model as it stood after this many rounds."""
        if not isinstance(rounds, int | np.integer) or not 1 <= rounds <= self.rounds:
            raise EnsembleKitError(f"`rounds` must be from 1 to {self.rounds}, not {rounds!r}.")
        if (ensemble := self.ensemble) is None:
            return self
        return attrs.evolve(self, fitted=with_innermost(self.fitted, self._run(ensemble.first, int(rounds))))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, atomically, for `ek.load`."""
        from ensemblekit.model.file import save

        check_destination(path, self.inputs or ())
        save(self, path)

    def outputs(self, table: Table) -> Floats:
        """Return (rows, outputs) for a table that `schema` encoded: probabilities, numbers or rates."""
        try:  # as `_run` does, but this is most of the way of a single row
            return self._checked(self.fitted.predict(table), table)
        except EnsembleKitError:
            raise
        except Exception as error:
            raise self._failure(error) from error

    def scores(self, table: Table) -> Floats:
        """Return (rows, width) for a table that `schema` encoded: the outputs before any link."""
        return self._run(self._scores, table)

    def staged_outputs(self, table: Table) -> Iterator[Floats]:
        """Yield what `outputs` would return after each round."""

        def stages() -> Iterator[Floats]:
            model, inner = innermost(self.fitted), innermost_table(self.fitted, table)
            for outputs in (
                model.staged(inner) if isinstance(model, EnsembleModel) else [model.predict(inner)]
            ):
                yield self._checked(passed_out(self.fitted, outputs, table), table)

        remaining = stages()
        while (outputs := self._run(next, remaining, None)) is not None:
            yield outputs

    def label_codes(self, outputs: Floats) -> Ints | None:
        """Return, for each row of `outputs`, the position in `classes` of its label; None for regression."""
        return (
            None
            if self.schema.classes is None
            else self._run(self._decide, outputs, np.arange(len(self.baseline)))
        )

    def extra_outputs(self, table: Table) -> dict[str, Array]:
        """Return any further columns for a table that `schema` encoded, such as the ends of an interval."""
        return self._run(self.fitted.extra_outputs, table)

    def columns_of(self, outputs: Floats, table: Table) -> dict[str, Array]:
        """Return what `predict_columns` does, given a table that `schema` encoded and its `outputs`."""
        labels = None if self.schema.classes is None else self._answers(outputs, table)
        return self.description.columns(outputs, table, labels) | self.extra_outputs(table)

    def verify(self) -> None:
        outputs, schema = len(self.description.names), self.schema
        is_one_task = self.description.kind == schema.kind in self.spec.kinds
        if (
            self.baseline.shape != (outputs,)
            or not is_one_task
            or schema.labels not in ((), self.description.names)
        ):
            raise ValueError("its spec, classes and baseline do not agree")
        if (ensemble := self.ensemble) is not None:
            shapes = {column.shape for column in ensemble.history.values()}
            if ensemble.record.outputs != outputs or shapes != {(np.size(ensemble.history["round"]),)}:
                raise ValueError("its record of the rounds is inconsistent")

    @property
    def classes(self) -> Array | None:
        """The labels, as the user wrote them; None for regression."""
        return None if self.schema.classes is None else self.schema.classes.copy()

    @cached_property
    def has_probabilities(self) -> bool:
        """Whether `predict_proba` works."""
        return self.description.of_classes and self.description.probabilities

    @property
    def ensemble(self) -> EnsembleModel | None:
        """The fitted ensemble, inside any column selection or transform; None for a lone learner."""
        return model if isinstance(model := innermost(self.fitted), EnsembleModel) else None

    @property
    def members(self) -> list[MemberView]:
        """The fitted members."""
        ensemble = self.ensemble
        models = [member.model for member in ensemble.record.members] if ensemble else [self.fitted]
        return [MemberView(model, self) for model in models]

    @property
    def member_weights(self) -> Floats:
        """How much each member counts."""
        ensemble = self.ensemble
        if ensemble is None:
            return np.ones(1)
        return ensemble.recipe.combiner.member_weights(ensemble.combined, ensemble.record)

    @property
    def rounds(self) -> int:
        """The number of rounds kept."""
        return len(self.ensemble.record.rounds) if self.ensemble else 1

    @property
    def stop_reason(self) -> str:
        """Why there are no more rounds."""
        return self.ensemble.stop_reason if self.ensemble else "a lone learner is fitted once"

    @property
    def history(self) -> Array:
        """A structured array with a row for each round. A data frame's constructor takes it as it is."""
        columns = self.ensemble.history if self.ensemble else {"round": np.ones(1)}
        kinds = [(name, np.int64 if name == "round" else np.float64) for name in columns]
        history = np.empty(len(columns["round"]), kinds)
        for name, column in columns.items():
            history[name] = column
        return history

    @property
    def out_of_bag(self) -> Floats:
        """Each training row's outputs from the members that left it out, or NaN. They are not saved."""
        if self.ensemble is None or (held_out := self.ensemble.out_of_bag) is None:
            raise EnsembleKitError(
                "This model has no out-of-bag outputs. Give the `bootstrap` updater `out_of_bag: true`."
                if self.file is None
                else "A model file holds no out-of-bag outputs. Read them from the model that was fitted."
            )
        held_out = self.description.in_range(held_out)
        if self.places is None:
            return held_out
        return np.where(self.places[:, None] < 0, np.nan, held_out[self.places])

    def __repr__(self) -> str:
        return f"<{self.schema.kind} model on {len(self.schema.features)} features: {self.fitted!r}>"

    @cached_property
    def lookout(self) -> Lookout:
        """Reads the rows that the model is asked about, and warns if they are unlike the training rows."""
        return Lookout(self.schema)

    def _lazily(self, method: str, data: Any, **given: Any) -> Array:
        given = {role: values for role, values in given.items() if values is not None}
        return cast(Array, backend().lazily(self, method, data, given))

    def _answers(self, outputs: Floats, table: Table) -> Array:
        if (classes := self.schema.classes) is not None:
            return self._run(self._decide, outputs, classes)
        return self.description.in_target_units(outputs, table)[:, 0]

    def _run(self, method: Callable[..., T], *arguments: Any) -> T:
        """Call into the fitted model, which a faulty plugin or an altered file can make fail in any way."""
        try:
            return method(*arguments)
        except EnsembleKitError:
            raise
        except Exception as error:
            raise self._failure(error) from error

    def _failure(self, error: Exception) -> EnsembleKitError:
        if self.file is None:
            return failure_of(culprit_of(error) or type(self.fitted), error, " to predict")
        failure = f"failed to predict ({type(error).__name__}: {error})"
        return ModelFileError(f"The model in {self.file} {failure}. It may be damaged.")

    def _checked(self, outputs: Floats, table: Table) -> Floats:
        if outputs.shape != (wanted := (len(table), len(self.baseline))):
            raise ValueError(f"its outputs have the shape {outputs.shape}, not {wanted}")
        return self.description.in_range(outputs)

    def _scores(self, table: Table) -> Floats:
        scores = self.fitted.scores(table)
        if scores.ndim != 2 or len(scores) != len(table):
            raise ValueError(f"its scores have the shape {scores.shape}")
        return scores

    def _decide(self, outputs: Floats, classes: Array) -> Array:
        return classes[self.fitted.decide(outputs)].reshape(len(outputs))  # refuses an unknown class

    def _no_probabilities(self) -> EnsembleKitError:
        if not self.description.of_classes:
            return EnsembleKitError(
                f"This is a {self.schema.kind} model, so it has no probabilities. Use `predict`."
            )
        return EnsembleKitError(
            "This model has no probabilities: a loss in it has no `link`, or a learner gives only votes. "
            "Use `predict` for labels and `decision_function` for scores."
        )


@attrs.frozen(repr=False)
class MemberView:
    """A member, which predicts on the user's own tables. In all else it stands for `model`."""

    model: Model
    _owner: TrainedModel

    def predict(self, data: Any) -> Floats:
        """Return (rows, outputs), unweighted: a probability for each class, a number, or a boosting step."""
        owner = self._owner
        table = data if isinstance(data, Table) else owner.lookout.read(data)
        if owner.ensemble is not None:
            table = owner._run(innermost_table, owner.fitted, table)
        return owner._run(self.model.predict, table)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "model"), name)

    def __str__(self) -> str:
        return str(self.model)

    def __repr__(self) -> str:
        return repr(self.model)
