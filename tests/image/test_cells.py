import numpy as np
import pytest
from skimage.segmentation import expand_labels

from gpuhet import InputError, segment_cells, simulate_field
from gpuhet.backend.cpu import CpuBackend
from gpuhet.image.cells import grow_cells

FIELD = simulate_field(80, shape=(360, 400), diameter=18)
NUCLEI, STAIN = FIELD.nuclei, FIELD.images["marker"]


def overlaps(found, truth):
    labels = np.arange(1, truth.max() + 1)[:, None, None]
    return ((found == labels) & (truth == labels)).sum((1, 2)) / (
        (found == labels) | (truth == labels)
    ).sum((1, 2))


def test_cells_follow_the_stain_and_hold_their_nuclei(device):
    found = segment_cells(NUCLEI, STAIN, device=device)
    np.testing.assert_array_equal(found[NUCLEI > 0], NUCLEI[NUCLEI > 0])
    assert overlaps(found, FIELD.bodies).mean() > 0.8
    assert not found[expand_labels(FIELD.bodies, 4) == 0].any()


def test_a_distance_agrees_with_scikit_image(device):
    found, expected = segment_cells(NUCLEI, distance=6, device=device), expand_labels(NUCLEI, 6)
    np.testing.assert_array_equal(found > 0, expected > 0)
    assert (found == expected).mean() > 0.995  # ties go either way


def test_a_cell_with_no_stain_gets_a_thin_ring():
    noise = np.random.default_rng(0).normal(100, 5, NUCLEI.shape)
    found = segment_cells(NUCLEI, noise)
    assert (np.bincount(found.ravel())[1:] > np.bincount(NUCLEI.ravel())[1:]).all()
    assert not found[expand_labels(NUCLEI, 4) == 0].any()


def test_gain_and_numbering_change_next_to_nothing():
    found = segment_cells(NUCLEI, STAIN)
    assert (segment_cells(NUCLEI, STAIN * 1e-4 + 7) == found).mean() > 0.995
    np.testing.assert_array_equal(segment_cells(NUCLEI * 70_001, STAIN), found * 70_001)


@pytest.mark.parametrize("diameter", [18, 35])
def test_every_backend_grows_the_same(backend, diameter):
    stain = (STAIN - np.float32(STAIN.min()))[None]
    found = grow_cells(
        backend, backend.to_device(NUCLEI[None]), [backend.to_device(stain)], diameter
    )

    assert (
        backend.to_host(found) == grow_cells(CpuBackend(), NUCLEI[None], [stain], diameter)
    ).mean() > 0.998


def test_no_nuclei_give_no_cells():
    assert not segment_cells(np.zeros_like(NUCLEI), STAIN).any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cytoplasm": STAIN.T}, "shaped"),
        ({"distance": -1}, "distance"),
        ({"cytoplasm": STAIN, "distance": 3}, "only one"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(InputError, match=message):
        segment_cells(NUCLEI, **options)
