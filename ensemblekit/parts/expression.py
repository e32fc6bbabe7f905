"""How a model describes its own computation: NumPy's operations, recorded in place of being done.

A model's `formula` is written as its `predict` is, but on an `Expression`. Exporters and SHAP read it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, cast

import attrs
import numpy as np

from ensemblekit.base.arrays import Floats, Ints
from ensemblekit.table.columns import Feature

if TYPE_CHECKING:
    from ensemblekit.parts.model import Model
    from ensemblekit.trees import Trees

# NumPy's and SciPy's elementwise functions that every exporter can write.
ELEMENTWISE = frozenset(
    """add subtract multiply divide negative power square sqrt absolute exp expm1 log log1p logaddexp tanh
    expit maximum minimum greater greater_equal less less_equal equal""".split()  # noqa: SIM905
)


class NoFormula(Exception):
    """A computation cannot be described. `path` holds the models that led to it, the innermost first."""

    def __init__(self, part: object = None, reason: str = "") -> None:
        self.part, self.reason = part, reason
        self.path: list[Model] = []


@attrs.frozen(eq=False)
class Expression(np.lib.mixins.NDArrayOperatorsMixin):
    """Stands for an array with an entry, or a row, for each row of a table.

    It takes arithmetic, comparisons, elementwise functions such as `np.exp`, `np.where`, `np.column_stack`,
    `ek.softmax`, a choice of columns such as `[:, 0]`, and the methods below.
    """

    operation: str = "features"  # the last step, for an interpreter
    operands: tuple[Any, ...] = ()  # expressions and constants
    ndim: int = 2  # 1 for an entry in each row, 2 for a row

    def through(self, model: Model) -> Expression:
        """Return a model's outputs for these features."""
        return self._ask(model, model.formula)

    def scores_of(self, model: Model) -> Expression:
        """Return a model's scores for these features."""
        return self._ask(model, model.score_formula)

    def select(self, columns: Ints, features: tuple[Feature, ...]) -> Expression:
        """Return some of these features, which `features` describes."""
        return Expression("select", (self, columns, features))

    @staticmethod
    def offset() -> Expression:
        """Return each row's offset, as a column."""
        return Expression("offset")

    @staticmethod
    def weighted_sum(terms: Sequence[Expression], weights: Floats | Sequence[float] | float) -> Expression:
        """Return the sum of any number of terms, each times its weight."""
        return Expression("weighted_sum", (np.broadcast_to(weights, len(terms)), *terms), terms[0].ndim)

    def clip(self, min: float | None = None, max: float | None = None) -> Expression:
        """As in NumPy."""
        above: Any = self if min is None or min == -np.inf else np.maximum(self, min)
        return cast(Expression, above if max is None or max == np.inf else np.minimum(above, max))

    def sum(self, axis: int, keepdims: bool = False) -> Expression:
        """As in NumPy, along each row."""
        return self._reduced("sum", axis, keepdims)

    def max(self, axis: int, keepdims: bool = False) -> Expression:
        """As in NumPy, along each row."""
        return self._reduced("max", axis, keepdims)

    def argmax(self, axis: int, keepdims: bool = False) -> Expression:
        """As in NumPy, along each row."""
        return self._reduced("argmax", axis, keepdims)

    def __getitem__(self, key: tuple[slice, int | slice | None]) -> Expression:
        rows, columns = key
        if rows != slice(None) or (columns is None) != (self.ndim == 1) or getattr(columns, "step", None):
            raise NoFormula
        return Expression("columns", (self, columns), 2 if columns is None or type(columns) is slice else 1)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Expression:
        if ufunc.__name__ not in ELEMENTWISE or method != "__call__" or options:
            raise NoFormula
        return Expression("elementwise", (ufunc, *inputs), _most_axes(inputs))

    def __array_function__(self, function: Any, _: Any, arguments: Any, options: Any) -> Expression:
        if function is np.where:
            return Expression("elementwise", (np.where, *arguments), _most_axes(arguments))
        if function is np.column_stack:
            return Expression("side_by_side", tuple(e if e.ndim == 2 else e[:, None] for e in arguments[0]))
        if function in (np.clip, np.sum, np.max, np.argmax):
            return cast(Expression, getattr(self, function.__name__)(*arguments[1:], **options))
        raise NoFormula

    def __array__(self, *_: Any, **__: Any) -> Any:
        raise NoFormula

    def __bool__(self) -> bool:
        raise NoFormula

    def _reduced(self, name: str, axis: int, keepdims: bool) -> Expression:
        if self.ndim != 2 or axis not in (1, -1):
            raise NoFormula
        reduced = Expression("along_rows", (name, self))
        return reduced if keepdims else reduced[:, 0]

    def _ask(self, model: Model, formula: Callable[[Expression], Expression]) -> Expression:
        try:
            return formula(self)
        except NoFormula as error:
            error.path.append(model)
            raise


def _most_axes(operands: Sequence[Any]) -> int:
    return max(each.ndim for each in operands if isinstance(each, Expression))


def traced(part: object, function: Callable[[Any], Any], argument: Expression) -> Expression:
    """Return the expression of a part's function, which was written for arrays, or say that it has none."""
    try:
        if isinstance(result := function(argument), Expression):
            return result
    except Exception:
        pass
    reason = f"has a `{function.__name__}` that uses more of NumPy than an `ek.Expression` can follow"
    raise NoFormula(part, reason)


def interpret(expression: Expression, operations: object) -> Any:
    """Call the method of `operations` that each step names, once, on the results of the steps before it."""
    return interpret_all([expression], operations)[0]


def interpret_all(expressions: Sequence[Expression], operations: object) -> list[Any]:
    """As `interpret`, for expressions that share steps."""
    results: dict[int, Any] = {}

    def result_of(step: Any) -> Any:
        if not isinstance(step, Expression):
            return step
        if id(step) not in results:
            results[id(step)] = getattr(operations, step.operation)(*map(result_of, step.operands))
        return results[id(step)]

    return list(map(result_of, expressions))


def as_trees(formula: Callable[[Expression], Expression], *, offset_is_zero: bool = False) -> Trees | None:
    """Return a formula as one set of trees, if it only adds up trees of the table's own columns."""
    try:
        terms, constant = _linear_terms(formula(Expression()), offset_is_zero)
    except NoFormula:
        return None
    if not terms:
        return None
    forest, weights = zip(*terms, strict=True)
    if weights == (1,) and not np.any(constant):
        return cast("Trees", forest[0])
    return cast("Trees", forest[0].weighted_sum(forest, weights, constant + np.zeros_like(forest[0].base)))


def _linear_terms(step: Any, offset_is_zero: bool) -> tuple[list[tuple[Trees, float]], Any]:
    """Return the trees that a step adds up, with their weights, and the constant that it adds."""
    if not isinstance(step, Expression):
        return [], step
    if step.operation == "offset" and offset_is_zero:
        return [], 0.0
    if step.operation == "trees":
        trees, features = step.operands
        while features.operation == "select":
            features, columns, described = features.operands
            trees = trees.renumbered(columns, described)
        if features.operation == "features":
            return [(trees, 1.0)], 0.0
    terms, constant = list[tuple["Trees", float]](), 0.0
    for part, weight in _weighted_parts(step):
        own, own_constant = _linear_terms(part, offset_is_zero)
        terms += [(trees, each * weight) for trees, each in own]
        constant = constant + own_constant * weight
    return terms, constant


def _weighted_parts(step: Expression) -> Iterable[tuple[Any, float]]:
    match step.operation, step.operands:
        case "weighted_sum", (weights, *terms):
            return zip(terms, weights.tolist(), strict=True)
        case "elementwise", (np.add | np.subtract as function, first, second):
            return [(first, 1.0), (second, 1.0 if function is np.add else -1.0)]
        case "elementwise", (np.multiply | np.divide as function, first, float() | int() as second):
            return [(first, second if function is np.multiply else 1 / second)]
        case "elementwise", (np.multiply, float() | int() as first, second):
            return [(second, first)]
    raise NoFormula
