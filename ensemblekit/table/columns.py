"""The shared table: converted once, then seen by every job through views that copy nothing."""

import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import attrs
import numpy as np

from ensemblekit.base.arrays import Array, Floats, Ints
from ensemblekit.base.errors import DataError, SpecError, suggest
from ensemblekit.base.stored import Stored

T = TypeVar("T")
ROLE_FIELDS = ("exposure", "offset", "group", "time")
_ALL_ROWS = np.empty(0, np.int64)


@attrs.frozen
class Feature(Stored):
    """One column of a table: numbers, or codes into `categories`."""

    name: str  # the user's own, unless it is derived
    categories: tuple[str, ...] | None = None  # their names, by code; None for numbers
    source: str | None = None  # the user's column that this was derived from, such as a date


class Store:
    """The values behind a table and all its views, and what learners have derived from them.

    Args:
        values: (rows, features), float32 or float64, contiguous in either order. NaN is a missing value or an
            unseen category.
        fields: Columns that are not features, by name: `group` (codes), `time`, `exposure`, `offset` and any
            that the spec lists.
        origin: If this store was computed from another, each row's position in the user's table.
        copies: Finds, on demand, a code that each row shares with its copies alone. None if there are none.
    """

    def __init__(
        self,
        values: Array,
        features: tuple[Feature, ...],
        fields: Mapping[str, Array] | None = None,
        origin: Ints | None = None,
        copies: Callable[[], Ints | None] = lambda: None,
    ) -> None:
        self.values, self.features = values, features
        self.fields, self.origin = fields or {}, origin
        self._copies = copies
        self.imputed = (
            False  # it came through the imputer, as will all later rows: no missing values, no categories
        )
        self.fingerprint: str | None = None  # of the user's data, as a model's schema records it
        self._derived: dict[Hashable, Any] = {}
        self._lock = threading.RLock()

    def derive(self, key: Hashable, make: Callable[[], T]) -> T:
        """Return `make()`, computed once however many jobs and threads ask for `key`."""
        if key not in self._derived:
            with self._lock:
                if key not in self._derived:
                    self._derived[key] = make()
        found: T = self._derived[key]
        return found

    @property
    def copies(self) -> Ints | None:
        return self._copies()

    def but(self, **changes: Any) -> "Store":
        """Return a store of the same rows, with some other arguments."""
        own = {name: getattr(self, name) for name in ("values", "features", "fields", "origin")}
        own["copies"] = self._copies
        return Store(**own | changes)

    def __reduce__(self) -> tuple[Any, ...]:
        per_row = self.fields, self.origin, partial(_itself, self.copies)
        return (
            Store,
            (self.values, self.features, *per_row),
            {"imputed": self.imputed, "fingerprint": self.fingerprint},
        )


def field_in(fields: Mapping[str, Array], name: str) -> Array:
    if name not in fields:
        option = f"as `{name}`" if name in ROLE_FIELDS else "in `fields`"
        raise DataError(
            f"These rows have no `{name}`. For a fit, name its column {option}. Later rows need it too."
        )
    return fields[name]


def _itself(value: T) -> T:
    return value


class Table:
    """Some rows and columns of a store. None stands for all of them, in order."""

    __slots__ = ("columns", "rows", "store")

    def __init__(self, store: Store, rows: Ints | None = None, columns: Ints | None = None) -> None:
        self.store, self.rows, self.columns = store, rows, columns

    @classmethod
    def of(cls, values: Array, features: Sequence[Feature] | None = None) -> "Table":
        """Wrap a matrix. Without `features`, its columns are numbers named x0, x1 and so on."""
        if values.dtype not in (np.float32, np.float64):
            values = values.astype(np.float64)
        if features is None:
            features = [Feature(f"x{j}") for j in range(values.shape[1])]
        return cls(Store(values if values.flags.forc else np.ascontiguousarray(values), tuple(features)))

    def __len__(self) -> int:
        return len(self.store.values if self.rows is None else self.rows)

    @property
    def features(self) -> tuple[Feature, ...]:
        """The columns in view."""
        features = self.store.features
        return features if self.columns is None else tuple(features[j] for j in self.columns)

    @property
    def fields(self) -> Mapping[str, Array]:
        """The rows' columns that are not features, by name."""
        fields = self.store.fields
        return fields if self.rows is None else {name: each[self.rows] for name, each in fields.items()}

    def field(self, name: str) -> Array:
        """Return one of `fields`, or refuse rows that lack it."""
        values = field_in(self.store.fields, name)
        return values if self.rows is None else values[self.rows]

    @property
    def groups(self) -> Ints | None:
        """A code for each row's group."""
        return self._per_row(self.store.fields.get("group"))

    @property
    def times(self) -> Floats | None:
        """Each row's place in time."""
        return self._per_row(self.store.fields.get("time"))

    @property
    def exposure(self) -> Floats | None:
        """Each row's exposure. Given one, the target is a rate."""
        return self._per_row(self.store.fields.get("exposure"))

    @property
    def ids(self) -> Ints:
        """Each row's identity, which is the same at every depth of nesting."""
        rows = np.arange(len(self)) if self.rows is None else self.rows
        return rows if self.store.origin is None else self.store.origin[rows]

    @property
    def copies(self) -> Ints | None:
        """A code that each row shares with its copies, in the data or in this view. None if none has any."""
        if (copies := self._stored_copies()) is not None:
            return copies
        return self.ids if self.has_repeats() else None

    def has_repeats(self) -> bool:
        """Say whether any row is in view more than once."""
        if self.rows is None and self.store.origin is None:
            return False
        ids = self.ids
        return not (ids[1:] > ids[:-1]).all() and len(np.unique(ids)) < len(ids)

    def take(self, rows: Ints) -> "Table":
        """Return a view of the rows at these positions."""
        return Table(self.store, rows if self.rows is None else self.rows[rows], self.columns)

    def select(self, columns: Ints) -> "Table":
        """Return a view of the columns at these positions."""
        return Table(self.store, self.rows, columns if self.columns is None else self.columns[columns])

    def positions(self, names: Sequence[str]) -> Ints:
        """Return the positions of those named columns that are in view. A date stands for all it became."""
        features = self.features
        found: dict[int, None] = {}
        for name in names:
            if not any(name in (feature.name, feature.source) for feature in self.store.features):
                known = [feature.name for feature in self.store.features]
                raise SpecError(f"There is no feature column `{name}`.{suggest(name, known)}")
            found |= {j: None for j, feature in enumerate(features) if name in (feature.name, feature.source)}
        return np.array(list(found), np.intp)

    def matrix(self) -> Floats:
        """Return the values as float64, (rows, features). It may be the user's own array: do not write."""
        values = self.store.values if self.rows is None else self.store.values[self.rows]
        return np.asarray(values if self.columns is None else values[:, self.columns], np.float64)

    def flat(self) -> tuple[Array, Ints, int, int]:
        """Return the store for a kernel: its values, the rows in view (empty for all), and the two steps.

        Row i of the store's column j is at `i * row_step + j * column_step`. Whatever the order or the
        flags of the user's array, the types are the same, so a kernel compiles once for each precision.
        """
        values = self.store.values
        flat = values.ravel("K")
        flat.setflags(write=False)
        rows = _ALL_ROWS if self.rows is None else np.require(self.rows, np.int64, ["C", "W"])
        return (flat, rows, values.shape[1], 1) if values.flags.c_contiguous else (flat, rows, 1, len(values))

    def with_values(self, values: Array, features: Sequence[Feature] | None = None) -> "Table":
        """Return a table of other columns for the same rows, which keep their fields and identity."""
        store = Table.of(values, features).store
        per_row = self.fields, self.ids, self._stored_copies
        store = Store(store.values, store.features, *per_row)
        store.fingerprint = self.store.fingerprint
        return Table(store)

    def _stored_copies(self) -> Ints | None:
        return self._per_row(self.store.copies)

    def _per_row(self, values: Array | None) -> Array | None:
        return values if values is None or self.rows is None else values[self.rows]
