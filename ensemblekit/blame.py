"""Say which part an unexpected exception came from."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ensemblekit.errors import EnsembleKitError, PluginError
from ensemblekit.parts.part import Part
from ensemblekit.registry import name_of


@contextmanager
def blame_parts(current_round: Callable[[], int] | None = None) -> Iterator[None]:
    """Turn an exception raised under a part's method into an error that names the innermost such part."""
    try:
        yield
    except (EnsembleKitError, MemoryError):
        raise
    except Exception as error:
        owners = [frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__)]
        parts = [owner for owner in owners if isinstance(owner, Part)]
        if not parts:  # the user's own callback, say
            raise
        package = type(parts[-1]).__module__.partition(".")[0]
        when = f" in round {current_round()}" if current_round else ""
        culprit = f"`{name_of(parts[-1])}`, from the package {package},"
        raise PluginError(f"{culprit} failed{when}: {type(error).__name__}: {error}") from error
