"""Writing a file without ever harming the one that is there."""

import codecs
import contextlib
import itertools
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from ensemblekit.base.errors import EnsembleKitError

PathLike = str | os.PathLike[str]

_DESCRIPTOR = re.compile(r"(?:/dev|/proc/(\d+)(?:/task/\d+)?)/fd/(\d+)")


def check_destination(path: PathLike, inputs: Iterable[object] = ()) -> None:
    """Refuse a path that cannot be written, or that is one of `inputs`. Inputs may be of any type."""
    with _reporting(path):
        target = _resolve(path)
        for each in inputs:
            if _is_same_file(target, each):
                raise EnsembleKitError(f"Cannot write {path}: it is also an input. Choose another name.")
        if not _is_device(target) and _descriptor_of(path) is None:
            _create_beside(target).unlink()


def check_standard_output(inputs: Iterable[object]) -> None:
    """Refuse to print into an input, as `>> data.csv` would. A table that is streamed might never end."""
    if any(_is_same_file(Path("/dev/stdout"), each) for each in inputs):
        raise EnsembleKitError("Cannot write the output: it is redirected to an input. Choose another name.")


@contextlib.contextmanager
def atomic_write(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` in one step if the block succeeds.

    A link is followed and stays a link, and an existing file keeps its permissions. A device or pipe, such
    as /dev/null, cannot be replaced, so it is yielded itself. Nor can a file that the shell has opened, as
    in `--out /dev/stdout >> FILE`: the finished content is written where the shell left off.
    """
    with _reporting(path):
        target = _resolve(path)
        if _is_device(target):
            yield target
            return
        if (descriptor := _descriptor_of(path)) is not None:
            with tempfile.TemporaryDirectory() as folder:
                yield (temporary := Path(folder, "output"))
                sys.stdout.flush()
                with temporary.open("rb") as content, open(descriptor, "wb", closefd=False) as opened:
                    shutil.copyfileobj(content, opened)
            return
        temporary = _create_beside(target)
        try:
            if target.exists():
                shutil.copymode(target, temporary)  # first, so that private rows are never readable by others
            yield temporary
            with temporary.open("r+b") as file:
                os.fsync(file.fileno())
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)


def print_bytes(chunks: Iterable[bytes]) -> None:
    """Write UTF-8 text to standard output: all of it, or else raise."""
    sys.stdout.flush()
    binary = getattr(sys.stdout, "buffer", None)
    if binary is None:  # a notebook, or a guarded terminal
        sys.stdout.writelines(codecs.iterdecode(chunks, "utf-8"))
    else:
        for chunk in chunks:
            rest = memoryview(chunk)
            while rest:  # unbuffered, a write may take only a part
                rest = rest[binary.write(rest) or 0 :]
    sys.stdout.flush()


def save_under_free_name(save: Callable[[str], object], stem: str, suffix: str) -> str:
    """Save as `stem.suffix` or, if that exists, as `stem-2.suffix` and so on. Return the name."""
    for number in itertools.count(1):
        name = f"{stem}.{suffix}" if number == 1 else f"{stem}-{number}.{suffix}"
        with _reporting(name):
            try:
                open(name, "x").close()  # claims it, even against another process in this folder
            except FileExistsError:
                continue
        try:
            save(name)
        except BaseException:
            os.unlink(name)
            raise
        break
    return name


@contextlib.contextmanager
def _reporting(path: PathLike) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise EnsembleKitError(f"Cannot write {path}: {error.strerror or error}.") from error


def _resolve(path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise EnsembleKitError(f"Cannot write to {path!r}: it is not a path.")
    given = Path(os.path.expanduser(path))
    target = given if _is_device(given) else Path(os.path.realpath(given))
    if target.is_dir() or os.fspath(path).endswith(os.sep):
        raise EnsembleKitError(f"Cannot write {path}: it is a folder. Give the name of a file.")
    if not target.parent.is_dir():
        raise EnsembleKitError(f"Cannot write {path}: there is no folder {target.parent}.")
    if target.exists() and not os.access(target, os.W_OK):
        raise EnsembleKitError(f"Cannot write {path}: it is read-only.")
    return target


def _is_device(path: Path) -> bool:
    return path.is_char_device() or path.is_fifo()


def _descriptor_of(path: PathLike) -> int | None:
    """Return the open file that a path such as /dev/stdout or /dev/fd/3 stands for."""
    step = Path(os.path.expanduser(path))
    for _ in range(40):  # the most links that Linux follows
        step = Path(os.path.realpath(step.parent), step.name)
        if found := _DESCRIPTOR.fullmatch(step.as_posix()):
            return int(found[2]) if found[1] in (None, str(os.getpid())) else None
        if not step.is_symlink():
            break
        step = step.parent / step.readlink()
    return None


def _is_same_file(target: Path, other: object) -> bool:
    if not isinstance(other, str | os.PathLike):
        return False
    try:
        found = os.fstat(sys.stdin.fileno()) if other == "-" else os.stat(os.path.expanduser(other))
        return target.is_file() and os.path.samestat(target.stat(), found)
    except (OSError, ValueError):
        return False


def _create_beside(target: Path) -> Path:
    temporary = target.with_name(f".{target.name[:40]}.{os.urandom(6).hex()}.tmp")
    temporary.touch(exist_ok=False)  # unlike mkstemp, this gives the permissions of an ordinary new file
    return temporary
