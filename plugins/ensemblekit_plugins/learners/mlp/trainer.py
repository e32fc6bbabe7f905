"""The backward pass, and one step of the optimiser."""

import math
from itertools import pairwise

import numpy as np

from ensemblekit import Array, Floats
from ensemblekit_plugins.learners.mlp.network import Layers, chances_of, signals_through
from ensemblekit_plugins.learners.mlp.targets import Targets

_WHITEN_EVERY, _WIDEST_WHITENED, _DAMPING = 25, 384, 0.2


class Trainer:
    """AdamW on gradients that each layer's input covariance has whitened. All parameters share one array."""

    def __init__(
        self, sizes: list[int], variance: float, targets: Targets, random: np.random.Generator
    ) -> None:
        self.shapes = [(sizes[0], 1), *(shape for a, b in pairwise(sizes) for shape in ((a, b), (b,)))]
        self.ends = np.cumsum([math.prod(shape) for shape in self.shapes])
        arrays = np.zeros((6, self.ends[-1]), np.float32)
        self.values, self.gradient, self.momentum, self.squares, self.average, self.decays = arrays
        self.scale, self.own = self._views(self.values)
        self.scale_gradient, self.gradients = self._views(self.gradient)
        self.covariances: dict[int, Array] = {}
        self.whiteners: dict[int, Array] = {}
        self.steps, self.classes = 0, targets.span is None

        self.scale[:] = 1
        for (weights, _), total in zip(self.own[:-1], [max(variance, 1), *sizes[1:]], strict=False):
            weights[:] = random.normal(0, 0.7 / math.sqrt(total), weights.shape)
        for weights, _ in self._views(self.decays)[1]:
            weights[:] = 1
        if self.classes:
            self.own[-1][1][:] = np.log(targets.prior)

    def step(self, x: Array, wanted: Floats, rate: float, decay: float) -> None:
        self.differentiate(x, wanted)
        self.steps += 1
        change = self.gradient
        change += 1e-15  # or a dead unit's moments would fade into subnormal numbers, which are slow
        self.momentum *= 0.9
        self.momentum += change
        self.squares *= 0.95
        self.squares += np.square(change, out=change)
        np.divide(self.momentum, np.sqrt(self.squares, out=change) + 1e-8, out=change)
        change *= rate * 0.1 / (1 - 0.9**self.steps) * math.sqrt((1 - 0.95**self.steps) / 0.05)
        self.scale_gradient *= 4
        self.values *= 1 - min(rate * decay, 0.5) * self.decays
        self.values -= change
        if self.steps % 4 == 1:
            self.average += max(0.2, 4 / (self.steps + 3)) * (self.values - self.average)

    def differentiate(self, x: Array, wanted: Floats) -> None:
        signals = signals_through(x, [(self.scale * self.own[0][0], self.own[0][1]), *self.own[1:]])
        error = chances_of(signals.pop()) if self.classes else signals.pop()
        error -= wanted
        error /= len(x)
        for layer, signal in reversed(list(enumerate(signals))):
            weights, (slopes, bias_slopes) = self.own[layer][0], self.gradients[layer]
            np.matmul(signal.T, error, out=slopes)
            error.sum(axis=0, out=bias_slopes)
            if layer:
                error = np.dot(error, weights.T)
                error *= signal > 0
            else:
                np.einsum("ij,ij->i", slopes, weights, out=self.scale_gradient[:, 0])
                slopes *= self.scale
            if len(weights) <= _WIDEST_WHITENED:
                if self.steps % _WHITEN_EVERY == 0:
                    self._measure(layer, signal if layer else signal * self.scale.T)
                slopes[:] = self.whiteners[layer] @ slopes

    def layers(self, centre: Array) -> Layers:
        """Return the averaged weights, for inputs that are neither centred nor scaled."""
        scale, ((weights, biases), *rest) = self._views(self.average.copy())
        return [(scale * weights, biases - centre @ (scale * weights)), *rest]

    def _measure(self, layer: int, signal: Array) -> None:
        latest = signal.T @ signal
        covariance = self.covariances[layer] = 0.7 * self.covariances.get(layer, latest) + 0.3 * latest
        damped = covariance / (covariance.diagonal().mean() + 1e-20)
        self.whiteners[layer] = np.linalg.inv(damped + _DAMPING * np.eye(len(damped), dtype=np.float32))

    def _views(self, flat: Array) -> tuple[Array, Layers]:
        scale, *rest = map(np.reshape, np.split(flat, self.ends[:-1]), self.shapes)
        return scale, list(zip(rest[::2], rest[1::2], strict=True))
