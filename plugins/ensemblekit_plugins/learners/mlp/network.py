"""A fitted network, and its forward pass."""

from collections.abc import Sequence

import attrs
import numpy as np

import ensemblekit as ek
from ensemblekit import Array, Floats
from ensemblekit_plugins.learners.mlp.inputs import NetworkInputs
from ensemblekit_plugins.numeric.blas import row_products
from ensemblekit_plugins.numeric.chunks import map_rows

Layers = Sequence[tuple[Array, Array]]  # each one's weights, (inputs, units), and biases


@attrs.frozen(eq=False)
class Network(ek.Model):
    inputs: NetworkInputs
    layers: tuple[tuple[Array, Array], ...]
    steps: int  # that these weights had taken
    span: tuple[float, float] | None  # for numbers: the least and greatest target, at scores -1 and 1

    def scores(self, table: ek.Table) -> Floats:
        def score(values: Floats) -> Floats:
            signal = self.inputs.encode(values)
            for weights, biases in self.layers[:-1]:
                signal = np.maximum(row_products(signal, weights) + biases, 0)
            return np.asarray(row_products(signal, self.layers[-1][0]) + self.layers[-1][1], float)

        scores = map_rows(score, table, max(max(weights.shape) for weights, _ in self.layers))
        if self.span is None:
            return scores
        low, high = self.span
        return np.asarray(low / 2 + high / 2 + scores.clip(-1, 1) * (high / 2 - low / 2))

    def predict(self, table: ek.Table) -> Floats:
        return self.scores(table) if self.span else chances_of(self.scores(table))

    def verify(self) -> None:
        width = self.inputs.width
        for weights, biases in self.layers:
            if biases.ndim != 1 or weights.shape != (width, len(biases)):
                raise ValueError("a network's layers do not fit together")
            width = len(biases)
        if not self.layers:
            raise ValueError("a network has no layers")

    def __repr__(self) -> str:
        units = ", ".join(str(len(biases)) for _, biases in self.layers)
        return (
            f"<a network of {self.inputs.width} inputs and layers of {units} units, after {self.steps} steps>"
        )


def signals_through(x: Array, layers: Layers) -> list[Array]:
    """Return what enters each layer, and then the scores."""
    signals = [x]
    for weights, biases in layers:
        signal = signals[-1] @ weights
        signal += biases
        signals.append(np.maximum(signal, 0, out=signal) if len(signals) < len(layers) else signal)
    return signals


def chances_of(scores: Array) -> Array:
    return ek.softmax(scores, furthest=30)  # in single precision, less would underflow


def rescaled(layers: Layers, factor: float, shift: float = 0.0) -> Layers:
    weights, biases = layers[-1]
    return [*layers[:-1], (weights * factor, biases * factor + shift)]
