"""This module is the `Backend` for Dask."""

from ensemblekit.cluster.frames import each_partition
from ensemblekit.cluster.pasting import read_partitioned
from ensemblekit.cluster.scoring import lazily, score_labelled
from ensemblekit.cluster.workers import connect

__all__ = ["connect", "each_partition", "lazily", "read_partitioned", "score_labelled"]
