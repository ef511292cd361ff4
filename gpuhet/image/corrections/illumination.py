"""Uneven light: estimated from a sample of fields, and divided out.

The background shows precisely where the illumination is weaker, but not by what factor, because the
camera adds an unknown offset. The cells' brightness above the background gives the factor, but
noisily. So the pattern is the background's where the cells agree with it, and its strength is
always fitted to the cells.

Summaries and flat fields are flat float32 arrays that start with the image's height and width.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from gpuhet.backend.base import Array, Backend
from gpuhet.image.arrays import Floats, as_pixels
from gpuhet.image.blocks import block_means
from gpuhet.image.corrections.background import RADIUS_IN_DIAMETERS
from gpuhet.image.corrections.interpolation import GridPlaces, grid_places, widen
from gpuhet_kernels.image.illumination import level_rows

MIN_FIELDS = 12  # with fewer, where the bright cells happen to lie looks like lighting
GRID = 32  # tiles a side, in summaries and flat fields
BLOCK_DIAMETERS = 0.4  # some block of this size lies wholly within each nucleus
PEAK_NOISE_LEVELS = 10.0  # a peak this far above the background is a cell even in the dim corners
MIN_PEAKS = 5  # for a field to count
DIMMEST_PEAK = 0.1  # of the field's bright cells; below lie haze and bumps in the cytoplasm
BRIGHTEST_PEAK = 3.0  # likewise; above lies debris
FIT_ROUNDS = 4  # those two limits follow the fitted light, or they would flatten it
SIGNIFICANCE = 4.0  # standard errors, judged by the scatter between fields
MIN_UNEVENNESS = 0.02  # the light's relative SD; less is lost in the spread between cells
MIN_LIGHT = 0.2  # of the mean: the correction never amplifies more than five times
MAJORITY = 0.9  # of the sample must have one size, or the plates could not be treated alike


def summarise_lighting(backend: Backend, raw: Array, diameter: float) -> Floats:
    """One row per field: its size, and per tile its background and the height of one cell."""
    block = max(round(BLOCK_DIAMETERS * diameter), 2)
    window = np.ones((int(RADIUS_IN_DIAMETERS * diameter / block) | 1,) * 2, np.uint8)
    summaries = []
    for means in backend.to_host(block_means(backend, raw.astype(np.float32, copy=False), block)):
        background = cv2.morphologyEx(means, cv2.MORPH_OPEN, window)
        tiles = cv2.resize(background, (GRID, GRID), interpolation=cv2.INTER_AREA)
        summaries.append(np.r_[raw.shape[1:], tiles.ravel(), _peaks(means - background)])
    return np.array(summaries, np.float32)


def _peaks(heights: Floats) -> Floats:
    """The height of one local maximum in each tile, or 0. The highest would grow with crowding."""
    noise = np.quantile(np.abs(np.diff(heights.ravel(), prepend=0)), 0.25) / 0.45  # of normal steps
    highest = heights == cv2.dilate(heights, np.ones((3, 3), np.uint8))
    y, x = np.nonzero((highest & (heights > PEAK_NOISE_LEVELS * noise))[1:-1, 1:-1])  # uncut cells
    tiles = (2 * y + 3) * GRID // (2 * len(heights)) * GRID
    tiles += (2 * x + 3) * GRID // (2 * heights.shape[1])
    tiles, first = np.unique(tiles, return_index=True)
    peaks = np.zeros(GRID**2, np.float32)
    peaks[tiles] = heights[y[first] + 1, x[first] + 1]
    return peaks


def estimate_flat_field(summaries: Sequence[Floats] | Floats) -> Floats | None:
    """Pool one channel's summaries into its size, its camera offset and a grid of relative light.

    None means too few fields with cells, fields of mixed sizes, or no evidence of uneven light.
    """
    if len(summaries) < MIN_FIELDS:
        return None
    rows = np.array(summaries, np.float64)
    sizes, kinds, counts = np.unique(rows[:, :2], axis=0, return_inverse=True, return_counts=True)
    if counts.max() < MAJORITY * len(rows):
        return None
    backgrounds, peaks = np.split(rows[kinds.ravel() == counts.argmax(), 2:], 2, axis=1)
    peaks = peaks[(peaks > 0).sum(axis=1) >= MIN_PEAKS]
    if len(peaks) < MIN_FIELDS:
        return None

    levels = np.median(backgrounds, axis=1, keepdims=True)
    terms = _polynomials(6)
    pattern = terms @ np.linalg.lstsq(terms, np.median(backgrounds - levels, axis=0))[0]
    light = _fit_light(peaks, pattern - pattern.mean())
    if light is None or light.std() < MIN_UNEVENNESS:
        return None
    # The offset is what the background would be with no light at all.
    offset = np.median(levels) + np.polyfit(light, pattern, 1)[1]
    return np.asarray(np.r_[sizes[counts.argmax()], max(offset, 0), light], np.float32)


def _polynomials(degree: int) -> Floats:
    """The terms of a surface over the grid, shaped (tiles, terms). The first is constant."""
    y, x = (np.indices((GRID, GRID)).reshape(2, -1) + 0.5) * 2 / GRID - 1
    return np.stack([y**i * x**j for i in range(degree + 1) for j in range(degree + 1 - i)], 1)


def _fit_light(peaks: Floats, pattern: Floats) -> Floats | None:
    """The relative light per tile: the background's `pattern` scaled, or else a smooth dome."""
    dome = _polynomials(2)[:, 1:]
    dome -= dome.mean(axis=0)
    dome_light, dome_evidence = _regress(peaks, dome)
    if pattern.any():
        light, evidence = _regress(peaks, pattern[:, None] / pattern.std())
        if evidence > SIGNIFICANCE > _regress(peaks / light, dome)[1]:
            return light
    return dome_light if dome_evidence > SIGNIFICANCE else None


def _regress(peaks: Floats, terms: Floats) -> tuple[Floats, float]:
    """Fit light = 1 + terms @ b to the peaks, each field having a brightness of its own.

    Also returns the evidence for it, as a normal deviate. Fields are the independent units,
    since neighbouring cells are often alike.
    """
    has_peak = peaks > 0
    logs = np.log(np.where(has_peak, peaks, 1))
    n_peaks = has_peak.sum(axis=1, keepdims=True)
    ranks = peaks.shape[1] - n_peaks + (0.9 * (n_peaks - 1)).astype(int)  # of a bright cell
    slopes, light = np.zeros(terms.shape[1]), np.ones(len(terms))
    for _ in range(FIT_ROUNDS):
        level = np.where(has_peak, logs - np.log(light), -np.inf)
        level -= np.take_along_axis(np.sort(level, axis=1), ranks, axis=1)
        kept = (level > np.log(DIMMEST_PEAK)) & (level < np.log(BRIGHTEST_PEAK))
        sizes = kept.sum(axis=1, keepdims=True)
        level = np.where(kept, level, 0)
        residuals = kept * (level - level.sum(axis=1, keepdims=True) / sizes)
        gradients = terms / light[:, None]
        sums = kept @ gradients
        inverse = np.linalg.pinv((gradients.T * kept.sum(0)) @ gradients - (sums / sizes).T @ sums)
        steps = residuals @ gradients @ inverse  # (fields, terms): each one's influence
        slopes += steps.sum(axis=0)
        light = np.maximum(1 + terms @ slopes, MIN_LIGHT)
    n_fields, n_terms = steps.shape
    squared = slopes @ np.linalg.pinv(steps.T @ steps) @ slopes
    squared = (n_fields - 1 - n_terms / 2) * np.log1p(squared / n_fields)  # Hotelling to chi-square
    spread = 2 / (9 * n_terms)  # and on to normal, by Wilson and Hilferty's cube root
    return light / light.mean(), float((np.cbrt(squared / n_terms) - 1 + spread) / np.sqrt(spread))


def relative_light(flat_field: Floats) -> Floats:
    """The light over the field, as a small image whose mean is 1."""
    return flat_field[3:].reshape(GRID, GRID)


def applies_to(flat_field: Floats, shape: Sequence[int]) -> bool:
    """Whether images are the flat field's size. Others may be binned or cropped: we cannot tell."""
    return tuple(flat_field[:2]) == tuple(shape[-2:])


def divide_light(backend: Backend, raw: Array, flat_field: Floats | None) -> Array:
    """Divide the light out of a batch, if there is a flat field for its size.

    The result is float32 either way, so that the kernels after this compile only once.
    """
    if flat_field is None or not applies_to(flat_field, raw.shape):
        return raw.astype(np.float32, copy=False)
    xp, raw = backend.xp, as_pixels(raw)
    n_fields, height, width = raw.shape
    gains = backend.to_device(1 / relative_light(flat_field).astype(np.float32)[None])
    gains = widen(backend, gains, _among_tiles(width))[0]
    # A plate from another camera setting may have a lower offset, but none is above its pixels.
    darkest = raw.reshape(n_fields, -1).min(axis=1).astype(np.float32)
    offsets = xp.minimum(darkest, np.float32(flat_field[2]))
    tables = map(backend.to_device, _among_tiles(height))
    level = xp.empty(raw.shape, np.float32)
    backend.launch(level_rows, n_fields * height, raw, gains, *tables, offsets, level)
    return level


def _among_tiles(length: int) -> GridPlaces:
    return grid_places(length, length / GRID, GRID - 2)
