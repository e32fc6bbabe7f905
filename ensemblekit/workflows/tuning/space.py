"""Which options are searched, and between what bounds."""

from collections.abc import Iterator
from typing import Any

from ensemblekit.base.errors import SpecError
from ensemblekit.engine.ensemble import Ensemble
from ensemblekit.parts.options.building import options_of
from ensemblekit.parts.part import Part, SearchSpace, Span
from ensemblekit.parts.registry import name_of
from ensemblekit.spec import Spec


def space_of(spec: Spec) -> SearchSpace:
    """Return the spec's `tune` section or else its parts' own ranges, by dotted path.

    In the result, a span's ends are integers only if its option takes nothing between whole numbers.
    """
    space = spec.tune or dict(_defaults(spec.model, "model"))
    if not space:
        raise SpecError(
            f"No part of this `{name_of(spec.model)}` has ranges of its own. Give the spec a `tune` section, "
            "which maps each option's path to a list of choices or to {low: ..., high: ...}."
        )
    return {
        path: _typed(spec, path, each) if isinstance(each, Span) else each for path, each in space.items()
    }


def _defaults(value: Any, path: str) -> Iterator[tuple[str, Span | tuple[Any, ...]]]:
    if isinstance(value, tuple):
        for index, each in enumerate(value):
            yield from _defaults(each, f"{path}.{index}")
    elif isinstance(value, Part):
        yield from ((f"{path}.{name}", each) for name, each in value.search_space().items())
        inside = {name: getattr(value, option.field.name) for name, option in options_of(type(value)).items()}
        if isinstance(value, Ensemble):  # an updater or combiner that is only implied has options too
            recipe = value.recipe(Spec(value).kinds[0])
            inside |= {"updater": recipe.updater, "combiner": recipe.combiner}
        for name, each in inside.items():
            yield from _defaults(each, f"{path}.{name}")


def _typed(spec: Spec, path: str, span: Span) -> Span:
    try:
        if span.low % 1 == span.high % 1 == 0:
            spec.override({"tune": {}, path: span.low + 0.5})
    except SpecError:
        return Span(int(span.low), int(span.high), span.log)
    return Span(float(span.low), float(span.high), span.log)
