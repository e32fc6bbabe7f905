"""Say which part an unexpected exception came from."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ensemblekit.errors import EnsembleKitError, PluginError
from ensemblekit.parts.learner import Encoder, Model
from ensemblekit.parts.part import Part
from ensemblekit.registry import OWN_PACKAGE, describe_failure, name_of, package_name


@contextmanager
def blame_parts(current_round: Callable[[], int] | None = None) -> Iterator[None]:
    """Turn an exception raised under a method of a part, or of what one fitted, into an error naming it."""
    try:
        yield
    except (EnsembleKitError, MemoryError):
        raise
    except Exception as error:
        owners = [frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__)]
        suspects = [type(owner) for owner in owners if isinstance(owner, Part | Model | Encoder)]
        if not suspects:  # the user's own callback, say
            raise
        # The innermost; but when the core fails under a plugin, it is more likely that it was misused.
        culprit = ([each for each in suspects if package_name(each.__module__) != OWN_PACKAGE] or suspects)[
            -1
        ]
        package = package_name(culprit.__module__)
        when = f" in round {current_round()}" if current_round else ""
        who = f"`{name_of(culprit)}`, from the package {package},"
        raise PluginError(f"{who} failed{when}: {describe_failure(error, package)}") from error
