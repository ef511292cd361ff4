"""Co-occurrence, granularity and the cytoplasm's rings."""

import numpy as np
import pytest
from skimage.segmentation import expand_labels

from benchmarks.organelles import CHANGES, DIAMETER, organelle_field, separation
from benchmarks.reference import patterns
from gpuhet import measure
from tests.features.scenes import assert_close, awkward_labels, ellipse, measure_on, speckle

NUCLEI = awkward_labels()
BODIES = expand_labels(NUCLEI, 6).astype(np.int32)
IMAGE = speckle(NUCLEI.shape, dtype=np.float32) + 1
NEW_COLUMNS = "haralick|granularity|peri(?:nuclear|pheral)|spot|fibres"


def parts(label):
    return {"nucleus": label == NUCLEI, "cytoplasm": (label == BODIES) & (NUCLEI == 0)}


@pytest.mark.parametrize(
    ("family", "infix", "reference", "diameter", "scale"),
    [
        ("cooccurrence", "haralick", patterns.haralick, 24, 3),
        ("cooccurrence", "haralick", patterns.haralick, 8, 1),
        ("granularity", "granularity", patterns.granularity, 24, 1),
        ("granularity", "granularity", patterns.granularity, 72, 3),
    ],
)
def test_textures_agree_with_scikit_image_and_scipy(
    backend, family, infix, reference, diameter, scale
):
    cells = measure_on(backend, {"a": IMAGE}, NUCLEI, BODIES, features=[family], diameter=diameter)
    for label, row in cells.iterrows():
        for part, mask in parts(label).items():
            found = row.filter(like=f"a_{part}_{infix}")
            expected = reference(IMAGE, mask, scale) if mask.any() else np.nan
            np.testing.assert_allclose(found, expected, 1e-4, 1e-4, err_msg=f"{part} {label}")


def test_the_cytoplasms_rings_agree_with_scipys_distances(backend):
    cells = measure_on(backend, {"a": IMAGE}, NUCLEI, BODIES, features=["radial"])
    for label, row in cells.filter(like="a_cytoplasm_peri").iterrows():
        expected = patterns.cytoplasm_rings(IMAGE, label == NUCLEI, label == BODIES)
        np.testing.assert_allclose(row, expected, 1e-4, err_msg=str(label))


def test_each_size_of_grain_falls_in_its_own_column():
    y, x = np.abs(np.indices((41, 41)) - 20)
    images = {f"r{radius}": (y + x <= radius).astype(np.uint8) for radius in (0, 1, 3, 4)}
    cells = measure(images, np.ones((41, 41), int), features=["granularity"])
    found = cells.filter(like="granularity").to_numpy().reshape(4, 3)
    np.testing.assert_allclose(found, 100 * np.eye(4, 3), atol=1e-4)


@pytest.mark.parametrize("level", [0, 7])
def test_an_even_cell_has_no_pattern_and_an_empty_cytoplasm_no_values(level):
    nuclei = ellipse((50, 90), (25, 25), (9, 12)) + 2 * ellipse((50, 90), (25, 70), (9, 9))
    bodies = np.maximum(nuclei, ellipse((50, 90), (25, 25), (20, 22)))
    cells = measure({"a": np.full(nuclei.shape, level, np.uint8)}, nuclei, bodies)
    even, empty = cells.filter(like="a_cytoplasm").filter(regex=NEW_COLUMNS).to_numpy()
    rings, spots, haralick, grains = [1, 1], [0, np.nan, np.nan, 0], [0, 1, 1, 0], [0, 0, 0]
    np.testing.assert_allclose(even, [*rings, *spots, *haralick, *grains], atol=1e-5)
    assert np.isnan(empty).all()


def test_turning_the_image_and_any_gain_change_only_the_spots_brightness():
    images, nuclei, bodies = organelle_field("vesicles", 0, n_cells=8, shape=(260, 300))

    def columns(image, *labels):
        return measure({"a": image}, *labels, diameter=DIAMETER).filter(regex=NEW_COLUMNS)

    plain = columns(images["stain"], nuclei, bodies)
    assert plain["a_cytoplasm_spots"].sum() > 50
    assert_close(columns(*map(np.rot90, (images["stain"], nuclei, bodies))), plain, 1e-3, 1e-6)
    gains = np.where(plain.columns.str.endswith("brightness"), 0.37, 1)
    assert_close(
        columns(np.float32(0.37) * images["stain"], nuclei, bodies), plain * gains, 1e-3, 1e-6
    )


def test_the_nuclear_stains_cytoplasm_is_not_searched():
    cells = measure({"a": IMAGE, "b": IMAGE}, NUCLEI, BODIES)
    spared = measure({"a": IMAGE, "b": IMAGE}, NUCLEI, BODIES, nuclear_stain="a")
    left_out = cells.filter(like="a_cytoplasm").filter(regex=NEW_COLUMNS).columns
    assert spared.equals(cells.drop(columns=left_out))


@pytest.mark.parametrize(
    ("change", "feature", "least"),
    [
        ("fragmented mitochondria", "cytoplasm_spots", 3),
        ("fragmented mitochondria", "cytoplasm_fibres", -3),
        ("added foci", "nucleus_spots", 3),
        ("vesicles gather at the nucleus", "cytoplasm_perinuclear", 1.5),
        ("recruitment to the membrane", "cytoplasm_peripheral", 3),
    ],
)
def test_a_change_of_pattern_moves_its_feature_and_not_the_total(change, feature, least):
    control, treated = (
        measure({"a": images["stain"]}, nuclei, bodies, diameter=DIAMETER).query("~on_edge")
        for images, nuclei, bodies in map(organelle_field, CHANGES[change], (0, 1))
    )
    shifts = separation(control.filter(regex="^a_"), treated.filter(regex="^a_"))
    assert shifts[f"a_{feature}"] / least > 1
    assert abs(shifts["a_cell_total"]) < 0.8
