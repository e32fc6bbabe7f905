"""Minimise any loss of a linear score, plus a ridge penalty.

The method is L-BFGS, started from each output's own Hessian. With one output and few columns that is Newton's
method; with many, the Hessians are renewed only as often as they repay their cost.
"""

from collections import deque
from collections.abc import Callable

import attrs
import numpy as np

import ensemblekit as ek
from ensemblekit import Array, Floats
from ensemblekit_plugins.numeric.blas import one_thread

_MAX_STEPS = 500
_FEWEST_STEPS = 3  # that are taken even past a deadline
_TOLERANCE = 1e-10  # of the gain still to be had, against the size of the loss at the start
_ROUGH = 1e-6  # the same, from a guess
_MAX_HESSIAN_CELLS = 2**24  # beyond this, only their diagonals are used
_MEMORY = 20

Solve = Callable[[Floats], Floats]


@attrs.frozen(eq=False)
class Block:
    """Some rows. The last column of `x` is all ones."""

    x: Floats
    y: Array
    weights: Floats
    offset: Floats | None = None

    def scores(self, coefficients: Floats) -> Floats:
        scores = ek.flat((coefficients.T @ self.x.T).T)  # each output's scores lie together
        return scores if self.offset is None else scores + self.offset


@attrs.frozen(eq=False)
class _Objective:
    loss: ek.Loss
    blocks: list[Block]
    penalty: Floats  # (columns, 1)
    in_units: bool  # scores are in the target's own units

    def total(self, term: Callable[[Block], Floats]) -> Floats:
        def of_block(block: Block) -> Floats:
            ek.raise_if_cancelled()
            with one_thread, np.errstate(all="ignore"):  # a trial step may overflow, and is then shortened
                return term(block)

        terms = ek.parallel_map(of_block, self.blocks)
        total = next(terms)
        for each in terms:
            with np.errstate(all="ignore"):
                total += each
        return total

    def at(self, coefficients: Floats) -> tuple[float, Floats]:
        """Return the value and the gradient."""

        def term(block: Block) -> Floats:
            scores = block.scores(coefficients)
            slopes = self.loss.gradient(block.y, scores).reshape(len(scores), -1) * block.weights[:, None]
            return np.append(block.x.T @ slopes, block.weights @ self.loss.value(block.y, scores))

        total, pull = self.total(term), self.penalty * coefficients
        return float(total[-1] + np.vdot(pull, coefficients) / 2), total[:-1].reshape(pull.shape) + pull

    def curvatures(self, block: Block, coefficients: Floats) -> Floats:
        """Return (outputs, rows) weighted second derivatives."""
        scores = block.scores(coefficients)
        curvatures = np.abs(self.loss.hessian(block.y, scores))
        if self.in_units:
            # Where a loss is straight, take the parabola that touches it and bottoms out at the target.
            residuals = np.abs(block.y - scores)
            residuals = residuals.clip(1e-3 * np.median(residuals) + 1e-9 * residuals.mean() + 1e-150)
            curvatures = np.maximum(curvatures, np.abs(self.loss.gradient(block.y, scores)) / residuals)
        weighted: Floats = curvatures.reshape(len(scores), -1).T * block.weights
        return weighted

    def solver(self, coefficients: Floats, whole: bool) -> Solve:
        """Return what divides each output's gradient by its Hessian, or by that Hessian's diagonal."""

        def hessians(block: Block) -> Floats:
            halves = (block.x * root[:, None] for root in np.sqrt(self.curvatures(block, coefficients)))
            return np.stack([half.T @ half for half in halves])

        def padded(diagonals: Floats) -> Floats:
            # Repeated columns and unseen classes must not make a Hessian singular.
            return diagonals * (1 + 1e-10) + self.penalty.T + (1e-10 * float(diagonals[:, -1].max()) + 1e-200)

        if not whole:
            diagonals = padded(self.total(lambda block: self.curvatures(block, coefficients) @ block.x**2))
            return lambda gradient: gradient / diagonals.T
        matrices, each = self.total(hessians), np.arange(len(coefficients))
        matrices[:, each, each] = padded(matrices[:, each, each])
        inverses = np.linalg.inv(matrices)
        return lambda gradient: (inverses @ gradient.T[:, :, None])[:, :, 0].T


def fit_glm(
    loss: ek.Loss,
    blocks: list[Block],
    start: Floats,
    l2: float,
    in_units: bool,
    guess: Floats | None = None,
    is_late: Callable[[], bool] = bool,
) -> Floats:
    """Return (columns, outputs) coefficients. `start` holds the best intercepts, which are not penalised.

    A `guess` is the answer to a problem much like this one, as in the last round of EM. It is only improved.
    The descent ends where it is once `is_late()`.
    """
    columns, width, rows = blocks[0].x.shape[1], len(start), sum(len(block.y) for block in blocks)
    coefficients = np.vstack([np.zeros((columns - 1, width)), start])
    objective = _Objective(loss, blocks, np.append(np.full(columns - 1, l2), 0)[:, None], in_units)

    def sizes(block: Block) -> Floats:
        slopes = loss.gradient(block.y, scores := block.scores(coefficients)).reshape(len(block.y), -1)
        pulls, residuals = np.abs(slopes).sum(axis=1), np.abs(block.y - scores) if in_units else 1.0
        terms: Floats = np.stack(np.broadcast_arrays(pulls, residuals, pulls * residuals, abs(slopes.sum(1))))
        return terms @ block.weights

    pull, residual, size, drift = objective.total(sizes)
    if not pull or not residual:
        return coefficients
    if in_units:  # so that the penalty means the same in any unit; for the squared loss, this is one
        objective = attrs.evolve(objective, penalty=objective.penalty * (pull / residual))
    whole = width * columns**2 <= _MAX_HESSIAN_CELLS and columns <= max(2 * rows, 200)
    period = 1 + columns * (1 + 2 * columns // rows) // 25 if whole else 10
    with one_thread:
        # If adding a constant to all of a row's scores changes nothing, no step should be spent on it.
        centred = width > 1 and drift <= 1e-9 * pull
        if guess is not None:
            return _descend(objective, guess, whole, max(period, 5), centred, _ROUGH * size, is_late)
        return _descend(objective, coefficients, whole, period, centred, _TOLERANCE * size, is_late)


def _descend(
    objective: _Objective,
    point: Floats,
    whole: bool,
    period: int,
    centred: bool,
    tolerance: float,
    is_late: Callable[[], bool],
) -> Floats:
    value, gradient = objective.at(point)
    memory: deque[tuple[Floats, Floats]] = deque(maxlen=_MEMORY)
    renewal = 0
    for step in range(_MAX_STEPS):
        if step >= _FEWEST_STEPS and is_late():
            break
        if step == renewal:
            solve = objective.solver(point, whole)
            renewal += period if point.shape[1] == 1 else max(period, step // 2, 2)
            if point.shape[1] == 1 and whole:  # the Hessian knows all that the memory did
                memory.clear()
        direction = -_two_loops(gradient, memory, _centring(solve) if centred else solve)
        if not (gain := -np.vdot(gradient, direction)) > tolerance:
            break
        for length in 0.5 ** np.arange(40):
            trial, slope = objective.at(point + length * direction)
            if trial <= value - 1e-4 * length * gain and np.isfinite(slope).all():
                break
        else:
            break
        if np.vdot(direction, slope - gradient) > 1e-10 * gain:
            memory.append((length * direction, slope - gradient))
        point, fall, value, gradient = point + length * direction, value - trial, trial, slope
        if fall <= tolerance:  # at a kink, the gradient promises what no step delivers
            break
    return point


def _centring(solve: Solve) -> Solve:
    def centre(values: Floats) -> Floats:
        centred: Floats = values - values.mean(axis=1, keepdims=True)
        return centred

    def solved(gradient: Floats) -> Floats:
        step = solve(gradient)
        return np.vstack([centre(step[:-1]), step[-1:]])

    return lambda gradient: solved(np.vstack([centre(gradient[:-1]), gradient[-1:]]))


def _two_loops(gradient: Floats, memory: deque[tuple[Floats, Floats]], solve: Solve) -> Floats:
    """Apply the inverse Hessian that the remembered steps imply (Nocedal 1980)."""
    amounts = []
    for step, change in reversed(memory):
        amounts.append(np.vdot(step, gradient) / np.vdot(step, change))
        gradient = gradient - amounts[-1] * change
    direction = solve(gradient)
    if memory:
        step, change = memory[-1]
        direction = direction * (np.vdot(step, change) / np.vdot(change, solve(change)))
    for step, change in memory:
        direction = direction + (amounts.pop() - np.vdot(change, direction) / np.vdot(step, change)) * step
    return direction
