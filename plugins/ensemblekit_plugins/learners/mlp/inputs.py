"""What a network is shown of a table."""

import attrs
import numpy as np

import ensemblekit as ek
from ensemblekit import Array, Floats, Ints
from ensemblekit_plugins.transforms.scale import Scaler

_SAMPLE = 8192  # rows that place the quantiles, and that judge a checkpoint
_RAMPS, _ALL_RAMPS = 6, 256  # at most, for one column and for the table
_RAMP_HEIGHT = 0.7


@attrs.frozen(eq=False)
class NetworkInputs(ek.Stored):
    """Each column scaled and smoothly clipped; then ramps, which each rise between two quantiles."""

    scaler: Scaler
    ramp_columns: Ints
    ramp_ends: Array  # (2, ramps)

    def encode(self, values: Floats) -> Array:
        clipped = _clipped(self.scaler.scaled(values))
        start, end = self.ramp_ends
        ramps = ((clipped[:, self.ramp_columns] - start) / (end - start)).clip(0, 1)
        return np.hstack([clipped, _RAMP_HEIGHT * ramps])

    @property
    def width(self) -> int:
        return len(self.scaler.centre) + len(self.ramp_columns)

    def verify(self) -> None:
        known = np.isin(self.ramp_columns, np.arange(len(self.scaler.centre))).all()
        if not known or self.ramp_ends.shape != (2, *self.ramp_columns.shape):
            raise ValueError("a network's ramp has no column or no ends")


def fit_inputs(values: Floats) -> tuple[NetworkInputs, ek.Mask]:
    """Return the inputs, and which columns hold only 0 and 1. No wild value can move a centre or a spread."""
    sample = np.sort(values[sample_rows(len(values))], axis=0)

    def at(*shares: float) -> Floats:
        return sample.take([round(share * (len(sample) - 1)) for share in shares], axis=0)

    lowest, low, high, highest = at(0.01, 0.25, 0.75, 0.99) / 2  # halves, whose differences cannot overflow
    reach, whole_reach = highest - lowest, values.max(axis=0) / 2 - values.min(axis=0) / 2
    deviation = reach * (((sample / 2).clip(lowest, highest) - lowest) / reach.clip(1e-300)).std(axis=0)
    half = np.where(high > low, np.sqrt(high - low) * np.sqrt(deviation), deviation)
    half = np.where(half > 1e-300, half, whole_reach / 2)
    binary = ((values == 0) | (values == 1)).all(axis=0)
    scaler = Scaler(at(0.5)[0], (whole_reach > 1e-300) * np.where(binary, 1, 0.5 / half.clip(1e-300)))

    count = min(_RAMPS, _ALL_RAMPS // max(1, int((~binary).sum())))
    knots = _clipped(scaler.scaled(at(*np.linspace(0, 1, count + 1))))
    rises = np.diff(knots, axis=0) > 1e-4
    place, columns = np.nonzero(rises & (rises.sum(axis=0) > 1))  # a lone ramp would repeat its column
    return NetworkInputs(
        scaler, columns, np.stack([knots[place, columns], knots[place + 1, columns]])
    ), binary


def sample_rows(rows: int) -> Ints:
    """The golden ratio spreads a sample evenly, and falls in step with no period in the rows."""
    if rows <= _SAMPLE:
        return np.arange(rows)
    return (np.arange(_SAMPLE) * 0.6180339887498949 % 1 * rows).astype(np.intp)


def _clipped(scaled: Floats) -> Array:
    narrow = scaled.astype(np.float32)
    clipped: Array = narrow / np.sqrt(1 + np.square(narrow / 3))
    return clipped
