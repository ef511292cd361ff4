import re

import numpy as np
import pandas as pd
import pytest
import tifffile
from skimage.segmentation import expand_labels

from gpuhet.core.errors import InputError
from gpuhet.features.dictionary import FAMILIES, feature_dictionary
from gpuhet.features.measure import measure
from gpuhet.simulation.fields import simulate_field
from tests.features.scenes import assert_close, awkward_labels, ellipse, speckle, texture_columns

NUCLEI = awkward_labels()
BODIES = np.where(NUCLEI, NUCLEI, expand_labels(NUCLEI, 4))
IMAGES = {"a": speckle(NUCLEI.shape), "b": speckle(NUCLEI.shape, 1, np.float32)}


def clustered(images, nuclei, bodies, move=lambda image: image):
    moved = {marker: move(image) for marker, image in images.items()}
    cells = measure(
        moved, move(nuclei), None if bodies is None else move(bodies), features=FAMILIES
    )
    dictionary = feature_dictionary(images, features=FAMILIES, bodies=bodies is not None)
    return cells[dictionary.index[dictionary["clustered"]]]


def assert_unmoved_by_turning(images, nuclei, bodies=None):
    upright = clustered(images, nuclei, bodies)
    for quarters in (1, 2, 3):
        turned = clustered(images, nuclei, bodies, lambda image, k=quarters: np.rot90(image, k))
        assert_close(turned, upright, 2e-3)


def test_turning_the_image_changes_no_clustered_feature_of_awkward_objects():
    assert_unmoved_by_turning(IMAGES, NUCLEI, BODIES)


def test_turning_the_image_changes_no_clustered_feature_of_simulated_cells():
    field = simulate_field(150, shape=(400, 440), diameter=12)
    assert_unmoved_by_turning(field.images, field.nuclei, field.bodies)


def test_turning_the_image_changes_no_clustered_feature_of_real_nuclei(data):
    for path in sorted((data / "nuclei" / "bbbc039").glob("*_labels.tif"))[:3]:
        image = tifffile.imread(str(path).replace("_labels", ""))
        assert_unmoved_by_turning({"DNA": image}, tifffile.imread(path))


def test_an_even_disc_takes_its_axis_from_its_surroundings():
    nuclei = ellipse((60, 60), (25, 25), (9, 9)) + 2 * ellipse((60, 60), (33, 43), (9, 9))
    assert_unmoved_by_turning({"a": (100 * nuclei).astype(np.uint16)}, nuclei)


def test_transposing_only_reverses_the_angles():
    def reverse(name):
        return re.sub(r"_a(\d{3})_", lambda found: f"_a{-int(found[1]) % 180:03}_", name)

    mirrored = clustered(IMAGES, NUCLEI, BODIES, np.transpose).rename(columns=reverse)
    assert_close(mirrored, clustered(IMAGES, NUCLEI, BODIES), 2e-3)


@pytest.mark.parametrize("bodies", [BODIES, None], ids=["bodies", "nuclei alone"])
@pytest.mark.parametrize("features", [["texture", "shape"], ["radial", "intensity"], FAMILIES, []])
def test_the_dictionary_describes_every_column(features, bodies):
    options = {"features": features, "pixel_size": 0.5}
    batch = {marker: image[None] for marker, image in IMAGES.items()}
    cells = measure(batch, NUCLEI[None], None if bodies is None else bodies[None], **options)
    dictionary = feature_dictionary(IMAGES, bodies=bodies is not None, **options)
    assert list(cells.columns) == list(dictionary.index)
    assert dictionary.index.is_unique
    assert dictionary["meaning"].str.len().min() > 10
    assert (dictionary["unit"] != "")[dictionary["family"] != "identifier"].all()
    np.testing.assert_array_equal(cells["nucleus_area_um2"], cells["nucleus_area"] / 4)
    np.testing.assert_array_equal(cells["centroid_x_um"], cells["centroid_x"] / 2)


def test_each_column_has_a_label_of_its_own_that_keeps_the_markers_name():
    labels = feature_dictionary(["pS6_{x}", "b"], features=FAMILIES)["label"]
    assert labels.is_unique
    assert labels[labels.index.str.contains("pS6")].str.contains("pS6_{x}", regex=False).all()
    assert labels["nucleus_area"] == "nuclear area"
    assert labels["b_cytoplasm_spots"] == "number of b spots in the cytoplasm"


def test_columns_are_in_the_promised_order_and_placement_is_never_clustered():
    cells = measure(IMAGES, NUCLEI, BODIES, features=FAMILIES)
    first = ["label", "on_edge", "nucleus_area", "centroid_y", "centroid_x"]
    assert list(cells.columns[:5]) == first
    assert list(cells.columns[-648:]) == texture_columns("a") + texture_columns("b")
    placement = ["label", "field", "centroid_y", "centroid_x", "nucleus_orientation"]
    assert not feature_dictionary(IMAGES).loc[placement, "clustered"].any()


def test_gain_powers_say_how_columns_grow():
    plain = measure({"b": IMAGES["b"]}, NUCLEI, BODIES, features=FAMILIES).drop(columns="on_edge")
    bright = measure({"b": 8 * IMAGES["b"]}, NUCLEI, BODIES, features=FAMILIES)
    powers = feature_dictionary(["b"], features=FAMILIES)["gain_power"]
    assert_close(bright, plain * 8.0 ** powers[plain.columns])


def test_a_cell_is_on_the_edge_if_its_nucleus_or_its_body_is():
    assert list(measure({}, NUCLEI).query("on_edge")["label"]) == [10, 11]
    bodies = BODIES.copy()
    bodies[30, :30] = 1
    assert list(measure({}, NUCLEI, bodies).query("on_edge")["label"]) == [1, 10, 11, 12]


def test_a_row_depends_on_no_other_cell_or_field(device):
    alone = np.where(NUCLEI == 7, 7, 0)
    nuclei = np.stack([NUCLEI, 0 * NUCLEI, alone, 0 * NUCLEI])
    cells = measure({"a": np.stack([IMAGES["a"]] * 4)}, nuclei, device=device)
    assert list(cells["field"]) == [0] * 14 + [2]
    single = measure({"a": IMAGES["a"]}, NUCLEI, device=device)
    pd.testing.assert_frame_equal(
        cells.drop(columns="field"), single.iloc[[*range(14), 6]].reset_index(drop=True)
    )


def test_fields_of_several_batches_keep_their_order():
    nuclei = np.zeros((5, 700, 700), np.uint8)
    for field in (0, 3, 4):
        nuclei[field, 10:20, 10 : 20 + field] = field + 2
    cells = measure({}, nuclei)
    expected = [[0, 2, 100], [3, 5, 130], [4, 6, 140]]
    np.testing.assert_array_equal(cells[["field", "label", "nucleus_area"]], expected)


def test_no_objects_give_an_empty_table_with_the_usual_columns(device):
    empty = measure(IMAGES, 0 * NUCLEI, 0 * NUCLEI, device=device)
    pd.testing.assert_frame_equal(empty, measure(IMAGES, NUCLEI, BODIES).iloc[:0])


@pytest.mark.parametrize("step", [3, 1000, 2**40])
def test_gaps_in_the_numbering_change_only_the_labels(device, step):
    nuclei, bodies = NUCLEI * np.int64(step), BODIES * np.int64(step)
    expected = measure(IMAGES, NUCLEI, BODIES, device=device)
    expected["label"] *= step
    pd.testing.assert_frame_equal(measure(IMAGES, nuclei, bodies, device=device), expected)


def test_bodies_may_be_numbered_differently_and_may_lack_a_nucleus(device):
    expected = measure(IMAGES, NUCLEI, BODIES, device=device)
    stray = BODIES.copy()
    stray[2:6, 60:66] = 15
    for bodies in (stray, np.where(stray, 16 - stray, 0)):
        pd.testing.assert_frame_equal(measure(IMAGES, NUCLEI, bodies, device=device), expected)


def test_more_labels_than_sixteen_bits_hold(device):
    labels = np.arange(1, 70_001, dtype=np.int32).reshape(250, 280)
    nuclei = labels.repeat(2, axis=1)
    features = ["intensity", "shape", "radial"]
    cells = measure({"a": nuclei.astype(np.float32)}, nuclei, features=features, device=device)
    np.testing.assert_array_equal(cells["label"], labels.ravel())
    np.testing.assert_array_equal(cells["a_nucleus_mean"], labels.ravel())
    assert (cells["nucleus_area"] == 2).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"images": IMAGES["a"]}, "images must map"),
        ({"images": {1: IMAGES["a"]}}, "must be text, not 1"),
        ({"images": {"a": IMAGES["a"][1:]}}, "'a' is shaped"),
        ({"images": {"a": np.full(NUCLEI.shape, np.nan)}}, "'a' holds NaN"),
        ({"images": {"a": IMAGES["b"] * np.float32(1e25)}}, "'a'"),
        ({"nuclei": -NUCLEI}, "negative label"),
        ({"nuclei": IMAGES["a"] // 64}, "nuclei are scattered"),
        ({"bodies": BODIES.T}, "bodies is shaped"),
        ({"features": ["shape", "zernike"]}, "'zernike'"),
        ({"nuclear_stain": "DNA"}, "'DNA', which is not among"),
        ({"pixel_size": 0}, "pixel_size"),
        ({"diameter": 1e6}, "diameter"),
        ({"device": "tpu"}, "'tpu'"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(InputError, match=message):
        measure(**{"images": IMAGES, "nuclei": NUCLEI} | arguments)
