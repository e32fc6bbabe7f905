"""A first guess at where the target follows different laws.

If one linear model is wrong in different ways on the two sides of a cut, its rows' gradients add up to
something large on each side (the instability test of Zeileis, Hothorn and Hornik 2008). Clustering would not
do: regimes need not be clusters, and columns that matter to nobody would decide it.
"""

from collections.abc import Iterator

import numpy as np

import ensemblekit as ek
from ensemblekit import Floats, Ints
from ensemblekit_plugins.numeric.blas import one_thread
from ensemblekit_plugins.numeric.chunks import map_rows
from ensemblekit_plugins.transforms.scale import fit_scaler

_ROWS, _COLUMNS, _DIRECTIONS, _OUTPUTS = 2000, 200, 30, 4  # the most that the search looks at
_FINALISTS, _TILTS = 6, 4
_SMALLEST_SIDE = 0.15


def find_regimes(rows: ek.Rows, count: int, random: np.random.Generator) -> Ints:
    """Return a regime for each row, cutting the most unstable regime in two until there are `count`."""
    table, y = ek.fit_filler(rows).apply(rows.table), rows.target.values
    table = table.select(np.sort(random.permutation(len(table.features))[:_COLUMNS]))
    x = map_rows(fit_scaler(ek.Rows(table, rows.target, rows.weights), "standard").scaled, table, 0)

    def divide(inside: Ints) -> tuple[float, Ints, Ints]:
        some = random.permutation(inside)[:_ROWS]
        targets = (
            np.eye(rows.target.outputs)[y[some]] if isinstance(rows.target, ek.Classes) else y[some, None]
        )
        gain, plane = _best_cut(x[some], targets, rows.weights[some])
        above = x[inside] @ plane[:-1] + plane[-1] > 0 if gain else random.permutation(len(inside)) % 2 == 1
        return (gain + 1e-300) * len(inside), inside[~above], inside[above]

    with one_thread:
        cuts = [divide(np.arange(len(rows)))]
        while len(cuts) < count:
            _, below, above = cuts.pop(int(np.argmax([cut[0] for cut in cuts])))
            cuts += [divide(below), divide(above)]
    regime = np.zeros(len(rows), np.intp)
    for k, (_, below, above) in enumerate(cuts):
        regime[below] = regime[above] = k
    return regime


def _best_cut(x: Floats, targets: ek.Array, weights: Floats) -> tuple[float, Floats]:
    """Return the gain per row of the best cut, or zero, and its plane's slopes and intercept."""
    rows, nothing = len(x), (0.0, np.zeros(x.shape[1] + 1))
    if rows < 4:
        return nothing
    roots = np.sqrt(weights)[:, None]
    basis, sizes, _ = np.linalg.svd(np.hstack([x, np.ones((rows, 1))]) * roots, full_matrices=False)
    basis = basis[:, sizes > 1e-8 * sizes[0]]
    patterns, sizes, _ = np.linalg.svd(
        targets * roots - basis @ (basis.T @ (targets * roots)), full_matrices=False
    )
    residuals = (patterns * sizes)[:, :_OUTPUTS]
    gradients = (basis[:, :_DIRECTIONS, None] * residuals[:, None]).reshape(rows, -1)
    share, candidates = np.arange(1, rows) / rows, []
    for column, values in enumerate(x.T):
        order = np.argsort(values, kind="stable")
        instability = np.square(np.cumsum(gradients[order], axis=0)[:-1]).sum(axis=1) / (share * (1 - share))
        instability *= (np.diff(values[order]) > 0) & (np.abs(share - 0.5) <= 0.5 - _SMALLEST_SIDE)
        if instability.any():
            cut = values[order[instability.argmax() :][:2]].mean()
            candidates.append((instability.max(), np.append(np.arange(x.shape[1]) == column, -cut)))

    # The test cannot tell "a's slope changes with b" from "b's slope changes with a". Fitting both sides can.
    design = np.hstack([x, np.ones((rows, 1))])
    tried = [
        each
        for _, plane in sorted(candidates, key=lambda each: -each[0])[:_FINALISTS]
        for each in _tilted(plane, design, roots, residuals)
    ]
    return max(tried, key=lambda each: each[0], default=nothing)


def _tilted(
    plane: Floats, design: Floats, roots: Floats, residuals: Floats
) -> Iterator[tuple[float, Floats]]:
    """Yield a cut and its gain, then the oblique cuts that move rows to the side that fits them better."""
    for _ in range(_TILTS):
        above = design @ plane > 0
        if abs(above.mean() - 0.5) > 0.5 - _SMALLEST_SIDE / 2:
            return
        x = design * roots
        low, high = (
            np.square(residuals - x @ _solve(x[side], residuals[side])).sum(axis=1)
            for side in (~above, above)
        )
        yield max(float(np.square(residuals).sum() - np.where(above, high, low).sum()), 0.0) / len(x), plane
        stakes = np.sqrt(np.abs(low - high))
        plane = _solve(design * stakes[:, None], np.sign(low - high) * stakes)


def _solve(x: Floats, targets: Floats) -> Floats:
    return np.asarray(np.linalg.lstsq(x, targets, rcond=1e-8)[0], np.float64)
