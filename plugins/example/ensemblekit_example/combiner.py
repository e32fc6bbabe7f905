import attrs
import numpy as np

import ensemblekit as ek


@attrs.frozen(eq=False)
class Pooled(ek.Model):
    members: tuple[ek.Model, ...]
    shares: ek.Floats
    floor: float

    def predict(self, table: ek.Table) -> ek.Floats:
        logs = [np.log(member.predict(table).clip(self.floor)) for member in self.members]
        return ek.softmax(np.tensordot(self.shares, logs, axes=1))


@attrs.frozen(kw_only=True)
class GeometricMean(ek.Combiner):
    """Multiply the members' probabilities, so that a class needs the support of them all.

    Options:
        floor: The least probability that a member can give, which limits its veto.
    """

    floor: ek.Probability = 0.001
    kinds = ("classification",)

    def combine(self, record: ek.Record, recipe: ek.Recipe) -> Pooled:
        weights = np.array([member.weight for member in record.members])
        return Pooled(tuple(member.model for member in record.members), weights / weights.sum(), self.floor)
