"""The tables that parts offer, and how each is shown. Only a table's shape decides, never its method."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np

from ensemblekit.base.arrays import Array
from ensemblekit.base.errors import PluginError
from ensemblekit.data.columns import counted
from ensemblekit.data.user_columns import printable
from ensemblekit.engine.ensemble_model import EnsembleModel
from ensemblekit.engine.training import less_offset
from ensemblekit.engine.wrappers import Shifted, innermost, innermost_table
from ensemblekit.explain.explanation_data import ExplanationData
from ensemblekit.parts.combiner import Diagnosing
from ensemblekit.parts.error_attribution import attributing_errors
from ensemblekit.parts.model import Model, Tables
from ensemblekit.reporting.canvas import COLOURS, MOST_BARS, bars, figure_text, lines
from ensemblekit.table.rows import Rows

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ROWS = 5000
_FEW_MEMBERS, _MOST_DEPTH = 4, 2  # of ensembles whose members' own tables are worth showing
_MOST_ROWS, _MOST_COLUMNS = 200, 30


def diagnose(model: Any, data: Any, target: Any = None, **roles: Any) -> Tables:
    """Return the tables that a model's parts offer about themselves, and about these labelled rows.

    `roles` are `evaluate`'s `weight` and the like.
    """
    return tables_of(ExplanationData(model, data, target, **roles))


def tables_of(explained: ExplanationData) -> Tables:
    with attributing_errors():
        found = list(_offered(explained.model.fitted, explained.sample(_ROWS), ()))
    return {title: columns_of(table, title) for title, table in found}


def _offered(model: Model, rows: Rows, place: tuple[int, ...]) -> Iterator[tuple[str, Mapping[str, Any]]]:
    rows = less_offset(rows) if isinstance(model, Shifted) else rows
    rows, model = attrs.evolve(rows, table=innermost_table(model, rows.table)), innermost(model)
    tables = model.diagnostics()
    if isinstance(model, EnsembleModel):
        for part in (model.recipe.combiner, model.recipe.updater):
            tables = tables | (part.diagnose(model, rows) if isinstance(part, Diagnosing) else {})
    prefix = f"Member {'.'.join(map(str, place))}: " if place else ""
    yield from ((f"{prefix}{title}", table) for title, table in tables.items())
    if isinstance(model, EnsembleModel) and len(place) < _MOST_DEPTH:
        members, recipe = model.record.members, model.recipe
        has_our_target = recipe.loss is None and recipe.updater.member_kind(recipe.kind) == recipe.kind
        if has_our_target and len(members) <= _FEW_MEMBERS:
            # A member of no weight, such as a gate, may answer another question.
            for index in np.flatnonzero(recipe.combiner.member_weights(model.combined, model.record)):
                yield from _offered(members[index].model, rows, (*place, int(index) + 1))


def columns_of(table: Mapping[str, Any], title: str = "") -> dict[str, Array]:
    """Return each column as an array of numbers, or else of objects."""
    given = table if isinstance(table, Mapping) else {}
    columns = {str(name): np.asarray(values) for name, values in given.items()}
    if len({each.shape for each in columns.values()}) != 1 or next(iter(columns.values())).ndim != 1:
        raise PluginError(f"The table `{title}` must map names to columns of one length.")
    return {name: each if _is_numeric(each) else each.astype(object) for name, each in columns.items()}


def drawn(columns: Mapping[str, Array]) -> Figure | None:
    """Draw numbers against a rising first column as lines, and one number for each name as bars."""
    (first, across), *rest = columns.items()
    if not 1 <= len(rest) <= len(COLOURS) or not all(_is_numeric(values) for _, values in rest):
        return None
    if _is_numeric(across) and len(across) > 2 and (across[1:] > across[:-1]).all():
        return lines({name: (across, values) for name, values in rest}, first)
    if not _is_numeric(across) and len(rest) == 1 and 1 <= len(across) <= MOST_BARS:
        return bars(across.tolist(), dict(rest), rest[0][0])
    return None


@attrs.frozen
class Cell:
    text: str
    numeric: bool = False
    share: float | None = None  # from 0 to 1: drawn as a bar behind the text


@attrs.frozen
class Grid:
    """A table as the page shows it."""

    heads: list[Cell]
    rows: list[tuple[Cell, ...]]
    omitted: str

    @classmethod
    def of(cls, columns: Mapping[str, Array], most_rows: int = _MOST_ROWS) -> Grid:
        shown = list(columns.items())[:_MOST_COLUMNS]
        rows = list(zip(*(_cells(values, most_rows) for _, values in shown), strict=True))
        spare = {"more row": len(shown[0][1]) - len(rows), "more column": len(columns) - len(shown)}
        omitted = " and ".join(counted(count, what) for what, count in spare.items() if count)
        return cls([Cell(printable(name), _is_numeric(values)) for name, values in shown], rows, omitted)


def _cells(values: Array, count: int) -> list[Cell]:
    if not _is_numeric(values):
        return [Cell(printable(each)) for each in values[:count]]
    if values.dtype.kind != "f":
        return [Cell(f"{each:,}", True) for each in values[:count]]
    shares = not ((values < 0) | (values > 1)).any()
    return [Cell(figure_text(each), True, each if shares and each >= 0 else None) for each in values[:count]]


def _is_numeric(values: Array) -> bool:
    return values.dtype.kind in "iuf"
