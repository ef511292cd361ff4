"""Label images and pixels for the feature tests."""

import numpy as np
import pandas as pd
from scipy import ndimage

from gpuhet.features.dictionary import FAMILIES, feature_dictionary
from gpuhet.features.measure import measure_batch


def ellipse(shape, centre, radii, angle=0.0):
    y, x = np.indices(shape) - np.reshape(centre, (2, 1, 1))
    along, across = y * np.cos(angle) + x * np.sin(angle), x * np.cos(angle) - y * np.sin(angle)
    return (along / radii[0]) ** 2 + (across / radii[1]) ** 2 <= 1


def awkward_labels():
    """One of each kind of object that trips up a measurement."""
    labels = np.zeros((170, 131), np.int32)
    shape = labels.shape
    labels[ellipse(shape, (30, 30), (17, 9), 0.5)] = 1
    labels[ellipse(shape, (70, 25), (11, 11))] = 2  # a disc, which has no axis
    labels[60, 60] = 3
    labels[66, 45:85] = 4
    labels[20:58, 70] = 5
    labels[np.arange(75, 95), np.arange(50, 70)] = 6  # joined by corners alone
    labels[ellipse(shape, (110, 25), (16, 13)) & ~ellipse(shape, (112, 27), (7, 5))] = 7
    labels[111:114, 26:28] = 8  # in the hole of another
    labels[100:106, 50:58] = labels[120:131, 72:76] = labels[140, 52] = 9  # three pieces
    labels[ellipse(shape, (0, 0), (12, 8))] = 10
    labels[ellipse(shape, (169, 130), (7, 10))] = 11  # holds the last pixel
    labels[ellipse(shape, (80, 108), (75, 19), 0.1)] = 12  # taller than a strip
    labels[150:160, 10:20] = 13  # a square, which has no axis either
    labels[150:163, 20:27] = 14  # touches it
    return labels


def blobs(seed, shape=(90, 110), smooth=1.2):
    """Ragged objects with holes and spurs; every seventh is numbered alike."""
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), smooth)
    labels, _ = ndimage.label(noise > 0.4 * noise.std(), np.ones((3, 3)))
    return np.where(labels % 7 == 1, 1, labels).astype(np.int32)


def speckle(shape, seed=0, dtype=np.uint16):
    """Grain at several scales. Floats have both signs."""
    noise = np.random.default_rng(seed).normal(size=shape)
    grain = noise + 6 * ndimage.gaussian_filter(noise, 2, axes=(-2, -1))
    if np.dtype(dtype).kind == "f":
        return grain.astype(dtype)
    return np.interp(grain, (grain.min(), grain.max()), (0, np.iinfo(dtype).max)).astype(dtype)


def measure_on(backend, images, nuclei, bodies=None, **options):
    """One field's `measure_batch`, as a table indexed by label; by default with every family."""
    options.setdefault("features", FAMILIES)
    found = measure_batch(
        backend,
        {marker: backend.to_device(image[None]) for marker, image in images.items()},
        backend.to_device(nuclei[None]),
        None if bodies is None else backend.to_device(bodies[None]),
        **options,
    )
    return pd.DataFrame(backend.to_host(found.values), found.label, found.columns)


def texture_columns(marker):
    return list(
        feature_dictionary([marker], features=["texture"]).filter(like="texture", axis=0).index
    )


def assert_close(found, expected, rtol=1e-5, atol=0.0):
    """Compare the columns of `expected`, and name the first that differs."""
    assert len(found) == len(expected)
    close = np.isclose(found[expected.columns], expected, rtol, atol, equal_nan=True).all(axis=0)
    for name in expected.columns[~close]:
        np.testing.assert_allclose(found[name], expected[name], rtol, atol, err_msg=name)
