"""What all parts share: their attrs fields are their options, and the only schema."""

import math
from typing import Annotated, Any, Self

import attrs
import numpy as np

from ensemblekit.base.errors import SpecError
from ensemblekit.base.stored import Stored


@attrs.frozen
class Range:
    """Bounds on a number, for `Annotated` options and for a loss's targets."""

    at_least: float | None = None  # a lower bound that is allowed
    above: float | None = None  # one that is not
    at_most: float | None = None  # an upper bound that is allowed
    below: float | None = None  # one that is not

    def holds(self, value: Any) -> Any:
        """Say whether a number, or each number of an array, is in range."""
        inside = np.isfinite(value)
        tests = (np.greater_equal, np.greater, np.less_equal, np.less)
        for bound, test in zip(attrs.astuple(self), tests, strict=True):
            if bound is not None:
                inside &= test(value, bound)
        return inside

    def __contains__(self, number: float) -> bool:
        """As `holds`, for one number, and many times faster."""
        return (
            -math.inf < number < math.inf
            and (self.at_least is None or number >= self.at_least)
            and (self.above is None or number > self.above)
            and (self.at_most is None or number <= self.at_most)
            and (self.below is None or number < self.below)
        )

    def __str__(self) -> str:
        bounds = [(name, bound) for name, bound in attrs.asdict(self).items() if bound is not None]
        return " and ".join(f"{name.replace('_', ' ')} {bound:,}" for name, bound in bounds) or "finite"


Count = Annotated[int, Range(at_least=1, at_most=10**9)]
Positive = Annotated[float, Range(above=0)]
NonNegative = Annotated[float, Range(at_least=0)]
Share = Annotated[float, Range(above=0, at_most=1)]
Probability = Annotated[float, Range(above=0, below=1)]


class Part(Stored):
    """A frozen attrs class. Describe each field under `Options:` in its docstring, as `name: sentence.`"""

    __slots__ = ()

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        cls.__repr__ = cls.__repr__  # type: ignore[method-assign]  # attrs leaves a class's own alone

    def __new__(cls, *values: Any, **options: Any) -> Self:
        # Ahead of `__init__`, whose TypeError would not offer the nearest name.
        if options and "__attrs_attrs__" in vars(
            next(each for each in cls.__mro__ if "__init__" in vars(each))
        ):
            from ensemblekit.parts.options.building import check_names

            check_names(cls, options, complete=not values)
        return super().__new__(cls)

    def __attrs_post_init__(self) -> None:
        from ensemblekit.parts.options.building import resolve

        resolve(self)
        self.validate()

    def validate(self) -> None:
        """Raise a `SpecError` if the options contradict each other. Each one's type is already checked."""

    def search_space(self) -> "SearchSpace":
        """Return the options that `tune` searches by default, each with a `Span` or a tuple of choices."""
        return {}

    # attrs replaces these two. They serve a part that has no options, and so needs no decorator.

    def __eq__(self, other: object) -> bool:
        stateless = not attrs.has(type(self)) and not getattr(self, "__dict__", None)
        return self is other or (stateless and type(self) is type(other))

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        return short_repr(self)


@attrs.frozen
class Span(Part):
    """The numbers that `tune` may try for an option: whole ones, if the option takes no others.

    Options:
        low: The least.
        high: The greatest.
        log: Search evenly in the logarithm.
    """

    low: Annotated[int | float, Range(at_least=-1e15, at_most=1e15)]
    high: Annotated[int | float, Range(at_least=-1e15, at_most=1e15)]
    log: bool = False

    def validate(self) -> None:
        if self.low >= self.high:
            raise SpecError("A range's `low` must be less than its `high`.", "low")
        if self.log and self.low <= 0:
            raise SpecError("With `log`, a range's `low` must be above 0.", "low")


SearchSpace = dict[str, Span | tuple[Any, ...]]


def short_repr(options: Any) -> str:
    """Return the call that makes this, with only the options that differ from their defaults."""
    shown = []
    for field in attrs.fields(type(options)) if attrs.has(type(options)) else ():
        default = field.default.factory() if isinstance(field.default, attrs.Factory) else field.default  # type: ignore[arg-type]
        if field.init and field.repr and (value := getattr(options, field.name)) != default:
            shown.append(f"{field.alias}={value!r}")
    return f"{type(options).__name__}({', '.join(shown)})"
