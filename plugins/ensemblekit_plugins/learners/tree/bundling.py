"""Lay columns out as units, each with a histogram of its own.

A packed unit has one byte in each row of `by_row`, which is what makes building histograms fast. It is one
column, or a bundle of columns in which no row is unusual more than once, as in a one-hot encoding.
"""

import attrs
import numpy as np

from ensemblekit import Array, Ints
from ensemblekit_plugins.learners.tree.binning import Bins
from ensemblekit_plugins.learners.tree.binning_kernels import BLOCK, write_rows
from ensemblekit_plugins.learners.tree.layout_kernels import PACKED_STRIDE, UNIT

_MOST_BINS = 32  # in a column worth bundling
_BUNDLES_TRIED = 8  # the latest ones, since the columns of one encoding lie side by side


@attrs.frozen(eq=False)
class Layout:
    columns: Array  # of COLUMN
    units: Array  # of UNIT, the packed ones first
    members: Ints  # each unit's columns, one unit after another
    by_row: Array  # uint8, (rows, packed units)
    size: int  # the bins in a histogram of all the units


@attrs.define
class _Bundle:
    members: list[int]
    codes: int
    taken: Array = attrs.Factory(lambda: np.empty(0))  # a bit for each row in which some member is unusual


def lay_out(bins: Bins, packed: bool) -> Layout:
    columns = bins.columns.copy()
    is_packed = ~columns["wide"].astype(bool) & packed
    bundles = _bundle(columns, np.flatnonzero(is_packed), bins.narrow)
    count = len(bundles)
    bundles += [_Bundle([j], columns["bins"][j]) for j in np.flatnonzero(~is_packed).tolist()]

    units = np.zeros(len(bundles), UNIT)
    units["bins"] = [bundle.codes for bundle in bundles]
    room = np.where(np.arange(len(units)) < count, PACKED_STRIDE, units["bins"])
    units["start"] = np.cumsum(room) - room
    units["last_member"] = np.cumsum([len(bundle.members) for bundle in bundles])
    units["first_member"][1:] = units["last_member"][:-1]
    members = np.array([j for bundle in bundles for j in bundle.members], np.int64)
    by_row = np.empty((bins.narrow.shape[1], count), np.uint8)
    if count:
        write_rows(min(by_row.size >> 15, len(by_row) // BLOCK), columns, units, members, bins.narrow, by_row)
    return Layout(columns, units, members, by_row, int(room.sum()))


def _bundle(columns: Array, candidates: Ints, narrow: Array) -> list[_Bundle]:
    """Group the candidates, and note in `columns` how each bundled one is coded."""
    bundles: list[_Bundle] = []
    sparse: list[_Bundle] = []
    coding = {}
    for j, bins, place in zip(
        candidates.tolist(),
        columns["bins"][candidates].tolist(),
        columns["place"][candidates].tolist(),
        strict=True,
    ):
        codes = narrow[place]
        counts = np.bincount(codes[:: 1 + len(codes) // 1000]) if bins <= _MOST_BINS else None
        if counts is None or 2 * counts.max() < counts.sum():
            bundles.append(_Bundle([j], bins))
            continue
        usual, lowest = int(counts.argmax()), int(codes.all())
        unusual, needed = np.packbits(codes != usual), bins - lowest - 1
        for bundle in reversed(sparse[-_BUNDLES_TRIED:]):
            if bundle.codes + needed <= 256 and not any(
                (bundle.taken[:end] & unusual[:end]).any() for end in (1024, None)
            ):
                break
        else:
            sparse.append(bundle := _Bundle([], 1, np.zeros_like(unusual)))
        coding[j] = usual, lowest, bundle.codes
        bundle.members.append(j)
        bundle.codes += needed
        bundle.taken |= unusual
    for bundle in sparse:
        if len(bundle.members) == 1:
            bundle.codes = columns["bins"][bundle.members[0]]
            continue
        for j in bundle.members:
            columns["usual"][j], columns["lowest"][j], columns["first_code"][j] = coding[j]
    return bundles + sparse
