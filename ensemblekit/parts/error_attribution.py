"""Say which part an unexpected exception came from."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ensemblekit.base.errors import EnsembleKitError, PluginError
from ensemblekit.parts.model import Encoder, Model
from ensemblekit.parts.part import Part
from ensemblekit.parts.registry import OWN_PACKAGE, describe_failure, name_of, package_name


@contextmanager
def attributing_errors(current_round: Callable[[], int] | None = None) -> Iterator[None]:
    """Turn an exception raised under a method of a part, or of what one fitted, into an error naming it."""
    try:
        yield
    except (EnsembleKitError, MemoryError):
        raise
    except Exception as error:
        if (culprit := culprit_of(error)) is None:  # the user's own callback, say
            raise
        raise failure_of(culprit, error, f" in round {current_round()}" if current_round else "") from error


def culprit_of(error: Exception) -> type | None:
    """Return the class of the innermost part, model or encoder that an exception passed through."""
    owners = [frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__)]
    suspects = [type(owner) for owner in owners if isinstance(owner, Part | Model | Encoder)]
    # When the core fails under a plugin, it is more likely that it was misused.
    suspects = [each for each in suspects if package_name(each.__module__) != OWN_PACKAGE] or suspects
    return suspects[-1] if suspects else None


def failure_of(culprit: type, error: Exception, when: str) -> PluginError:
    package = package_name(culprit.__module__)
    who = f"`{name_of(culprit)}`, from the package {package},"
    return PluginError(f"{who} failed{when}: {describe_failure(error, package)}")
