"""Ensemble learning from parts that all nest."""

import importlib
from typing import TYPE_CHECKING

from ensemblekit.base.arrays import Array, Floats, Ints, Mask, softmax
from ensemblekit.base.caching import cached_property
from ensemblekit.base.errors import (
    DataError,
    DataWarning,
    EnsembleKitError,
    ModelFileError,
    PluginError,
    RowError,
    SpecError,
    import_extra,
    suggest,
)
from ensemblekit.base.stored import Stored, transient
from ensemblekit.base.threads import parallel_map, raise_if_cancelled, thread_budget
from ensemblekit.base.version import __version__
from ensemblekit.engine.backend import Backend, provide_backend
from ensemblekit.engine.ensemble import Ensemble
from ensemblekit.engine.ensemble_model import EnsembleModel
from ensemblekit.engine.folds import hold_out, k_folds
from ensemblekit.engine.imputation import fit_filler
from ensemblekit.engine.monitor import EarlyStopping
from ensemblekit.engine.pairing import check_target
from ensemblekit.engine.training import train
from ensemblekit.model.trained import TrainedModel
from ensemblekit.parts.combiner import Accumulator, Combiner
from ensemblekit.parts.hooks import hookimpl
from ensemblekit.parts.job import Fitted, HeldOut, Job, derive_seed
from ensemblekit.parts.learner import Abilities, Encoder, Learner, Model, Tables, Transform
from ensemblekit.parts.loss import Loss, flat
from ensemblekit.parts.metric import Metric, Outcome
from ensemblekit.parts.part import (
    Count,
    NonNegative,
    Part,
    Positive,
    Probability,
    Range,
    SearchSpace,
    Share,
    Span,
)
from ensemblekit.parts.progress import Progress
from ensemblekit.parts.recipe import Recipe, Task
from ensemblekit.parts.record import Member, Record, Round
from ensemblekit.parts.registry import create, name_of, register, unregister
from ensemblekit.parts.updater import State, Updater
from ensemblekit.spec import Spec, as_spec
from ensemblekit.table.columns import Feature, Table
from ensemblekit.table.rows import Rows, equal_weights, is_unweighted
from ensemblekit.table.targets import Classes, Gradients, Kind, Numbers
from ensemblekit.trees import Trees
from ensemblekit.workflows.fitting import fit

__all__ = [
    "Abilities",
    "Accumulator",
    "Array",
    "Checkpoint",
    "Classes",
    "Combiner",
    "Comparison",
    "Count",
    "DataError",
    "DataWarning",
    "Dependence",
    "EarlyStopping",
    "Encoder",
    "Ensemble",
    "EnsembleKitError",
    "EnsembleModel",
    "Evaluation",
    "Feature",
    "Fitted",
    "Floats",
    "Gradients",
    "HeldOut",
    "Ints",
    "Job",
    "Kind",
    "Learner",
    "Loss",
    "Mask",
    "Member",
    "Metric",
    "Model",
    "ModelFileError",
    "NonNegative",
    "Numbers",
    "Outcome",
    "Part",
    "PluginError",
    "Positive",
    "Probability",
    "Progress",
    "Range",
    "Recipe",
    "Record",
    "Round",
    "RowError",
    "Rows",
    "SearchSpace",
    "Shap",
    "Share",
    "Span",
    "Spec",
    "SpecError",
    "State",
    "Stored",
    "Table",
    "Tables",
    "Task",
    "TrainedModel",
    "Transform",
    "Trees",
    "Trial",
    "Tuning",
    "Updater",
    "__version__",
    "as_spec",
    "cached_property",
    "check_target",
    "compare",
    "create",
    "cross_validate",
    "derive_seed",
    "describe",
    "diagnose",
    "equal_weights",
    "evaluate",
    "export",
    "fit",
    "fit_filler",
    "flat",
    "gain_importance",
    "hold_out",
    "hookimpl",
    "import_extra",
    "is_unweighted",
    "k_folds",
    "load",
    "name_of",
    "parallel_map",
    "partial_dependence",
    "permutation_importance",
    "predict",
    "predict_batches",
    "raise_if_cancelled",
    "register",
    "report",
    "shap",
    "softmax",
    "suggest",
    "thread_budget",
    "train",
    "transient",
    "trusted_types",
    "tune",
    "unregister",
]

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
    "trusted_types": "ensemblekit.model.file",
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
    from ensemblekit.model.file import load, trusted_types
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
