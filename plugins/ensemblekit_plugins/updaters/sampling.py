"""Random draws of rows and columns, shared by bagging and boosting."""

import attrs
import numpy as np

import ensemblekit as ek
from ensemblekit import Floats, Ints


def draw_rows(
    rows: ek.Rows,
    share: float,
    random: np.random.Generator,
    *,
    replace: bool,
    chances: Floats | None = None,
    together: Ints | None = None,
) -> Ints:
    """Return how often each row is drawn. A group is drawn whole; without groups, so are rows that share a
    code in `together`.

    `chances` gives each class its own share of `share`. Classes are then drawn one by one, so that none is
    left out by luck, and a group's rows are thinned after it is drawn.
    """
    groups = together if rows.table.groups is None else rows.table.groups
    if groups is not None:
        unit = np.cumsum(np.bincount(groups) > 0) - 1
        counts: Ints = _draw(int(unit[-1]) + 1, share, random, replace)[unit[groups]]
    elif chances is None:
        return _draw(len(rows), share, random, replace)
    else:
        counts = np.ones(len(rows), np.int64)
    if chances is not None:
        assert isinstance(rows.target, ek.Classes)
        for code, chance in enumerate(chances):
            if len(members := np.flatnonzero((rows.target.values == code) & (counts > 0))):
                whole = groups is None
                counts[members] *= _draw(
                    len(members), chance * (share if whole else 1), random, replace and whole
                )
    return counts


def _draw(count: int, share: float, random: np.random.Generator, replace: bool) -> Ints:
    size = max(1, round(share * count))
    if replace:
        return np.bincount(random.integers(count, size=size, dtype=np.uint32), minlength=count)
    keys = random.random(count)
    return np.asarray(keys <= np.partition(keys, size - 1)[size - 1], np.int64)


def draw_columns(table: ek.Table, share: float, random: np.random.Generator) -> Ints | None:
    """Return the positions of a random share of the columns, or None for all."""
    if share == 1:
        return None
    count = len(table.features)
    return np.sort(random.choice(count, max(1, round(share * count)), replace=False))


def balancing_chances(job: ek.Job) -> Floats:
    """Return the chance for a row of each class that makes every class as common as the rarest."""
    assert isinstance(job.target, ek.Classes)
    counts = np.bincount(job.target.values, minlength=job.target.outputs)
    rarest = float(counts[counts > 0].min())
    return rarest / np.maximum(counts, rarest, dtype=float)


def if_balanced(balanced: bool, outputs: ek.Outputs) -> ek.Outputs:
    """Rows that are drawn to balance the classes move the labels, as class weights do."""
    return attrs.evolve(outputs, decision="`balanced`") if balanced else outputs
