import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.preprocessing import scale

from gpuhet.analysis.pca import fit_components, fit_pca, moments, project


def test_components_are_scikit_learns(backend):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(3000, 5)) * [9, 6, 4, 2, 1] @ rng.normal(size=(5, 40))
    rows = (rows + rng.normal(1000, 0.3, rows.shape)).astype(np.float32)
    pca = fit_pca(moments(backend, rows))
    expected = PCA(0.99).fit_transform(scale(rows.astype(float)))
    np.testing.assert_allclose(
        np.abs(backend.to_host(project(backend, pca, rows))), np.abs(expected), atol=2e-3
    )


@pytest.mark.parametrize("n_columns", [12, 400])
def test_gaps_and_wild_values_leave_the_components_of_a_sample_as_they_were(n_columns):
    rng = np.random.default_rng(0)
    clean = rng.normal(size=(2000, 3)) * [9, 5, 2] @ rng.normal(size=(3, n_columns))
    clean += rng.normal(100, 1, clean.shape)
    peer = PCA(3, random_state=0).fit(scale(clean))
    values = np.c_[clean, np.ones(2000), np.full(2000, np.nan)].T
    values[0, :3], values[1, 3:6], values[:, 6] = [1e300, 1e12, 1e5], np.nan, np.nan
    pca = fit_components(values, 3)
    np.testing.assert_allclose(pca.explained, peer.explained_variance_ratio_, atol=0.005)
    scores = pca.scores(values)
    assert np.isnan(scores[:, 6]).all() and not pca.components[:, -2:].any()
    for ours, theirs in zip(scores[:, 7:], peer.transform(scale(clean))[7:].T, strict=True):
        assert abs(np.corrcoef(ours, theirs)[0, 1]) > 0.999
