"""Ensemble learning from parts that all nest. These names are for users, and `plugin`'s for authors."""

import importlib
from typing import TYPE_CHECKING

from ensemblekit import plugin
from ensemblekit.base.errors import (
    DataError,
    DataWarning,
    EnsembleKitError,
    ModelFileError,
    PluginError,
    SpecError,
)
from ensemblekit.base.threads import thread_budget
from ensemblekit.base.version import __version__
from ensemblekit.engine.backend import Backend, provide_backend
from ensemblekit.engine.ensemble import Ensemble
from ensemblekit.engine.monitor import EarlyStopping
from ensemblekit.model.trained import TrainedModel
from ensemblekit.parts.part import Span
from ensemblekit.parts.progress import Progress
from ensemblekit.plugin import *  # noqa: F403
from ensemblekit.spec import Spec, as_spec
from ensemblekit.workflows.fitting import fit

__all__ = [
    "Checkpoint",
    "Comparison",
    "DataError",
    "DataWarning",
    "Dependence",
    "EarlyStopping",
    "Ensemble",
    "EnsembleKitError",
    "Evaluation",
    "ModelFileError",
    "PluginError",
    "Progress",
    "Shap",
    "Span",
    "Spec",
    "SpecError",
    "TrainedModel",
    "Trial",
    "Tuning",
    "__version__",
    "as_spec",
    "compare",
    "cross_validate",
    "describe",
    "diagnose",
    "evaluate",
    "export",
    "fit",
    "gain_importance",
    "load",
    "partial_dependence",
    "permutation_importance",
    "predict",
    "predict_batches",
    "report",
    "shap",
    "thread_budget",
    "tune",
]
__all__ += plugin.__all__

# Names that are imported on first use, and their modules. No module may share a name with an entry.
_LAZY = {
    "Checkpoint": "ensemblekit.workflows.checkpoint",
    "Comparison": "ensemblekit.workflows.comparing",
    "compare": "ensemblekit.workflows.comparing",
    "Trial": "ensemblekit.workflows.tuning",
    "Tuning": "ensemblekit.workflows.tuning",
    "tune": "ensemblekit.workflows.tuning",
    "Evaluation": "ensemblekit.workflows.evaluation",
    "cross_validate": "ensemblekit.workflows.evaluation",
    "evaluate": "ensemblekit.workflows.evaluation",
    "export": "ensemblekit.exporting.onnx",
    "load": "ensemblekit.model.file",
    "predict": "ensemblekit.workflows.predicting",
    "predict_batches": "ensemblekit.workflows.predicting",
    "Dependence": "ensemblekit.explain.dependence",
    "partial_dependence": "ensemblekit.explain.dependence",
    "Shap": "ensemblekit.explain.shapley",
    "shap": "ensemblekit.explain.shapley",
    "describe": "ensemblekit.explain.structure",
    "gain_importance": "ensemblekit.explain.importance",
    "permutation_importance": "ensemblekit.explain.importance",
    "diagnose": "ensemblekit.reporting.tables",
    "report": "ensemblekit.reporting.page",
}


def _dask_backend() -> Backend:
    from ensemblekit.cluster import dask_backend

    return dask_backend


provide_backend(_dask_backend)

if TYPE_CHECKING:
    from ensemblekit.explain.dependence import Dependence, partial_dependence
    from ensemblekit.explain.importance import gain_importance, permutation_importance
    from ensemblekit.explain.shapley import Shap, shap
    from ensemblekit.explain.structure import describe
    from ensemblekit.exporting.onnx import export
    from ensemblekit.model.file import load
    from ensemblekit.reporting.page import report
    from ensemblekit.reporting.tables import diagnose
    from ensemblekit.workflows.checkpoint import Checkpoint
    from ensemblekit.workflows.comparing import Comparison, compare
    from ensemblekit.workflows.evaluation import Evaluation, cross_validate, evaluate
    from ensemblekit.workflows.predicting import predict, predict_batches
    from ensemblekit.workflows.tuning import Trial, Tuning, tune
else:

    def __getattr__(name):
        if name not in _LAZY:
            raise AttributeError(f"module 'ensemblekit' has no attribute '{name}'")
        return getattr(importlib.import_module(_LAZY[name]), name)

    def __dir__():
        return sorted({*globals(), *_LAZY})
