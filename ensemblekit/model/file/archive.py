"""Write and read the zip."""

import json
import os
import zipfile
from collections.abc import Iterable, Mapping
from functools import cache, partial
from typing import IO, Any

import attrs
import numpy as np
from numpy.lib import format as npy

from ensemblekit.base.arrays import Array
from ensemblekit.base.errors import EnsembleKitError, ModelFileError, SpecError
from ensemblekit.base.files import PathLike, atomic_write
from ensemblekit.base.stored import TRUSTED
from ensemblekit.base.version import __version__
from ensemblekit.model.file.graph import Reader, Writer
from ensemblekit.model.file.migrations import VERSION
from ensemblekit.model.trained import TrainedModel
from ensemblekit.parts import registry
from ensemblekit.spec.plain import to_plain

FORMAT = "ensemblekit model"
MAX_UNPACKED = 64 * 2**30
MAX_MANIFEST = 2**30
MAX_RATIO = 50  # of the unpacked size to the file's own, once past _FREE_BYTES
_FREE_BYTES = 16 * 2**20
_MANIFEST = "manifest.json"
_CHUNK = 2**22


def save(model: TrainedModel, path: PathLike) -> None:
    """Write a model atomically. The same fit always gives the same bytes."""
    writer = Writer()
    try:
        writer.add(model)
        manifest = _manifest(model, writer)
        size = sum(array.nbytes for _, arrays in writer.pools.values() for array in arrays)
        _check_size(len(manifest), len(manifest) + size)
    except (ValueError, RecursionError) as error:
        raise ModelFileError(f"This model cannot be saved: {error}.") from None
    with atomic_write(path) as temporary, temporary.open("wb") as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(_member(_MANIFEST), manifest)
        for dtype, (index, arrays) in writer.pools.items():
            with archive.open(_member(f"arrays/{index}.npy"), "w", force_zip64=size > 2**30) as stream:
                _write_pool(stream, dtype, arrays)


def load(path: PathLike, *, trust: Iterable[str] | str = ()) -> TrainedModel:
    """Read a model that `save` wrote. No code from the file is run.

    Args:
        path: The model file.
        trust: Names of types from other libraries that a member, such as a `sklearn` one, may rebuild.
    """
    if not isinstance(path, str | os.PathLike):
        raise ModelFileError(f"A model is loaded from a path, not from a {type(path).__name__}.")
    token = TRUSTED.set(frozenset([trust] if isinstance(trust, str) else trust or ()))
    try:
        with _opened(path) as file:
            return attrs.evolve(_read(file), file=str(path))
    except MemoryError:
        raise ModelFileError(f"{path}: there is not enough memory to load this model.") from None
    except Exception as error:  # whatever an altered file makes a parser or a constructor raise
        if isinstance(error, EnsembleKitError) and not isinstance(error, SpecError):
            raise ModelFileError(f"{path}: {error}") from None
        reason = (
            str(error) if isinstance(error, ValueError | SpecError) else f"{type(error).__name__}: {error}"
        )
        raise ModelFileError(f"{path}: this model file is damaged: {reason[:300].rstrip('.')}.") from error
    finally:
        TRUSTED.reset(token)


def _manifest(model: TrainedModel, writer: Writer) -> bytes:
    """Describe the model for people and other tools. Only `values` is needed to rebuild it."""
    schema = model.schema
    modules = sorted({name.partition(".")[0] for name in writer.classes.values()})
    head = {
        "format": FORMAT,
        "version": VERSION,
        "packages": {module: _package(module) for module in modules},
        "spec": to_plain(model.spec, defaults=True, strict=False),
        "task": schema.kind,
        "classes": schema.labels,
        "columns": [{"name": name, "use": use} for name, use in schema.describe_columns()],
        "categories": {each.name: each.categories for each in schema.features if each.categories is not None},
        "arrays": len(writer.pools),
    }
    head = json.loads(json.dumps(head), parse_constant=str)  # JSON has no infinity
    described = "".join(f' "{key}": {json.dumps(value)},\n' for key, value in head.items())
    values = json.dumps(writer.entries, separators=(",", ":"), check_circular=False)
    return f'{{\n{described} "values": {values}\n}}\n'.encode()


def _package(module: str) -> dict[str, str | None]:
    if module == registry.OWN_PACKAGE:
        return {"name": module, "version": __version__}
    found = registry.distribution_of(module)
    return _described(found) if found else {"name": module, "version": None}


@cache  # its metadata is parsed again at every look
def _described(found: Any) -> dict[str, str | None]:
    return {"name": found.name, "version": found.version}


def _member(name: str) -> zipfile.ZipInfo:
    member = zipfile.ZipInfo(name)  # dated 1980
    member.create_system, member.external_attr = 3, 0o644 << 16
    return member


def _write_pool(stream: IO[bytes], dtype: np.dtype[Any], arrays: list[Array]) -> None:
    shape = (sum(map(len, arrays)),)
    npy.write_array_header_1_0(
        stream, {"descr": npy.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    )
    pending = bytearray()
    for array in arrays:
        pending += array.tobytes()
        if len(pending) > _CHUNK:
            stream.write(pending)
            pending.clear()
    stream.write(pending)


def _opened(path: PathLike) -> IO[bytes]:
    try:
        return open(os.path.expanduser(path), "rb")
    except (OSError, ValueError) as error:
        raise ModelFileError(f"cannot read this model: {getattr(error, 'strerror', error)}.") from None


def _read(file: IO[bytes]) -> TrainedModel:
    if not zipfile.is_zipfile(file):
        raise ModelFileError("this is not an ensemblekit model, or it is truncated.")
    with zipfile.ZipFile(file) as archive:
        members = archive.infolist()
        if _MANIFEST not in archive.namelist():
            raise ModelFileError("this zip is not an ensemblekit model: it has no manifest.")
        if any(each.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for each in members):
            raise ValueError("it uses a method of compression other than deflate")
        manifest_size, size = archive.getinfo(_MANIFEST).file_size, sum(each.file_size for each in members)
        _check_size(manifest_size, size)
        if size > max(_FREE_BYTES, MAX_RATIO * os.fstat(file.fileno()).st_size):
            raise ValueError(
                f"it would unpack to {size:,} bytes, past the limit of {MAX_RATIO} times its size"
            )
        with archive.open(_MANIFEST) as stream:
            manifest = json.loads(stream.read(manifest_size))
        _check_format(manifest)
        pools = [_read_pool(archive, f"arrays/{index}.npy") for index in range(manifest["arrays"])]
    registry.entries()  # imports the installed plugins, whose classes the file may name
    with np.errstate(all="ignore"):
        model = Reader(pools, manifest["version"], partial(_missing, manifest["packages"])).read(
            manifest["values"]
        )
    if not isinstance(model, TrainedModel):
        raise ValueError("it does not hold a trained model")
    return model


def _check_size(manifest: int, total: int) -> None:
    for what, size, limit in (("manifest", manifest, MAX_MANIFEST), ("content", total, MAX_UNPACKED)):
        if size > limit:
            raise ValueError(f"its {what} unpacks to {size:,} bytes, past the limit of {limit >> 30} GiB")


def _check_format(manifest: Any) -> None:
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise ModelFileError("this zip is not an ensemblekit model.")
    if manifest["version"] not in range(1, VERSION + 1):
        raise ModelFileError(
            f"this model has format version {manifest['version']!r}, but this ensemblekit "
            f"reads versions up to {VERSION}. For a newer format, upgrade ensemblekit."
        )


def _read_pool(archive: zipfile.ZipFile, name: str) -> Array:
    with archive.open(name) as stream:
        npy.read_magic(stream)
        (length,), _, dtype = npy.read_array_header_1_0(stream)
        size = archive.getinfo(name).file_size - stream.tell()
        if dtype.hasobject or not dtype.itemsize or length * dtype.itemsize != size:
            raise ValueError(f"{name} is not the array of numbers that its header describes")
        content = np.empty(size, np.uint8)
        for start in range(0, size, _CHUNK):
            chunk = np.frombuffer(stream.read(_CHUNK), np.uint8)
            content[start : start + _CHUNK] = chunk.reshape(min(_CHUNK, size - start))
    return content.view(dtype).astype(dtype.newbyteorder("="), copy=False)


def _missing(packages: Mapping[str, Any], name: str) -> ModelFileError:
    module = name.partition(".")[0]
    saved = packages.get(module) or {"name": module, "version": None}
    if (installed := _package(module)["version"]) is not None:
        remedy = f"It was saved with version {saved['version']}, and {installed} is installed."
    elif saved["version"] is not None:
        remedy = f"Install it; the model was saved with version {saved['version']}."
    else:
        remedy = f"Import or define it before loading, or give `--plugin {module}.py`."
    return ModelFileError(
        f"this model needs `{name}`, from the package {saved['name']}. {remedy}{registry.failures_note()}"
    )
