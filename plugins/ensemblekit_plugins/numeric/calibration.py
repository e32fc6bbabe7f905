"""Maps from a classifier's evidence, (rows, classes) on the scale of log-odds, to honest probabilities."""

import attrs
import numpy as np

import ensemblekit as ek
from ensemblekit import Floats, Ints
from ensemblekit_plugins.numeric.blas import one_thread


def evidence_of(answers: Floats, floor: float | None) -> Floats:
    """Return a column for each class: the logarithms of probabilities, or with no `floor` the scores."""
    if floor is not None:
        logs: Floats = np.log(answers.clip(floor))
        return logs
    return np.hstack([np.zeros_like(answers), answers]) if answers.shape[1] == 1 else answers


def floor_of(probabilities: Floats) -> float:
    """Return half the least probability that was not zero: "never" means only a little less than that."""
    return max(float(probabilities[probabilities > 0].min()) / 2, 1e-300)


def _softened(codes: Ints, weights: Floats, classes: int) -> Floats:
    """Return Platt's targets: a class of n rows keeps (n + 1) / (n + 2) of each, so no fit is certain."""
    doubt = (1 / (np.bincount(codes, weights, classes) + 2))[codes, None]
    return np.where(codes[:, None] == np.arange(classes), 1 - doubt, doubt / (classes - 1))


@attrs.frozen(eq=False)
class Sigmoid(ek.Stored):
    slope: float
    shifts: Floats

    def __call__(self, evidence: Floats) -> Floats:
        return ek.softmax(self.slope * evidence + self.shifts)


def fit_sigmoid(evidence: Floats, codes: Ints, weights: Floats) -> Sigmoid:
    """Fit one slope, never negative, and a shift for each class, by Newton's method on the log loss."""
    classes = evidence.shape[1]
    targets, shares = _softened(codes, weights, classes), weights / weights.sum()
    evidence = evidence - evidence.mean(axis=1, keepdims=True)
    spread = float(evidence.std()) or 1.0
    evidence = evidence / spread

    def cost(point: Floats) -> float:
        scores = point[0] * evidence + point[1:]
        scores -= scores.max(axis=1, keepdims=True)
        return float(shares @ (np.log(np.exp(scores).sum(axis=1)) - (targets * scores).sum(axis=1)))

    with one_thread:
        point = flat = np.append(0.0, np.log(shares @ targets))
        for _ in range(100):
            chances = ek.softmax(point[0] * evidence + point[1:])
            surprise = evidence - (chances * evidence).sum(axis=1, keepdims=True)
            errors = chances - targets
            gradient = np.append(shares @ (errors * evidence).sum(axis=1), shares @ errors)
            hessian = np.empty((classes + 1, classes + 1))
            hessian[0, 0] = shares @ (chances * surprise**2).sum(axis=1)
            hessian[0, 1:] = hessian[1:, 0] = shares @ (chances * surprise)
            hessian[1:, 1:] = np.diag(shares @ chances) - (chances.T * shares) @ chances
            step, now = np.linalg.solve(hessian + 1e-12 * np.eye(classes + 1), gradient), cost(point)
            trials = (point - step / 2**halvings for halvings in range(30))
            if (
                step @ gradient < 1e-13
                or (better := next((t for t in trials if cost(t) < now), None)) is None
            ):
                break
            point = better
    point = point if point[0] > 0 else flat
    return Sigmoid(float(point[0] / spread), point[1:])


@attrs.frozen(eq=False)
class Isotonic(ek.Stored):
    curves: tuple[Floats, ...]  # (2, knots), for each class; with two classes, for the second only

    def __call__(self, evidence: Floats) -> Floats:
        pairs = zip(_leads(evidence), self.curves, strict=True)
        chances = np.stack([np.interp(lead, curve[0], curve[1]) for lead, curve in pairs], axis=1)
        if len(self.curves) == 1:
            return np.hstack([1 - chances, chances])
        shares: Floats = chances / chances.sum(axis=1, keepdims=True)
        return shares


def fit_isotonic(evidence: Floats, codes: Ints, weights: Floats) -> Isotonic:
    """Fit a rising curve for each class against the rest."""
    leads, curves = _leads(evidence), []
    for code, lead in enumerate(leads, start=evidence.shape[1] - len(leads)):
        curves.append(rising_curve(lead, _softened((codes == code).astype(int), weights, 2)[:, 1], weights))
    return Isotonic(tuple(curves))


def _leads(evidence: Floats) -> Floats:
    """Return (classes, rows): how far each class is ahead of the best of the others."""
    if evidence.shape[1] == 2:
        return (evidence[:, 1] - evidence[:, 0])[None]
    second, first = np.sort(evidence, axis=1)[:, -2:].T
    leads: Floats = evidence.T - np.where(first == evidence.T, second, first)
    return leads


def rising_curve(x: Floats, y: Floats, weights: Floats) -> Floats:
    """Pool adjacent violators. Joining the pools' centres, not drawing steps, keeps the rows' order."""
    place = np.unique(x, return_inverse=True)[1]
    sums = np.stack([np.bincount(place, weights * each) for each in (x, y, 1.0)])
    while not (rises := np.diff(sums[1] / sums[2]) > 1e-12).all():
        sums = np.add.reduceat(sums, np.flatnonzero(np.append(True, rises)), axis=1)
    curve: Floats = sums[:2] / sums[2]
    return curve
