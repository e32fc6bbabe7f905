"""Figures that say how good held-out predictions are."""

import ensemblekit as ek

METRICS: dict[str, type[ek.Metric]] = {}
