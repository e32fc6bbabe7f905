"""Every error and warning that a user can cause."""

import difflib
import importlib
import sys
import warnings
from collections.abc import Iterable
from numbers import Integral
from types import ModuleType

_MOST_COUNT = 10**6


class EnsembleKitError(Exception):
    """Something that the user can mend. The message names the cause."""


class SpecError(EnsembleKitError):
    """A spec, or parts composed in Python, that cannot work."""

    def __init__(self, message: str, option: str | None = None) -> None:
        super().__init__(message)
        self.option = option  # lets the spec reader point at that option's line


class DataError(EnsembleKitError):
    """A table, column or cell that cannot be used."""


class RowError(DataError):
    """A row that a part cannot use. `ek.fit` turns the row's id into its place in the user's data."""

    def __init__(self, message: str, row: int = 0) -> None:
        super().__init__(message)
        self.row = row


class ModelFileError(EnsembleKitError):
    """A model file that is damaged, too new, or needs a missing plugin."""


class PluginError(EnsembleKitError):
    """A plugin that failed to load, or a part that raised or broke its contract."""


class DataWarning(UserWarning):
    """Something about the data or the fit that did not stop it, but that its user should know."""


def warn(*cautions: str) -> None:
    """Raise each sentence as a `DataWarning`, at the line outside this package that led to it."""
    level = 1
    while cautions and (sys._getframe(level).f_globals.get("__name__") or "").startswith("ensemblekit."):
        level += 1
    for caution in cautions:
        warnings.warn(caution, DataWarning, level + 1)


def suggest(name: object, valid: Iterable[object]) -> str:
    """Return a sentence, with a leading space, that offers the nearest valid name or else lists a few."""
    names = [str(each) for each in valid]
    if nearest := difflib.get_close_matches(str(name), names, n=1):
        return f" Did you mean `{nearest[0]}`?"
    shown = ", ".join(f"`{each}`" for each in names[:20])
    return f" Choose from {shown}{', ...' if len(names) > 20 else '.'}" if names else ""


def check_count(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or not 1 <= int(value) <= _MOST_COUNT:
        raise EnsembleKitError(f"`{name}` must be a whole number from 1 to {_MOST_COUNT:,}, not {value!r}.")


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or name the extra that provides it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise EnsembleKitError(
            f"This needs `{module}`, which comes with ensemblekit's `{extra}` extra. "
            f"In a checkout, run: pip install '.[{extra}]'"
        ) from error
