"""Any scikit-learn classifier or regressor as a learner. It is stored by skops, never by pickle."""

import inspect
from functools import cache
from typing import Any, Self

import attrs
import numpy as np

import ensemblekit as ek
from ensemblekit import Floats, Ints
from ensemblekit_plugins.numeric.blas import one_thread
from ensemblekit_plugins.numeric.classes import widened

_LARGEST = float(np.finfo(np.float32).max)  # many estimators refuse more, infinity included


@cache
def _estimators() -> dict[str, Any]:
    return dict(ek.import_extra("sklearn.utils", "sklearn").all_estimators(["classifier", "regressor"]))


@cache
def _openmp() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="openmp")


def _call(method: Any, table: ek.Table, *values: Any, **options: Any) -> Any:
    """Call an estimator on one thread, so that it neither oversubscribes nor varies with the machine."""
    with one_thread, _openmp().limit(limits=1):
        return method(table.matrix().clip(-_LARGEST, _LARGEST), *values, **options)


@attrs.frozen(eq=False, repr=False)
class SklearnModel(ek.Model):
    stored: bytes  # empty if the rows had one class, which estimators refuse
    seen: Ints  # the codes of the classes that the rows had; for numbers, none
    outputs: int
    estimator: Any = ek.transient()

    def predict(self, table: ek.Table) -> Floats:
        outputs = np.zeros((len(table), self.outputs))
        if not len(table) or not self.stored:
            outputs[:, self.seen] = 1
        elif not len(self.seen):
            outputs[:] = _call(self.estimator.predict, table).reshape(-1, 1)
        elif hasattr(self.estimator, "predict_proba"):
            outputs[:, self.seen] = _call(self.estimator.predict_proba, table)
        else:
            outputs[np.arange(len(table)), _call(self.estimator.predict, table)] = 1
        return outputs

    def scores(self, table: ek.Table) -> Floats:
        if not (len(table) and len(self.seen) and hasattr(self.estimator, "decision_function")):
            return self.predict(table)
        own = _call(self.estimator.decision_function, table).reshape(len(table), -1)
        by_pairs = own.shape[1] not in (1, len(self.seen))
        return self.predict(table) if by_pairs else widened(own, self.seen, self.outputs)

    def verify(self) -> None:
        if not np.isin(self.seen, np.arange(self.outputs)).all():
            raise ValueError("an estimator's class does not exist")
        if not self.stored:
            return
        skops = ek.import_extra("skops.io", "sklearn")
        doubtful = skops.get_untrusted_types(data=self.stored)
        if refused := sorted(set(doubtful) - ek.trusted_types()):
            raise ek.ModelFileError(
                f"a scikit-learn member holds types that skops does not vouch for: {', '.join(refused)}. "
                f"If you trust whoever made this file, load it with `trust={refused}`, or `--trust` for each."
            )
        object.__setattr__(self, "estimator", skops.loads(self.stored, trusted=doubtful))

    def __repr__(self) -> str:
        return repr(self.estimator) if self.stored else "<always the one class that it saw>"


@attrs.frozen(kw_only=True)
class Sklearn(ek.Learner):
    """A scikit-learn classifier or regressor. It needs the `sklearn` extra.

    Options:
        estimator: Its class's name, such as `SVC`.
        parameters: What its constructor is given. Unless `random_state` is among them, the seed sets that.
    """

    estimator: str
    parameters: dict[str, Any] = attrs.field(factory=dict, hash=False)

    @classmethod
    def of(cls, estimator: Any, **options: Any) -> Self:
        """Return a learner that builds such estimators. `options` are `columns` or `transform`."""
        name = type(estimator).__name__
        if _estimators().get(name) is not type(estimator):
            raise ek.SpecError(f"`{name}` is not one of scikit-learn's own classifiers or regressors.")
        defaults = inspect.signature(type(estimator)).parameters
        given = estimator.get_params(deep=False).items()
        changed = {key: value for key, value in given if repr(value) != repr(defaults[key].default)}
        return cls(
            estimator=name, parameters={key: _plain(value) for key, value in changed.items()}, **options
        )

    def validate(self) -> None:
        if self.estimator not in (known := _estimators()):
            hint = ek.suggest(self.estimator, known)
            raise ek.SpecError(
                f"scikit-learn has no classifier or regressor `{self.estimator}`.{hint}", "estimator"
            )
        accepted = inspect.signature(known[self.estimator]).parameters
        for name, value in self.parameters.items():
            if name not in accepted:
                hint = ek.suggest(name, accepted)
                raise ek.SpecError(f"`{self.estimator}` has no parameter `{name}`.{hint}", "parameters")
            if not _is_plain(value):
                message = (
                    f"A spec holds only numbers, text, lists and mappings, and `{name}` is none of them."
                )
                raise ek.SpecError(message, "parameters")
        if any(each.default is each.empty and name not in self.parameters for name, each in accepted.items()):
            message = (
                f"`{self.estimator}` is built from other estimators. Nest ensemblekit's own parts instead."
            )
            raise ek.SpecError(message, "estimator")

    def abilities(self, kind: ek.Kind) -> ek.Abilities:
        from sklearn.utils import get_tags
        from sklearn.utils.validation import has_fit_parameter

        tags = get_tags(estimator := self._build())
        return ek.Abilities(
            kinds=("classification" if tags.estimator_type == "classifier" else "regression",),
            weights=has_fit_parameter(estimator, "sample_weight"),
            gaps=tags.input_tags.allow_nan,
            probabilities=kind == "regression" or hasattr(estimator, "predict_proba"),
        )

    def fit(self, job: ek.Job) -> SklearnModel:
        target, estimator, skops = job.target, self._build(), ek.import_extra("skops.io", "sklearn")
        seen = np.unique(target.values) if isinstance(target, ek.Classes) else np.zeros(0, np.int32)
        if len(seen) == 1:
            return SklearnModel(b"", seen, target.outputs)
        if estimator.get_params().get("random_state", 0) is None:
            estimator.set_params(random_state=job.seed % 2**32)
        if isinstance(target, ek.Classes) and isinstance(
            by_label := self.parameters.get("class_weight"), dict
        ):
            by_code = {target.code_of(str(label)): weight for label, weight in by_label.items()}
            estimator.set_params(class_weight={code: by_code.get(code, 1.0) for code in seen.tolist()})
        weighted = job.weighted and self.abilities(target.kind).weights
        _call(
            estimator.fit,
            job.table,
            target.values,
            **({"sample_weight": job.weights.copy()} if weighted else {}),
        )
        return SklearnModel(skops.dumps(estimator), seen, target.outputs, estimator)

    def _build(self) -> Any:
        return _estimators()[self.estimator](**self.parameters)


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def _is_plain(value: Any) -> bool:
    if isinstance(value, dict | tuple):
        return all(map(_is_plain, value.items() if isinstance(value, dict) else value))
    return isinstance(value, bool | int | float | str | None)
