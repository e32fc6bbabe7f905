"""The operations of an `Expression`, written as ONNX nodes. Every result is float64."""

from collections.abc import Mapping
from functools import reduce
from typing import Any

import attrs
import numpy as np

from ensemblekit.base.arrays import Floats, Ints
from ensemblekit.exporting.onnx.graph import Value
from ensemblekit.exporting.onnx.trees import add_trees
from ensemblekit.trees.format import Trees

_OPERATORS = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "negative": "Neg",
    "power": "Pow",
    "sqrt": "Sqrt",
    "absolute": "Abs",
    "exp": "Exp",
    "log": "Log",
    "tanh": "Tanh",
    "maximum": "Max",
    "minimum": "Min",
}
_COMPARISONS = {
    "greater": "Greater",
    "greater_equal": "GreaterOrEqual",
    "less": "Less",
    "less_equal": "LessOrEqual",
    "equal": "Equal",
}
_ACROSS = np.ones(1, np.int64)  # the axis of a row


@attrs.frozen
class Operations:
    matrix: Value
    inputs: Mapping[str, Value]

    def features(self) -> Value:
        return self.matrix

    def offset(self) -> Value:
        return self.inputs["offset"]

    def select(self, features: Value, columns: Ints, _: object) -> Value:
        return features.apply("Gather", columns.astype(np.int64), axis=1)

    def trees(self, trees: Trees, features: Value) -> Value:
        return add_trees(features, trees)

    def weighted_sum(self, weights: Floats, *terms: Value) -> Value:
        return reduce(Value.__add__, map(Value.__mul__, terms, weights))

    def elementwise(self, function: Any, *operands: Any) -> Value:
        apply = self.matrix.graph.apply
        values = [
            each if isinstance(each, Value) else apply("Identity", np.asarray(each, float))
            for each in operands
        ]
        match function.__name__, *values:
            case "where", Value() as condition, if_true, if_false:
                return apply("Where", condition.apply("Equal", 0.0), if_false, if_true)
            case "square", Value() as x:
                return x * x
            case "expm1", Value() as x:
                return x.apply("Exp") - 1
            case "log1p", Value() as x:
                return (x + 1).apply("Log")
            case "expit", Value() as x:
                return apply("Div", 1.0, (x * -1).apply("Exp") + 1)
            case "logaddexp", Value() as x, Value() as y:
                return apply("Max", x, y) + (((x - y).apply("Abs") * -1).apply("Exp") + 1).apply("Log")
        if function.__name__ in _COMPARISONS:
            return apply(_COMPARISONS[function.__name__], *values).as_float()
        return apply(_OPERATORS[function.__name__], *values)

    def along_rows(self, name: str, values: Value) -> Value:
        if name == "argmax":
            return values.apply("ArgMax", axis=1).as_float()
        return values.apply(f"Reduce{name.capitalize()}", _ACROSS)

    def columns(self, values: Value, key: int | slice | None) -> Value:
        if key is None:
            return values.apply("Unsqueeze", _ACROSS)
        if not isinstance(key, slice):
            return values.apply("Gather", np.int64(key), axis=1)
        start, stop = np.array([[key.start or 0], [2**31 if key.stop is None else key.stop]], np.int64)
        return values.apply("Slice", start, stop, _ACROSS)

    def side_by_side(self, *parts: Value) -> Value:
        return self.matrix.graph.apply("Concat", *parts, axis=1)
