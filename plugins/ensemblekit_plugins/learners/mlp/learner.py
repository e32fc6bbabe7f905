"""The options, the schedule of steps, and the choice of a checkpoint."""

import math
from collections.abc import Iterator
from typing import Annotated

import attrs
import numpy as np

import ensemblekit as ek
from ensemblekit import Array, Floats, Ints
from ensemblekit_plugins.learners.mlp.inputs import NetworkInputs, fit_inputs, sample_rows
from ensemblekit_plugins.learners.mlp.network import Layers, Network, chances_of, rescaled, signals_through
from ensemblekit_plugins.learners.mlp.targets import Targets
from ensemblekit_plugins.learners.mlp.trainer import Trainer
from ensemblekit_plugins.numeric.blas import one_thread
from ensemblekit_plugins.numeric.chunks import map_rows

_BATCH = 256
_USUAL_ROWS = 3000  # `noise` and `decay` are stated for a table of this size
_CHECKS = 12
_FIRST_CHECKS = (1, 9, 21)  # steps: on a noisy table the best may come before the first regular check
_PATIENCE = 0.45  # the share of the steps that may pass without a gain
_SHARPNESS = (1.0, 0.8, 1.25, 0.6)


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
        job = job.tamed()
        inputs, binary = fit_inputs(job.table.matrix())
        targets, x = Targets.of(job), map_rows(inputs.encode, job.table, inputs.width)
        centre = x.mean(axis=0, dtype=float).astype(np.float32)
        x -= centre
        random, smallness = job.random(), _USUAL_ROWS / max(len(job), 100)
        noise = np.concatenate([np.where(binary, 2.5, 1), np.full(len(inputs.ramp_columns), 1.5)])
        noise *= self.noise * smallness**0.25 * (0.3 if targets.span else 1)
        sizes = [inputs.width, *[self.width] * self.depth, job.target.outputs]
        trainer = Trainer(sizes, float(np.square(x[sample_rows(len(x))]).mean(axis=0).sum()), targets, random)
        steps = self.steps or _default_steps(job, inputs.width)

        def checkpoints() -> Iterator[tuple[int, Layers]]:
            batches = _batches(job, x, noise, random)
            for step, (rows, batch) in zip(range(1, steps + 1), batches, strict=False):
                ek.raise_if_cancelled()
                share = (step - 0.5) / steps
                rate = self.learning_rate * min(share / 0.05, (1 - share) / 0.95)
                trainer.step(batch, targets.wanted(rows), rate, self.decay * smallness**0.5)
                late = job.is_late()
                if late or step in _FIRST_CHECKS or step * _CHECKS % steps < _CHECKS:
                    yield step, trainer.layers(centre)
                if late:
                    return

        with one_thread:
            if job.validation is None or type(job.validation.target) is not type(job.target):
                *_, (taken, layers) = checkpoints()
            else:
                taken, layers = _best(checkpoints(), job.validation, inputs, targets, _PATIENCE * steps)
        layers = rescaled(layers, targets.spread, targets.mean)
        return Network(inputs, tuple(layers), taken, targets.span)


def _default_steps(job: ek.Job, inputs: int) -> int:
    """Wide tables take fewer, since each costs more. Unwatched, many passes would memorise the rows."""
    steps = 8 * math.sqrt(len(job)) * min(1, 256 / inputs) ** 0.5
    if job.validation is None:
        steps = min(steps, len(job) / 8)
    return max(60, round(steps))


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


def _best(
    checkpoints: Iterator[tuple[int, Layers]],
    validation: ek.Rows,
    inputs: NetworkInputs,
    targets: Targets,
    patience: float,
) -> tuple[int, Layers]:
    """Return the checkpoint of least loss; for classes, with its scores made as sharp as suits those rows."""
    validation = validation.take(sample_rows(len(validation))).tamed()
    x, y = inputs.encode(validation.table.matrix()), np.asarray(validation.target.values)

    def loss(scores: Array) -> float:
        if targets.span:
            return float(validation.weights @ np.square(scores[:, 0] - targets.standardised(y)))
        return float(validation.weights @ -np.log(chances_of(scores)[np.arange(len(y)), y.astype(np.intp)]))

    best, least = None, math.inf
    for step, layers in checkpoints:
        scores = signals_through(x, layers)[-1]
        for sharpness in (1.0,) if targets.span else _SHARPNESS:
            if (score := loss(scores * sharpness)) < least or best is None:
                best, least = (step, rescaled(layers, sharpness)), score
        if best and step - best[0] > patience:
            break
    assert best is not None
    return best
