"""A text file as chunks of whole lines in UTF-8."""

import codecs
import contextlib
import io
from collections.abc import Iterator
from typing import IO, AnyStr

import numpy as np

from ensemblekit.base.caching import cached_property
from ensemblekit.base.errors import DataError
from ensemblekit.data.sources.file import File

MAX_LINE = 100_000_000

_UTF8 = "utf-8-sig"
_ENCODINGS = ["cp1252", "cp1251", "cp1253", "cp932", "cp949", "gb18030", "big5"]
_ENCODINGS += ["utf-16", "utf-16-le", "utf-16-be", "utf-32"]


class Text:
    def __init__(self, file: File, declared: str | None, notes: list[str]) -> None:
        self._file, self._declared, self._notes = file, declared, notes

    @cached_property
    def encoding(self) -> str:
        """Found only when some byte is not ASCII, which spares most files a pass."""
        encoding = _encoding_of(self._file, self._declared)
        if not self._declared and not encoding.lower().startswith("utf"):
            self._notes.append(
                f"Read {self._file.title} as {encoding}. If its text looks wrong, name its `encoding`."
            )
        return encoding

    def chunks(self, size: int) -> Iterator[bytes]:
        with self._decoding(), self._file.open() as stream:
            start = stream.read(1 << 14)
            stream.seek(0)
            if _is_wide(start) or b"\n" not in start:  # only as text can its lines be told apart
                with io.TextIOWrapper(stream, self.encoding, newline="") as text:
                    yield from map(str.encode, self._whole_lines(text, size, '"'))
                return
            for chunk in self._whole_lines(stream, size, b'"'):
                if chunk.isascii():
                    yield chunk
                    continue
                decoded = chunk.decode(self.encoding)  # which also checks UTF-8
                yield chunk.removeprefix(codecs.BOM_UTF8) if self.encoding == _UTF8 else decoded.encode()

    def lines(self, chunk: bytes) -> list[str]:
        with self._decoding():
            return list(map(bytes.decode, chunk.splitlines(keepends=True)))

    @contextlib.contextmanager
    def _decoding(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError as error:
            raise DataError(
                f"Cannot read {self._file.title} as {self.encoding}. "
                "Save it as UTF-8, or name its `encoding`."
            ) from error

    def _whole_lines(self, stream: IO[AnyStr], size: int, quote: AnyStr) -> Iterator[AnyStr]:
        """Yield chunks, which end outside quotation marks unless the file has a stray one."""
        while start := stream.read(size):
            parts = [start, self._line(stream)]
            if sum(_count(part, quote) for part in parts if quote in part) % 2:
                for _ in range(1000):
                    parts.append(line := self._line(stream))
                    if not line or line.count(quote) % 2:
                        break
            yield start[:0].join(filter(None, parts))

    def _line(self, stream: IO[AnyStr]) -> AnyStr:
        if len(line := stream.readline(MAX_LINE + 1)) > MAX_LINE:
            raise DataError(f"A line of {self._file.title} is past the limit of {MAX_LINE:,} characters.")
        return line


def _count(text: AnyStr, mark: AnyStr) -> int:
    if isinstance(text, str):
        return text.count(mark)
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord(mark)))  # ten times as quick as `count`


def _is_wide(start: bytes) -> bool:
    return start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or start[:100].count(0) > 2


def _encoding_of(file: File, declared: str | None) -> str:
    """Return the encoding, judging by the first bytes that are not ASCII."""
    with file.open() as stream:
        block = stream.read(1 << 20)
        wide = _is_wide(block)
        while block and block.isascii() and not wide:
            block = stream.read(1 << 20)
        block += stream.read(1 << 10)
    if not wide:
        with contextlib.suppress(UnicodeDecodeError):
            codecs.getincrementaldecoder("utf-8")().decode(block, final=len(block) < 1 << 20)
            return _UTF8
        block = b"\n".join(line for line in block.splitlines() if not line.isascii())
    if declared and not wide:
        return declared
    import chardet

    # A guess from a few accents is no better than chance, so the commonest code page gets those.
    guess = chardet.detect(block, include_encodings=_ENCODINGS)
    return guess["encoding"] if guess["encoding"] and guess["confidence"] >= 0.05 else "Windows-1252"
