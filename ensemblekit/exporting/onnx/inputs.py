"""From the user's columns to the matrix of features that the trees read."""

import contextlib
import re
import unicodedata

import numpy as np

from ensemblekit.data import Schema
from ensemblekit.data.rules import ColumnRule
from ensemblekit.exporting.onnx.graph import ML, Graph, Value

_DAY = 86_400


def add_features(graph: Graph, schema: Schema) -> Value:
    """Declare one matrix if all the columns are numbers, and otherwise an input for each column."""
    rules = [rule for rule in schema.columns if rule.is_feature]
    if all(rule.use == "number" for rule in rules):
        return _with_missing(graph.input("X", np.float64, len(rules)), schema)
    inputs = [graph.input(rule.name, object if rule.use == "category" else np.float64, 1) for rule in rules]
    features = []
    for rule, column in zip(rules, inputs, strict=True):
        if rule.use == "category":
            features.append(_codes(column, rule))
        elif rule.use == "number":
            features.append(_with_missing(column, schema))
        else:
            calendar = _calendar(column)
            features += [column, *(calendar[k] for k in rule.parts)]
    return graph.apply("Concat", *features, axis=1)


def _with_missing(numbers: Value, schema: Schema) -> Value:
    """Make missing values of the numbers, such as -999, that the spec lists as `missing`."""
    for text in schema.options.missing or ():
        with contextlib.suppress(ValueError):
            numbers = numbers.apply("Equal", np.float64(text)).apply("Where", np.float64("nan"), numbers)
    return numbers


def _codes(texts: Value, rule: ColumnRule) -> Value:
    codes = {text: code for code, text in enumerate(rule.categories)}
    # A column of whole numbers that has missing values holds floats, whose text ends in ".0".
    codes = {f"{text}.0": code for text, code in codes.items() if re.fullmatch(r"-?\d+", text)} | codes
    codes = {unicodedata.normalize("NFD", text): code for text, code in codes.items()} | codes
    values = [float(code) for code in codes.values()]
    return (
        _trimmed(texts)
        .apply(
            "LabelEncoder", domain=ML, keys_strings=list(codes), values_floats=values, default_float=np.nan
        )
        .as_float()
    )


def _trimmed(texts: Value) -> Value:
    """Drop the spaces around each text, as reading a table does: a split into at most one piece does that."""
    padded = texts.apply("Concat", np.array([["x"]], object), axis=0)  # or blank rows alone give no piece
    pieces = padded.apply("StringSplit", results=2, maxsplit=0).apply("Reshape", np.array([-1, 1]))
    return pieces.apply("Slice", np.array([0]), np.array([-1]))


def _calendar(seconds: Value) -> list[Value]:
    """Return the month, day, weekday and hour. Years start in March here, so that a leap day comes last."""
    days = seconds // _DAY
    in_era = (days + 719_468) % 146_097  # days since 1 March of a year that 400 divides
    year = (in_era - in_era // 1460 + in_era // 36_524 - in_era // 146_096) // 365
    in_year = in_era - (year * 365 + year // 4 - year // 100)
    month = (in_year * 5 + 2) // 153
    day = in_year - (month * 153 + 2) // 5 + 1
    return [(month + 2) % 12 + 1, day, (days + 3) % 7, seconds % _DAY / 3600]
