"""The built-in parts. They load through an entry point and use only the public API, as any plugin does."""

from pathlib import Path

import ensemblekit as ek
from ensemblekit_plugins.combiners.calibrated import Calibrated
from ensemblekit_plugins.combiners.cascade import Cascade
from ensemblekit_plugins.combiners.conformal import Conformal
from ensemblekit_plugins.combiners.median import Median
from ensemblekit_plugins.combiners.mixture import Mixture
from ensemblekit_plugins.combiners.pool import Pool
from ensemblekit_plugins.combiners.rejection import Rejection
from ensemblekit_plugins.combiners.selection import Selection
from ensemblekit_plugins.combiners.stacking import Stacking
from ensemblekit_plugins.combiners.sums import Bagging, Mean, Sum, Vote
from ensemblekit_plugins.combiners.threshold import Threshold
from ensemblekit_plugins.learners.knn import Knn
from ensemblekit_plugins.learners.linear import Linear
from ensemblekit_plugins.learners.mlp import Mlp
from ensemblekit_plugins.learners.saved import Saved
from ensemblekit_plugins.learners.scikit_learn import Sklearn
from ensemblekit_plugins.learners.tree import Stump, Tree
from ensemblekit_plugins.losses.classification import Exponential, Log
from ensemblekit_plugins.losses.regression import Absolute, Huber, Quantile, Squared
from ensemblekit_plugins.losses.tweedie import Gamma, Poisson, Tweedie
from ensemblekit_plugins.metrics import METRICS
from ensemblekit_plugins.transforms.projections import Pca, RandomFeatures
from ensemblekit_plugins.transforms.ranks import Ranks
from ensemblekit_plugins.transforms.scale import Scale
from ensemblekit_plugins.updaters.adaboost import AdaBoost, Gentle, Samme, SammeR
from ensemblekit_plugins.updaters.adaboost_r2 import AdaBoostR2
from ensemblekit_plugins.updaters.bootstrap import Bootstrap
from ensemblekit_plugins.updaters.each import Each
from ensemblekit_plugins.updaters.em import Em
from ensemblekit_plugins.updaters.gradient import Gradient, LogitBoost
from ensemblekit_plugins.updaters.hard_rows import HardRows
from ensemblekit_plugins.updaters.stagewise import Stagewise
from ensemblekit_plugins.updaters.viola_jones import ViolaJones

__all__ = [
    "Absolute",
    "AdaBoost",
    "AdaBoostR2",
    "Bagging",
    "Bootstrap",
    "Calibrated",
    "Cascade",
    "Conformal",
    "Each",
    "Em",
    "Exponential",
    "Gamma",
    "Gentle",
    "Gradient",
    "HardRows",
    "Huber",
    "Knn",
    "Linear",
    "Log",
    "LogitBoost",
    "Mean",
    "Median",
    "Mixture",
    "Mlp",
    "Pca",
    "Poisson",
    "Pool",
    "Quantile",
    "RandomFeatures",
    "Ranks",
    "Rejection",
    "Samme",
    "SammeR",
    "Saved",
    "Scale",
    "Selection",
    "Sklearn",
    "Squared",
    "Stacking",
    "Stagewise",
    "Stump",
    "Sum",
    "Threshold",
    "Tree",
    "Tweedie",
    "ViolaJones",
    "Vote",
]


@ek.hookimpl
def ensemblekit_learners() -> dict[str, type[ek.Learner]]:
    return {
        "knn": Knn,
        "linear": Linear,
        "mlp": Mlp,
        "saved": Saved,
        "sklearn": Sklearn,
        "stump": Stump,
        "tree": Tree,
    }


@ek.hookimpl
def ensemblekit_losses() -> dict[str, type[ek.Loss]]:
    return {
        "absolute": Absolute,
        "exponential": Exponential,
        "gamma": Gamma,
        "huber": Huber,
        "log": Log,
        "poisson": Poisson,
        "quantile": Quantile,
        "squared": Squared,
        "tweedie": Tweedie,
    }


@ek.hookimpl
def ensemblekit_updaters() -> dict[str, type[ek.Part]]:
    return {
        "adaboost": AdaBoost,
        "adaboost_r2": AdaBoostR2,
        "bootstrap": Bootstrap,
        "each": Each,
        "em": Em,
        "gentle": Gentle,
        "gradient": Gradient,
        "hard_rows": HardRows,
        "logitboost": LogitBoost,
        "samme": Samme,
        "samme_r": SammeR,
        "stagewise": Stagewise,
        "viola_jones": ViolaJones,
    }


@ek.hookimpl
def ensemblekit_combiners() -> dict[str, type[ek.Combiner]]:
    return {
        "bagging": Bagging,
        "calibrated": Calibrated,
        "cascade": Cascade,
        "conformal": Conformal,
        "mean": Mean,
        "median": Median,
        "mixture": Mixture,
        "pool": Pool,
        "rejection": Rejection,
        "selection": Selection,
        "stacking": Stacking,
        "sum": Sum,
        "threshold": Threshold,
        "vote": Vote,
    }


@ek.hookimpl
def ensemblekit_metrics() -> dict[str, type[ek.Metric]]:
    return METRICS


@ek.hookimpl
def ensemblekit_transforms() -> dict[str, type[ek.Transform]]:
    return {
        "pca": Pca,
        "random_features": RandomFeatures,
        "ranks": Ranks,
        "scale": Scale,
    }


@ek.hookimpl
def ensemblekit_specs() -> dict[str, Path]:
    package = Path(__file__).parent
    folder = package / "specs" if (package / "specs").is_dir() else package.parents[1] / "specs"  # a checkout
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}
