"""Agreeing on column types, categories and classes across partitions.

Each partition is boiled down to witnesses: a random sample, two rows of every category and class, and the
rows at which each number is least and greatest. Witnesses merge and boil down again, and what is left is
typed by the same code as a table in memory. Two rows of a value, and not one, tell a category from an id.
"""

from collections.abc import Sequence
from typing import Any

import attrs
import dask
import numpy as np
import pandas as pd

from ensemblekit.cluster.frames import ROW_BITS, place_of, placed
from ensemblekit.cluster.workers import result_of
from ensemblekit.data import DataOptions, Dataset, read_training
from ensemblekit.data.labels import MAX_CLASSES
from ensemblekit.data.rules import MAX_CATEGORIES
from ensemblekit.table.columns import Feature
from ensemblekit.table.targets import KINDS, Kind

_SAMPLE_CELLS = 1_000_000
_SAMPLE_ROWS = 1_000, 20_000  # the fewest and the most, from all the partitions together
_SPARE = 100  # values past a limit, since some may be spellings of one value, or of a missing value
_MERGED_AT_ONCE = 8
_Found = tuple[Any, int, int]  # witnesses, the rows that they speak for, and the size of their random sample


@attrs.frozen
class _Columns:
    """The positions of the columns that the witnesses must speak for."""

    counted: dict[int, int]  # and the most distinct values that could matter
    measured: list[int]
    target: int | None
    weight: int | None


def survey(
    client: Any,
    frame: Any,
    parts: Sequence[Any],
    options: DataOptions,
    kinds: tuple[Kind, ...],
    needed: Sequence[Feature],
) -> tuple[Dataset, int]:
    """Return the witnesses of a frame's `parts`, read as training rows, and the number of rows in all."""
    columns = _plan(frame._meta, options)
    sample = int(np.clip(_SAMPLE_CELLS // len(frame.columns), *_SAMPLE_ROWS)) // len(parts) + 1
    found = [dask.delayed(_witness)(part, number, columns, sample) for number, part in enumerate(parts)]
    while len(found) > 1:
        starts = range(0, len(found), _MERGED_AT_ONCE)
        found = [dask.delayed(_merge)(found[start : start + _MERGED_AT_ONCE], columns) for start in starts]
    witnesses, rows, _ = result_of(client.compute(found[0]))
    witnesses = witnesses.sort_index()
    for j, dtype in enumerate(frame.dtypes):
        if isinstance(dtype, pd.CategoricalDtype):  # joining unlike categories undeclares them
            witnesses.isetitem(j, witnesses.iloc[:, j].astype("category"))
    origins = witnesses.index.to_numpy()
    source = placed(witnesses, options, lambda row: place_of(origins[row]))
    return read_training(source, options, {}, kinds, needed), rows


def _plan(empty: Any, options: DataOptions) -> _Columns:
    if options.target is None:
        read_training(empty, options, {}, KINDS)  # refuses, and lists the columns, before any row is read
    names = placed(empty, options, str).names
    declared = {names.position(name, " for `categorical`") for name in options.categorical}
    target, weight = (
        None if name is None else names.position(name, f" for the {role}")
        for role, name in (("target", options.target), ("weight", options.weight))
    )
    unused = [*options.drop, *filter(None, [options.group, options.time])]
    used = set(range(empty.shape[1])) - {j for name in unused for j in names.matches(name)}
    measured = [j for j in sorted(used - declared) if empty.dtypes.iloc[j].kind in "biufMm"]
    counted = dict.fromkeys(used.difference(measured), MAX_CATEGORIES + _SPARE)
    if target is not None:
        counted[target] = MAX_CLASSES + _SPARE
    return _Columns(counted, measured, target, weight)


def _witness(frame: Any, number: int, columns: _Columns, sample: int) -> _Found:
    rows = len(frame)
    frame = frame.set_axis((number << ROW_BITS) + np.arange(rows))
    usable = np.ones(rows, bool)
    if columns.target is not None:
        usable &= frame.iloc[:, columns.target].notna().to_numpy()
    if columns.weight is not None:
        usable &= ~frame.iloc[:, columns.weight].isin([0]).to_numpy(bool)
    # With none usable, one row stays, so that a table of only such rows is refused for the right reason.
    frame = frame if usable.all() else frame[usable] if usable.any() else frame.iloc[:1]
    return _boil_down(frame, columns, sample), rows, sample


def _merge(found: Sequence[_Found], columns: _Columns) -> _Found:
    frames, rows, samples = zip(*found, strict=True)
    joined = pd.concat([frame for frame in frames if len(frame)] or frames[:1])
    return _boil_down(joined, columns, sum(samples)), sum(rows), sum(samples)


def _boil_down(frame: Any, columns: _Columns, sample: int) -> Any:
    """Keep the witnesses. Rows are preferred in the order of a hash, so every merge favours the same."""
    order = np.argsort(pd.util.hash_array(frame.index.to_numpy()))
    kept = [order[:sample]]
    for j, most in columns.counted.items():
        column = frame.iloc[:, j]
        try:
            codes, _ = column.factorize()
        except (TypeError, NotImplementedError):  # lists or mappings in cells
            codes, _ = column.map(str).factorize()
        # Numbered again in that order, which is far cheaper than reordering the text. Missing stays -1.
        codes, _ = pd.factorize(np.where(codes < 0, np.nan, codes)[order])
        seen = pd.Series(codes).groupby(codes).cumcount().to_numpy()
        kept.append(order[(seen < 2) & (codes < most)])
    for j in columns.measured:
        if (column := frame.iloc[:, j]).notna().any():
            kept.append(np.array([column.argmin(), column.argmax()]))
    return frame.iloc[np.unique(np.concatenate(kept))]
