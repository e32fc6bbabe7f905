"""Making sure that every worker would run the same code as this process."""

import contextlib
import hashlib
import importlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import distributed

from ensemblekit.base.errors import PluginError
from ensemblekit.parts import registry

Versions = Mapping[str, str]  # by module
_ALWAYS = (registry.OWN_PACKAGE, "numpy")  # NumPy's random streams may change with its version
_MOST_NAMED = 5
_found: dict[str, str] = {}


def versions_of(modules: Iterable[str]) -> dict[str, str]:
    return {module: _version(module) for module in sorted({*_ALWAYS, *modules})}


def differences(wanted: Versions) -> str:
    """Say how this process differs from one that has these versions, or nothing if it does not."""
    found = {}
    for module, version in wanted.items():
        package = module.partition(".")[0]
        try:
            if (own := _version(module)) != version:
                found[package] = f"has `{package}` {own}, not {version}"
        except Exception as error:  # an import runs the plugin's own code
            found[package] = f"lacks `{package}` ({error})"
    return " and ".join(found.values())


def require_here(wanted: Versions) -> None:
    """Refuse to go on in a process that differs, such as a worker that joined after the check."""
    if found := differences(wanted):
        worker = "here"
        with contextlib.suppress(ValueError):  # one of Dask's other schedulers
            worker = distributed.get_worker().address
        _refuse({worker: found})


def require_everywhere(client: Any, wanted: Versions) -> None:
    """Name the workers that differ. One that does not answer is on its way out, and is passed over."""
    answers = client.run(differences, wanted, on_error="return")
    _refuse(
        {
            worker: answer if isinstance(answer, str) else f"cannot run ensemblekit ({answer})"
            for worker, answer in answers.items()
            if not isinstance(answer, OSError)
        }
    )


def _refuse(complaints: Mapping[str, str]) -> None:
    if found := [f"The worker {worker} {what}." for worker, what in sorted(complaints.items()) if what]:
        more = [f"{len(found) - _MOST_NAMED:,} more differ too."] * (len(found) > _MOST_NAMED)
        remedy = "Install the same packages on every worker as here."
        raise PluginError(" ".join([*found[:_MOST_NAMED], *more, remedy]))


def _version(module: str) -> str:
    """Return the version of a module's package or, for a loose file, a digest of it."""
    if module not in _found:
        file = getattr(importlib.import_module(module), "__file__", None)
        package = module.partition(".")[0]
        installed = registry.distribution_of(package)
        version = (
            installed.version if installed else getattr(importlib.import_module(package), "__version__", "")
        )
        if not version and file:
            version = f"with the digest {hashlib.sha256(Path(file).read_bytes()).hexdigest()[:8]}"
        _found[module] = str(version)
    return _found[module]
