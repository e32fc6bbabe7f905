"""Telling copies of a row, as a join or oversampling makes, from rows that recur by chance.

A copy on each side of a split flatters whatever memorises it. But in a table of a few coarse columns new rows
recur too, so there it is right to learn from the one and be judged on the other.

Rows that match in every column and in the target form a *cell*. Cells are sorted into strata by how many rows
they would hold if the columns were independent. A stratum holds copies if its cells recur far more than that,
and far more than their *near misses* suggest: the rows that differ from them in only one column. Chance makes
near misses as readily as matches, however the columns depend on each other, while copying makes none.
"""

from collections.abc import Iterator

import attrs
import numpy as np

from ensemblekit.base.arrays import Array, Floats, Ints, Mask
from ensemblekit.base.caching import cached_property
from ensemblekit.data.hashing import TARGET, TIME, Hashes, comparable, own_columns, term_of
from ensemblekit.data.near_copies import common_columns
from ensemblekit.data.sketch import hash_rows
from ensemblekit.table.columns import Store
from ensemblekit.table.targets import Classes, Target

_SAMPLE = 2048  # rows that give the columns' frequencies; also the most cells of each kind that are judged
_STRATA = np.array([1e-3, 1e-2, 0.1, 1, 10, 100])  # rows that a cell would hold by chance
_EXCESS = 3  # times what chance gives
_USUAL = 0.7  # so common a value is no evidence, or the zeros of a one-hot encoding would each count
_MEASURED = 64  # more distinct values than this are measurements, unless they are whole and so may be codes
_FEW_RECUR = 0.01  # of the rows; so few can do no harm either way, and are not worth a search for near misses
_FEWEST_CELLS = 20  # a table with fewer is coarse, whatever its columns
_DEFAULT_SHARE, _DEFAULT_TIMES = 0.02, 20  # a cell of default values: of all rows, and times a typical cell
_PROBED_CELLS = 1 << 21  # cells times columns that may be searched for near misses


@attrs.frozen(eq=False, slots=False)
class Cells:
    """The distinct rows of a table."""

    store: Store
    target: Target
    hashes: Hashes
    first: Ints  # a row of each cell
    of_row: Ints  # each row's cell
    sizes: Floats  # the rows that each stands for
    _counted: dict[int, tuple[Array, Floats, Ints]] = attrs.field(init=False, factory=dict)

    @classmethod
    def of(cls, store: Store, target: Target, hashes: Hashes) -> "Cells":
        if "time" in store.fields:  # a row that comes again later is no copy: it will in the future too
            hashes = hashes + term_of(store.fields["time"], TIME)
        order = np.argsort(hashes)
        ordered = hashes[order]
        is_new = np.append(True, ordered[1:] != ordered[:-1])
        starts, of_row = np.flatnonzero(is_new), np.empty(len(order), np.intp)
        of_row[order] = np.cumsum(is_new) - 1
        sizes = np.diff(starts, append=len(order)).astype(float)
        return cls(store, target, ordered[starts], order[starts], of_row, sizes)

    def originals(self) -> Ints:
        """Return, for each row, the first of those that it is a copy of, or else itself."""
        rows, sizes = np.arange(len(self.of_row)), self.sizes.astype(np.intp)
        if not _FEWEST_CELLS <= len(sizes) < len(rows):
            return rows
        # However coarse a table is, chance does not make every cell's size a multiple of one number.
        repeats = np.gcd.reduce(sizes) if np.ptp(sizes) else 1
        runs = np.where(self.beyond_chance(~self._hold_defaults()), sizes, repeats)[self.of_row]
        recurring = np.flatnonzero(runs > 1)
        recurring = recurring[np.argsort(self.of_row[recurring], kind="stable")]
        cells, places = self.of_row[recurring], np.arange(len(recurring))
        rows[recurring] = recurring[places - (places - np.searchsorted(cells, cells)) % runs[recurring]]
        return rows

    def beyond_chance(self, considered: Mask) -> Mask:
        """Say which of the considered cells recur far more than chance would have them."""
        recurring = np.flatnonzero(considered & (self.sizes > 1))
        kinds = [recurring, np.flatnonzero(self.sizes == 1)]
        # Cells are in the order of their hashes, so the first are a random sample.
        judged = np.concatenate([each[:_SAMPLE] for each in kinds])
        weights = np.concatenate(
            [np.full(len(each), max(1, len(each) / _SAMPLE))[:_SAMPLE] for each in kinds]
        )
        with_target = self.target_varies(judged)
        by_chance = self._if_independent(judged, with_target)
        stratum = np.searchsorted(_STRATA, by_chance)

        def total(values: Floats) -> Floats:
            return np.asarray(np.bincount(stratum, weights * values, len(_STRATA) + 1), float)

        def exceeds(expected: Floats) -> Mask:
            return np.asarray(observed > _EXCESS * expected + 5 * np.sqrt(expected))

        observed = total(self.sizes[judged] - 1)
        # A cell is seen only if it has a row, and the rest of its rows are then the recurrences.
        has_copies = exceeds(total((by_chance / -np.expm1(-by_chance) - 1).clip(0)))
        # Where chance alone would fill a cell, a target that follows the features explains any excess.
        has_copies &= np.append(0, _STRATA) < 1
        if observed[has_copies].sum() > _FEW_RECUR * self._rows:
            for by_near_misses in self._by_near_misses(judged):
                if not (has_copies := has_copies & exceeds(total(by_near_misses))).any():
                    break

        copied = np.zeros(len(self.sizes), bool)
        if has_copies[observed > 0].all():
            copied[recurring] = True
        elif has_copies.any():
            stratum = np.searchsorted(_STRATA, self._if_independent(recurring, with_target))
            copied[recurring] = has_copies[stratum]
        return copied

    def target_varies(self, cells: Ints) -> bool:
        """Say whether rows with equal features often differ in target. If not, a match in it is no news."""
        return bool(np.count_nonzero(self._near_misses(cells, TARGET)) > 0.1 * len(cells))

    def _hold_defaults(self) -> Mask:
        """Find huge cells among lone rows, such as a form left blank. Oversampling swells a whole class."""
        huge = self.sizes >= max(_DEFAULT_SHARE * self._rows, _DEFAULT_TIMES)
        for cell in np.flatnonzero(huge):
            peers = self.sizes
            if isinstance(self.target, Classes):
                peers = peers[self.target.values[self.first] == self.target.values[self.first[cell]]]
            huge[cell] = len(peers) == 1 or self.sizes[cell] >= _DEFAULT_TIMES * np.median(peers)
        return huge

    def _if_independent(self, cells: Ints, with_target: bool) -> Floats:
        """Return the rows that each cell would hold if the columns were independent."""
        rows, open_cells = np.full(len(cells), self._rows), np.arange(len(cells))
        for column in [TARGET] * with_target + list(self._columns):
            shares = self._frequencies(cells[open_cells], column)
            if column == TARGET and isinstance(self.target, Classes):
                shares = shares.clip(0.5)  # the features may all but decide the class
            rows[open_cells] *= np.where(shares > _USUAL, 1, shares)
            if not len(open_cells := open_cells[rows[open_cells] > 1e-7]):
                break
        return rows.clip(1e-7)

    def _by_near_misses(self, cells: Ints) -> Iterator[Floats]:
        """Yield, for one column after another, the rows that its near misses imply for each cell."""
        usable = []
        for column in self._columns:
            counts = self._value_counts(column)[1]
            usable += [column] * bool(0.005 < counts @ counts / counts.sum() ** 2 < 0.9)
        most = int(np.clip(_PROBED_CELLS // len(self.sizes), 4, 32))
        for column in [TARGET, *usable[:: -(-len(usable) // most) or 1]]:
            shares = self._frequencies(cells, column).clip(max=0.9)
            yield self._near_misses(cells, column) * shares / (1 - shares)

    def _near_misses(self, cells: Ints, column: int) -> Floats:
        """Return the rows that differ from each of these cells in this column alone."""
        rests = self.hashes - term_of(self._values(slice(None), column), column)
        wanted, place = np.unique(rests[cells], return_inverse=True)
        tops, is_wanted = (rests >> np.uint64(46)).view(np.int64), np.zeros(1 << 18, bool)
        is_wanted[tops[cells]] = True  # a cheap filter ahead of the search
        near = np.flatnonzero(is_wanted[tops])
        found = np.searchsorted(wanted, rests[near]).clip(max=len(wanted) - 1)
        totals = np.bincount(found, self.sizes[near] * (wanted[found] == rests[near]), len(wanted))
        return np.asarray(totals[place] - self.sizes[cells])

    def _frequencies(self, cells: Ints, column: int) -> Floats:
        """Return the share of the rows that have each cell's value in a column."""
        distinct, counts, holders = self._value_counts(column)
        values, own = self._values(cells, column), self.sizes[cells] / self._rows
        at = np.searchsorted(distinct, values).clip(max=len(distinct) - 1)
        shares = np.where(distinct[at] == values, counts[at] / counts.sum(), 0.0)
        # Good and Turing's estimate, for a value that only one sampled cell has, or none.
        rare = 2 * np.count_nonzero(holders == 2) / (np.count_nonzero(holders == 1) + 1) / holders.sum()
        is_date = column != TARGET and self.store.features[self._columns[column]].source is not None
        if len(distinct) <= _MEASURED or (
            (distinct == np.round(distinct)).all() and not is_date and column != TARGET
        ):
            return np.asarray(np.maximum(shares, np.maximum(own, rare)))
        # A measurement that only a cell's own rows have is not common.
        return np.where((shares > 0) & (holders[at] > 1), shares, rare)

    def _value_counts(self, column: int) -> tuple[Array, Floats, Ints]:
        """Return a column's distinct values in the sample, and the rows and the cells that have each."""
        if column not in self._counted:
            cells, rows = self._sample
            distinct, place = np.unique(self._values(cells, column), return_inverse=True)
            self._counted[column] = distinct, np.asarray(np.bincount(place, rows), float), np.bincount(place)
        return self._counted[column]

    def _values(self, cells: Ints | slice, column: int) -> Array:
        values = self.target.values if column == TARGET else self.store.values[:, self._columns[column]]
        return comparable(values[self.first[cells]])

    @cached_property
    def _sample(self) -> tuple[Ints, Ints]:
        """The cells of evenly spaced rows, and how many of those rows each has."""
        ends = np.cumsum(self.sizes)
        count = int(min(_SAMPLE, ends[-1]))
        points = (np.arange(count) + 0.5) * (ends[-1] / count)
        return np.unique(np.searchsorted(ends, points), return_counts=True)

    @cached_property
    def _rows(self) -> float:
        return float(self.sizes.sum())

    @cached_property
    def _columns(self) -> dict[int, int]:
        return own_columns(self.store)


class CopySearch:
    """Finds a table's copies when they are first asked for. A fit that splits no rows need never ask."""

    def __init__(self, store: Store, target: Target, hashes: Hashes) -> None:
        self._store, self._target, self.hashes = store, target, hashes

    def __call__(self) -> Ints | None:
        """Return what `Store.copies` holds."""
        return self._found

    @property
    def is_done(self) -> bool:
        return "_found" in vars(self)

    @cached_property
    def _found(self) -> Ints | None:
        ordered, found = np.sort(self.hashes), list[Ints]([np.arange(len(self.hashes))])
        if (ordered[1:] == ordered[:-1]).any():
            found.append(Cells.of(self._store, self._target, self.hashes).originals())
        if narrowed := common_columns(self._store, self._target):
            found.append(Cells.of(*narrowed, hash_rows(*narrowed)).originals())
        counts = [np.count_nonzero(each != found[0]) for each in found]
        return found[int(np.argmax(counts))] if max(counts) else None
