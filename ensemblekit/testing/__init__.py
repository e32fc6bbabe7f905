"""The conformance kit: one call tests a part, and a failure names the rule and how to mend it."""

from ensemblekit.testing.ensembles import check_combiner, check_updater
from ensemblekit.testing.learners import check_learner, check_transform
from ensemblekit.testing.losses import check_loss, check_metric
from ensemblekit.testing.rules import ConformanceError

__all__ = [
    "ConformanceError",
    "check_combiner",
    "check_learner",
    "check_loss",
    "check_metric",
    "check_transform",
    "check_updater",
]
