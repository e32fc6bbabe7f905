import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist
from scipy.stats import norm, rankdata
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler

import ensemblekit as ek
from ensemblekit_plugins import Linear, Pca, RandomFeatures, Ranks, Scale

random = np.random.default_rng(0)
X = random.normal(size=(300, 8)) @ random.normal(size=(8, 8)) * np.logspace(0, 2, 8) + 5


def transformed(transform, x, new=None, weights=None):
    weights = ek.equal_weights(len(x)) if weights is None else weights
    encoder = transform.fit(ek.Job(ek.Table.of(x), ek.Numbers(x[:, 0]), weights, Linear()))
    return encoder.apply(ek.Table.of(x if new is None else new)).matrix()


def test_scale_standardises_all_but_indicators():
    rare = np.arange(len(X)) < 3
    scaled = transformed(Scale(), np.column_stack([X, rare]))
    np.testing.assert_allclose(scaled[:, :-1], StandardScaler().fit_transform(X), atol=1e-9)
    np.testing.assert_allclose(scaled[:, -1], rare - 0.01, atol=1e-12)


@pytest.mark.parametrize("rows", [300, 6])
@pytest.mark.parametrize("whiten", [False, True])
def test_pca_matches_scikit_learn(rows, whiten):
    scale = StandardScaler().fit(X[:rows]).transform
    expected = PCA(3, whiten=whiten).fit(scale(X[:rows])).transform(scale(X))
    expected *= np.sqrt(rows / (rows - 1)) if whiten else 1
    ours = transformed(Pca(components=3, whiten=whiten, scaling="standard"), X[:rows], X)
    np.testing.assert_allclose(ours, expected, atol=1e-7)


def test_pca_keeps_a_share_of_the_variance():
    assert transformed(Pca(variance=0.99, scaling="none"), X).shape[1] == PCA(0.99).fit(X).n_components_


def test_ranks_are_mid_ranks_and_stay_within_those_of_training():
    x = X.round()
    expected = (rankdata(x, axis=0) - 0.5) / len(x)
    np.testing.assert_allclose(transformed(Ranks(), x), expected)
    np.testing.assert_allclose(transformed(Ranks(normal=True), x), norm.ppf(expected), atol=1e-9)
    np.testing.assert_allclose(transformed(Ranks(), x, x[:1] + 1e9)[0], expected.max(axis=0))


def test_ranks_of_many_distinct_values_are_interpolated_closely():
    x = np.random.default_rng(1).standard_cauchy((20_000, 1))
    np.testing.assert_allclose(transformed(Ranks(), x), rankdata(x, axis=0) / len(x), atol=0.002)


def test_random_features_approximate_the_rbf_kernel_at_the_median_distance():
    z = StandardScaler().fit_transform(X)
    waves = transformed(RandomFeatures(count=6000, bandwidth=1, scaling="standard"), X)[:40]
    kernel = np.exp(-cdist(z[:40], z[:40], "sqeuclidean") / (2 * np.median(pdist(z)) ** 2))
    np.testing.assert_allclose(waves @ waves.T, kernel, atol=0.05)


@pytest.mark.parametrize("transform", [Scale(), Ranks(), Pca(components=3)])
def test_a_weight_counts_as_repeats(transform):
    counts = np.arange(len(X)) % 3 + 1
    weighted = transformed(transform, X, weights=counts / 2)
    np.testing.assert_allclose(weighted, transformed(transform, X.repeat(counts, axis=0), X), atol=1e-7)
