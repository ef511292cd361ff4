"""The features that need a cell's outline: its shape, its markers' correlation and its crowding."""

import numpy as np
import pandas as pd
import pytest
from skimage.segmentation import expand_labels

from benchmarks.reference.features import shape_table
from gpuhet.core.errors import InputError
from gpuhet.features.dictionary import feature_dictionary
from gpuhet.features.measure import measure
from tests.features.scenes import assert_close, awkward_labels, blobs, measure_on, speckle

NUCLEI = awkward_labels()
BODIES = np.where(NUCLEI, NUCLEI, expand_labels(NUCLEI, 7))
A = speckle(NUCLEI.shape)
IMAGES = {"b": A // 2 + speckle(A.shape, 1) // 2, "c": 60_000 - A // 20_000, "a": A}
CROWDING = ["neighbours_touching", "outline_touching", "local_density"]


def test_a_cells_shape_agrees_with_regionprops(backend):
    cells = measure_on(backend, {}, NUCLEI, BODIES, features=["shape"])
    expected = shape_table(BODIES).filter(like="nucleus_").drop(columns="nucleus_orientation")
    assert_close(cells, expected.rename(columns=lambda c: c.replace("nucleus", "cell")), atol=1e-5)


def test_correlations_agree_with_numpy(backend):
    cells = measure_on(backend, IMAGES, NUCLEI, BODIES, features=["intensity"])
    for first, second in ("ab", "ac", "bc"):
        inside = (label == BODIES for label in cells.index)
        expected = [np.corrcoef(IMAGES[first][at], IMAGES[second][at])[0, 1] for at in inside]
        name = f"cell_correlation_{first}_with_{second}"
        np.testing.assert_allclose(cells[name], expected, atol=1e-4)


def test_a_pair_has_one_column_whatever_the_channels_and_an_even_marker_gives_nan():
    whole = measure(IMAGES, NUCLEI, BODIES, features=["intensity"])
    images = {"a": A, "even": np.full_like(A, 7), "b": IMAGES["b"]}
    other = measure(images, NUCLEI, BODIES, features=["intensity"])
    pd.testing.assert_series_equal(*(t["cell_correlation_a_with_b"] for t in (whole, other)))
    assert other["cell_correlation_a_with_even"].isna().all()
    pairs = feature_dictionary(IMAGES).dropna(subset="partner")
    assert (pairs["marker"] + pairs["partner"]).tolist() == ["ab", "ac", "bc"]


def crowding_by_brute_force(labels):
    padded, rows = np.pad(labels, 1), {}
    numbers = np.unique(labels[labels > 0])
    centres = np.array([np.argwhere(labels == label).mean(axis=0) for label in numbers])
    for label, centre in zip(numbers, centres, strict=True):
        beside = [np.roll(padded, s, axis)[padded == label] for s in (1, -1) for axis in (0, 1)]
        outside = np.concatenate(beside)[np.concatenate(beside) != label]
        distances = np.sort(np.abs(centres - centre).max(axis=1))[1:]
        reach = distances[7] if len(distances) > 7 else np.inf
        corners = np.clip([centre - reach, centre + reach], -0.5, np.array(labels.shape) - 0.5)
        density = 1e6 * min(len(distances), 7) / np.diff(corners, axis=0).prod()
        rows[label] = len(set(outside) - {0}), np.mean(outside > 0), density
    return pd.DataFrame.from_dict(rows, "index", columns=CROWDING)


def test_crowding_agrees_with_brute_force_in_each_field_of_a_batch(device):
    sheet = expand_labels(blobs(0), 2)
    fields = [sheet, np.where(sheet < 6, sheet, 0), 0 * sheet, 3 * (sheet == 3), sheet[::-1]]
    cells = measure({}, bodies=np.stack(fields), features=["shape"], device=device)
    expected = pd.concat([crowding_by_brute_force(field) for field in fields if field.any()])
    assert expected["neighbours_touching"].max() > 8
    assert_close(cells, expected)
    assert not feature_dictionary([]).loc[CROWDING, "clustered"].any()


def test_local_density_is_unbiased_up_to_the_edge():
    labels = np.zeros((40, 200, 300), np.int32)
    for field, rng in zip(labels, np.random.default_rng(0).spawn(len(labels)), strict=True):
        field.flat[rng.choice(field.size, 120, replace=False)] = np.arange(1, 121)
    cells = measure({}, bodies=labels, features=["shape"])
    for chosen in (cells, cells.query("centroid_y < 15 or centroid_x < 15")):
        assert chosen["local_density"].mean() == pytest.approx(2000, rel=0.06)


def test_a_body_without_a_nucleus_is_no_neighbour_however_it_is_numbered():
    nuclei = np.where(NUCLEI == 13, 0, NUCLEI)
    expected = measure({}, nuclei, np.where(BODIES == 13, 0, BODIES), features=["shape"])
    pd.testing.assert_frame_equal(measure({}, nuclei, BODIES, features=["shape"]), expected)


def test_cell_masks_are_measured_without_nuclei(device):
    alone = measure(IMAGES, bodies=BODIES * 1000, pixel_size=0.5, device=device)
    dictionary = feature_dictionary(IMAGES, nuclei=False, pixel_size=0.5).drop(index="field")
    assert list(alone.columns) == list(dictionary.index)
    assert not alone.columns.str.contains("nucleus|cytoplasm").any()
    assert dictionary.loc["a_cell_mean", "clustered"]
    assert list(alone["label"]) == list(range(1000, 15_000, 1000))
    with_nuclei = measure(IMAGES, NUCLEI, BODIES, pixel_size=0.5, device=device)
    assert_close(alone, with_nuclei.filter(regex="cell_|touching"), 1e-4, 1e-5)
    as_nuclei = measure(IMAGES, BODIES, device=device)
    assert_close(alone, as_nuclei.filter(regex="centroid|radial|texture"))


def test_some_labels_are_needed():
    with pytest.raises(InputError, match="nuclei or bodies"):
        measure(IMAGES)
