"""One histogram grower serves every tree: for classes, numbers and gradients."""

from ensemblekit_plugins.learners.tree.options import Stump, Tree

__all__ = ["Stump", "Tree"]
