"""Reading and checking the rows that a model is asked about in Python, quickly enough for one at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ensemblekit.base.arrays import Array
from ensemblekit.base.errors import warn
from ensemblekit.data.drift import Drift, Profile, ranges_of
from ensemblekit.data.schema import Schema
from ensemblekit.model.records import PlainRecords
from ensemblekit.table.columns import Feature, Table

_FEW_CELLS = 1 << 14


class _CellsOnly(Drift):
    """Hears of the cells that could not be read, and leaves the ranges of the rest for a quicker check."""

    def add_rows(self, values: Array, features: Sequence[Feature], profile: Profile) -> None:
        pass


class Lookout:
    """Warns once of each kind of difference in each column or, for a strict model, refuses the rows."""

    def __init__(self, schema: Schema) -> None:
        self._schema, self._records, self._told = schema, PlainRecords(schema), set[tuple[str, str]]()
        self._set_limits()

    def read(self, data: Any, exposure: Any = None, offset: Any = None) -> Table:
        """Return the rows as the schema encodes them."""
        schema = self._schema
        drift: Drift | None = None
        table = self._records.encode(data) if type(data) is dict else schema.wrap(data)
        if table is None or exposure is not None or offset is not None:
            table = schema.encode(data, drift := _CellsOnly(), exposure=exposure, offset=offset)
        if not self._are_usual(table.store.values):
            Drift.add_rows(drift := drift or Drift(), table.store.values, schema.features, schema.profile)
        if drift is not None:
            self.tell(drift)
        return table

    def tell(self, drift: Drift) -> None:
        if self._schema.options.strict:
            drift.refuse("this strict model predicts none of them")
        if drift.skipped:
            warn(drift.skipped)
        for key, sentence in drift.findings().items():
            if key not in self._told:
                warn(sentence)  # first, so that a warning which is made an error is raised every time
                self._told.add(key)
                self._set_limits()

    def _are_usual(self, values: Array) -> bool:
        """Say whether these values surely hold nothing new to tell."""
        floor, ceiling, all_true, never_empty = self._limits[values.itemsize]
        if len(values) == 1:
            # A missing value fails both comparisons, and a far value only one.
            above, below = (values >= floor).tobytes(), (values <= ceiling).tobytes()
            return above == below and (
                above == all_true or int.from_bytes(above) & never_empty == never_empty
            )
        if values.size > _FEW_CELLS:
            low, high, _ = ranges_of(values)
        elif ((values >= floor) & (values <= ceiling)).all():
            return True
        else:
            low, high = np.fmin.reduce(values), np.fmax.reduce(values)
        return bool(((low >= floor) & (high <= ceiling)).all())

    def _set_limits(self) -> None:
        """Work out what to compare rows with, in each precision, leaving out what has been told."""
        features, profile = self._schema.features, self._schema.profile
        bounds = np.array(profile.bounds())[:, None]
        ignored = np.array([each.source is not None or ("far", each.name) in self._told for each in features])
        bounds = np.where(ignored | np.isnan(bounds), np.array([-np.inf, np.inf])[:, None, None], bounds)
        told = np.array([("empty", each.source or each.name) in self._told for each in features])
        never_empty = int.from_bytes(((profile.gaps == 0) & ~told).tobytes())
        with np.errstate(over="ignore"):
            narrowed = {size: bounds.astype(f"f{size}") for size in (4, 8)}
        self._limits = {
            size: (floor, ceiling, b"\1" * len(features), never_empty)
            for size, (floor, ceiling) in narrowed.items()
        }
