from itertools import product
from math import comb

import numpy as np
import pytest
from scipy import ndimage

from benchmarks.reference.features import Pixels, texture_table
from gpuhet.features.measure import measure
from tests.features.scenes import (
    assert_close,
    awkward_labels,
    ellipse,
    measure_on,
    speckle,
    texture_columns,
)

SIGMAS = (1, 2**0.5, 2, 2**1.5)


def scipy_texture(image, mask, zoom=1):
    """The 324 features of one elongated nucleus, by their definition, in float64."""
    y, x = np.nonzero(mask)
    along_x, along_y = np.linalg.eigh(np.cov(x, y))[1][:, 1]
    centred, found = image - image[mask].mean(dtype=float), {}
    for (scale, sigma), order in product(enumerate(zoom * np.array(SIGMAS), 1), (1, 2, 3)):
        partials = [
            ndimage.gaussian_filter(centred, sigma, (k, order - k))[mask] for k in range(order + 1)
        ]
        for angle in range(0, 180, 20):
            turn = np.arctan2(along_y, along_x) + np.radians(angle)
            weights = [
                comb(order, k) * np.sin(turn) ** k * np.cos(turn) ** (order - k)
                for k in range(order + 1)
            ]
            size = np.abs(np.dot(weights, partials)) * sigma**order
            name = f"a_texture_s{scale}_a{angle:03}_d{order}"
            found[f"{name}_mean"], found[f"{name}_peak"] = size.mean(), size.max()
            found[f"{name}_rms"] = np.sqrt(np.mean(size**2))
    return [found[name] for name in texture_columns("a")]


@pytest.mark.parametrize("diameter", [None, 60])
def test_responses_are_scipys_gaussian_derivatives(backend, diameter):
    nuclei = awkward_labels()
    image = speckle(nuclei.shape)
    found = measure_on(backend, {"a": image}, nuclei, features=["texture"], diameter=diameter)
    assert found.shape == (14, 3 + 324)
    assert np.isfinite(found).all(axis=None)
    for label in (1, 4, 5, 6, 7, 9, 10, 11, 12) if diameter is None else (1, 10, 12):
        expected = scipy_texture(image, nuclei == label, (diameter or 24) / 24)
        np.testing.assert_allclose(found.loc[label, texture_columns("a")], expected, rtol=2e-5)


@pytest.mark.parametrize("shape", [(1, 7), (5, 2), (9, 40)])
def test_fields_smaller_than_the_filters_are_mirrored_as_in_scipy(device, shape):
    image, nuclei = speckle(shape, dtype=np.float32), np.ones(shape, np.int32)
    found = measure({"a": image}, nuclei, features=["texture"], device=device)
    expected = scipy_texture(image, nuclei > 0)
    np.testing.assert_allclose(found[texture_columns("a")].iloc[0], expected, 1e-4, 1e-6)


def test_the_benchmarks_reference_computes_the_same():
    nuclei = np.where(awkward_labels() == 1, 1, 0)
    images = {"a": speckle(nuclei.shape)}
    assert_close(
        measure(images, nuclei, features=["texture"]), texture_table(images, Pixels(nuclei)), 1e-4
    )


def test_an_even_image_has_no_texture_and_an_offset_changes_none():
    nuclei = awkward_labels()
    image = speckle(nuclei.shape, dtype=np.uint8).astype(np.uint16)
    images = {"a": image, "lifted": image + 60_000, "even": np.full_like(image, 60_001)}
    cells = measure(images, nuclei, features=["texture"])
    assert not cells[texture_columns("even")].any(axis=None)
    np.testing.assert_allclose(
        cells[texture_columns("lifted")], cells[texture_columns("a")], 1e-3, 1e-3
    )


@pytest.mark.parametrize(("radii", "tolerance"), [((30, 18), 0.03), ((24, 24), 0.1)])
def test_angles_follow_the_nucleus_when_it_turns_by_any_angle(radii, tolerance):
    y, x = np.indices((100, 100)) - 50.0
    turns = [0.0, 0.4, 1.1, 2.3]
    nuclei = np.stack([ellipse(y.shape, (50, 50), radii, turn) for turn in turns]).astype(int)
    along = np.stack([y * np.cos(turn) + x * np.sin(turn) for turn in turns])
    across = np.stack([x * np.cos(turn) - y * np.sin(turn) for turn in turns])
    stripes = np.sin(0.7 * across) + 0.2 * np.sin(0.6 * along)
    cells = measure({"a": stripes}, nuclei, features=["texture"])
    means = cells.filter(regex="texture.*_(mean|rms)").to_numpy()
    np.testing.assert_allclose(means, np.broadcast_to(means[0], means.shape), rtol=tolerance)
    assert (cells["a_texture_s1_a080_d1_mean"] > 4 * cells["a_texture_s1_a000_d1_mean"]).all()
