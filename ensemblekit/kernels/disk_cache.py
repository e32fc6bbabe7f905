"""Compiled kernels on disk. A file that is damaged, stale or unreadable is a miss, never an error.

Numba's own cache pairs an index with numbered data files, which two processes can leave mismatched. Here each
compiled signature is one file, named by a hash of its key, checksummed, and put in place in one step.
"""

import hashlib
import pickle
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile


@cache
def digest_of_sources(source: Path) -> str:
    """Return a digest of a kernel's file and of those that it can call: its neighbours, and the core's.

    Numba would miss an edit to a callee, and goes by file times, which an image's layers do not keep.
    """
    core = Path(__file__).parents[1]
    paths = {source, *source.parent.glob("*kernels.py"), *core.glob("kernels/*.py")}
    paths |= set(core.glob("trees/*kernels.py"))
    digests = sorted(_digest_of_file(path) for path in paths if path.is_file())
    return hashlib.sha256(b"".join(digests)).hexdigest()[:10]


@cache
def _digest_of_file(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()


class _ReadOnly(FunctionCache._impl_class._locator_classes[1]):  # type: ignore[misc]
    """The cache beside the source, as a last resort: an image may have been warmed, and then locked."""

    def ensure_cache_path(self) -> None:
        pass


class _Locators(FunctionCache._impl_class):  # type: ignore[misc]
    _locator_classes = (*FunctionCache._impl_class._locator_classes, _ReadOnly)


class _FilePerKey(IndexDataCacheFile):  # type: ignore[misc]
    def save(self, key: Any, data: Any) -> None:
        content = self._dump((key, data))
        with self._open_for_write(self._path_of(key)) as file:
            file.write(_checksum(content) + content)

    def load(self, key: Any) -> Any:
        stored = Path(self._path_of(key)).read_bytes()
        if stored[:4] != _checksum(content := stored[4:]):
            return None
        saved_key, data = pickle.loads(content)
        return data if saved_key == key else None

    def _path_of(self, key: Any) -> str:
        digest = hashlib.sha256(repr((numba.__version__, key)).encode()).hexdigest()[:12]
        return str(Path(self._index_path).with_suffix(f".{digest}.nbc"))


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(4)


class KernelCache(FunctionCache):  # type: ignore[misc]
    _impl_class = _Locators

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self._cache_file = _FilePerKey(self._cache_path, self._impl.filename_base, None)

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would first import its whole compiler, and SciPy, which is a third of a short program's time.
        with suppress(Exception):
            return self._load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # a full disk costs only the next start
            super().save_overload(signature, compiled)
