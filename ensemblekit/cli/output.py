"""Results go to standard output, and notes to standard error. Users' text never steers the terminal."""

import contextlib
import io
import json
import math
import re
import shutil
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from ensemblekit.parts.progress import Callback, Progress

if TYPE_CHECKING:
    from ensemblekit.workflows.evaluation import Evaluation

# Control characters but for the line feed, and those that reverse the direction of text.
_CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_PATIENCE = 0.5  # seconds before a progress bar is worth showing


def inert(text: str) -> str:
    """Spell out each character that a terminal would act on."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def width() -> float:
    """Return how long a line of results may be."""
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else math.inf


def say(text: str = "") -> None:
    print(inert(text))


def note(*sentences: str) -> None:
    for sentence in sentences:
        print(inert(sentence).replace("\n", "\\n"), file=sys.stderr)


def say_json(value: Any) -> None:
    """Print strict JSON, in which an undefined score is null."""
    print(json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None), indent=2))


def say_table(rows: Iterable[Sequence[object]], indent: str = "") -> None:
    """Print aligned columns."""
    cells = [[inert(_cell(value)).replace("\n", "\\n") for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        say(indent + "  ".join(map(str.ljust, row, widths)).rstrip())


def say_metrics(evaluation: "Evaluation") -> None:
    say(evaluation.heading)
    measured = [(name, score, evaluation.baseline[name]) for name, score in evaluation.items()]
    say_table([("metric", "model", "baseline"), *measured], indent="  ")


def metrics_as_json(evaluation: "Evaluation") -> dict[str, Any]:
    return {
        name: getattr(evaluation, name)
        for name in ("metrics", "baseline", "rows", "basis", "held_out", "positive")
    }


@contextlib.contextmanager
def guarded_terminal() -> Iterator[None]:
    """Make all that the block prints inert, if it goes to a terminal. A pipe gets it unchanged."""
    terminal = sys.stdout

    class Guard(io.TextIOBase):
        def write(self, text: str) -> int:
            return terminal.write(inert(text))

    with contextlib.redirect_stdout(Guard() if terminal.isatty() else terminal):
        yield


@contextlib.contextmanager
def progress_bar(title: str) -> Iterator[list[Callback]]:
    """Yield the callbacks that draw a bar, which are none unless standard error is a terminal."""
    started, bars = time.monotonic(), list[Any]()
    with contextlib.ExitStack() as stack:

        def draw(progress: Progress) -> None:
            if not bars and time.monotonic() - started > _PATIENCE:
                from rich.console import Console
                from rich.progress import MofNCompleteColumn
                from rich.progress import Progress as Bar

                columns = *Bar.get_default_columns()[:2], MofNCompleteColumn()
                bars.append(stack.enter_context(Bar(*columns, console=Console(stderr=True), transient=True)))
                bars[0].add_task(title)
            for bar in bars:
                bar.update(bar.task_ids[0], completed=progress.round, total=progress.rounds)

        yield [draw] if sys.stderr.isatty() else []


@contextlib.contextmanager
def spinner(title: str) -> Iterator[None]:
    """Show a terminal that work of no known length is going on."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console

    with Console(stderr=True).status(title, spinner="line"):
        yield


def _cell(value: object) -> str:
    if isinstance(value, float):
        return "undefined" if math.isnan(value) else f"{value:.6g}"
    return str(value)
