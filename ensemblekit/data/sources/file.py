"""Opening a file as whatever its first bytes say it is."""

import contextlib
import gzip
import os
import shutil
import sys
import tempfile
import weakref
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

from ensemblekit.base.errors import DataError, suggest
from ensemblekit.data.options import DataOptions
from ensemblekit.data.sources.base import Source

_GZIP, _PARQUET, _WORKBOOKS = b"\x1f\x8b", b"PAR1", (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


class File:
    """A file that can be read more than once. A pipe is first copied to a temporary file."""

    def __init__(self, data: Any) -> None:
        is_stream = not isinstance(data, str | os.PathLike)
        self.title = "the data" if is_stream else "standard input" if data == "-" else os.fspath(data)
        with self.reporting():
            if is_stream or data == "-":
                self._spool(data if is_stream else getattr(sys.stdin, "buffer", sys.stdin))
                return
            self.path = Path(os.path.expanduser(data)).absolute()
            if not self.path.exists():
                beside = os.listdir(self.path.parent) if self.path.parent.is_dir() else []
                hint = suggest(self.path.name, beside)
                raise DataError(f"There is no file {self.title}.{hint if hint.endswith('?') else ''}")
            if not self.path.is_file():
                with self.path.open("rb") as stream:
                    self._spool(stream)

    @property
    def is_packed(self) -> bool:
        with self.open() as stream:
            return isinstance(stream, gzip.GzipFile)

    @contextlib.contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Yield the file's bytes, unpacked if it is gzipped."""
        with self.reporting(), self.path.open("rb") as stream:
            packed: Any = gzip.GzipFile(fileobj=stream) if stream.peek(2).startswith(_GZIP) else stream
            yield packed

    @contextlib.contextmanager
    def reporting(self) -> Iterator[None]:
        try:
            yield
        except (OSError, EOFError, zlib.error) as error:
            raise DataError(
                f"Cannot read {self.title}: {getattr(error, 'strerror', None) or error}."
            ) from error

    def _spool(self, stream: IO[Any]) -> None:
        with tempfile.NamedTemporaryFile(prefix="ensemblekit-", delete=False) as copy:
            self.path = Path(copy.name)
            weakref.finalize(self, self.path.unlink, missing_ok=True)
            if isinstance(stream.read(0), str):
                copy.writelines(line.encode() for line in stream)
            else:
                shutil.copyfileobj(stream, copy)


def open_file(data: Any, options: DataOptions, expected: Sequence[str], later: bool) -> Source:
    file = File(data)
    with file.open() as stream:
        magic = stream.read(4)
    if magic == _PARQUET:
        from ensemblekit.data.sources.parquet import Parquet

        return Parquet(file)
    if magic in _WORKBOOKS:
        from ensemblekit.data.sources.workbook import open_workbook

        return open_workbook(file, options, expected, later)
    from ensemblekit.data.sources.delimited import Delimited

    return Delimited(file, options, expected, later)
