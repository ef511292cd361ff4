import numpy as np
import pytest
from scipy import ndimage

from gpuhet import measure, simulate_field
from tests.features.scenes import ellipse, measure_on

Y, X = np.indices((120, 120))
WHOLE = np.ones(Y.shape, np.int32)


def spots_at(places, sigma, height):
    return height * sum(np.exp(-((Y - y) ** 2 + (X - x) ** 2) / (2 * sigma**2)) for y, x in places)


def grid(spacing, seed=0):
    places = np.mgrid[10:111:spacing, 10:111:spacing].reshape(2, -1).T
    return places + np.random.default_rng(seed).uniform(-0.5, 0.5, places.shape)


def one_cell(image, diameter=24, labels=WHOLE):
    cells = measure({"a": np.float32(image)}, labels, features=["spots"], diameter=diameter)
    return cells.iloc[0].rename(lambda name: name.removeprefix("a_nucleus_"))


def test_each_spot_is_counted_in_the_part_that_holds_it(backend):
    nuclei = ellipse(Y.shape, (60, 60), (20, 25)).astype(np.int32)
    places = [(50, 50), (60.5, 70.5), (76, 60), (84, 60), (20, 30), (2, 100), (117, 3)]
    image = np.float32(50 + 30 * nuclei + spots_at(places, 1.5, 200))
    cell = measure_on(backend, {"a": image}, nuclei, WHOLE, features=["spots"]).iloc[0]
    assert (cell["a_nucleus_spots"], cell["a_cytoplasm_spots"]) == (3, 4)
    assert cell["a_nucleus_spot_diameter"] == pytest.approx(2.355 * 1.5, rel=0.1)


@pytest.mark.parametrize(("diameter", "sigma"), [(16, 1.2), (24, 1), (24, 2.2), (48, 2), (90, 3)])
def test_spots_in_shot_noise_have_their_number_size_and_brightness(diameter, sigma):
    places = grid(20)
    cell = one_cell(np.random.default_rng(0).poisson(100 + spots_at(places, sigma, 250)), diameter)
    assert cell["spots"] == len(places)
    assert cell["spot_diameter"] == pytest.approx(2.355 * sigma, rel=0.1)
    assert cell["spot_brightness"] == pytest.approx(250 * 2 * np.pi * sigma**2, rel=0.15)


def test_crowded_spots_are_counted_within_a_tenth():
    places = grid(6)
    cell = one_cell(np.random.default_rng(0).poisson(20 + spots_at(places, 1.2, 200)))
    assert cell["spots"] == pytest.approx(len(places), rel=0.1)


@pytest.mark.parametrize("diameter", [12, 24, 60])
def test_noise_has_next_to_no_spots(diameter):
    rng = np.random.default_rng(0)
    white, away_from_the_edge = rng.normal(size=Y.shape), np.pad(WHOLE[10:, 10:], 5)
    for image in (white, ndimage.gaussian_filter(white, 0.5), rng.poisson(3, Y.shape)):
        assert one_cell(image, diameter, away_from_the_edge)["spots"] <= 1


@pytest.mark.parametrize("diameter", [24, 60])
def test_a_hot_pixel_is_no_spot_but_the_sharpest_spot_is(diameter):
    noise = np.random.default_rng(0).normal(size=Y.shape)
    hot = 500 * (Y % 20 == 10) * (X % 20 == 10)
    assert one_cell(noise + hot, diameter)["spots"] == 0
    assert one_cell(noise + spots_at(grid(20), 0.6, 500), diameter)["spots"] == 36


@pytest.mark.parametrize("diameter", [10, 24])
def test_neither_grain_nor_a_small_nucleus_is_a_spot(diameter):
    field = simulate_field(60, diameter=diameter)
    images = {marker: image - np.float32(140) for marker, image in field.images.items()}
    cells = measure(images, field.nuclei, field.bodies, features=["spots"], diameter=diameter)
    assert cells.filter(like="_spots").mean().max() < 0.2


@pytest.mark.parametrize("angle", [0, 0.4, np.pi / 4])
def test_fibres_at_any_angle_are_told_from_spots_and_edges(angle):
    along = (X - 60) * np.cos(angle) + (Y - 60) * np.sin(angle)
    across = (Y - 60) * np.cos(angle) - (X - 60) * np.sin(angle)
    window = ellipse(Y.shape, (60, 60), (50, 50)).astype(np.int32)
    ends = 1 / (1 + np.exp(1.5 * (np.abs(along) - 30)))
    fibre = one_cell(1 + 100 * np.exp(-(across**2) / 4) * ends, labels=window)
    edge = one_cell(1 + 100 / (1 + np.exp(1.2 * across)), labels=window)
    spots = one_cell(1 + spots_at(grid(20), 1.4, 100), labels=window)
    assert fibre["spots"] == edge["spots"] == 0
    assert fibre["fibres"] > 0.02
    assert max(edge["fibres"], spots["fibres"]) < fibre["fibres"] / 10
