"""Ensemble learning from parts that all nest."""

import importlib
from typing import TYPE_CHECKING

from ensemblekit.arrays import Array, Floats, Ints, Mask, softmax
from ensemblekit.caching import cached_property
from ensemblekit.ensemble import Ensemble
from ensemblekit.ensemble_model import EnsembleModel
from ensemblekit.errors import (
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
from ensemblekit.filling import fit_filler
from ensemblekit.fitting import fit
from ensemblekit.folds import hold_out, k_folds
from ensemblekit.hooks import hookimpl
from ensemblekit.job import Fitted, HeldOut, Job, Rows, derive_seed, equal_weights, is_unweighted
from ensemblekit.model import TrainedModel
from ensemblekit.monitor import EarlyStopping, Progress
from ensemblekit.pairing import check_target
from ensemblekit.parts.combiner import Accumulator, Combiner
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
from ensemblekit.parts.recipe import Recipe, Task
from ensemblekit.parts.record import Member, Record, Round
from ensemblekit.parts.updater import State, Updater
from ensemblekit.registry import create, name_of, register, unregister
from ensemblekit.spec import Spec, as_spec
from ensemblekit.stored import Stored, transient
from ensemblekit.table import Feature, Table
from ensemblekit.targets import Classes, Gradients, Kind, Numbers
from ensemblekit.threads import parallel_map, raise_if_cancelled, thread_budget
from ensemblekit.training import train
from ensemblekit.trees import Trees

__version__ = "0.3.0"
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
    "Checkpoint": "ensemblekit.checkpoint",
    "Comparison": "ensemblekit.comparing",
    "compare": "ensemblekit.comparing",
    "Trial": "ensemblekit.tuning",
    "Tuning": "ensemblekit.tuning",
    "tune": "ensemblekit.tuning",
    "Evaluation": "ensemblekit.evaluation",
    "cross_validate": "ensemblekit.evaluation",
    "evaluate": "ensemblekit.evaluation",
    "export": "ensemblekit.onnx",
    "load": "ensemblekit.model_file",
    "trusted_types": "ensemblekit.model_file",
    "predict": "ensemblekit.predicting",
    "predict_batches": "ensemblekit.predicting",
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

if TYPE_CHECKING:
    from ensemblekit.checkpoint import Checkpoint
    from ensemblekit.comparing import Comparison, compare
    from ensemblekit.evaluation import Evaluation, cross_validate, evaluate
    from ensemblekit.explain.dependence import Dependence, partial_dependence
    from ensemblekit.explain.importance import gain_importance, permutation_importance
    from ensemblekit.explain.shapley import Shap, shap
    from ensemblekit.explain.structure import describe
    from ensemblekit.model_file import load, trusted_types
    from ensemblekit.onnx import export
    from ensemblekit.predicting import predict, predict_batches
    from ensemblekit.reporting.page import report
    from ensemblekit.reporting.tables import diagnose
    from ensemblekit.tuning import Trial, Tuning, tune
else:

    def __getattr__(name):
        if name not in _LAZY:
            raise AttributeError(f"module 'ensemblekit' has no attribute '{name}'")
        return getattr(importlib.import_module(_LAZY[name]), name)

    def __dir__():
        return sorted({*globals(), *_LAZY})
