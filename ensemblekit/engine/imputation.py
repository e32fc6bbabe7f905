"""The one step that turns missing values and categories into plain numbers, for learners that need them."""

import attrs
import numpy as np

from ensemblekit.base.arrays import Floats, Ints
from ensemblekit.parts.model import Encoder
from ensemblekit.table.columns import Feature, Table
from ensemblekit.table.rows import Rows

MAX_INDICATORS = 100  # for one column's commonest categories; the rest look like a missing value


@attrs.frozen(eq=False)
class Imputer(Encoder):
    """Numbers, with the mean where missing; then 0/1 columns for being missing, and for each category."""

    numbers: Ints  # source columns, with their least, mean and greatest finite values
    summary: Floats
    incomplete: Ints
    indicated: Ints  # (source column, category code)
    features: tuple[Feature, ...]

    def apply(self, table: Table) -> Table:
        source = table.matrix()
        numbers = source if len(self.numbers) == source.shape[1] else source[:, self.numbers]
        if not np.isfinite(numbers).all():
            least, mean, greatest = self.summary
            numbers = np.nan_to_num(numbers, nan=mean, neginf=least, posinf=greatest)
        if len(self.features) == len(self.numbers):
            # A learner may keep these, so they are never the user's own.
            numbers = numbers.copy() if numbers is table.store.values else numbers
            return table.with_values(numbers, self.features)
        indicators = source[:, self.indicated[:, 0]] == self.indicated[:, 1]
        return table.with_values(
            np.hstack([numbers, np.isnan(source[:, self.incomplete]), indicators]), self.features
        )


def fit_filler(rows: Rows) -> Imputer:
    """Return the imputer for these rows. It also serves missing values that only later rows have."""
    source, features = np.asfortranarray(rows.table.matrix()), rows.table.features  # all work is by column
    numbers = np.array([j for j, feature in enumerate(features) if feature.categories is None], np.intp)
    values = source if len(numbers) == len(features) else source[:, numbers]
    finite, shares = np.isfinite(values), rows.weights / rows.weights.sum()
    if finite.all():
        mean = np.einsum("ij,i->j", values, shares)
    else:
        mean = np.einsum("ij,i->j", np.where(finite, values, 0), shares)
        mean /= np.einsum("ij,i->j", finite, shares).clip(1e-300)
        values = np.where(finite, values, mean)
    incomplete = numbers[np.asarray(np.isnan(source).any(axis=0))[numbers]]

    made = [features[j] for j in numbers]
    made += [Feature(f"{features[j].name} is missing", source=features[j].name) for j in incomplete]
    indicated = []
    for j, feature in enumerate(features):
        if feature.categories is not None:
            counts = np.bincount(source[~np.isnan(source[:, j]), j].astype(np.intp))
            common = np.sort(
                np.argsort(-counts, kind="stable")[: min(MAX_INDICATORS, np.count_nonzero(counts))]
            )
            indicated += [(j, code) for code in common]
            made += [
                Feature(f"{feature.name} = {feature.categories[k]}", source=feature.name) for k in common
            ]
    summary = np.stack([values.min(axis=0), mean, values.max(axis=0)])
    return Imputer(numbers, summary, incomplete, np.array(indicated, np.intp).reshape(-1, 2), tuple(made))
