import numpy as np
import pytest
from scipy import ndimage

from gpuhet.backend.device import get_backend
from gpuhet.core.errors import InputError
from gpuhet.image.labels import check_labels, expand_labels, match_cells, renumber, restore_numbers

CPU = get_backend("cpu")


@pytest.mark.parametrize("largest", [6, 300, 70_000, 2**40])
def test_renumbering_agrees_with_unique_and_can_be_undone(backend, largest):
    rng = np.random.default_rng(largest)
    labels = rng.choice([0, *rng.integers(1, largest, 40)], (4, 9, 7)).repeat(5, axis=2)
    labels[1] = 0
    labels[2][labels[2] == 0] = largest  # a field with no background
    numbered = renumber(backend, backend.to_device(labels))
    dense = backend.to_host(numbered.labels)
    assert dense.dtype == np.int32
    own = np.split(numbered.original, np.cumsum(numbered.counts)[:-1])
    for field, found, original in zip(labels, dense, own, strict=True):
        np.testing.assert_array_equal(original, np.unique(field[field > 0]))
        np.testing.assert_array_equal(np.r_[0, original][found], field)
    restored = restore_numbers(backend, numbered.labels, numbered)
    np.testing.assert_array_equal(backend.to_host(restored), labels)


def test_more_labels_than_sixteen_bits_hold_are_kept_without_a_copy():
    labels = np.arange(300 * 300, dtype=np.int32).reshape(1, 300, 300)
    numbered = renumber(CPU, labels)
    assert numbered.labels is labels
    assert numbered.counts.tolist() == [89_999]


def test_cells_take_the_numbers_of_their_nuclei(backend):
    def batch(row):
        return backend.to_device(np.array([[row], [row[::-1]], [[0] * len(row)]]))

    # In turn: a plain cell, a cell that two nuclei share, a cell with no nucleus, a nucleus that
    # sticks out of its cell, a nucleus with no cell, and cytoplasm with a hole for its nucleus.
    nuclei = [0, 9, 0, 0, 4, 4, 0, 0, 2, 0, 0, 0, 0, 0, 7, 7, 0, 0, 5, 0, 0, 0, 8, 0]
    cells_ = [3, 3, 3, 1, 1, 1, 1, 1, 1, 1, 6, 6, 2, 2, 2, 0, 0, 0, 0, 0, 0, 4, 0, 4]
    wanted = [9, 9, 9, 4, 4, 4, 4, 4, 2, 4, 0, 0, 7, 7, 7, 7, 0, 0, 5, 0, 0, 8, 8, 8]
    numbered = renumber(backend, batch(nuclei))
    for scale in (1, 10**12):
        matched = match_cells(backend, numbered, batch(cells_) * scale)
        found = restore_numbers(backend, matched, numbered)
        np.testing.assert_array_equal(backend.to_host(found), backend.to_host(batch(wanted)))
    alone = match_cells(backend, numbered, batch(cells_) * 0)
    np.testing.assert_array_equal(backend.to_host(alone), backend.to_host(numbered.labels))


@pytest.mark.parametrize("distance", [0.5, 1, 2.5, 9, 127])
def test_expansion_reaches_the_nearest_label(backend, distance):
    rng = np.random.default_rng(0)
    labels = np.zeros((2, 150, 170), np.int32)
    labels[rng.integers(2, size=8), rng.integers(40, size=8), rng.integers(60, size=8)] = range(
        1, 9
    )
    grown = backend.to_host(expand_labels(backend, backend.to_device(labels), distance))
    for field, found in zip(labels, grown, strict=True):
        nearest = ndimage.distance_transform_edt(field == 0)
        np.testing.assert_array_equal(found > 0, nearest <= distance)
        for label in np.unique(field)[1:]:
            own = ndimage.distance_transform_edt(field != label)
            np.testing.assert_allclose(own[found == label], nearest[found == label])


def test_expansion_goes_beyond_the_reach_of_one_round():
    labels = np.zeros((1, 3, 400), np.int32)
    labels[0, 1, 0] = 1
    assert expand_labels(CPU, labels, 300)[0, 1].sum() == 301


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (np.array([[0, -1]]), "negative label -1"),
        (np.array([[0, 1.5]]), "fractions"),
        (np.array([[0, np.nan]]), "NaN"),
        (np.array([[True, False]]), "boolean mask"),
        (np.array([[0, 2**63]], np.uint64), "not below"),
    ],
)
def test_what_is_not_a_label_image_is_refused(labels, message):
    with pytest.raises(InputError, match=f"masks.*{message}"):
        check_labels(labels, "masks")


def test_whole_floats_are_labels():
    assert check_labels(np.array([[0.0, 7.0]]), "masks").dtype.kind == "i"
