"""What growing needs that outlasts one tree: the binned table, the rules, and scratch space."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

import ensemblekit as ek
from ensemblekit import Array
from ensemblekit.kernels import aligned
from ensemblekit_plugins.learners.tree import layout_kernels as layout
from ensemblekit_plugins.learners.tree.binning import Bins, choose_bins
from ensemblekit_plugins.learners.tree.bundling import APART, COMBINED, PACKED, Layout, lay_out
from ensemblekit_plugins.learners.tree.layout_kernels import (
    GRADIENTS,
    MANY_CLASSES,
    OVERRUN,
    Data,
    Grown,
    Work,
)
from ensemblekit_plugins.learners.tree.load_kernels import CHUNK
from ensemblekit_plugins.learners.tree.search_kernels import MOST_OUTPUTS

if TYPE_CHECKING:
    from ensemblekit_plugins.learners.tree.options import Tree

_CRITERIA = {"entropy": layout.ENTROPY, "error": layout.ERROR}
_UNLIMITED = 2**30
_HISTOGRAM_BYTES = 2**28  # for one worker's slots
_SHARE_OF_A_TREE, _SHARE_OF_TREES = 2**17, 2**15  # cells and bins that are worth another thread
_MOST_MASKS = 64  # leaves, times the rows in the store for each that the job has
_REMEMBERED = 1024  # columns that a node can know to be spent
_UNSET: Any = object()


class Workspace:
    """Serves one job at a time. The store keeps the idle ones, so each thread ends up with its own."""

    def __init__(self, tree: Tree, table: ek.Table, kind: int, outputs: int) -> None:
        self.tree, self.kind, self.store_rows = tree, kind, len(table.store.values)
        vector = kind == GRADIENTS and tree.vector_leaves and outputs <= MOST_OUTPUTS
        together = vector or kind == MANY_CLASSES
        self.outputs = outputs if together else 1
        self.width = 2 if self.outputs == 1 else self.outputs // 4 * 4 + 4
        self.trees = outputs if kind == GRADIENTS and not together else 1
        self.most_bins = _most_bins(tree, kind, *table.store.values.shape)
        self.bins: Bins = table.store.derive(
            (Bins, self.most_bins), lambda: choose_bins(table, self.most_bins)
        )
        columns = self.bins.columns
        self.words = int(((columns["bins"] + 63) >> 6)[columns["categorical"] > 0].max(initial=0))
        self.max_leaves = min(tree.max_leaves or _UNLIMITED, 2 ** min(tree.max_depth or 30, 30))
        self.rules, self._histograms = np.zeros(1, layout.RULES), (0, 0, 0)
        self._columns, self._settings, self._shape = _UNSET, _UNSET, (0, 0, 0)
        # Masks cannot test many 16-bit codes at once, and telling whether numbers are all equal needs a list.
        suits_masks = 2 * columns["wide"].sum() <= len(columns) and kind != layout.NUMBERS
        self._may_mask = bool(suits_masks) and self.max_leaves <= _MOST_MASKS

    def focus(self, table: ek.Table, count: int, centre: float, max_step: float, l2: float) -> None:
        """Set the rules and the columns for the next job. Mostly they are those of the last."""
        if (columns := None if table.columns is None else table.columns.tobytes()) != self._columns:
            self._choose_columns(table)
            self._columns = columns
        masked = self._may_mask and self.max_leaves * self.store_rows <= _MOST_MASKS * count
        if (settings := (count.bit_length(), masked, centre, max_step, l2)) != self._settings:
            self._settings = settings
            self.rules[["count_bits", "masked", "centre", "max_step", "l2"]] = settings

    def most_nodes(self, count: int) -> int:
        return 2 * max(1, min(self.max_leaves, count // self.tree.min_leaf)) - 1

    def worthwhile_threads(self, count: int) -> int:
        """Return how many threads would each have enough to do."""
        work = count * self.tried + min(self.max_leaves, count // 100) * self.layout_bins
        work *= self.width // 2
        return work // _SHARE_OF_A_TREE if self.trees == 1 else self.trees * work // _SHARE_OF_TREES

    def arrays(self, count: int, workers: int, threads: int) -> tuple[Grown, Work]:
        """Return room for the trees, and scratch space for each worker. Pages never touched cost nothing."""
        if count > self._shape[0] or workers > self._shape[1] or threads > self._shape[2]:
            # Bags differ a little in size, so leave some to spare.
            wanted = min(count + count // 8, max(count, self.store_rows)), workers, threads
            self._shape = tuple(map(max, wanted, self._shape))  # type: ignore[assignment]
            self._arrays = self._allocate(*self._shape)
        return self._arrays

    def _choose_columns(self, table: ek.Table) -> None:
        tree, bins, every = self.tree, self.bins, np.arange(len(self.bins.columns))
        seen = every if table.columns is None else table.columns
        position, direction = np.full(len(every), -1), np.zeros(len(every), np.int64)
        position[seen] = np.arange(len(seen))
        for name, sign in tree.monotone.items():
            constrained = seen[table.positions([name])]
            if bins.columns["categorical"][constrained].any():
                raise ek.SpecError(
                    f"Column `{name}` holds categories, which have no order to be monotone in."
                )
            direction[constrained] = sign
            # A date's month and weekday come round again, so no step in them could keep to one direction.
            position[[j for j in constrained if table.store.features[j].name != name]] = -1
        seen = seen[position[seen] >= 0]
        self.tried = tree.columns_tried(len(seen), self.kind in (layout.TWO_CLASSES, MANY_CLASSES))

        plan, keeps_histograms = self._lay_out(table)
        self.layout_bins = plan.steps
        slots = _slots(tree, 8 * self.width * plan.slot_size, table.store.values.size) * keeps_histograms
        if (histograms := (slots, plan.slot_size, plan.built_size)) != self._histograms:
            self._histograms, self._shape = histograms, (0, 0, 0)
        self.data = Data(
            plan.columns,
            plan.units,
            plan.members,
            plan.narrow,
            plan.wide,
            plan.by_row,
            plan.decoders,
            bins.lows,
            bins.highs,
            position,
            direction,
        )
        rules = {
            "target": self.kind,
            "criterion": _CRITERIA.get(tree.criterion or "", layout.SQUARED),
            "outputs": self.outputs,
            "width": self.width,
            "max_depth": tree.max_depth or _UNLIMITED,
            "max_leaves": self.max_leaves,
            "best_first": tree.max_leaves is not None,
            "min_leaf": tree.min_leaf,
            "min_category": tree.min_category or 0,
            "random": tree.splitter == "random",
            "allowed": len(seen),
            "tried": self.tried,
            "bins": self.layout_bins,
            "direct_below": self.layout_bins * (1 if self.width == 2 else 8) // (3 * max(self.tried, 1)),
            "min_weight": tree.min_hessian,
        }
        self.rules[list(rules)] = tuple(rules.values())

    def _lay_out(self, table: ek.Table) -> tuple[Layout, bool]:
        """Return the layout, and whether to keep histograms, which pays if a good share of it is searched."""
        bins, manner = self.bins, APART
        affordable = self.tried * (5 if self.width == 2 else 2)
        if self.tree.splitter == "random" and (self.width > 2 or bins.columns["wide"].any()):
            affordable = 0  # it reads too little of a large histogram
        flags = np.count_nonzero(bins.columns["bins"] <= 3)  # which may come to share a few units
        if self.width == 2 and len(bins.columns) - flags * 0.9 <= affordable:
            manner = COMBINED if self.max_leaves <= 256 else PACKED
        plan: Layout = table.store.derive(
            (Layout, self.most_bins, manner), lambda: lay_out(table, bins, manner)
        )
        return plan, len(plan.units) <= affordable

    def _allocate(self, count: int, workers: int, threads: int) -> tuple[Grown, Work]:
        def whole(*shape: int) -> Array:
            return np.empty(shape, np.int64)

        nodes, width, (slots, slot_size, built_size) = self.most_nodes(count), self.width, self._histograms
        room = nodes + layout.RESERVED * (threads + 1)
        grown = Grown(
            np.zeros(self.trees, layout.GROWTH),
            np.empty((self.trees, room), layout.NODE),
            whole(self.trees, room, width),
            whole(self.trees, room, width),
            whole(self.trees, room, self.words),
        )
        entry = 2 if self.kind == MANY_CLASSES else width
        most_bins = max(int(self.bins.columns["bins"].max()), 256)
        words = -(-self.store_rows // 64)
        listed = (self.store_rows if self._may_mask else count) + OVERRUN * threads
        scratch = aligned(workers, threads, layout.SCRATCH_ROWS, (most_bins + 16) * width, make=np.zeros)
        scratch[:, :, layout.IDENTITY, :most_bins] = np.arange(most_bins)
        work = Work(
            board=0,
            threads=0,
            stats=(np.zeros if entry > 2 else np.empty)(
                (workers, self.store_rows * entry)
            ),  # padding is zero
            measured=np.empty((workers, 3 * (count // CHUNK + 1))),
            rows=np.empty((workers, 2 * listed), np.uint32),
            spans=whole(workers, threads, nodes + 8, 2),
            gathered=aligned(workers, count * entry),
            present=whole(workers, words),
            masks=aligned(workers, self.max_leaves * self._may_mask, words),
            spent=whole(workers, nodes, min(len(self.bins.columns) + 63, _REMEMBERED) // 64),
            built=aligned(workers, threads, built_size * width if slots else 0),
            slots=aligned(workers, slots, slot_size * width),
            lists=whole(workers, 5, max(nodes, slots, len(self.bins.columns))),
            scratch=scratch,
            small_leaves=np.empty((workers, self.store_rows), np.uint8),
            large_leaves=np.empty((workers, self.store_rows), np.int32),
        )
        return grown, work


def _most_bins(tree: Tree, kind: int, rows: int, columns: int) -> int:
    if tree.bins != "auto":
        return tree.bins
    # Boosting gains nothing from exact thresholds, and its many shallow trees pay most for them.
    is_small = rows <= (600 if kind == GRADIENTS else 10_000) and rows * columns <= 2_000_000
    return max(rows, 255) if is_small else 255


def _slots(tree: Tree, size: int, cells: int) -> int:
    """Return how many nodes may keep a histogram, of this many bytes. Others are searched directly."""
    slots = min(tree.max_depth or 40, 40) + 1
    if tree.max_leaves:
        # At most half the leaves await splits that are still to come. If their histograms would outweigh the
        # table, then nodes are small, and lose little without.
        slots = min(tree.max_leaves // 2, max(tree.max_leaves // 5, 4 * cells // size)) + 1
    return min(slots, _HISTOGRAM_BYTES // size)
