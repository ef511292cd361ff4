import sys

import numpy as np
import pytest
import sklearn.cluster
from scipy.spatial.distance import cdist

from gpuhet.analysis.kmeans import check_kmeans_method, fit_kmeans
from gpuhet.core.errors import InputError

KS = (2, 3, 5)
CORNERS = np.array([[-6.0, 0.0], [6.0, 0.0], [0.0, 9.0]])


@pytest.fixture(params=["batched", "cuml"])
def method(request, monkeypatch):
    """Both methods, with scikit-learn's KMeans standing in for cuML's."""
    monkeypatch.setitem(sys.modules, "cuml.cluster", sklearn.cluster)
    return request.param


def fit(points, weights=None, ks=KS, device="cpu", **options):
    rng = np.random.default_rng(0)
    return fit_kmeans(points, ks, rng=rng, weights=weights, device=device, **options)


def blobs(seed=0):
    return np.tile(CORNERS, (100, 1)) + np.random.default_rng(seed).normal(0, 0.5, (2, 300, 2))


def inertia(points, centres):
    return cdist(points, centres, "sqeuclidean").min(1).sum()


def test_finds_the_means_of_separate_blobs_in_every_set(method):
    points = blobs()
    for one, centres in zip(points, fit(points, method=method), strict=True):
        means = one.reshape(100, 3, 2).mean(0)
        assert cdist(means, centres[1, :3]).min(1).max() < 1e-4
        assert (centres[0, 2:] == centres[0, 0]).all()


def test_weights_count_as_repeats_and_zero_as_absence(method):
    points = blobs()
    weights = np.random.default_rng(1).integers(1, 9, (2, 300))
    points[:, :30], weights[:, :30] = 50.0, 0
    centres = fit(points, weights, method=method)[0, 1, :3]
    for blob in range(3):
        mean = np.average(points[0, blob::3], axis=0, weights=weights[0, blob::3])
        assert cdist([mean], centres).min() < 1e-4


def test_fewer_distinct_points_than_clusters(method):
    points = np.tile(CORNERS[:2], (2, 150, 1))
    centres = fit(points, method=method)
    assert {tuple(c) for c in centres[0, 2]} == {(-6, 0), (6, 0)}


def test_a_set_does_not_depend_on_its_batch_mates():
    points, others = blobs(0), blobs(1) * [1, 0.1]
    others[0] = points[0]
    np.testing.assert_array_equal(fit(points)[0], fit(others)[0])


def test_block_steps_end_as_low_as_scikit_learn_on_sorted_overlapping_clusters():
    points = np.random.default_rng(0).normal(size=(1, 12_000, 12))
    points[0, :6000, :2] += 1.5
    points -= points.mean(1)
    for k, centres in zip(KS, fit(points)[0], strict=True):
        peer = sklearn.cluster.KMeans(k, random_state=0).fit(points[0])
        assert inertia(points[0], centres) < 1.005 * peer.inertia_


def test_unknown_method_and_missing_cuml_are_named(monkeypatch):
    with pytest.raises(InputError, match="'elkan'"):
        check_kmeans_method("elkan")
    monkeypatch.setitem(sys.modules, "cuml.cluster", None)
    with pytest.raises(InputError, match=r"cuML.*kmeans='batched'"):
        check_kmeans_method("cuml")


@pytest.mark.gpu
def test_cuda_agrees_with_the_cpu():
    points = blobs()
    on_gpu, on_cpu = fit(points, device="cuda"), fit(points)
    np.testing.assert_allclose(on_gpu[:, :2], on_cpu[:, :2], atol=1e-3)


def test_more_centres_than_are_unrolled_find_every_blob(device):
    means = np.mgrid[-3:3, -3:3].reshape(2, -1).T * 10.0
    points = np.tile(means, (20, 1)) + np.random.default_rng(0).normal(0, 0.1, (720, 2))
    centres = fit(points[None], ks=(36,), device=device)[0, 0]
    assert cdist(means, centres).min(1).max() < 0.1
