import numpy as np
import pytest

from benchmarks.reference.features import shape_table
from gpuhet.features.measure import measure
from gpuhet.features.shape import BENDING_SCALES
from tests.features.scenes import assert_close, awkward_labels, blobs, ellipse, measure_on

BENDING = [f"nucleus_bending_energy_{scale}" for scale in BENDING_SCALES]


def shapes(labels):
    return measure({}, labels.astype(np.int32), features=["shape"])


def assert_like_regionprops(found, labels):
    expected = shape_table(labels)
    # An axis has no front and back, and a round object has none.
    turn = found.pop("nucleus_orientation").to_numpy() - expected.pop("nucleus_orientation")
    assert np.abs(np.sin(turn)[expected["nucleus_eccentricity"] > 0.01]).max() < 1e-5
    assert_close(found, expected, atol=1e-5)


def test_awkward_objects_agree_with_regionprops(backend):
    labels = awkward_labels()
    found = measure_on(backend, {}, labels, features=["shape"])
    assert np.isfinite(found).all(axis=None)
    assert_like_regionprops(found, labels)


@pytest.mark.parametrize("smooth", [0.01, 0.7, 1.2, 3])
def test_ragged_objects_agree_with_regionprops(device, smooth):
    labels = blobs(0, smooth=smooth)
    assert_like_regionprops(measure({}, labels, features=["shape"], device=device), labels)


def test_aspect_ratio_is_an_ellipses_and_is_finite_for_a_line():
    oval = shapes(ellipse((99, 99), (49, 49), (40, 16), 0.3))
    assert oval["nucleus_aspect_ratio"].item() == pytest.approx(2.5, rel=0.01)
    ratios = shapes(awkward_labels()).set_index("label")["nucleus_aspect_ratio"]
    assert ratios[3] == 1
    assert ratios[4] == pytest.approx(40 * 2 / 3**0.5, rel=1e-3)


@pytest.mark.parametrize(("radius", "error"), [(7.5, 0.2), (15, 0.04), (45, 0.01), (200, 0.001)])
def test_bending_energy_of_a_circle_is_one(radius, error):
    side = int(2 * radius) + 5
    centres = side / 2 + np.random.default_rng(0).uniform(-0.5, 0.5, (10, 2))
    discs = np.stack([ellipse((side, side), centre, (radius, radius)) for centre in centres])
    energies = shapes(discs)[BENDING]
    assert energies.min(axis=None) >= 1
    assert energies.mean().max() < 1 + error
    assert energies[BENDING[0]].max() < 1 + error / 5


@pytest.mark.parametrize("lobes", [2, 3, 5])
def test_bending_energy_is_that_of_the_smoothed_true_curvature(lobes):
    angle = np.linspace(0, 2 * np.pi, 20_000, endpoint=False)
    curve = 150 * (1 + 0.15 * np.cos(lobes * angle)) * np.exp(1j * angle)
    steps = np.roll(curve, -1) - curve
    along = np.cumsum(np.abs(steps)) / np.abs(steps).sum()
    turns = np.angle(np.roll(steps, -1) / steps)
    gaps = (np.linspace(0, 1, 200, endpoint=False)[:, None] - along + 0.5) % 1 - 0.5
    expected = []
    for share in BENDING_SCALES.values():
        curvature = np.exp(-0.5 * (gaps * share) ** 2) @ turns * share / np.sqrt(2 * np.pi)
        expected.append(np.mean(curvature**2) / (2 * np.pi) ** 2)
    y, x = np.indices((360, 360)) - 179.7
    mask = np.hypot(y, x) <= 150 * (1 + 0.15 * np.cos(lobes * np.arctan2(y, x)))
    np.testing.assert_allclose(shapes(mask)[BENDING].iloc[0], expected, rtol=0.03)


def test_bending_energy_ignores_holes_and_averages_pieces_by_length():
    square, bar = np.zeros((2, 60, 60), bool)
    square[5:25, 5:25], bar[40:44, 5:41] = True, True  # their outlines are equally long
    holed = square.copy()
    holed[10:14, 8:20] = False
    energies = shapes(np.stack([square, bar, holed, holed | bar]))[BENDING].to_numpy()
    np.testing.assert_allclose(energies[2], energies[0], rtol=1e-6)
    np.testing.assert_allclose(energies[3], energies[:2].mean(axis=0), rtol=1e-6)
    assert (energies[1] > 1.3 * energies[0]).all()
