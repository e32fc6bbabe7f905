"""The command line. Each module in `commands/` is one command, named after its file."""

import contextlib
import gc
import importlib
import io
import logging
import os
import pkgutil
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from typing import cast

import attrs
import click

from ensemblekit.base.errors import DataWarning, EnsembleKitError, PluginError, suggest
from ensemblekit.base.version import __version__
from ensemblekit.cli import commands, shared
from ensemblekit.cli.output import note
from ensemblekit.data import DataOptions
from ensemblekit.parts import registry


def _own_commands() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(commands.__path__)]


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(dict.fromkeys([*_own_commands(), *registry.offers("commands")]))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name in _own_commands():
            return cast(click.Command, importlib.import_module(f"{commands.__name__}.{cmd_name}").command)
        if (offer := registry.offers("commands").get(cmd_name)) is None:
            hint = suggest(cmd_name, self.list_commands(ctx)) + registry.failures_note()
            ctx.fail(f"There is no command {cmd_name!r}.{hint}")
        if not isinstance(offer.value, click.Command):
            raise PluginError(f"The command `{cmd_name}`, from {offer.package}, is not a `click.Command`.")
        return offer.value

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except click.NoSuchOption as error:
            key = error.option_name.removeprefix("--").replace("-", "_")
            takes_spec = error.ctx and any(each.name == "settings" for each in error.ctx.command.params)
            if takes_spec and key in attrs.fields_dict(DataOptions):
                hint = f"There is no option {error.option_name}. Give --set data.{key}=VALUE."
                raise click.UsageError(hint, error.ctx) from None
            raise


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="ensemblekit")
@shared.plugin
def cli() -> None:
    """Train, measure and use ensembles. To begin: ensemblekit fit gradient_boosting DATA --target COLUMN"""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. Without `arguments`, this is the whole process."""
    try:
        with _showing_log(), _as_process() if arguments is None else contextlib.nullcontext():
            status = cli.main(arguments, "ensemblekit", standalone_mode=False)
            sys.stdout.flush()
        return status or 0
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except EnsembleKitError as error:
        note(f"Error: {error}")
    except MemoryError:
        note("Error: there is not enough memory for this.")
    except (click.Abort, KeyboardInterrupt):
        note("Interrupted.")
        return 130
    except OSError as error:
        if not isinstance(error, BrokenPipeError):
            note(f"Error: {error.filename or 'the output'}: {error.strerror or error}.")
        if arguments is None:  # or Python would try the unwritten output again as it exits
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 1


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(record.getMessage())


@contextlib.contextmanager
def _showing_log() -> Iterator[None]:
    logger, handler = logging.getLogger("ensemblekit"), _Notes()
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        with warnings.catch_warnings(action="ignore", category=DataWarning):  # commands print them as notes
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


@contextlib.contextmanager
def _as_process() -> Iterator[None]:
    stops: dict[BaseException, int] = {}

    def stop(number: int, _: object) -> None:
        error = KeyboardInterrupt() if number == signal.SIGINT else SystemExit(128 + number)
        stops[error] = number
        raise error  # unwinding removes temporary files

    def stop_again(lost: "sys.UnraisableHookArgs") -> None:
        """Python drops what is raised in a finaliser or a callback from C, and compiling runs many."""
        if lost.exc_value is not None and lost.exc_value in stops:
            timer = threading.Timer(0.02, signal.raise_signal, [stops[lost.exc_value]])
            timer.daemon = True
            timer.start()
        else:
            sys.__unraisablehook__(lost)

    sys.unraisablehook = stop_again
    for number in (signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, stop)
    if isinstance(sys.stdout, io.TextIOWrapper):
        if isinstance(sys.stdout.buffer, io.FileIO):  # under `python -u`, text would lose a short write's end
            sys.stdout = open(sys.stdout.fileno(), "w", 1, sys.stdout.encoding, closefd=False)  # noqa: SIM115
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")
    # Importing Numba makes many objects and no garbage, and searching them takes much of a short run.
    gc.set_threshold(200_000)
    try:
        yield
    except Exception:
        if stops:  # a library may turn an interruption into an error of its own
            raise next(iter(stops)) from None
        raise
    finally:
        gc.freeze()
