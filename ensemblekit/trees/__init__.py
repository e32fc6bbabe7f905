"""The tree format and its predictors. Growing trees is a plugin's job."""

from ensemblekit.trees.format import LEAF, NODE, NUMERIC, Trees

__all__ = ["LEAF", "NODE", "NUMERIC", "Trees"]
