"""How a rule is stated, and how a breach is reported."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import attrs
import numpy as np

from ensemblekit.parts.part import Part
from ensemblekit.parts.registry import noun_of


class ConformanceError(AssertionError):
    """A part broke the rule named in `rule`."""

    def __init__(self, message: str, rule: str = "") -> None:
        super().__init__(message)
        self.rule = rule


class _BreachError(Exception):
    pass


@attrs.frozen
class Rules:
    """`with rules(name, mend):` reports any failure in the block as a breach of that rule."""

    part: object
    setting: str = ""

    @classmethod
    def of(cls, part: object, role: type[Part]) -> "Rules":
        rules = cls(part)
        with rules("kind", f"Subclass `ek.{noun_of(role).capitalize()}`, and pass an instance."):
            require(isinstance(part, role), f"it is not an instance of `ek.{noun_of(role).capitalize()}`")
        return rules

    def on(self, setting: str) -> "Rules":
        return Rules(self.part, f" on {setting}")

    def inside(self, ensemble: str) -> "Rules":
        return Rules(self.part, f"{self.setting}, in {ensemble}")

    @contextmanager
    def __call__(self, name: str, mend: str) -> Iterator[None]:
        try:
            yield
        except ConformanceError:
            raise
        except Exception as error:
            breach = isinstance(error, _BreachError)
            found = str(error) if breach else f"{type(error).__name__}: {error}"
            message = f"{self.part!r} breaks the rule `{name}`{self.setting}: {found.rstrip('.')}.\n{mend}"
            raise ConformanceError(message, name) from (None if breach else error)


def require(holds: object, found: str) -> None:
    if not holds:
        raise _BreachError(found)


def require_array(what: str, values: Any, shape: tuple[int, ...]) -> None:
    require(isinstance(values, np.ndarray), f"{what} is a {type(values).__name__}, not an array")
    require(values.shape == shape, f"{what} has the shape {values.shape}, not {shape}")
    require(np.isfinite(values).all(), f"{what} is not finite everywhere")


def require_close(what: str, found: Any, against: str, expected: Any, tolerance: float = 1e-9) -> None:
    found, expected = np.asarray(found, float), np.asarray(expected, float)
    require(found.shape == expected.shape, f"{what} has the shape {found.shape}, not {expected.shape}")
    apart = ~np.isclose(found, expected, rtol=tolerance, atol=tolerance)
    if apart.any():
        raise _BreachError(
            f"{what} gives {found[apart][0]:.10g} where {against} gives {expected[apart][0]:.10g}"
        )


def require_probabilities(what: str, outputs: Any) -> None:
    require((outputs >= 0).all(), f"{what} gives a negative probability")
    require_close(
        f"the sum over the classes of {what}", outputs.sum(axis=1), "certainty", np.ones(len(outputs)), 1e-6
    )
