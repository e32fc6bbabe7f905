"""Options that several commands take."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import click

from ensemblekit.parts import registry
from ensemblekit.spec import Spec, as_spec
from ensemblekit.spec.sources import with_settings

_Command = TypeVar("_Command", bound=Callable[..., Any])


def _register(context: click.Context, _: click.Parameter, files: Sequence[str]) -> None:
    for file in files:
        module = registry.register(Path(file))
        context.call_on_close(partial(registry.unregister, module))
        context.meta.setdefault(__name__, []).append(file)


def plugin_files() -> list[str]:
    """Return what `--plugin` named: inputs, which no output may replace."""
    return list(click.get_current_context().meta.get(__name__, ()))


def read_spec(source: str, settings: Sequence[str] = ()) -> Spec:
    return with_settings(as_spec(source), settings)


def _read_metric(text: str | None) -> Any:
    """A metric with options is written as in a spec: `{type: pinball, alpha: 0.9}`."""
    if text is None or not text.startswith("{"):
        return text
    from ensemblekit.spec.yaml_text import Document

    return Document(text, "--metric").value


def ranking_metric(help: str) -> Callable[[_Command], _Command]:
    return click.option(
        "--metric", metavar="NAME", callback=lambda _, __, text: _read_metric(text), help=help
    )


plugin = click.option(
    "--plugin",
    metavar="FILE.py",
    multiple=True,
    expose_value=False,
    callback=_register,
    help="Register the parts in this Python file.",
)
settings = click.option(
    "--set", "settings", metavar="PATH=VALUE", multiple=True, help="Change the spec: model.rounds=500."
)
target = click.option("--target", metavar="COLUMN", help="The column to predict.")
seed = click.option("--seed", type=int, metavar="N", help="Override the spec's seed.")
threads = click.option("--threads", type=int, metavar="N", help="Use at most this many threads.")
scheduler = click.option("--scheduler", metavar="ADDRESS", help="Spread the work over this Dask cluster.")
metrics = click.option(
    "--metric",
    "metrics",
    metavar="NAME",
    multiple=True,
    callback=lambda _, __, texts: [*map(_read_metric, texts)],
    help="Report this metric too.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as one JSON object.")
trust = click.option(
    "--trust", metavar="TYPE", multiple=True, help="Let the model file rebuild this type of another library."
)
