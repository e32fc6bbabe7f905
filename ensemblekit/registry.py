"""Which class each name stands for."""

from functools import cache
from importlib.metadata import entry_points
from typing import TypeVar

from ensemblekit.parts.part import Part

P = TypeVar("P", bound=Part)


@cache
def _parts() -> list[tuple[str, type[Part]]]:
    found = []
    for point in entry_points(group="ensemblekit"):
        for name, hook in vars(point.load()).items():
            if name.startswith("ensemblekit_"):
                found += hook().items()
    return found


def create(base: type[P], name: str) -> P:
    """Return the part of this name, with its default options."""
    return next(cls for each, cls in _parts() if each == name and issubclass(cls, base))()


def name_of(part: Part) -> str:
    """Return the name that a spec gives this part, or its class's name if it is not registered."""
    return next((name for name, cls in _parts() if cls is type(part)), type(part).__name__)
