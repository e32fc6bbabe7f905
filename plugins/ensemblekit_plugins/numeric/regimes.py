"""A first guess at where the target follows different laws.

If one linear model is wrong in different ways on the two sides of a cut, its rows' gradients add up to
something large on each side (the instability test of Zeileis, Hothorn and Hornik 2008). Clustering would not
do: regimes need not be clusters, and columns that matter to nobody would decide it.
"""

import numpy as np

import ensemblekit as ek
from ensemblekit import Floats, Ints
from ensemblekit_plugins.numeric.blas import one_thread
from ensemblekit_plugins.numeric.chunks import map_rows
from ensemblekit_plugins.transforms.scale import fit_scaler

_ROWS, _COLUMNS, _DIRECTIONS, _OUTPUTS = 2000, 200, 30, 4  # the most that the search looks at
_SMALLEST_SIDE = 0.15


def find_regimes(rows: ek.Rows, count: int, random: np.random.Generator) -> Ints:
    """Return a regime for each row, cutting the most unstable regime in two until there are `count`."""
    assert not isinstance(rows.target, ek.Gradients)
    table, y = ek.fit_filler(rows).apply(rows.table), rows.target.values
    table = table.select(np.sort(random.permutation(len(table.features))[:_COLUMNS]))
    x = map_rows(fit_scaler(ek.Rows(table, rows.target, rows.weights), "standard").scaled, table, 0)

    def best_cut(inside: Ints) -> tuple[float, Ints, Ints]:
        some = random.permutation(inside)[:_ROWS]
        targets = (
            np.eye(rows.target.outputs)[y[some]] if isinstance(rows.target, ek.Classes) else y[some, None]
        )
        gain, column, cut = _most_unstable(x[some], targets, rows.weights[some])
        above = x[inside, column] > cut if gain else random.permutation(len(inside)) % 2 == 1
        return (gain + 1e-300) * len(inside), inside[~above], inside[above]

    with one_thread:
        cuts = [best_cut(np.arange(len(rows)))]
        while len(cuts) < count:
            _, below, above = cuts.pop(int(np.argmax([cut[0] for cut in cuts])))
            cuts += [best_cut(below), best_cut(above)]
    regime = np.zeros(len(rows), np.intp)
    for k, (_, below, above) in enumerate(cuts):
        regime[below] = regime[above] = k
    return regime


def _most_unstable(x: Floats, targets: Floats, weights: Floats) -> tuple[float, int, float]:
    """Return the gain per row, the column and the value of the best cut; a gain of zero if there is none."""
    rows, best = len(x), (0.0, 0, 0.0)
    if rows < 4 or not x.shape[1]:
        return best
    roots = np.sqrt(weights)[:, None]
    basis, sizes, _ = np.linalg.svd(np.hstack([x, np.ones((rows, 1))]) * roots, full_matrices=False)
    basis, targets = basis[:, sizes > 1e-8 * sizes[0]], targets * roots
    patterns, sizes, _ = np.linalg.svd(targets - basis @ (basis.T @ targets), full_matrices=False)
    residuals = (patterns * sizes)[:, :_OUTPUTS]
    gradients = (basis[:, :_DIRECTIONS, None] * residuals[:, None]).reshape(rows, -1)
    share = np.arange(1, rows) / rows
    for column, values in enumerate(x.T):
        order = np.argsort(values, kind="stable")
        gains = np.square(np.cumsum(gradients[order], axis=0)[:-1]).sum(axis=1) / (share * (1 - share)) / rows
        gains *= (np.diff(values[order]) > 0) & (np.abs(share - 0.5) <= 0.5 - _SMALLEST_SIDE)
        best = max(best, (float(gains.max()), column, float(values[order[gains.argmax()]])))
    return best
