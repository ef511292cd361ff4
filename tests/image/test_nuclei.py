import cv2
import numpy as np
import pytest
import tifffile
from scipy import ndimage

from benchmarks.accuracy import drawn_nuclei, mean_f1, median_diameter
from gpuhet import InputError, segment_nuclei, simulate_field
from gpuhet.backend.device import get_backend
from gpuhet.image.nuclei.find import estimate_diameter, find_nuclei
from tools.fit.synthetic import empty_field, lobed_field

FIELD = simulate_field(120, shape=(400, 440), diameter=18, touching=0.3, vignetting=0.4)
DNA = FIELD.images["DNA"]


def discs(places, levels, radius=11, shape=(200, 240), noise=4.0):
    y, x = np.indices(shape)
    labels = np.zeros(shape, np.int32)
    for label, (row, column) in enumerate(places, 1):
        labels[np.hypot(y - row, x - column) <= radius] = label
    signal = ndimage.gaussian_filter(np.r_[0.0, levels][labels], 1)
    return 100 + signal + np.random.default_rng(0).normal(0, noise, shape), labels


@pytest.mark.parametrize(
    ("name", "least"), [("bbbc039", 0.91), ("dsb2018", 0.745), ("nih3t3", 0.84)]
)
def test_accuracy_on_images_outside_the_fit(data, name, least):
    scores = [mean_f1(segment_nuclei(image), truth) for image, truth in drawn_nuclei(data, name)]
    assert np.mean(scores) >= least


@pytest.mark.parametrize(
    "diameter", [7, 12, 25, *(pytest.param(d, marks=pytest.mark.large) for d in (60, 120))]
)
def test_nuclei_of_any_size_are_found_and_sized(diameter, device):
    side = 16 * diameter
    field = simulate_field(50, shape=(side, side + 7), diameter=diameter, seed=diameter)
    found = segment_nuclei(field.images["DNA"], device=device)
    assert found.dtype == np.int32
    np.testing.assert_array_equal(np.unique(found), np.arange(found.max() + 1))
    assert mean_f1(found, field.nuclei) > (0.85 if diameter > 10 else 0.7)
    estimate = estimate_diameter(get_backend("cpu"), field.images["DNA"][None])
    assert estimate == pytest.approx(median_diameter(field.nuclei), rel=0.12)


@pytest.mark.parametrize("diameter", [None, 8, 30])
@pytest.mark.parametrize("seed", range(3))
def test_fields_with_no_nuclei_give_none(seed, diameter):
    rng, shape = np.random.default_rng(seed), (500, 600)
    light = np.cos(np.linspace(-1, 1, shape[0]))[:, None] * np.cos(np.linspace(-1, 0.6, shape[1]))
    hot = rng.normal(100, 3, shape)
    hot.flat[rng.integers(hot.size, size=20)] = 4000
    fields = {
        "zeros": np.zeros(shape, np.uint8),
        "constant": np.full(shape, 0.3),
        "white": rng.normal(500, 30, shape),
        "uniform": rng.integers(0, 256, shape, np.uint8),
        "photons": rng.poisson(2, shape),
        "few photons": rng.poisson(0.05, shape).astype(np.uint16),
        "lit": rng.poisson(1000 * light),
        "smooth light": (200 * light).astype(np.uint8),
        "correlated": cv2.GaussianBlur(rng.normal(100, 10, shape), (0, 0), 0.8),
        "hot pixels": hot,
    }
    found = {name: segment_nuclei(image, diameter=diameter).max() for name, image in fields.items()}
    assert found == dict.fromkeys(fields, 0)


def test_a_hundred_empty_fields_under_uneven_light_give_nothing():
    assert [seed for seed in range(100) if segment_nuclei(empty_field(seed)).any()] == []


@pytest.mark.parametrize("width", [0.1, 0.2, 0.4])
def test_a_glow_in_the_middle_is_no_nucleus(width):
    y, x = np.indices((400, 400)) / 400 - 0.5
    light = 100 + 600 * np.exp(-(y**2 + x**2) / (2 * width**2))
    assert not segment_nuclei(np.random.default_rng(0).poisson(light)).any()


def test_dark_rows_at_the_edge_make_no_nuclei():
    image, truth = discs([(100, 60), (120, 170)], [900, 700], noise=2)
    image[:3] -= 60
    assert segment_nuclei(image).max() == truth.max()


def test_lobed_and_mottled_nuclei_stay_whole():
    fields = [lobed_field(seed) for seed in range(6)]
    assert np.mean([mean_f1(segment_nuclei(image), truth) for image, truth in fields]) > 0.9


@pytest.mark.parametrize("name", ["F13_s7", "L01_s2"])
def test_real_empty_fields_give_none(data, name):
    (path,) = (p for p in data.glob(f"nuclei/bbbc039/*{name}*.tif") if "labels" not in p.name)
    assert not segment_nuclei(tifffile.imread(path)).any()


@pytest.mark.parametrize("noise", [0, 5, 40])
@pytest.mark.parametrize("radius", [5, 14, 45])
def test_one_nucleus_gives_one(radius, noise):
    image, truth = discs([(150, 200)], [400], radius, (400, 500), noise)
    found = segment_nuclei(image)
    assert found.max() == 1
    assert mean_f1(found, truth) > 0.6


@pytest.mark.parametrize(("ratio", "spacing"), [(5, 27), (30, 33), (100, 40)])
@pytest.mark.parametrize("dim_share", [0.1, 0.5, 0.9])
def test_nuclei_much_dimmer_than_their_neighbours_are_found(dim_share, ratio, spacing):
    places = [(y, x) for y in range(20, 190, spacing) for x in range(20, 230, spacing)]
    dim = np.random.default_rng(1).random(len(places)) < dim_share
    image, truth = discs(places, np.where(dim, 200, 200 * ratio))
    found = segment_nuclei(image)
    assert found.max() == len(places)
    assert mean_f1(found, truth) > 0.85


def test_touching_nuclei_are_parted_and_those_at_the_edge_kept():
    image, truth = discs(
        [(60, 60), (60, 80), (77, 70), (0, 150), (140, 239), (150, 100)], [500] * 6
    )
    found = segment_nuclei(image)
    assert found.max() == 6
    assert mean_f1(found, truth) > 0.8


@pytest.mark.parametrize(
    "change",
    [
        lambda image: image * 1e-9,
        lambda image: image.astype(np.float32) * 1e6,
        lambda image: image + np.uint16(30_000),
        lambda image: image - 1e9,
        lambda image: image.astype(np.int16) - np.int16(5000),
        lambda image: image.astype(np.uint32) + np.uint32(2**31),
        lambda image: image.astype(">u2"),
    ],
)
def test_gain_offset_and_type_change_next_to_nothing(change):
    assert mean_f1(segment_nuclei(change(DNA)), segment_nuclei(DNA)) > 0.99


def test_eight_bits_and_a_turn_change_little():
    found = segment_nuclei(DNA)
    assert mean_f1(segment_nuclei((DNA * (255 / DNA.max())).astype(np.uint8)), found) > 0.97
    assert mean_f1(segment_nuclei(np.rot90(DNA)), np.rot90(found)) > 0.97


@pytest.mark.parametrize("diameter", [None, 18])
def test_a_batch_gives_what_its_fields_do(diameter, device):
    batch = np.stack([DNA, np.zeros_like(DNA), DNA[::-1] // 4])
    each = [segment_nuclei(field, diameter=diameter, device=device) for field in batch]
    np.testing.assert_array_equal(segment_nuclei(batch, diameter=diameter, device=device), each)


def test_every_backend_finds_the_same(backend):
    batch = backend.to_device(DNA[None].astype(np.float32))
    assert estimate_diameter(backend, batch) == pytest.approx(18, rel=0.1)
    found = backend.to_host(find_nuclei(backend, batch, 18))[0]
    assert mean_f1(found, segment_nuclei(DNA, diameter=18, device="cpu")) >= 0.99


@pytest.mark.parametrize("diameter", [None, 3, 5000])
@pytest.mark.parametrize("shape", [(1, 1), (1, 50), (2, 2), (7, 5), (40, 2)])
def test_tiny_images_keep_their_shape(shape, diameter):
    image = np.random.default_rng(0).integers(0, 255, shape, np.uint8)
    assert segment_nuclei(image, diameter=diameter).shape == shape


@pytest.mark.parametrize("diameter", [0, -3, np.nan, np.inf, "20", True])
def test_a_bad_diameter_is_named(diameter):
    with pytest.raises(InputError, match="diameter"):
        segment_nuclei(DNA, diameter=diameter)
