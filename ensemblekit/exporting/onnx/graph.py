"""Build an ONNX graph by writing arithmetic."""

from __future__ import annotations

from typing import Any

import attrs
import numpy as np

from ensemblekit.base.errors import import_extra

ML = "ai.onnx.ml"


class Graph:
    def __init__(self) -> None:
        self.onnx: Any = import_extra("onnx", "onnx")
        self.nodes: list[Any] = []
        self.inputs: list[Any] = []
        self.outputs: list[Any] = []
        self.constants: list[Any] = []
        self._names: set[str] = set()

    def input(self, name: str, dtype: Any, *shape: int) -> Value:
        name = self.unused(name)
        self.inputs.append(self._declared(name, dtype, shape))
        return Value(self, name)

    def output(self, name: str, value: Value, dtype: Any, *shape: int) -> None:
        name = self.unused(name)
        self.nodes.append(self.onnx.helper.make_node("Identity", [value.name], [name]))
        self.outputs.append(self._declared(name, dtype, shape))

    def apply(
        self, operator: str, *operands: Any, domain: str = "", results: int = 1, **attributes: Any
    ) -> Value:
        """Add a node, and return the first of its results. Plain operands become constants."""
        names = [each.name if isinstance(each, Value) else self._constant(each) for each in operands]
        for key, value in attributes.items():
            if isinstance(value, np.ndarray):
                attributes[key] = self.onnx.numpy_helper.from_array(value)
        made = [self.unused(f"{operator}_{len(self.nodes)}") for _ in range(results)]
        self.nodes.append(self.onnx.helper.make_node(operator, names, made, domain=domain, **attributes))
        return Value(self, made[0])

    def unused(self, name: str) -> str:
        """Reserve this name, with underscores added if one of the user's columns has taken it."""
        while not name or name in self._names:
            name += "_"
        self._names.add(name)
        return name

    def _constant(self, value: Any) -> str:
        name = self.unused(f"constant_{len(self.constants)}")
        self.constants.append(self.onnx.numpy_helper.from_array(np.asarray(value), name))
        return name

    def _declared(self, name: str, dtype: Any, shape: tuple[int, ...]) -> Any:
        element = self.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return self.onnx.helper.make_tensor_value_info(name, element, ["rows", *shape])


@attrs.frozen(eq=False)
class Value:
    """A tensor of the graph. Its operators take float64 tensors, arrays and numbers."""

    graph: Graph
    name: str

    def apply(self, operator: str, *operands: Any, **attributes: Any) -> Value:
        return self.graph.apply(operator, self, *operands, **attributes)

    def as_float(self) -> Value:
        return self.apply("Cast", to=self.graph.onnx.TensorProto.DOUBLE)

    def __add__(self, other: Any) -> Value:
        return self._arithmetic("Add", other)

    def __sub__(self, other: Any) -> Value:
        return self._arithmetic("Sub", other)

    def __mul__(self, other: Any) -> Value:
        return self._arithmetic("Mul", other)

    def __truediv__(self, other: Any) -> Value:
        return self._arithmetic("Div", other)

    def __floordiv__(self, other: float) -> Value:
        return (self / other).apply("Floor")

    def __mod__(self, other: float) -> Value:
        return self - self // other * other

    def _arithmetic(self, operator: str, other: Any) -> Value:
        return self.apply(operator, other if isinstance(other, Value) else np.asarray(other, np.float64))
