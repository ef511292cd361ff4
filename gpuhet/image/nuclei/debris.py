"""Tell nuclei from debris, haze and noise, by comparing a field's candidates with each other."""

import numpy as np

from gpuhet.backend.base import Array, Backend
from gpuhet.image.nuclei.outlines import Outlines, WorkingImage
from gpuhet_kernels.nuclei.outlines import (
    AREA,
    BORDER,
    CONTRAST,
    FREE,
    MISFIT,
    SLOPE,
    SLOPE_SD,
    STRETCH,
)

# Sizes and contrasts are shares of a typical nucleus's. Clarity is contrast over noise, and
# sharpness is the share of the contrast that an edge falls per sample.
MIN_SIZE = 0.053
MIN_PIXELS = 6.76  # of the raw image; a hot pixel is smaller
MIN_BRIGHTNESS = 0.05
MIN_CLARITY = 5.01  # at a typical size
MAX_FIELD_SHARE = 0.25  # anything larger that touches the image's edge is uneven light
USUAL_SHARPNESS = 0.28
HAZY_SHARPNESS = 0.199
CLEAR = 17.1  # more clarity than this is no more evidence

# The evidence for a nucleus is the log of its size, plus these weights times its traits.
MIN_EVIDENCE = -2.65
PER_LOG_BRIGHTNESS = 0.495  # small, so that a dim nucleus with a good outline stays
PER_LOG_CLARITY = 0.52
PER_SHARPNESS = 9.09
PER_BORDER = 1.65  # what the image's edge cuts off is small for a reason
PER_UNEVENNESS = -3.02  # of the edge's slope, around the outline
PER_MISFIT = -1.46  # to an ellipse
PER_STRETCH = -0.103
PER_CONTACT = -1.75
PER_HAZE = -69.6  # large and soft together

# An outline's level, as a share of the contrast. Blur widens bright and small objects less.
EDGE_LEVEL = 0.334
LEVEL_PER_LOG_BRIGHTNESS = -0.0747
LEVEL_PER_SIZE = 0.0537
LEVEL_PER_SHARPNESS = 0.587


def field_medians(backend: Backend, values: Array, weights: Array, fields: Array, n: int) -> Array:
    """Each of `n` fields' weighted median, given whole-number weights; NaN where those are 0."""
    xp = backend.xp
    order = xp.lexsort(xp.stack([values, fields.astype(values.dtype)]))
    passed = xp.concatenate([xp.zeros(1, np.int64), weights[order].cumsum(dtype=np.int64)])
    ends = passed[xp.searchsorted(fields[order], xp.arange(n + 1, dtype=np.int32))]
    middles = xp.searchsorted(passed, (ends[:-1] + ends[1:] + 1) // 2) - 1
    return xp.where(ends[1:] > ends[:-1], values[order[middles]], np.float32(np.nan))


def _standing(backend: Backend, image: WorkingImage, found: Outlines) -> tuple[Array, ...]:
    """Each outline's size, brightness, clarity and sharpness."""
    traits, xp = found.traits, backend.xp
    size = xp.clip(traits[:, AREA] / image.typical_area, 1e-6, 1)
    contrast = xp.maximum(traits[:, CONTRAST], 1e-30)
    clarity = contrast / xp.maximum(image.noise[found.fields], contrast * 1e-6)
    weights = (size * xp.sqrt(clarity) * 64).astype(np.int32) + 1
    typical = field_medians(backend, contrast, weights, found.fields, len(image.noise))
    sharpness = xp.clip(traits[:, SLOPE], 0, contrast / 2) / contrast
    return size, contrast / typical[found.fields], clarity, sharpness


def edge_levels(backend: Backend, image: WorkingImage, found: Outlines) -> Array:
    """Where each outline belongs, as a share of the way from the outside to the inside."""
    xp = backend.xp
    size, brightness, _, sharpness = _standing(backend, image, found)
    levels = EDGE_LEVEL + LEVEL_PER_LOG_BRIGHTNESS * xp.log(xp.clip(brightness, 0.3, 3))
    levels += LEVEL_PER_SIZE * (size - 1) + LEVEL_PER_SHARPNESS * (sharpness - USUAL_SHARPNESS)
    return xp.clip(levels, 0.2, 0.65).astype(np.float32)


def select_nuclei(backend: Backend, image: WorkingImage, found: Outlines) -> Array:
    """Return which of the outlines are nuclei."""
    traits, xp = found.traits, backend.xp
    size, brightness, clarity, sharpness = _standing(backend, image, found)
    area, border, slope = traits[:, AREA], traits[:, BORDER], xp.maximum(traits[:, SLOPE], 1e-30)
    excess = xp.log(xp.maximum(area / image.typical_area, 1))
    evidence = (
        xp.log(size)
        + PER_LOG_BRIGHTNESS * xp.log(xp.clip(brightness, MIN_BRIGHTNESS, 1))
        + PER_LOG_CLARITY * xp.log(xp.clip(clarity / CLEAR, 1e-3, 1))
        + PER_SHARPNESS * (sharpness - USUAL_SHARPNESS)
        + PER_BORDER * border
        + PER_UNEVENNESS * xp.minimum(traits[:, SLOPE_SD], slope) / slope
        + PER_MISFIT * xp.minimum(traits[:, MISFIT], 0.5)
        + PER_STRETCH * xp.minimum(traits[:, STRETCH], 2)
        + PER_CONTACT * (1 - traits[:, FREE] - border)
        + PER_HAZE * excess * xp.maximum(HAZY_SHARPNESS - sharpness, 0)
    )
    lighting = (border > 0) & (area > MAX_FIELD_SHARE * image.fine[0].size)
    large = area > max(MIN_SIZE * image.typical_area, MIN_PIXELS * image.pixel**2)
    visible = (clarity * xp.sqrt(size) > MIN_CLARITY) & (brightness > MIN_BRIGHTNESS)
    return (evidence > MIN_EVIDENCE) & large & visible & ~lighting
