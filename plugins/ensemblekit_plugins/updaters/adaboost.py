"""AdaBoost and its family. Each round fits a member to weighted rows, then:

1. its error e is the weight of the rows that it gets wrong;
2. its vote alpha follows from e;
3. each row's weight is multiplied by exp(-alpha * margin), where the margin is y G(x) for two classes;
4. the weights are divided by their sum, Z.

A rule of the family says only what the vote is, and what a member's answer contributes to the scores.
"""

import math

import attrs
import numpy as np

from ensemblekit import Floats
from ensemblekit_plugins.combiners.sums import whole_vote
from ensemblekit_plugins.updaters.reweighting import Reweighting


@attrs.frozen(kw_only=True)
class AdaBoost(Reweighting):
    """Discrete AdaBoost, for two classes (Freund and Schapire 1997)."""

    many_classes = False

    def vote(self, error: float, classes: int) -> float:
        return 0.5 * math.log((1 - error) / error)

    def class_scores(self, probabilities: Floats) -> Floats:
        return 2 * whole_vote(probabilities) - 1


@attrs.frozen(kw_only=True)
class Samme(Reweighting):
    """AdaBoost for any number of classes: a member need only beat guessing (Zhu, Rosset, Zou and Hastie)."""

    def vote(self, error: float, classes: int) -> float:
        return math.log((1 - error) / error) + math.log(classes - 1)

    def class_scores(self, probabilities: Floats) -> Floats:
        return whole_vote(probabilities)


@attrs.frozen(kw_only=True)
class SammeR(Reweighting):
    """Real AdaBoost for any number of classes: members add log-probabilities in place of votes."""

    needs_probabilities = True

    def class_scores(self, probabilities: Floats) -> Floats:
        logs = np.log(probabilities.clip(2.0**-52))
        centred: Floats = logs - logs.mean(axis=1, keepdims=True)
        return centred


@attrs.frozen(kw_only=True)
class Gentle(Reweighting):
    """Gentle AdaBoost, for two classes: steps of at most one (Friedman, Hastie and Tibshirani 2000)."""

    many_classes = False
    needs_probabilities = True

    def class_scores(self, probabilities: Floats) -> Floats:
        return 2 * probabilities - 1
