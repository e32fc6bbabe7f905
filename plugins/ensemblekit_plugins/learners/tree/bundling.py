"""Write every row's bins, and lay the columns out as units, each with a histogram of its own.

Building a histogram costs one addition for each unit of each row. So columns whose bins occur in at most 256
combinations share a unit, whose code names the combination: a one-hot encoding, say, or a few small columns.
"""

import attrs
import numpy as np

import ensemblekit as ek
from ensemblekit import Array, Ints
from ensemblekit.trees.column_kernels import BLOCK
from ensemblekit_plugins.learners.tree import layout_kernels as layout
from ensemblekit_plugins.learners.tree.binning import Bins
from ensemblekit_plugins.learners.tree.binning_kernels import (
    list_unusual,
    merge_column,
    write_bins,
    write_rows,
)
from ensemblekit_plugins.learners.tree.layout_kernels import OVERRUN, PACKED_STRIDE, UNIT

APART, PACKED, COMBINED = range(3)  # by column only; by row too, sharing if it is free; or wherever it pays
_MOST_BINS = 129  # in a column worth bundling
_FEWEST_ROWS, _FEWEST_CELLS = 500, 10_000  # in such columns
_MOST_MEMBERS = 256  # a constant column takes no code, so codes alone would not limit them
_BUNDLES_TRIED = 8  # the latest ones, since the columns of one encoding lie side by side
_AT_ONCE = 32  # such columns written before they are bundled
_ROWS_PER_CODE = 24  # whose additions cost a tree as much as one more code to read at each split


@attrs.frozen(eq=False)
class Layout:
    columns: Array  # of COLUMN
    units: Array  # of UNIT, the packed ones first
    members: Ints  # each unit's columns, one unit after another
    narrow: Array  # uint8, (units of at most 256 codes, rows + OVERRUN)
    wide: Array  # uint16, (the other units, rows + OVERRUN)
    by_row: Array  # uint8, (rows + OVERRUN, packed units)
    decoders: Array  # uint8, (columns that share a unit, 3, 256)
    built_size: int  # bins in a histogram of all the units
    slot_size: int  # and in one of all the columns
    steps: int  # to read a node's histograms


@attrs.define(eq=False)
class _Bundle:
    place: int
    members: list[int]
    codes: int
    bins: Array | None = None  # (256, members): each code's bin in each


def lay_out(table: ek.Table, bins: Bins, manner: int) -> Layout:
    table, columns = ek.Table(table.store), bins.columns.copy()
    is_wide, rows = columns["wide"] > 0, len(table)

    def write(chosen: Ints, out: Array) -> None:
        if portions := len(chosen) and max(1, min(rows * len(chosen) >> 14, rows // BLOCK, 256)):
            write_bins(portions, table.flat(), columns, bins.highs, chosen, out)

    wide = np.zeros((is_wide.sum(), rows + OVERRUN), np.uint16)
    write(np.flatnonzero(is_wide), wide)
    is_small = columns["bins"] <= _MOST_BINS
    is_small &= manner != APART and rows >= _FEWEST_ROWS and is_small.sum() * rows >= _FEWEST_CELLS
    waiting, bundler = np.flatnonzero(~is_wide), _Bundler(columns, rows, manner == COMBINED)
    narrow = np.zeros((len(waiting), rows + OVERRUN), np.uint8)  # its last rows may never be touched
    for some in np.split(waiting, np.flatnonzero(is_small[waiting])[_AT_ONCE::_AT_ONCE]):
        first = len(bundler.bundles)
        write(some, narrow[first:])
        for place, j in enumerate(some.tolist(), first):
            bundler.add(j, narrow, place, is_small[j])
    narrow.resize((len(bundler.bundles), rows + OVERRUN), refcheck=False)

    packed = len(narrow) * (manner != APART)
    by_row = np.zeros((rows + OVERRUN, packed), np.uint8)
    if packed:
        write_rows(min(by_row.size >> 15, rows // BLOCK), narrow, by_row)
    alone = [_Bundle(k, [j], columns["bins"][j]) for k, j in enumerate(np.flatnonzero(is_wide).tolist())]
    bundles = bundler.bundles + alone
    members = np.array([j for bundle in bundles for j in bundle.members], np.int64)
    sizes = [len(bundle.members) for bundle in bundles]
    units = np.zeros(len(bundles), UNIT)
    units["codes"], units["last_member"] = [bundle.codes for bundle in bundles], np.cumsum(sizes)
    units["first_member"] = units["last_member"] - sizes
    units["start"], built_size = _starts(
        np.where(np.arange(len(units)) < packed, PACKED_STRIDE, units["codes"])
    )
    columns["start"][members], slot_size = _starts(columns["bins"][members])
    columns["place"][members] = np.repeat([bundle.place for bundle in bundles], sizes)
    decoders = _decoders(columns, [bundle for bundle in bundles if len(bundle.members) > 1])
    steps = int(columns["bins"].sum() + decoders[:, layout.ENDS, -1].sum() // 2)
    return Layout(columns, units, members, narrow, wide, by_row, decoders, built_size, slot_size, steps)


class _Bundler:
    def __init__(self, columns: Array, rows: int, combines: bool) -> None:
        self.bins, self.mode, self.combines = columns["bins"].tolist(), columns["mode"], combines
        self.bundles: list[_Bundle] = []
        self._open: list[_Bundle] = []
        self._code_of, self._pairs = np.zeros(2**16, np.uint8), np.empty(256, np.uint16)
        self._masks, self._rows = np.empty(rows // 64 + 1, np.int64), np.empty(rows + OVERRUN, np.uint32)

    def add(self, j: int, narrow: Array, place: int, is_small: bool) -> None:
        """Move column j, which lies at `place`, into a bundle that has room for it, or else a new one."""
        if is_small and self._merge(j, narrow, narrow[place]):
            return
        self.bundles.append(bundle := _Bundle(len(self.bundles), [j], self.bins[j]))
        if bundle.place < place:
            narrow[bundle.place] = narrow[place]
        if is_small:
            self._open = [bundle, *self._open[: _BUNDLES_TRIED - 1]]

    def _merge(self, j: int, narrow: Array, own: Array) -> bool:
        counts = np.bincount(sample := own[: -OVERRUN : 1 + (len(own) - OVERRUN) // 500])
        mode = self.mode[j] = int(counts.argmax())
        unusual = list_unusual(own, mode, 1 - counts[mode] / len(sample), self._masks, self._rows)
        rows = self._rows[:unusual]  # the others keep their codes
        affordable = self.bins[j] + self.combines * len(rows) // _ROWS_PER_CODE
        for bundle in self._open:
            most, before = min(bundle.codes + affordable, 256), bundle.codes
            if after := merge_column(
                narrow[bundle.place], before, most, own, rows, self._code_of, self._pairs
            ):
                known = np.arange(256, dtype=np.uint8)[:, None] if bundle.bins is None else bundle.bins
                bundle.bins = np.column_stack([known, np.full(256, mode, np.uint8)])
                bundle.bins[before:after] = bundle.bins[self._pairs[before:after] & 255]
                bundle.bins[before:after, -1] = self._pairs[before:after] >> 8
                bundle.members.append(j)
                bundle.codes = after
                if len(bundle.members) == _MOST_MEMBERS:
                    self._open.remove(bundle)
                return True
        return False


def _starts(sizes: Ints) -> tuple[Ints, int]:
    """Place histograms so that each starts a cache line. Return their starts, and the room they take."""
    room = -(-sizes // 4) * 4
    return np.cumsum(room) - room, int(room.sum())


def _decoders(columns: Array, bundles: list[_Bundle]) -> Array:
    sharing = [j for bundle in bundles for j in bundle.members]
    columns["decoder"][sharing] = np.arange(len(sharing))
    decoders = np.zeros((len(sharing), 3, 256), np.uint8)
    for bundle in bundles:
        assert bundle.bins is not None
        own = decoders[columns["decoder"][bundle.members[0]] :][: len(bundle.members)]
        own[:, layout.BIN_OF] = bundle.bins.T
        bins = bundle.bins[: bundle.codes].T
        keys = np.where(bins == columns["mode"][bundle.members, None], 255, bins)  # no bin is so high
        own[:, layout.BY_BIN, : bundle.codes] = keys.argsort(axis=1, kind="stable")
        counts = np.bincount((keys + 256 * np.arange(len(keys))[:, None]).ravel(), minlength=256 * len(keys))
        own[:, layout.ENDS] = (counts.reshape(-1, 256) * (np.arange(256) < 255)).cumsum(axis=1)
    return decoders
