"""Plain charts in one style. Nothing here goes through pyplot, so no figure or window outlives its caller."""

from __future__ import annotations

import io
import re
import threading
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from ensemblekit.base.arrays import Array
from ensemblekit.base.errors import import_extra
from ensemblekit.data.user_columns import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

COLOURS = ("#2f6db5", "#e0792b", "#2c9678", "#b8477d", "#7a63b8", "#b39a1c", "#4aa8d0", "#7d5a44")
INK, FAINT, GRID = "#3a4350", "#9aa3af", "#e9ecf0"
SIZE = 4.5, 3.1  # inches
MOST_BARS = 15
_LONGEST_LABEL = 28
_SVG = {"svg.fonttype": "none", "svg.hashsalt": "ensemblekit"}  # text stays text, and ids repeatable
_settings_lock = threading.Lock()


def label(text: object, longest: int = _LONGEST_LABEL) -> str:
    shown = printable(text)
    return shown if len(shown) <= longest else f"{shown[: longest - 11]}…{shown[-10:]}"


def figure_text(value: float) -> str:
    """Return a number to about three significant digits, but never rounded to the left of its point."""
    if np.isnan(value):
        return "–"  # noqa: RUF001
    return f"{value:,.0f}" if 100 <= abs(value) < 1e12 else f"{value:.3g}"


def class_colours(codes: Iterable[int]) -> list[str]:
    """Return colours for a few classes. Each keeps its own in every chart, unless two would share one."""
    chosen: list[str] = []
    for code in codes:
        chosen.append(next(each for each in (COLOURS * 2)[code % len(COLOURS) :] if each not in chosen))
    return chosen


@contextmanager
def canvas(size: tuple[float, float] = SIZE) -> Iterator[Figure]:
    """Yield a new figure. Whatever text the block puts on it is shown as written, dollar signs and all."""
    figure = import_extra("matplotlib.figure", "report").Figure(size, layout="constrained", facecolor="white")
    yield figure
    from matplotlib.text import Text

    for text in figure.findobj(Text):
        text.set(parse_math=False, usetex=False)


@contextmanager
def chart(x: str = "", y: str = "", size: tuple[float, float] = SIZE) -> Iterator[tuple[Figure, Axes]]:
    """Yield a figure with one pair of labelled axes."""
    with canvas(size) as figure:
        axes = figure.add_subplot(axisbelow=True)
        axes.spines[:].set_visible(False)
        axes.grid(color=GRID)
        axes.tick_params(length=0, labelsize=9, labelcolor=INK)
        axes.ticklabel_format(useOffset=False, useMathText=False)
        axes.set_xlabel(label(x, 56), color=INK, size=9.5)
        axes.set_ylabel(label(y, 38), color=INK, size=9.5)
        yield figure, axes


def legend(figure: Figure, handles: Sequence[Any], names: Sequence[str]) -> None:
    texts = [f" {label(name)}" for name in names]  # without the space, a name such as `_a` would be dropped
    across = max(1, int(figure.get_figwidth() * 13) // (max(map(len, texts)) + 5))
    style: dict[str, Any] = {"fontsize": 9, "labelcolor": INK, "handlelength": 1.2, "handletextpad": 0.3}
    figure.legend(handles, texts, loc="outside upper center", ncols=across, frameon=False, **style)


def lines(
    series: Mapping[str, tuple[Any, Any]],
    x: str,
    y: str = "",
    *,
    colours: Sequence[str] = COLOURS,
    diagonal: bool = False,
    **style: Any,
) -> Figure:
    """Draw a line for each name. A lone line needs no legend, so its name can label the axis."""
    lone = len(series) == 1 and not y
    with chart(x, next(iter(series)) if lone else y) as (figure, axes):
        if diagonal:
            axes.plot([0, 1], [0, 1], color=FAINT, linewidth=1, linestyle="--")
        handles = [
            axes.plot(*points, color=colours[k], linewidth=1.7, **style)[0]
            for k, points in enumerate(series.values())
        ]
        across = np.asarray(next(iter(series.values()))[0])
        if across.dtype.kind == "M":
            _date_ticks(axes)
        elif not diagonal:
            axes.locator_params("x", nbins=5, integer=bool((across == across.round()).all()))
        if not lone and any(series):
            legend(figure, handles, list(series))
    return figure


def _date_ticks(axes: Axes) -> None:
    dates = import_extra("matplotlib.dates", "report")
    axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(axes.xaxis.get_major_locator(), usetex=False))


def bars(
    names: Sequence[object], series: Mapping[str, Array], x: str = "", colours: Sequence[str] = COLOURS
) -> Figure:
    """Draw a bar, with its value, for each name and series."""
    height = 0.75 + 0.3 * (len(series) > 1) + len(names) * (0.09 + 0.13 * len(series))
    with chart(x, size=(SIZE[0], max(height, 1.7))) as (figure, axes):
        places, thickness, handles = np.arange(len(names)), 0.72 / len(series), []
        for k, values in enumerate(series.values()):
            at = places + (k - (len(series) - 1) / 2) * thickness
            lengths = np.nan_to_num(values, posinf=0, neginf=0)
            handles.append(axes.barh(at, lengths, thickness, color=colours[k]))
            for place, length, value in zip(at, lengths, values, strict=True):
                beside: dict[str, Any] = {"xytext": (3, 0), "textcoords": "offset points", "va": "center"}
                axes.annotate(figure_text(value), (max(length, 0), place), size=8, color=INK, **beside)
        axes.set_yticks(places, [label(name) for name in names])
        axes.set_ylim(len(names) - 0.5, -0.5)
        axes.margins(x=0.2)
        axes.grid(False, axis="y")
        axes.locator_params("x", nbins=4)
        if len(series) > 1:
            legend(figure, handles, list(series))
    return figure


def as_svg(figure: Figure) -> str:
    """Return an element to put in a page, in which matplotlib has escaped all text."""
    import matplotlib

    out = io.StringIO()
    with _settings_lock, matplotlib.rc_context(_SVG), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings(
            "ignore", "(Glyph|Matplotlib currently does not support)"
        )  # the browser draws
        figure.savefig(out, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    svg = out.getvalue()
    return re.sub(r'<g id="[^"]*"', "<g", svg[svg.index("<svg") :])  # every figure would have the same ids
