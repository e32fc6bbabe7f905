"""A small neural network, made to learn much in a few hundred steps on one core.

The smooth clipping and the learnt scale of each input follow RealMLP (Holzmüller, Grinsztajn and Steinwart
2024), the ramps follow Gorishniy, Rubachev and Babenko (2022), and the whitened gradients, Benzing (2022).
"""

import math
import time
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Annotated

import attrs
import numpy as np

import ensemblekit as ek
from ensemblekit import Array, Floats, Ints
from ensemblekit_plugins.numeric.blas import one_thread, row_products
from ensemblekit_plugins.numeric.chunks import map_rows
from ensemblekit_plugins.transforms.scale import Scaler

Layers = Sequence[tuple[Array, Array]]  # each one's weights, (inputs, units), and biases

_BATCH = 256
_USUAL_ROWS = 3000  # `noise` and `decay` are stated for a table of this size
_SAMPLE = 8192  # rows that place the quantiles, and that judge a checkpoint
_RAMPS, _ALL_RAMPS = 6, 256  # at most, for one column and for the table
_RAMP_HEIGHT = 0.7
_WHITEN_EVERY, _WIDEST_WHITENED, _DAMPING = 25, 384, 0.2
_CHECKS = 12
_FIRST_CHECKS = (1, 9, 21)  # steps: on a noisy table the best may come before the first regular check
_PATIENCE = 0.45  # the share of the steps that may pass without a gain
_SHARPNESS = (1.0, 0.8, 1.25, 0.6)
_SMOOTHING = 0.004


@attrs.frozen(eq=False)
class NetworkInputs(ek.Stored):
    """Each column scaled and smoothly clipped; then ramps, which each rise between two quantiles."""

    scaler: Scaler
    ramp_columns: Ints
    ramp_ends: Array  # (2, ramps)

    def encode(self, values: Floats) -> Array:
        clipped = _clipped(self.scaler.scaled(values))
        start, end = self.ramp_ends
        ramps = ((clipped[:, self.ramp_columns] - start) / (end - start)).clip(0, 1)
        return np.hstack([clipped, _RAMP_HEIGHT * ramps])

    @property
    def width(self) -> int:
        return len(self.scaler.centre) + len(self.ramp_columns)

    def verify(self) -> None:
        known = np.isin(self.ramp_columns, np.arange(len(self.scaler.centre))).all()
        if not known or self.ramp_ends.shape != (2, *self.ramp_columns.shape):
            raise ValueError("a network's ramp has no column or no ends")


@attrs.frozen(eq=False)
class Network(ek.Model):
    inputs: NetworkInputs
    layers: tuple[tuple[Array, Array], ...]
    steps: int  # that these weights had taken
    span: (
        tuple[float, float] | None
    )  # for numbers: the least and greatest target, which scores map -1 and 1 to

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
        return self.scores(table) if self.span else _softmax(self.scores(table))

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


@attrs.frozen(kw_only=True)
class Mlp(ek.Learner):
    """A small neural network, under the log loss or squared error. Given validation rows, it keeps its best.

    Options:
        width: The units in each hidden layer.
        depth: The number of hidden layers.
        steps: Batches of 256 rows to learn from. By default they grow as the square root of the rows.
        learning_rate: The longest step. It falls to zero by the end.
        noise: The spread of the noise added to the scaled inputs. Larger tables get less, as do numbers.
        decay: How strongly the weights shrink. Larger tables get less.
    """

    width: Annotated[int, ek.Range(at_least=1, at_most=4096)] = 128
    depth: Annotated[int, ek.Range(at_least=1, at_most=16)] = 2
    steps: ek.Count | None = None
    learning_rate: ek.Share = 0.02
    noise: Annotated[float, ek.Range(at_least=0, at_most=10)] = 0.15
    decay: Annotated[float, ek.Range(at_least=0, at_most=100)] = 0.3

    def search_space(self) -> ek.SearchSpace:
        return {
            "learning_rate": ek.Span(0.003, 0.06, log=True),
            "noise": ek.Span(0.01, 0.6, log=True),
            "decay": ek.Span(0.03, 3.0, log=True),
        }

    def fit(self, job: ek.Job) -> Network:
        inputs, binary = _fit_inputs(job.table.matrix())
        targets, x = _Targets.of(job), map_rows(inputs.encode, job.table, inputs.width)
        centre = x.mean(axis=0, dtype=float).astype(np.float32)
        x -= centre
        random, smallness = job.random(), _USUAL_ROWS / max(len(job), 100)
        noise = np.concatenate([np.where(binary, 2.5, 1), np.full(len(inputs.ramp_columns), 1.5)])
        noise *= self.noise * smallness**0.25 * (0.3 if targets.span else 1)
        sizes = [inputs.width, *[self.width] * self.depth, job.target.outputs]
        trainer = _Trainer(sizes, float(np.square(x[_sample(len(x))]).mean(axis=0).sum()), targets, random)
        steps = self.steps or _usual_steps(job, inputs.width)

        def checkpoints() -> Iterator[tuple[int, Layers]]:
            batches = _batches(job, x, noise, random)
            for step, (rows, batch) in zip(range(1, steps + 1), batches, strict=False):
                share = (step - 0.5) / steps
                rate = self.learning_rate * min(share / 0.05, (1 - share) / 0.95)
                trainer.step(batch, targets.wanted(rows), rate, self.decay * smallness**0.5)
                late = job.deadline is not None and time.time() > job.deadline
                if late or step in _FIRST_CHECKS or step * _CHECKS % steps < _CHECKS:
                    yield step, trainer.layers(centre)
                if late:
                    return

        with one_thread:
            if job.validation is None or type(job.validation.target) is not type(job.target):
                *_, (taken, layers) = checkpoints()
            else:
                taken, layers = _best(checkpoints(), job.validation, inputs, targets, _PATIENCE * steps)
        layers = _scaled(layers, targets.spread, targets.mean)
        return Network(inputs, tuple(layers), taken, targets.span)


def _usual_steps(job: ek.Job, inputs: int) -> int:
    """Wide tables take fewer, since each costs more. Unwatched, many passes would memorise the rows."""
    steps = 8 * math.sqrt(len(job)) * min(1, 256 / inputs) ** 0.5
    if job.validation is None:
        steps = min(steps, len(job) / 8)
    return max(60, round(steps))


def _sample(rows: int) -> Ints:
    """The golden ratio spreads a sample evenly, and falls in step with no period in the rows."""
    if rows <= _SAMPLE:
        return np.arange(rows)
    return (np.arange(_SAMPLE) * 0.6180339887498949 % 1 * rows).astype(np.intp)


def _clipped(scaled: Floats) -> Array:
    narrow = scaled.astype(np.float32)
    clipped: Array = narrow / np.sqrt(1 + np.square(narrow / 3))
    return clipped


def _fit_inputs(values: Floats) -> tuple[NetworkInputs, ek.Mask]:
    """Return the inputs, and which columns hold only 0 and 1. No wild value can move a centre or a spread."""
    sample = np.sort(values[_sample(len(values))], axis=0)

    def at(*shares: float) -> Floats:
        return sample.take([round(share * (len(sample) - 1)) for share in shares], axis=0)

    lowest, low, high, highest = at(0.01, 0.25, 0.75, 0.99) / 2  # halves, whose differences cannot overflow
    reach, whole_reach = highest - lowest, values.max(axis=0) / 2 - values.min(axis=0) / 2
    deviation = reach * (((sample / 2).clip(lowest, highest) - lowest) / reach.clip(1e-300)).std(axis=0)
    half = np.where(high > low, np.sqrt(high - low) * np.sqrt(deviation), deviation)
    half = np.where(half > 1e-300, half, whole_reach / 2)
    binary = ((values == 0) | (values == 1)).all(axis=0)
    scaler = Scaler(at(0.5)[0], (whole_reach > 1e-300) * np.where(binary, 1, 0.5 / half.clip(1e-300)))

    count = min(_RAMPS, _ALL_RAMPS // max(1, int((~binary).sum())))
    knots = _clipped(scaler.scaled(at(*np.linspace(0, 1, count + 1))))
    rises = np.diff(knots, axis=0) > 1e-4
    place, columns = np.nonzero(rises & (rises.sum(axis=0) > 1))  # a lone ramp would repeat its column
    return NetworkInputs(
        scaler, columns, np.stack([knots[place, columns], knots[place + 1, columns]])
    ), binary


@attrs.frozen(eq=False)
class _Targets:
    """What the network is taught: smoothed classes, or numbers of mean zero and spread one."""

    values: Array
    prior: Floats  # each class's share of the weight; for numbers, empty
    span: tuple[float, float] | None = None
    mean: float = 0.0  # this and the spread are of the numbers once `span` has become -1 to 1
    spread: float = 1.0

    @classmethod
    def of(cls, job: ek.Job) -> "_Targets":
        target = job.target
        assert not isinstance(target, ek.Gradients)
        if isinstance(target, ek.Classes):
            totals = np.bincount(target.values, job.weights / job.weights.mean(), target.outputs) + 0.1
            return cls(target.values, totals / totals.sum())
        spanned = cls(target.values, np.zeros(0), (float(target.values.min()), float(target.values.max())))
        inside = spanned.standardised(target.values)
        mean = float(np.average(inside, weights=job.weights))
        spread = math.sqrt(np.average(np.square(inside - mean), weights=job.weights))
        return attrs.evolve(spanned, mean=mean, spread=max(spread, 1e-6))

    def standardised(self, numbers: Array) -> Floats:
        assert self.span is not None
        low, high = self.span
        inside = (numbers.clip(low, high) - (low / 2 + high / 2)) / max(high / 2 - low / 2, 1e-300)
        return np.asarray((inside - self.mean) / self.spread)

    def wanted(self, rows: Ints) -> Floats:
        if self.span:
            return self.standardised(self.values[rows])[:, None]
        # Smoothing towards the classes' shares, not towards equal ones, leaves a rare class rare.
        wanted = np.tile(_SMOOTHING * self.prior, (len(rows), 1))
        wanted[np.arange(len(rows)), self.values[rows]] += 1 - _SMOOTHING
        return wanted


def _batches(
    job: ek.Job, x: Array, noise: Floats, random: np.random.Generator
) -> Iterator[tuple[Ints, Array]]:
    """Yield rows and their noisy inputs for ever. Each pass holds a row in proportion to its weight."""
    ends, count = np.cumsum(job.weights), -(-len(job) // _BATCH) * _BATCH
    # Fresh noise would cost as much as the step itself, so each batch takes a window of one pool.
    pool = random.standard_normal((5 * _BATCH, len(noise)), np.float32) * noise.astype(np.float32)
    while True:
        points = (random.permutation(count) + random.random()) * (ends[-1] / count)
        for rows in np.searchsorted(ends, points).clip(max=len(job) - 1).reshape(-1, _BATCH):
            first = random.integers(4 * _BATCH)
            yield rows, x[rows] + pool[first : first + _BATCH]


class _Trainer:
    """AdamW on gradients that each layer's input covariance has whitened. All parameters share one array."""

    def __init__(
        self, sizes: list[int], variance: float, targets: _Targets, random: np.random.Generator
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
        signals = _signals(x, [(self.scale * self.own[0][0], self.own[0][1]), *self.own[1:]])
        error = _softmax(signals.pop()) if self.classes else signals.pop()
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


def _signals(x: Array, layers: Layers) -> list[Array]:
    """Return what enters each layer, and then the scores."""
    signals = [x]
    for weights, biases in layers:
        signal = signals[-1] @ weights
        signal += biases
        signals.append(np.maximum(signal, 0, out=signal) if len(signals) < len(layers) else signal)
    return signals


def _softmax(scores: Array) -> Array:
    odds = np.exp(np.maximum(scores - scores.max(axis=1, keepdims=True), -30))
    chances: Array = odds / odds.sum(axis=1, keepdims=True)
    return chances


def _scaled(layers: Layers, factor: float, shift: float = 0.0) -> Layers:
    weights, biases = layers[-1]
    return [*layers[:-1], (weights * factor, biases * factor + shift)]


def _best(
    checkpoints: Iterator[tuple[int, Layers]],
    validation: ek.Rows,
    inputs: NetworkInputs,
    targets: _Targets,
    patience: float,
) -> tuple[int, Layers]:
    """Return the checkpoint of least loss; for classes, with its scores made as sharp as suits those rows."""
    validation = validation.take(_sample(len(validation)))
    assert not isinstance(validation.target, ek.Gradients)
    x, y = inputs.encode(validation.table.matrix()), np.asarray(validation.target.values)

    def loss(scores: Array) -> float:
        if targets.span:
            return float(validation.weights @ np.square(scores[:, 0] - targets.standardised(y)))
        return float(validation.weights @ -np.log(_softmax(scores)[np.arange(len(y)), y.astype(np.intp)]))

    best, least = None, math.inf
    for step, layers in checkpoints:
        scores = _signals(x, layers)[-1]
        for sharpness in (1.0,) if targets.span else _SHARPNESS:
            if (figure := loss(scores * sharpness)) < least or best is None:
                best, least = (step, _scaled(layers, sharpness)), figure
        if best and step - best[0] > patience:
            break
    assert best is not None
    return best
