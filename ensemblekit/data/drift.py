"""Noticing that the rows being scored are not like the training rows."""

from collections import defaultdict
from collections.abc import Sequence

import attrs
import numpy as np

from ensemblekit.base.arrays import Array, Floats, Mask
from ensemblekit.base.errors import DataError, ModelFileError
from ensemblekit.base.stored import Stored
from ensemblekit.base.threads import parallel_map
from ensemblekit.data.columns import counted, shown
from ensemblekit.table.columns import Feature

_EXAMPLES = 3
_TYPICAL = 16
_FAR = 3.0  # how far outside the training range is far, in widths of that range
_FAR_FROM_SAMPLE = 30.0  # a sample misses the tails
_SURPRISE = 1e-6  # an empty column is news if training makes that less likely than this
_RUN, _BLOCK = 1 << 11, 1 << 18  # cells that NumPy reduces at full speed, and that stay in the cache


@attrs.frozen(eq=False)
class Profile(Stored):
    """Each feature's range, share of missing values and typical values in training."""

    low: Floats
    high: Floats
    gaps: Floats
    typical: Floats  # (16, features): each one's own quantiles, NaN last, so these are not training rows
    sampled: bool = False  # the ranges are a sample's, as they were for arrays until 0.2.0

    def __attrs_post_init__(self) -> None:
        arrays = self.low, self.high, self.gaps, *np.atleast_1d(self.typical)
        if len(arrays) != 3 + _TYPICAL or not all(
            isinstance(each, np.ndarray) and each.dtype == np.float64 and each.shape == (np.size(self.low),)
            for each in arrays
        ):
            raise ModelFileError("The model's ranges of columns are damaged.")

    @classmethod
    def of(cls, values: Array, sample: Array) -> "Profile":
        """Describe a matrix. Its typical values, and the share that is missing, are the sample's."""
        low, high, has_gaps = ranges_of(values)
        ranks = (2 * np.arange(_TYPICAL) + 1) * len(sample) // (2 * _TYPICAL)
        typical = np.sort(np.asfortranarray(sample), axis=0)[ranks].astype(np.float64)
        return cls(low, high, np.maximum(np.isnan(sample).mean(axis=0), has_gaps / len(values)), typical)

    def bounds(self) -> tuple[Floats, Floats]:
        """Return the limits past which a value is far out of range. They are NaN where nothing is known."""
        with np.errstate(all="ignore"):
            width = self.high - self.low
            margin = np.where(width > 0, width, np.nan) * (_FAR_FROM_SAMPLE if self.sampled else _FAR)
            return self.low - margin, self.high + margin


class Drift:
    """Gathers, over any number of batches and in constant memory, how they differ from the training rows."""

    def __init__(self) -> None:
        self.skipped: str | None = None  # about a row that got no prediction
        self._rows = 0
        self._unseen: dict[str, int] = defaultdict(int)
        self._unseen_examples: dict[str, dict[str, None]] = {}
        self._unseen_nouns: dict[str, str] = {}
        self._far: dict[str, int] = defaultdict(int)
        self._far_examples: dict[str, str] = {}
        self._filled: set[str] = set()
        self._training_gaps: dict[str, float] = {}

    def add_unseen(self, column: str, noun: str, text: str, rows: int) -> None:
        self._unseen_nouns[column] = noun
        self._unseen[column] += rows
        examples = self._unseen_examples.setdefault(column, {})
        if len(examples) < _EXAMPLES:
            examples[text] = None

    def add_rows(self, values: Array, features: Sequence[Feature], profile: Profile) -> None:
        if not len(values):
            return
        self._rows += len(values)
        lowest, highest, _ = ranges_of(values)
        floor, ceiling = profile.bounds()
        for j, feature in enumerate(features):
            name = feature.source or feature.name
            self._training_gaps[name] = min(max(float(profile.gaps[j]), 0.0), 1.0)
            if not np.isnan(lowest[j]):
                self._filled.add(name)
            # Later files have later dates, so only numbers can be out of range.
            if feature.source is None and (lowest[j] < floor[j] or highest[j] > ceiling[j]):
                far = values[(values[:, j] < floor[j]) | (values[:, j] > ceiling[j]), j]
                self._far[name] += len(far)
                self._far_examples.setdefault(
                    name, f"{profile.low[j]:.6g} to {profile.high[j]:.6g}, such as {far[0]:.6g}"
                )

    def findings(self) -> dict[tuple[str, str], str]:
        """Return a sentence for each way in which the rows differ so far, by its kind and its column."""
        if not self._rows and not self._unseen:
            return {}
        unseen = {
            ("unseen", name): f"Column `{name}` has {self._unseen_nouns[name]} not seen in training, such as "
            f"{', '.join(map(shown, self._unseen_examples[name]))}, in {counted(rows, 'row')}. "
            "They count as gaps."
            for name, rows in self._unseen.items()
        }
        empty = {
            ("empty", name): f"Column `{name}` is empty here, but was not in training."
            for name, share in self._training_gaps.items()
            if name not in self._filled and name not in self._unseen and _is_news(share, self._rows)
        }
        far = {
            ("far", name): f"Column `{name}` has {counted(rows, 'value')} far outside its training range of "
            f"{self._far_examples[name]}."
            for name, rows in self._far.items()
        }
        return unseen | empty | far

    def messages(self) -> list[str]:
        """Return the findings, and then a sentence about any row that was skipped."""
        return [*self.findings().values(), *filter(None, [self.skipped])]

    def refuse(self, consequence: str) -> None:
        """Raise an error if there is any finding."""
        if found := self.findings():
            raise DataError(
                " ".join([f"These rows are unlike the training rows, so {consequence}.", *found.values()])
            )


def _is_news(share_of_gaps: float, rows: int) -> bool:
    return share_of_gaps == 0 or (rows > 1 and share_of_gaps**rows < _SURPRISE)


def ranges_of(values: Array) -> tuple[Floats, Floats, Mask]:
    """Return each column's least and greatest value, and whether it has missing values."""
    rows, width = values.shape
    stacked = -(-_RUN // width) if values.flags.c_contiguous else 1  # rows that are reduced as one long row
    step = max(_BLOCK // (stacked * width), 64) * stacked

    def reduced(how: np.ufunc, block: Array) -> Array:
        if len(block) < 8 * stacked or stacked == 1:
            return np.asarray(how.reduce(block))
        whole = len(block) // stacked * stacked
        partly = how.reduce(block[:whole].reshape(-1, stacked * width)).reshape(stacked, width)
        return np.asarray(how.reduce(np.vstack([partly, block[whole:]])))

    def of_block(start: int) -> Array:
        block = values[start : start + step]
        gaps = np.isnan(low := reduced(np.minimum, block))
        return np.array(
            [reduced(np.fmin, block) if gaps.any() else low, reduced(np.fmax, block), gaps], float
        )

    lows, highs, gaps = np.stack(list(parallel_map(of_block, range(0, rows, step))), axis=1)
    return np.fmin.reduce(lows), np.fmax.reduce(highs), gaps.any(axis=0)
