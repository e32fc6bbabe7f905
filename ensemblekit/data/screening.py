"""Looking over training rows for what would mislead a fit: copies, counts, wild targets and rounding."""

from functools import cache

import attrs
import numpy as np

from ensemblekit.base.arrays import Array, Floats
from ensemblekit.data.columns import counted
from ensemblekit.data.copies import Cells, CopySearch
from ensemblekit.data.hashing import Hashes
from ensemblekit.data.outliers import with_caps
from ensemblekit.data.schema import Dataset
from ensemblekit.data.sketch import RowSketch, digest_of_rows, is_sampled
from ensemblekit.table.columns import Table
from ensemblekit.table.targets import Numbers

_MOST_EXPANDED = 200_000  # rows that counts may become, or else four times the table's own
_MANY_RECUR = 0.1  # of the rows; then copies are sought even by a fit that splits none
_MOST_NAMED = 3  # wild targets


def screened(dataset: Dataset) -> Dataset:
    """Return the rows ready to be fitted, with a note of all that was found."""
    store, hashes = dataset.table.store, dataset.hashes()
    digest = digest_of_rows(hashes, store, dataset.weights)
    if (counts := _counts(dataset, hashes)) is not None:
        dataset = _expanded(dataset, counts)
        # These rows recur by chance, so only the whole table can be recognised.
        sketch = attrs.evolve(RowSketch.of(hashes), rate=0.0)
    else:
        search = CopySearch(store, dataset.target, hashes)
        dataset = attrs.evolve(dataset, table=Table(store.but(copies=search)), search=search)
        sketch = RowSketch.of(hashes)
    dataset = attrs.evolve(dataset, schema=attrs.evolve(dataset.schema, digest=digest, sketch=sketch))
    sample = hashes[is_sampled(hashes, sketch.rate)]
    if len(np.unique(sample)) < (1 - _MANY_RECUR) * len(sample):
        dataset = with_copies(dataset)
    return _without_rounding(_with_caps(dataset))


def screened_partition(dataset: Dataset) -> Dataset:
    """As `screened`, for a part of a table, which is looked over again for each member that uses it."""
    store = dataset.table.store
    search = cache(lambda: CopySearch(store, dataset.target, dataset.hashes())())
    guarded = store.but(copies=search)
    guarded.fingerprint = store.fingerprint
    return _with_caps(attrs.evolve(dataset, table=Table(guarded)))


def with_copies(dataset: Dataset) -> Dataset:
    """Look for copies, if that has not been done, and return the dataset with what was found."""
    search = dataset.search
    if search is None or dataset.copies is not None or (copies := search()) is None:
        return dataset
    later = np.flatnonzero(copies != np.arange(len(copies)))
    schema = attrs.evolve(dataset.schema, sketch=RowSketch.of(search.hashes, copies))
    return attrs.evolve(dataset, schema=schema, copies=copies).cautioned(
        f"Found {counted(len(later), 'row')} that {'copies' if len(later) == 1 else 'copy'} an earlier one, "
        f"such as {dataset.place(later[0])}. Copies are trained on, and stay on one side of every split."
    )


def whole_sketch(dataset: Dataset) -> RowSketch | None:
    """Return a sketch that leaves out none of the training rows, for use while they are at hand."""
    if dataset.search is None:
        return dataset.schema.sketch
    return RowSketch.of(dataset.search.hashes, with_copies(dataset).copies, whole=True)


def _counts(dataset: Dataset, hashes: Hashes) -> Floats | None:
    """Return the weights, if they count how often each distinct row of a coarse table came up."""
    weights = dataset.weights
    if weights is None or not 1 < weights.max() < 2**53 or (weights != np.round(weights)).any():
        return None
    cells = Cells.of(dataset.table.store, dataset.target, hashes)
    if len(cells.sizes) < 0.9 * len(weights):
        return None
    cells = attrs.evolve(cells, sizes=np.asarray(np.bincount(cells.of_row, weights), float))
    # One number for each combination of the columns is a mean of its rows, not the value of them all.
    if isinstance(dataset.target, Numbers) and not cells.target_varies(np.arange(len(cells.sizes))[:2048]):
        return None
    unexplained = cells.sizes[cells.beyond_chance(np.ones(len(cells.sizes), bool))] - 1
    return weights if unexplained.sum() < (cells.sizes - 1).sum() / 2 else None


def _expanded(dataset: Dataset, counts: Floats) -> Dataset:
    """Return the rows that the counts stand for. Past a limit, each stands for several."""
    unit = max(1.0, counts.sum() / max(_MOST_EXPANDED, 4 * len(counts)))
    pieces = np.ceil(counts / unit).astype(np.intp)
    rows = np.repeat(np.arange(len(counts)), pieces)
    note = f"The weights count rows of a coarse table, so they are fitted as the {int(counts.sum()):,} rows."
    expanded = dataset.repeated(rows, None if unit == 1 else (counts / pieces)[rows])
    return attrs.evolve(expanded, remarks=(*dataset.remarks, note))


def _with_caps(dataset: Dataset) -> Dataset:
    if not isinstance(dataset.target, Numbers) or (target := with_caps(dataset.target)).capped is None:
        return dataset
    wild = np.flatnonzero(target.values != target.capped)
    named = "; ".join(f"{target.values[row]:.10g} ({dataset.place(row)})" for row in wild[:_MOST_NAMED])
    named += f" and {len(wild) - _MOST_NAMED:,} more" * (len(wild) > _MOST_NAMED)
    return attrs.evolve(dataset, target=target).cautioned(
        f"{'A target is' if len(wild) == 1 else 'Some targets are'} far from all the others, which run from "
        f"{target.capped.min():.6g} to {target.capped.max():.6g}: {named}. Such a row is still trained on, "
        "but counts as the nearer end of that range wherever it would sway the predictions for unlike rows."
    )


def _without_rounding(dataset: Dataset) -> Dataset:
    """Make a column constant if only rounding varies it, as in a total of shares: scaling would swell it."""
    store, profile = dataset.table.store, dataset.schema.profile
    with np.errstate(all="ignore"):
        width, size = profile.high - profile.low, np.maximum(np.abs(profile.low), np.abs(profile.high))
        suspects = np.flatnonzero((width > 0) & np.isfinite(size) & ((width <= 1e-5 * size) | (size < 1e-9)))
    constant = [j for j in suspects if store.features[j].source is None and _is_rounding(store.values[:, j])]
    if not constant:
        return dataset
    values = store.values.copy(order="K")  # it may be the user's own
    for j in constant:
        values[~np.isnan(values[:, j]), j] = np.nanmedian(values[:, j])
    return attrs.evolve(dataset, table=Table(store.but(values=values)))


def _is_rounding(column: Array) -> bool:
    distinct = np.unique(column[~np.isnan(column)]).astype(np.float64)
    width, size = distinct[-1] - distinct[0], np.abs(distinct).max()
    if size < 2**53 and (distinct == np.round(distinct)).all():
        return False
    if width <= 1e-5 * size:  # in double precision, or else in single or in six decimals
        return bool(width <= 1e-14 * size or (len(distinct) <= 8 and size < 1e4))
    # What is left of a difference that should be zero has only its first few bits.
    return bool(0 in distinct and (np.frexp(distinct)[0] * 2**12 % 1 == 0).all())
