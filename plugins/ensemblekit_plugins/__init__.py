"""The built-in parts. They load through an entry point and use only the public API, as any plugin does."""

import ensemblekit as ek
from ensemblekit_plugins.combiners.sums import Bagging, Mean, Sum, Vote
from ensemblekit_plugins.metrics import METRICS
from ensemblekit_plugins.updaters.bootstrap import Bootstrap
from ensemblekit_plugins.updaters.each import Each


@ek.hookimpl
def ensemblekit_learners() -> dict[str, type[ek.Learner]]:
    return {}


@ek.hookimpl
def ensemblekit_losses() -> dict[str, type[ek.Loss]]:
    return {}


@ek.hookimpl
def ensemblekit_updaters() -> dict[str, type[ek.Part]]:
    return {
        "bootstrap": Bootstrap,
        "each": Each,
    }


@ek.hookimpl
def ensemblekit_combiners() -> dict[str, type[ek.Combiner]]:
    return {
        "bagging": Bagging,
        "mean": Mean,
        "sum": Sum,
        "vote": Vote,
    }


@ek.hookimpl
def ensemblekit_metrics() -> dict[str, type[ek.Metric]]:
    return METRICS


@ek.hookimpl
def ensemblekit_transforms() -> dict[str, type[ek.Transform]]:
    return {}
