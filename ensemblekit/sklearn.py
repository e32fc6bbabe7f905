"""Any spec as a scikit-learn estimator."""

import numbers
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self, TypeVar

import attrs
import numpy as np

from ensemblekit.base.arrays import Array, Floats
from ensemblekit.base.errors import DataError, EnsembleKitError, SpecError, import_extra, warn
from ensemblekit.base.threads import thread_budget
from ensemblekit.data import Dataset
from ensemblekit.data.roles import check_aligned
from ensemblekit.explain.importance import gain_shares
from ensemblekit.model.trained import TrainedModel
from ensemblekit.parts.options.building import options_of
from ensemblekit.spec import Spec, as_spec
from ensemblekit.table.targets import Classes, Kind
from ensemblekit.workflows.fitting import fit_dataset, read_for_spec, with_validation

import_extra("sklearn", "sklearn")

from joblib import effective_n_jobs  # type: ignore[import-untyped]  # noqa: E402
from sklearn.utils import check_array, check_random_state, column_or_1d  # noqa: E402
from sklearn.utils.metaestimators import available_if  # noqa: E402
from sklearn.utils.multiclass import check_classification_targets  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402

if TYPE_CHECKING:  # scikit-learn has no annotations

    class BaseEstimator:
        def __getattr__(self, name: str) -> Any: ...
        def __sklearn_tags__(self) -> Any: ...
        def set_params(self, **params: Any) -> Self: ...

    class ClassifierMixin: ...

    class RegressorMixin: ...
else:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

__all__ = ["EnsembleClassifier", "EnsembleRegressor"]

T = TypeVar("T")


class InputError(EnsembleKitError, ValueError):
    """A user's mistake, in the type that scikit-learn expects."""


@contextmanager
def _as_value_errors(also: type[Exception] = DataError) -> Iterator[None]:
    """Raise our errors about input, and `also`, as both ours and a ValueError."""
    try:
        yield
    except (DataError, SpecError, also) as error:
        raise InputError(str(error)) from error


class _Estimator(BaseEstimator):
    _kind: Kind
    model_: TrainedModel

    def __init__(
        self, spec: Any = "gradient_boosting", *, random_state: Any = None, n_jobs: int | None = None
    ) -> None:
        self.spec = spec
        self.random_state = random_state
        self.n_jobs = n_jobs

    def set_params(self, **params: Any) -> Self:
        """Set parameters, and options of the spec by their paths, such as `spec__updater__learning_rate`."""
        nested = {name: params.pop(name) for name in list(params) if name.startswith("spec__")}
        super().set_params(**params)
        if nested:
            with _as_value_errors():
                self.spec = as_spec(self.spec).override(
                    {_path(name): nested[name] for name in sorted(nested)}
                )
        return self

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **options: Any) -> Self:
        """Fit the spec. `options` are further keywords of `ek.fit`, such as `validation` and `group`."""
        vars(self).pop("model_", None)  # if this fit fails, the old model must not answer for new columns
        if y is None:
            raise InputError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        with _as_value_errors(ValueError):
            check_aligned(X, {"target": y})
            X, y = self._checked(X, reset=True), column_or_1d(check_array(y, **_ANY_VECTOR), warn=True)
        validation = options.pop("validation", None)
        training = {name: options.pop(name) for name in ("callbacks", "resume") if name in options}
        options = {"weight": sample_weight, "seed": self._seed(), **options, "task": self._kind}
        options["resume"] = training.get("resume")
        with self._running():
            spec, dataset = self._read(X, y, options)
            dataset, held_out = with_validation(dataset, validation)
            warn(*dataset.cautions)
            self.model_ = fit_dataset(spec, dataset, validation=held_out, **training)
        return self

    @property
    def feature_importances_(self) -> Floats:
        """Each column's share of the splits' gain. Only a model made wholly of trees has it."""
        check_is_fitted(self)
        if (shares := gain_shares(self.model_)) is None:
            raise AttributeError("Only a model made wholly of trees has `feature_importances_`.")
        return np.array([shares.get(rule.name, 0.0) for rule in self.model_.schema.columns])

    def __sklearn_is_fitted__(self) -> bool:
        return "model_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        return tags

    def _read(self, X: Any, y: Array, options: dict[str, Any]) -> tuple[Spec, Dataset]:
        return read_for_spec(self.spec, X, y, **options)

    def _ask(self, X: Any, method: Callable[[TrainedModel, Any], T]) -> T:
        """Call the model. For one row, scikit-learn's checks would cost ten times what the answer does."""
        X = X if self._is_as_fitted(X) else self._checked(X, reset=False)
        try:
            if self.n_jobs is None:
                return method(self.model_, X)
            with self._running():
                return method(self.model_, X)
        except (DataError, SpecError) as error:
            raise InputError(str(error)) from error

    def _is_as_fitted(self, X: Any) -> bool:
        """Say whether these rows plainly pass `_checked`, having the training columns in the same form."""
        own = vars(self)
        if "model_" not in own:
            return False
        if (names := own.get("feature_names_in_")) is not None:
            columns: Any = getattr(X, "columns", None)
            listed = columns.tolist() if hasattr(columns, "tolist") else columns
            return type(listed) is list and listed == names.tolist()
        return (
            type(X) is np.ndarray
            and X.dtype.kind == "f"
            and X.shape[1:] == (self.n_features_in_,)
            and len(X) > 0
        )

    def _checked(self, X: Any, reset: bool) -> Any:
        """Check the shape and the columns' names. A frame stays a frame, so that it keeps its types."""
        if not reset:
            check_is_fitted(self)
        with _as_value_errors(ValueError):
            if not hasattr(X, "columns"):
                X = check_array(
                    X, accept_sparse=["csr", "csc"], dtype=None, ensure_all_finite=False, estimator=self
                )
            return validate_data(self, X, reset=reset, skip_check_array=True)

    def _seed(self) -> int | None:
        if self.random_state is None or isinstance(self.random_state, numbers.Integral):
            return None if self.random_state is None else int(self.random_state)
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    @contextmanager
    def _running(self) -> Iterator[None]:
        threads = None if self.n_jobs in (None, -1) else effective_n_jobs(self.n_jobs)
        with _as_value_errors(), thread_budget(threads):
            yield


_ANY_VECTOR = {"ensure_2d": False, "dtype": None, "input_name": "y"}


def _path(parameter: str) -> str:
    keys = parameter.split("__")[1:]
    return ".".join(keys if keys[0] in options_of(Spec) else ["model", *keys])


def _has_probabilities(estimator: "EnsembleClassifier") -> bool:
    if estimator.__sklearn_is_fitted__():
        return estimator.model_.has_probabilities
    try:
        return as_spec(estimator.spec).model.abilities("classification").probabilities
    except EnsembleKitError:
        return True  # so that the fault in the spec is reported by `fit`, and not as a missing method


class EnsembleClassifier(ClassifierMixin, _Estimator):
    """A classifier. After `fit`, `model_` is what `ek.fit` would have returned.

    Args:
        spec: A bundled spec's name, a path, a dict, a `Spec` or a learner.
        random_state: Overrides the spec's seed.
        n_jobs: The most threads to use. By default, all the cores.
    """

    _kind: Kind = "classification"
    classes_: Array

    def predict(self, X: Any, *, offset: Any = None) -> Array:
        """Return each row's label. `offset` is for a model that `fit` gave one as an array."""
        outputs = self._ask(X, lambda model, X: model.outputs(model.lookout.read(X, None, offset)))
        return self.classes_[self.model_.label_codes(outputs)]

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any, *, offset: Any = None) -> Floats:
        """Return (rows, classes) probabilities, in the order of `classes_`."""
        return self._ask(X, lambda model, X: model.predict_proba(X, offset=offset))

    def decision_function(self, X: Any, *, offset: Any = None) -> Floats:
        """Return the scores before the link. For two classes there is one, positive for the second."""
        return self._ask(X, lambda model, X: model.decision_function(X, offset=offset))

    def _read(self, X: Any, y: Array, options: dict[str, Any]) -> tuple[Spec, Dataset]:
        with _as_value_errors(ValueError):
            check_classification_targets(y)
        if y.dtype.kind in "biuf":
            spec, dataset = super()._read(X, y, options)
            self.classes_ = np.asarray(dataset.schema.classes, y.dtype)
            return spec, dataset
        # Here all text is a label exactly as written, though in a table "NA" would be a missing value.
        distinct, codes = np.unique(y, return_inverse=True)
        spec, dataset = super()._read(X, codes if len(distinct) > 1 else y, options)
        assert isinstance(dataset.target, Classes)
        self.classes_ = distinct[dataset.schema.classes]
        labels = tuple(map(str, self.classes_))
        schema = attrs.evolve(dataset.schema, labels=labels, label_type="object")
        return spec, attrs.evolve(dataset, schema=schema, target=Classes(dataset.target.values, labels))


class EnsembleRegressor(RegressorMixin, _Estimator):
    """A regressor, with the arguments and the `model_` that `EnsembleClassifier` has."""

    _kind: Kind = "regression"

    def predict(self, X: Any, *, exposure: Any = None, offset: Any = None) -> Floats:
        """Return each row's number. `exposure` and `offset` are needed if `fit` had one as an array."""
        return self._ask(X, lambda model, X: model.predict(X, exposure=exposure, offset=offset))
