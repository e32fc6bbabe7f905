"""Everything between a user's array, frame or file and a `Table`, and writing tables of predictions."""

from ensemblekit.data.drift import Drift
from ensemblekit.data.options import DataOptions
from ensemblekit.data.schema import Batch, Dataset, Schema
from ensemblekit.data.training import read_training
from ensemblekit.data.writing import write_table

__all__ = ["Batch", "DataOptions", "Dataset", "Drift", "Schema", "read_training", "write_table"]
