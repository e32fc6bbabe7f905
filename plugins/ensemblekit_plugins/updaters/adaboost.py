"""AdaBoost and its family. A new rule overrides `vote`, `reweigh` or `class_scores`, and nothing else."""

import math
from collections.abc import Sequence

import attrs
import numpy as np

import ensemblekit as ek
from ensemblekit import Floats
from ensemblekit_plugins.numeric.classes import whole_vote
from ensemblekit_plugins.updaters.reweighting import Margins, Reweighting, Weights

_TINY = 2.0**-52
_SURE = 1e-6  # a mean exponential loss below which further rounds change no probability that matters


@attrs.frozen(kw_only=True)
class AdaBoost(Reweighting):
    """Discrete AdaBoost, for two classes (Freund and Schapire 1997)."""

    many_classes = False

    def update(self, state: Weights, fitted: Sequence[ek.Fitted]) -> ek.Round:
        answers = state.answers_of(fitted[0])

        # 1. The error is the weight of the rows that the member gets wrong.
        error = answers.error(state.weights)
        edge = 1 - 1 / answers.classes - error
        if edge < 1e-12 and not self.needs_probabilities:
            return ek.Round(stop=f"a member was no better than guessing: its weighted error was {error:.4g}")

        # 2. Its vote follows from its error.
        alpha = self.learning_rate * self.vote(min(error or _TINY, 1 - _TINY), answers.classes)
        if error == 0 and not self.needs_probabilities:
            # In place of an infinite vote, one that is sure, and outweighs all the others.
            alpha = max(alpha, self.vote(_TINY, answers.classes)) + state.votes
        state.votes += alpha

        # 3. Rows that it gets wrong gain weight, and the others lose it.
        scores = alpha * self.class_scores(answers.distinct)
        weights = self.reweigh(state, answers.margins(scores))

        # 4. The weights are divided by their mean, Z.
        z = state.normalise(weights)

        notes = {"error": error, "edge": edge, "alpha": alpha}
        if self.needs_probabilities and answers.classes > 2:
            # Here the exponential loss can fall while a wrong class overtakes the right one.
            notes["train_loss"] = state.log_loss_after(answers, scores)
        elif type(self).reweigh is AdaBoost.reweigh:  # then the product of the Z is the exponential loss
            notes |= {"train_loss": state.bound} | (
                {"z": z, "bound": state.bound} if answers.classes == 2 else {}
            )
        # A member that adds its confidence may be right on every row, yet leave the model unsure of them.
        perfect = error == 0 and (not self.needs_probabilities or state.bound < _SURE)
        stop = "a member made no mistakes" if perfect else None
        return ek.Round((ek.Member(fitted[0].model, alpha),), notes=notes, stop=stop)

    def vote(self, error: float, classes: int) -> float:
        """Return alpha, for a member with this weighted error."""
        return 0.5 * math.log((1 - error) / error)

    def reweigh(self, state: Weights, margins: Margins) -> Floats:
        """Return the rows' next weights as a new array, on any scale."""
        return state.weights * margins.map(lambda margin: np.exp(-margin))

    def class_scores(self, probabilities: Floats) -> Floats:
        return 2 * whole_vote(probabilities) - 1


@attrs.frozen(kw_only=True)
class Samme(AdaBoost):
    """AdaBoost for any number of classes: a member need only beat guessing (Zhu, Rosset, Zou and Hastie)."""

    many_classes = True

    def vote(self, error: float, classes: int) -> float:
        return math.log((1 - error) / error) + math.log(classes - 1)

    def class_scores(self, probabilities: Floats) -> Floats:
        return whole_vote(probabilities)


@attrs.frozen(kw_only=True)
class SammeR(AdaBoost):
    """Real AdaBoost for any number of classes: members add log-probabilities in place of votes."""

    many_classes = True
    needs_probabilities = True

    def vote(self, error: float, classes: int) -> float:
        return 1.0

    def class_scores(self, probabilities: Floats) -> Floats:
        logs = np.log(probabilities.clip(_TINY))
        centred: Floats = logs - logs.mean(axis=1, keepdims=True)
        return centred


@attrs.frozen(kw_only=True)
class Gentle(AdaBoost):
    """Gentle AdaBoost, for two classes: steps of at most one (Friedman, Hastie and Tibshirani 2000)."""

    needs_probabilities = True

    def vote(self, error: float, classes: int) -> float:
        return 1.0

    def class_scores(self, probabilities: Floats) -> Floats:
        return 2 * probabilities - 1
