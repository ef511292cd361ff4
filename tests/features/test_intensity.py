import numpy as np
import pytest
from skimage.segmentation import expand_labels

from benchmarks.reference.features import Pixels, measure_field, radial_table
from gpuhet.features.intensity import nucleus_over_cytoplasm
from gpuhet.features.measure import measure
from tests.features.scenes import assert_close, awkward_labels, ellipse, measure_on, speckle

RINGS = [f"a_radial_{ring}" for ring in range(1, 6)]


def test_compartments_agree_with_regionprops(backend):
    nuclei = awkward_labels()
    bodies = expand_labels(nuclei, 5)
    images = {"a": speckle(nuclei.shape), "b": speckle(nuclei.shape, 1)}
    found = measure_on(backend, images, nuclei, bodies, features=["intensity", "shape"])
    expected = measure_field(images, nuclei, bodies, ["intensity"]).drop(columns="label")
    assert len(expected.columns) == 35
    for marker in images:
        ratio = expected[f"{marker}_nucleus_mean"] / expected[f"{marker}_cytoplasm_mean"]
        expected[f"{marker}_nucleus_over_cytoplasm"] = ratio
    assert_close(found, expected, 1e-6)


@pytest.mark.filterwarnings("error")
def test_the_ratio_is_bounded_where_the_cytoplasm_is_dark_and_nan_where_there_is_nothing():
    nucleus = np.float32([6, 6, 6, 6, 6, 0, -1, 0, -1])
    cytoplasm = np.float32([3, 1e-30, 0, -2, np.nan, 3, 3, 0, -1])
    expected = [2, 100, 100, 100, np.nan, 0, 0, np.nan, np.nan]
    np.testing.assert_allclose(nucleus_over_cytoplasm(nucleus, cytoplasm), expected, rtol=1e-6)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.uint32, np.float32, np.float64])
def test_any_pixel_type(device, dtype):
    nuclei = awkward_labels()
    images = {"a": speckle(nuclei.shape, dtype=dtype)}
    found = measure(images, nuclei, features=["intensity"], device=device)
    assert_close(found, measure_field(images, nuclei, features=["intensity"]), 1e-5, 1e-6)


def test_a_faint_spread_on_a_high_level_survives_in_a_huge_object(device):
    nuclei = np.ones((1500, 1500), np.int32)
    image = np.random.default_rng(0).integers(60_000, 60_003, nuclei.shape, np.uint16)
    cell = measure({"a": image}, nuclei, features=["intensity", "radial"], device=device).iloc[0]
    assert cell["a_nucleus_mean"] == pytest.approx(image.mean(), rel=1e-7)
    assert cell["a_nucleus_sd"] == pytest.approx(image.std(), rel=1e-4)
    np.testing.assert_allclose(cell[RINGS].astype(float), 1, rtol=1e-3)


def test_an_empty_cytoplasm_is_nan_and_its_cell_is_the_nucleus():
    nuclei = awkward_labels()
    cells = measure({"a": speckle(nuclei.shape)}, nuclei, nuclei, features=["intensity"])
    assert cells.pop("a_nucleus_over_cytoplasm").isna().all()
    assert cells.filter(like="a_cytoplasm").isna().all(axis=None)
    np.testing.assert_array_equal(cells.filter(like="a_cell"), cells.filter(like="a_nucleus"))


def test_rings_agree_with_numpy(backend):
    nuclei = awkward_labels()
    images = {"a": speckle(nuclei.shape)}
    found = measure_on(backend, images, nuclei, features=["radial"])
    assert np.isfinite(found).all(axis=None)
    filled = [1, 2, 10, 11, 12, 13, 14]  # each of their rings has a pixel or more
    assert_close(found.loc[filled], radial_table(images, Pixels(nuclei)).loc[filled])
    np.testing.assert_allclose(found.loc[3, RINGS], 1, rtol=1e-6)


def test_rings_follow_an_oblique_ellipse_from_centre_to_edge():
    levels = np.linspace(0.005, 0.995, 100)
    masks = [ellipse((140, 140), (70, 70), (60 * level, 30 * level), 0.7) for level in levels]
    radius = 1 - np.mean(masks, axis=0, dtype=np.float32)
    images = {"a": radius, "even": np.full_like(radius, 7), "core": 1 - radius}
    cell = measure(images, masks[-1].astype(int), features=["radial"]).iloc[0]
    np.testing.assert_allclose(cell[RINGS].astype(float), [0.2, 0.6, 1, 1.4, 1.8], atol=0.12)
    assert cell["even_radial_spread"] == pytest.approx(0.5)
    assert cell["core_radial_spread"] < 0.4 < 0.6 < cell["a_radial_spread"]
