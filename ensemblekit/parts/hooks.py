"""The hooks. They only register: each returns a mapping from names to what they stand for."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pluggy

from ensemblekit.parts.part import Part

hookspec = pluggy.HookspecMarker("ensemblekit")
hookimpl = pluggy.HookimplMarker("ensemblekit")

Parts = Mapping[str, type[Part]]


@hookspec
def ensemblekit_learners() -> Parts:
    """Return subclasses of `Learner`."""
    raise NotImplementedError


@hookspec
def ensemblekit_losses() -> Parts:
    """Return subclasses of `Loss`."""
    raise NotImplementedError


@hookspec
def ensemblekit_updaters() -> Parts:
    """Return subclasses of `Updater`."""
    raise NotImplementedError


@hookspec
def ensemblekit_combiners() -> Parts:
    """Return subclasses of `Combiner`."""
    raise NotImplementedError


@hookspec
def ensemblekit_metrics() -> Parts:
    """Return subclasses of `Metric`."""
    raise NotImplementedError


@hookspec
def ensemblekit_transforms() -> Parts:
    """Return subclasses of `Transform`."""
    raise NotImplementedError


@hookspec
def ensemblekit_specs() -> Mapping[str, Path]:
    """Return the paths of YAML specs, which then serve by name, as learners too."""
    raise NotImplementedError


@hookspec
def ensemblekit_commands() -> Mapping[str, Any]:
    """Return `click.Command`s, which become commands of `ensemblekit`."""
    raise NotImplementedError
