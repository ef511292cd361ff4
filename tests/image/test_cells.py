import numpy as np
import pytest
import tifffile
from scipy import ndimage
from skimage.segmentation import expand_labels

from benchmarks.accuracy import drawn_cells, f1_scores, mean_f1
from benchmarks.reference import background, cells
from gpuhet import InputError, measure, segment_cells, segment_nuclei, simulate_field
from gpuhet.backend.cpu import CpuBackend
from gpuhet.image.bodies.grow import grow_cells
from gpuhet.image.bodies.segment import match_nuclei
from gpuhet.image.corrections.flatten import flatten_background

FIELD = simulate_field(80, shape=(360, 400), diameter=18)
NUCLEI, STAIN = FIELD.nuclei, FIELD.images["marker"]


def overlaps(found, truth):
    labels = np.arange(1, truth.max() + 1)[:, None, None]
    return ((found == labels) & (truth == labels)).sum((1, 2)) / (
        (found == labels) | (truth == labels)
    ).sum((1, 2))


def photograph(light):
    return np.random.default_rng(0).poisson(ndimage.gaussian_filter(light * 1.0, 1) + 30)


def outlined(bodies, like):
    """An image of a stain that lies only on the cells' outlines."""
    rim = ndimage.maximum_filter(bodies, 3) != ndimage.minimum_filter(bodies, 3)
    return (photograph(400 * rim) - 30).clip(0).astype(like.dtype)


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


@pytest.mark.parametrize(("diameter", "walled"), [(18, False), (35, True)])
def test_every_backend_grows_the_same(backend, diameter, walled):
    stain = (STAIN - np.float32(STAIN.min()))[None]
    membrane = outlined(FIELD.bodies, stain[0])[None] if walled else None

    def grow(backend):
        nuclei, *stains = map(backend.to_device, (NUCLEI[None], stain))
        walls = backend.to_device(membrane) if walled else None
        return backend.to_host(grow_cells(backend, nuclei, stains, diameter, membrane=walls))

    assert (grow(backend) == grow(CpuBackend())).mean() > 0.998


def test_no_nuclei_give_no_cells():
    assert not segment_cells(np.zeros_like(NUCLEI), STAIN).any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cytoplasm": STAIN.T}, "shaped"),
        ({"membrane": STAIN.T}, "membrane is shaped"),
        ({"cytoplasm": {"A": STAIN, "B": STAIN.T}}, "B is shaped"),
        ({"distance": -1}, "distance"),
        ({"cytoplasm": STAIN, "distance": 3}, "only one"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(InputError, match=message):
        segment_cells(NUCLEI, **options)


def test_accuracy_on_drawn_cells_outside_the_fit(data):
    scores = [
        f1_scores(segment_cells(segment_nuclei(dna), actin), truth)
        for dna, actin, truth in drawn_cells(data)
    ]
    assert np.mean(scores, axis=0)[0] >= 0.91
    assert np.mean(scores) >= 0.64


@pytest.mark.parametrize("diameter", [20, 27])
def test_a_confluent_layer_is_no_worse_than_a_plain_watershed(diameter):
    field = simulate_field(310, shape=(30 * diameter,) * 2, diameter=diameter, seed=1)
    stain = field.images["marker"]
    flat = background.subtract_background(stain, 5 * diameter)
    plain = mean_f1(cells.segment_cells(field.nuclei, flat, diameter), field.bodies)
    assert mean_f1(segment_cells(field.nuclei, stain), field.bodies) >= plain


@pytest.fixture(scope="module")
def mixed():
    """Cells 1 to 4 are plain, 5 and 6 lie in one cell, 7 is dark, and 8 is a speck."""
    y, x = np.indices((200, 330))
    nuclei, light = np.zeros(y.shape, np.int32), np.zeros(y.shape)
    places = [(45, 45), (45, 125), (45, 205), (45, 285), (140, 63), (140, 75), (140, 190)]
    for label, (row, column) in enumerate(places, 1):
        nuclei[np.hypot(y - row, x - column) < (11 if label == 6 else 10)] = label
    nuclei[np.hypot(y - 140, x - 280) < 4] = 8
    for row, column, radius in [*((*place, 26) for place in places[:4]), (140, 69, 42)]:
        away = np.hypot(y - row, x - column) / radius
        light += 900 * np.exp(-1.5 * away**2) * (away < 1)
    return nuclei, photograph(light)


def test_parts_are_joined_and_specks_rejected_but_dark_cells_stay(mixed):
    nuclei, stain = mixed
    found = segment_cells(nuclei, stain)
    labels = [np.unique(found[nuclei == label]).item() for label in range(1, 9)]
    assert labels == [1, 2, 3, 4, 6, 6, 7, 0]
    kept = segment_cells(nuclei, stain, keep_nuclei=True)
    np.testing.assert_array_equal(kept[nuclei > 0], nuclei[nuclei > 0])


def test_matched_nuclei_give_one_row_for_each_cell(mixed):
    nuclei, stain = mixed
    found = segment_cells(nuclei, stain)
    table = measure({"A": stain}, match_nuclei(nuclei, found), found).set_index("label")
    assert list(table.index) == [1, 2, 3, 4, 6, 7]
    assert table.loc[6, "nucleus_area"] == np.isin(nuclei, [5, 6]).sum()
    unmatched = measure({"A": stain}, nuclei, found).set_index("label")["A_cytoplasm_mean"]
    assert list(unmatched.index[unmatched.isna()]) == [5, 8]
    np.testing.assert_allclose(unmatched.dropna(), table["A_cytoplasm_mean"], rtol=1e-5)


@pytest.mark.parametrize("with_cytoplasm", [False, True])
def test_borders_follow_a_membrane_where_nuclei_are_off_centre(with_cytoplasm):
    rng, (y, x) = np.random.default_rng(0), np.indices((240, 240))
    bodies = (y // 48 * 5 + x // 48 + 1).astype(np.int32)
    centres = 24 + rng.integers(-11, 12, (2, 26))[:, bodies]
    nuclei = bodies * (np.hypot(y % 48 - centres[0], x % 48 - centres[1]) < 9)
    even = photograph(np.full(y.shape, 300)) if with_cytoplasm else None
    assert mean_f1(segment_cells(nuclei, even, membrane=outlined(bodies, y)), bodies) > 0.9
    assert mean_f1(segment_cells(nuclei, distance=40), bodies) < 0.7


def test_a_membrane_ends_lone_cells_and_its_absence_floods_nothing():
    assert (
        mean_f1(segment_cells(NUCLEI, membrane=outlined(FIELD.bodies, STAIN)), FIELD.bodies) > 0.75
    )
    sparse = NUCLEI * (NUCLEI % 16 == 0)
    found = segment_cells(sparse, membrane=photograph(np.zeros(NUCLEI.shape)))
    assert mean_f1(found, segment_cells(sparse)) > 0.8


def test_a_marker_that_enters_the_nucleus_changes_no_count(data):
    kept, ratios = {}, {}
    for name, columns in (("negative", (1, 2)), ("positive", (11, 12))):
        wells = [f"{row}-{column:02}" for row in "ABCD" for column in columns]
        gfp, dna = (
            np.stack(
                [tifffile.imread(*data.glob(f"bbbc013/images/Channel{c}-*-{w}.tif")) for w in wells]
            )
            for c in (1, 2)
        )
        nuclei = segment_nuclei(dna, diameter=15)
        found = segment_cells(nuclei, gfp, diameter=15)
        flat = {"A": flatten_background(gfp, diameter=15)}
        table = measure(flat, match_nuclei(nuclei, found), found, features=["intensity"])
        kept[name] = len(table) / nuclei.max(axis=(1, 2)).sum()
        ratio = table["A_nucleus_mean"] / table["A_cytoplasm_mean"]
        ratios[name] = np.log(ratio[ratio > 0]).groupby(table["field"]).mean()
    assert kept["negative"] == pytest.approx(kept["positive"], abs=0.015)
    spread = ratios["negative"].std() + ratios["positive"].std()
    assert 1 - 3 * spread / (ratios["positive"].mean() - ratios["negative"].mean()) >= 0.7


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (2, 2), (7, 5), (70, 2)])
def test_tiny_images_keep_their_nuclei(shape):
    nuclei, stain = np.zeros(shape, np.int32), np.zeros(shape)
    nuclei[0, 0] = 3
    assert segment_cells(nuclei, stain, membrane=stain)[0, 0] == 3


def test_a_stained_sliver_at_the_edge_keeps_its_cell(mixed):
    nuclei, stain = (image[:, :277].copy() for image in mixed)
    assert 0 < (nuclei == 4).sum() < 20
    assert (segment_cells(nuclei, stain)[nuclei == 4] == 4).all()
