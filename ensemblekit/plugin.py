"""The names that a plugin's author needs. Each is an attribute of `ensemblekit` too."""

from ensemblekit.base.arrays import Array, Floats, Ints, Mask, softmax
from ensemblekit.base.caching import cached_property
from ensemblekit.base.errors import RowError, import_extra, suggest
from ensemblekit.base.stored import Stored, transient, trusted_types
from ensemblekit.base.threads import parallel_map, raise_if_cancelled
from ensemblekit.engine.ensemble_model import EnsembleModel
from ensemblekit.engine.folds import hold_out, k_folds
from ensemblekit.engine.imputation import fit_filler
from ensemblekit.engine.training import train
from ensemblekit.parts.combiner import Accumulator, Combiner, Diagnosing, Offsettable
from ensemblekit.parts.expression import Expression, NoFormula
from ensemblekit.parts.hooks import hookimpl
from ensemblekit.parts.job import Fitted, HeldOut, Job, derive_seed
from ensemblekit.parts.learner import Abilities, Learner, TakesLoss, Transform, under_loss
from ensemblekit.parts.loss import BaseLoss, Objective, flat, outputs_formula
from ensemblekit.parts.metric import Metric, Outcome
from ensemblekit.parts.model import Encoder, Model, Tables
from ensemblekit.parts.outputs import Outputs
from ensemblekit.parts.part import Count, NonNegative, Part, Positive, Probability, Range, SearchSpace, Share
from ensemblekit.parts.pointwise import Loss, check_target
from ensemblekit.parts.recipe import Recipe, Task
from ensemblekit.parts.record import Member, Record, Round
from ensemblekit.parts.registry import create, name_of, register, unregister
from ensemblekit.parts.updater import Partitioning, Replaying, State, Updater
from ensemblekit.table.columns import Feature, Table
from ensemblekit.table.rows import Rows, equal_weights, is_unweighted
from ensemblekit.table.targets import EVERY_KIND, Classes, Gradients, Kind, Numbers, Target, Unlabelled
from ensemblekit.trees import Trees

__all__ = [
    "EVERY_KIND",
    "Abilities",
    "Accumulator",
    "Array",
    "BaseLoss",
    "Classes",
    "Combiner",
    "Count",
    "Diagnosing",
    "Encoder",
    "EnsembleModel",
    "Expression",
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
    "NoFormula",
    "NonNegative",
    "Numbers",
    "Objective",
    "Offsettable",
    "Outcome",
    "Outputs",
    "Part",
    "Partitioning",
    "Positive",
    "Probability",
    "Range",
    "Recipe",
    "Record",
    "Replaying",
    "Round",
    "RowError",
    "Rows",
    "SearchSpace",
    "Share",
    "State",
    "Stored",
    "Table",
    "Tables",
    "TakesLoss",
    "Target",
    "Task",
    "Transform",
    "Trees",
    "Unlabelled",
    "Updater",
    "cached_property",
    "check_target",
    "create",
    "derive_seed",
    "equal_weights",
    "fit_filler",
    "flat",
    "hold_out",
    "hookimpl",
    "import_extra",
    "is_unweighted",
    "k_folds",
    "name_of",
    "outputs_formula",
    "parallel_map",
    "raise_if_cancelled",
    "register",
    "softmax",
    "suggest",
    "train",
    "transient",
    "trusted_types",
    "under_loss",
    "unregister",
]
