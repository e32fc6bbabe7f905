"""`ek.compare`: several specs on the same folds, and whether their differences are more than chance."""

from ensemblekit.workflows.comparing.contest import compare
from ensemblekit.workflows.comparing.standings import Comparison

__all__ = ["Comparison", "compare"]
