"""One part of each kind for ensemblekit."""

import ensemblekit as ek
from ensemblekit_example.combiner import GeometricMean
from ensemblekit_example.learner import NearestMean
from ensemblekit_example.loss import Expectile
from ensemblekit_example.updater import Arcing

__all__ = ["Arcing", "Expectile", "GeometricMean", "NearestMean"]


@ek.hookimpl
def ensemblekit_learners() -> dict[str, type[ek.Part]]:
    return {"nearest_mean": NearestMean}


@ek.hookimpl
def ensemblekit_losses() -> dict[str, type[ek.Part]]:
    return {"expectile": Expectile}


@ek.hookimpl
def ensemblekit_updaters() -> dict[str, type[ek.Part]]:
    return {"arcing": Arcing}


@ek.hookimpl
def ensemblekit_combiners() -> dict[str, type[ek.Part]]:
    return {"geometric_mean": GeometricMean}
