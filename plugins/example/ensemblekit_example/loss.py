import attrs
import numpy as np

import ensemblekit as ek


@attrs.frozen(kw_only=True)
class Expectile(ek.Loss):
    """Squared error that costs more on one side, for when too little is worse than too much.

    Options:
        level: The weight of a prediction that is too low. One that is too high gets the rest.
    """

    level: ek.Probability = 0.9

    def value(self, y: ek.Array, scores: ek.Floats) -> ek.Floats:
        return self.hessian(y, scores) * (scores - y) ** 2 / 2

    def gradient(self, y: ek.Array, scores: ek.Floats) -> ek.Floats:
        return self.hessian(y, scores) * (scores - y)

    def hessian(self, y: ek.Array, scores: ek.Floats) -> ek.Floats:
        return np.where(scores < y, self.level, 1 - self.level)
