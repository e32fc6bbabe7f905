"""Arrays that have a column for each class: votes and scores."""

import numpy as np

import ensemblekit as ek
from ensemblekit import Floats, Ints


def whole_vote(probabilities: Floats) -> Floats:
    """Return a one for each row's most probable class, and zeros elsewhere."""
    votes: Floats = (probabilities.argmax(axis=1)[:, None] == np.arange(probabilities.shape[1])).astype(float)
    return votes


def widened(scores: Floats, codes: Ints, classes: int) -> Floats:
    """Return a score for every class, from a model that knows only `codes`. The others come last."""
    known = np.hstack([-scores / 2, scores / 2]) if scores.shape[1] == 1 else scores
    wide: Floats = np.repeat(known.min(axis=1, keepdims=True) - 1.0, classes, axis=1)
    wide[:, codes] = known
    return wide


def named_positive(label: str | None, target: ek.Classes, otherwise: int) -> int:
    """Return the code of the class that a part's option names, or that the data's `positive` does."""
    if label is not None:
        return target.code_of(label)
    return target.positive if target.positive_is_named and target.positive is not None else otherwise
