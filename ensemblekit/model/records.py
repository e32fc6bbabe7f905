"""The short way from one record to a table, for serving. Whatever needs any reading goes the long way."""

import math
from typing import Any

import numpy as np

from ensemblekit.data import Schema
from ensemblekit.table.columns import Store, Table

_NUMBERS = frozenset([float, int, np.float64, np.float32, np.int64])


class PlainRecords:
    """Encodes a dict that has every column by its exact name, holding a number, a known category or None."""

    def __init__(self, schema: Schema) -> None:
        rules = [rule for rule in schema.columns if rule.is_feature]
        self.features = schema.features
        self.possible = (
            schema.named
            and not (schema.inputs or schema.options.missing)
            and all(rule.use in ("number", "category") for rule in rules)
        )
        self.codes = {rule.name: {each: k for k, each in enumerate(rule.categories)} for rule in rules}

    def encode(self, record: dict[Any, Any]) -> Table | None:
        """Return what `Schema.encode` would, or None if this record is not so plain."""
        if not self.possible:
            return None
        values: list[float] = []
        try:
            for name, codes in self.codes.items():
                if (value := record[name]) is None:
                    values.append(math.nan)
                elif codes and type(value) is str:
                    values.append(codes[value])
                elif not codes and type(value) in _NUMBERS:
                    values.append(value)
                else:
                    return None
            return Table(Store(np.array([values], np.float64), self.features))
        except (KeyError, OverflowError):
            return None
