"""Ensemble learning from parts that all nest."""

from ensemblekit.arrays import Array, Floats, Ints, Mask
from ensemblekit.ensemble import Ensemble
from ensemblekit.ensemble_model import EnsembleModel
from ensemblekit.errors import (
    DataError,
    EnsembleKitError,
    ModelFileError,
    PluginError,
    RowError,
    SpecError,
    import_extra,
    suggest,
)
from ensemblekit.folds import hold_out, k_folds
from ensemblekit.hooks import hookimpl
from ensemblekit.job import Fitted, HeldOut, Job, Rows, derive_seed, equal_weights
from ensemblekit.monitor import EarlyStopping, Progress
from ensemblekit.parts.combiner import Accumulator, Combiner
from ensemblekit.parts.learner import Abilities, Encoder, Learner, Model, Transform
from ensemblekit.parts.loss import Loss, flat
from ensemblekit.parts.metric import Metric, Outcome
from ensemblekit.parts.part import Count, NonNegative, Part, Positive, Probability, Range, Share
from ensemblekit.parts.recipe import Recipe, Task
from ensemblekit.parts.record import Member, Record, Round
from ensemblekit.parts.updater import State, Updater
from ensemblekit.registry import name_of
from ensemblekit.stored import Stored, transient
from ensemblekit.table import Feature, Table
from ensemblekit.targets import Classes, Gradients, Kind, Numbers
from ensemblekit.threads import parallel_map, thread_budget
from ensemblekit.training import train
from ensemblekit.trees import Trees
