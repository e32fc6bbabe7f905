"""`ek.tune`: search a spec's options, and measure the result on rows that the search has not seen."""

from ensemblekit.workflows.tuning.search import Trial, Tuning, tune

__all__ = ["Trial", "Tuning", "tune"]
