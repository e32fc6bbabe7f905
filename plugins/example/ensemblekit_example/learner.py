import attrs
import numpy as np

import ensemblekit as ek


@attrs.frozen(eq=False)
class Gaussians(ek.Model):
    log_priors: ek.Floats  # (classes)
    means: ek.Floats  # (classes, columns)
    variances: ek.Floats

    def predict(self, table: ek.Table) -> ek.Floats:
        distances = (table.matrix()[:, None] - self.means) ** 2 / self.variances
        logs = self.log_priors - (distances + np.log(self.variances)).sum(axis=2) / 2
        return np.asarray(np.exp(logs - np.logaddexp.reduce(logs, axis=1, keepdims=True)))


@attrs.frozen(kw_only=True)
class NaiveBayes(ek.Learner):
    """Model each column, within each class, as a Gaussian of its own.

    Options:
        smoothing: The share of a column's variance that is added to each class's.
    """

    smoothing: ek.Positive = 0.01

    def abilities(self, kind: ek.Kind) -> ek.Abilities:
        return ek.Abilities(kinds=("classification",))

    def fit(self, job: ek.Job) -> Gaussians:
        assert isinstance(job.target, ek.Classes)
        x, y = job.table.matrix(), job.target.values
        weights = (y == np.arange(job.target.outputs)[:, None]) * job.weights  # (classes, rows)
        totals = weights.sum(axis=1, keepdims=True) + 1e-300  # a bag may lack a class
        means = weights @ x / totals
        variances = weights @ (x - means[y]) ** 2 / totals + self.smoothing * x.var(axis=0)
        return Gaussians(np.log(totals[:, 0]), means, np.where(np.ptp(x, axis=0) > 0, variances, 1.0))
