"""From a table's features and codes back to the user's own columns and values."""

from collections.abc import Sequence

import numpy as np

from ensemblekit.base.arrays import Ints
from ensemblekit.base.errors import EnsembleKitError, suggest
from ensemblekit.data import Schema
from ensemblekit.table.columns import Feature


class Columns:
    """The columns that a model reads. A date is one column, though it became several features."""

    def __init__(self, features: Sequence[Feature]) -> None:
        self.features = features
        self._numbers: dict[str, int] = {}
        owners = [self._numbers.setdefault(column_of(each), len(self._numbers)) for each in features]
        self.owners = np.array(owners)  # each feature's column
        self.names = tuple(self._numbers)

    def __len__(self) -> int:
        return len(self.names)

    def positions(self, name: str) -> Ints:
        """Return a column's features. The first holds its own value."""
        if not isinstance(name, str) or name not in self._numbers:
            raise EnsembleKitError(f"The model reads no column `{name}`.{suggest(name, self.names)}")
        return np.flatnonzero(self.owners == self._numbers[name])


def column_of(feature: Feature) -> str:
    return feature.source or feature.name


def quantity_of(schema: Schema) -> str:
    """Name the number that a regression model's outputs hold."""
    return (schema.target or "value") + " rate" * ("exposure" in schema.inputs)


def is_date(feature: Feature) -> bool:
    return feature.source == feature.name


def value_text(feature: Feature, value: float) -> str:
    """Return a value that is not a missing value, as the user would write it."""
    if feature.categories is not None:
        return feature.categories[int(value)]
    if is_date(feature):
        return str(np.datetime64(int(value), "s")).removesuffix("T00:00:00").replace("T", " ")
    # A float32 0.1 should not read 0.100000001490116, nor an exact binary fraction be cut short.
    narrow = np.float32(value) if abs(value) < 2**24 and (value * 1024) % 1 else None
    return str(narrow) if narrow is not None and float(narrow) == value else f"{value:.15g}"


def printable(text: object) -> str:
    """Spell out line breaks, and all else that a terminal or a page would act on rather than show."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in str(text))
