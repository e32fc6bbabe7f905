"""Noticing that the rows being scored are not like the training rows."""

from collections import Counter
from collections.abc import Sequence

import attrs
import numpy as np

from ensemblekit.arrays import Array, Floats
from ensemblekit.data.columns import counted, shown
from ensemblekit.data.stacking import by_columns
from ensemblekit.errors import ModelFileError
from ensemblekit.stored import Stored
from ensemblekit.table import Feature

_EXAMPLES = 3
_TYPICAL = 16
_FAR = 3.0  # how far outside the training range is far, in widths of that range
_FAR_FROM_SAMPLE = 30.0  # a sample misses the tails
_SURPRISE = 0.01  # an empty column is news if training makes that less likely than this


@attrs.frozen(eq=False)
class Profile(Stored):
    """Each feature's range, share of gaps and typical values in training."""

    low: Floats
    high: Floats
    gaps: Floats
    typical: Floats  # (16, features): each one's own quantiles, gaps last, so these are not training rows
    sampled: bool = False

    def __attrs_post_init__(self) -> None:
        arrays = self.low, self.high, self.gaps, *np.atleast_1d(self.typical)
        if len(arrays) != 3 + _TYPICAL or not all(
            isinstance(each, np.ndarray) and each.dtype == np.float64 and each.shape == (np.size(self.low),)
            for each in arrays
        ):
            raise ModelFileError("The model's ranges of columns are damaged.")

    @classmethod
    def of(cls, values: Array, sample: Array, exact: bool) -> "Profile":
        """Describe a matrix. Its ranges come from the sample unless `exact`, which costs a pass over it."""
        seen = values if exact else sample
        low, high = _ranges(seen).astype(np.float64)
        ranks = (2 * np.arange(_TYPICAL) + 1) * len(sample) // (2 * _TYPICAL)
        typical = np.sort(np.asfortranarray(sample), axis=0)[ranks].astype(np.float64)
        return cls(low, high, np.isnan(sample).mean(axis=0), typical, len(seen) < len(values))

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
        self._unseen: Counter[str] = Counter()
        self._unseen_examples: dict[str, dict[str, None]] = {}
        self._unseen_nouns: dict[str, str] = {}
        self._far: Counter[str] = Counter()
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
        lowest, highest = _ranges(values)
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

    def messages(self) -> list[str]:
        """Return a sentence for each finding so far."""
        unseen = [
            f"Column `{name}` has {self._unseen_nouns[name]} not seen in training, such as "
            f"{', '.join(map(shown, self._unseen_examples[name]))}, in {counted(rows, 'row')}. "
            "They count as gaps."
            for name, rows in self._unseen.items()
        ]
        empty = [
            f"Column `{name}` is empty here, but was not in training."
            for name, share in self._training_gaps.items()
            if name not in self._filled and name not in self._unseen and share**self._rows < _SURPRISE
        ]
        far = [
            f"Column `{name}` has {counted(rows, 'value')} far outside its training range of "
            f"{self._far_examples[name]}."
            for name, rows in self._far.items()
        ]
        return unseen + empty + far + ([self.skipped] if self.skipped else [])


def _ranges(values: Array) -> Array:
    """Return each column's least and greatest value, as two rows."""

    def of(run: slice) -> Array:
        return np.array([each.reduce(values[:, run], axis=0) for each in (np.fmin, np.fmax)])

    return np.hstack(by_columns(of, *values.shape)) if values.flags.f_contiguous else of(slice(None))
