import attrs
import numpy as np

import ensemblekit as ek


@attrs.frozen(eq=False)
class Means(ek.Model):
    means: ek.Floats  # (classes, columns)
    sizes: ek.Floats  # (classes)

    def predict(self, table: ek.Table) -> ek.Floats:
        return ek.softmax(np.log(self.sizes) - ((table.matrix()[:, None] - self.means) ** 2).sum(axis=2) / 2)


class NearestMean(ek.Learner):
    """Favour the class whose mean is nearest."""

    def abilities(self, kind: ek.Kind) -> ek.Abilities:
        return ek.Abilities(kinds=("classification",))

    def fit(self, job: ek.Job) -> Means:
        assert isinstance(job.target, ek.Classes)
        weights = (job.target.values == np.arange(job.target.outputs)[:, None]) * job.weights
        sizes = weights.sum(axis=1) + 1e-300  # a bag may lack a class
        return Means(weights @ job.table.matrix() / sizes[:, None], sizes)
