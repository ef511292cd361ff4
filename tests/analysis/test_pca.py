import numpy as np
from sklearn.decomposition import PCA
from sklearn.preprocessing import scale

from gpuhet.analysis.pca import fit_pca, moments, project


def test_streamed_components_are_scikit_learns(backend):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(3000, 5)) * [9, 6, 4, 2, 1] @ rng.normal(size=(5, 40))
    rows = (rows + rng.normal(1000, 0.3, rows.shape)).astype(np.float32)
    pca = fit_pca(moments(backend, rows[:700]) + moments(backend, rows[700:]))
    expected = PCA(0.99).fit_transform(scale(rows.astype(float)))
    np.testing.assert_allclose(
        np.abs(backend.to_host(project(backend, pca, rows))), np.abs(expected), atol=2e-3
    )
