"""Co-occurrence, granularity and the cytoplasm's rings, from scikit-image and SciPy."""

import numpy as np
from scipy import ndimage
from skimage.feature import graycomatrix, graycoprops
from skimage.measure import regionprops


def grey_levels(image, mask):
    """1 to 8 over the range within the mask, and 0 outside it."""
    low, span = float(image[mask].min()), float(np.ptp(image[mask]))
    levels = np.floor(np.clip(8 * (image - low) / (span or 1) + 1e-4, 0, 7))
    return np.where(mask, levels + 1, 0).astype(np.uint8)


def haralick(image, mask, distance):
    """Contrast, correlation, homogeneity and entropy in bits, of four directions together."""
    levels = grey_levels(image, mask)
    straight = graycomatrix(levels, [distance], [0, np.pi / 2], 9, symmetric=True)
    slanted = graycomatrix(levels, [distance * 2**0.5], [np.pi / 4, -np.pi / 4], 9, symmetric=True)
    matrix = (straight + slanted)[1:, 1:].sum(axis=3, keepdims=True)
    if not matrix.any():
        return np.full(4, np.nan)
    names = "contrast", "correlation", "homogeneity", "entropy"
    return np.array([graycoprops(matrix, name).item() for name in names]) / (1, 1, 1, np.log(2))


def granularity(image, mask, step):
    """The percentages that openings of radius 1, 2 and 4 steps add to the loss."""
    cross = np.zeros((2 * step + 1,) * 2, bool)
    cross[step, ::step] = cross[::step, step] = True
    signal = np.maximum(image, 0).astype(float)
    left = [signal[mask].sum()]
    for radius in (1, 2, 4):
        opened = signal
        for sweep, outside in ((ndimage.minimum_filter, np.inf), (ndimage.maximum_filter, -np.inf)):
            for _ in range(radius):
                masked = np.where(mask, opened, outside)
                opened = sweep(masked, footprint=cross, mode="constant", cval=outside)
        left.append(opened[mask].sum())
    return -100 * np.diff(left) / (left[0] or 1)


def cytoplasm_rings(image, nucleus, cell):
    """The relative level near the nucleus, and near the outline."""
    cytoplasm, (shape,) = cell & ~nucleus, regionprops(nucleus.astype(int))
    offsets = np.argwhere(cytoplasm) - shape.centroid
    covariance = np.cov(np.argwhere(nucleus).T, bias=True) + np.eye(2) / 12
    radii = np.sqrt((offsets @ np.linalg.inv(4 * covariance) * offsets).sum(axis=1))
    beyond = np.hypot(*offsets.T) * (1 - 1 / np.maximum(radii, 1))
    within = ndimage.distance_transform_edt(np.pad(cell, 1))[1:-1, 1:-1][cytoplasm] - 0.5
    position, signal = (beyond - within) / (beyond + within), np.maximum(image[cytoplasm], 0)
    weights = np.maximum([-position, position], 0)
    lacking = np.maximum(1 - weights.sum(axis=1), 0)
    return (weights @ signal / signal.mean() + lacking) / (weights.sum(axis=1) + lacking)
