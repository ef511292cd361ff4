"""Tell nuclei from debris, haze and noise, by comparing a field's candidates with each other."""

import numpy as np

from gpuhet.backend.base import Array, Backend
from gpuhet.image.outlines import Outlines, WorkingImage
from gpuhet_kernels.outlines import AREA, BORDER, CONTRAST, FREE, MISFIT, SLOPE, STRETCH, WEAK

MIN_AREA = 0.034
DIM = 0.045
FAINT = 0.05
BRIGHT = 1.0
MAX_UNEVEN = 1.0
E_BRIGHT = 0.43
E_UNEVEN = 4.58
E_UB = -0.014
E_BORDER = 2.25
E_MISFIT = 2.07
E_STRETCH = 0.14
E_FREE = 0.68
E_BAR = 2.89
MIN_SNR = 3.13
E_CLEAR = 0.46
CLEAR = 17.0
E_HAZE = 40.0
MAX_FIELD_SHARE = 0.25
MIN_PIXELS = 6.0
E_SHARP = 7.98
EDGE = 0.33
L_BRIGHT = -0.058
L_SIZE = -0.088
L_SHARP = 1.08


def field_medians(backend: Backend, values: Array, weights: Array, fields: Array, n: int) -> Array:
    """Each of `n` fields' weighted median, given whole-number weights; NaN where those are 0."""
    xp = backend.xp
    order = xp.lexsort(xp.stack([values, fields.astype(values.dtype)]))
    passed = xp.concatenate([xp.zeros(1, np.int64), weights[order].cumsum(dtype=np.int64)])
    ends = passed[xp.searchsorted(fields[order], xp.arange(n + 1, dtype=np.int32))]
    middles = xp.searchsorted(passed, (ends[:-1] + ends[1:] + 1) // 2) - 1
    return xp.where(ends[1:] > ends[:-1], values[order[middles]], np.float32(np.nan))


def _standing(backend: Backend, image: WorkingImage, found: Outlines) -> tuple[Array, Array, Array]:
    """Each outline's size and contrast beside a typical nucleus's, and its contrast over noise."""
    traits, xp = found.traits, backend.xp
    size = xp.clip(traits[:, AREA] / image.typical_area, 1e-6, 1)
    contrast = xp.maximum(traits[:, CONTRAST], 1e-30)
    clarity = contrast / xp.maximum(image.noise[found.fields], contrast * 1e-6)
    weights = (size * xp.sqrt(clarity) * 64).astype(np.int32) + 1
    typical = field_medians(backend, contrast, weights, found.fields, len(image.noise))
    return size, contrast / typical[found.fields], clarity


def edge_levels(backend: Backend, image: WorkingImage, found: Outlines) -> Array:
    """Where each outline belongs, as a share of the way from the outside to the inside."""
    xp = backend.xp
    size, bright, _ = _standing(backend, image, found)
    sharp = xp.clip(found.traits[:, SLOPE] / xp.maximum(found.traits[:, CONTRAST], 1e-30), 0, 0.5)
    levels = EDGE + L_BRIGHT * xp.log(xp.clip(bright, 0.3, 3)) + L_SIZE * (1 - size)
    levels += L_SHARP * (sharp - 0.28)
    return xp.clip(levels, 0.2, 0.65).astype(np.float32)


def select_nuclei(backend: Backend, image: WorkingImage, found: Outlines) -> Array:
    """Return which of the outlines are nuclei."""
    t, xp = found.traits, backend.xp
    size, relative, clarity = _standing(backend, image, found)
    uneven = xp.minimum(t[:, WEAK] / xp.maximum(t[:, SLOPE], 1e-30), MAX_UNEVEN)
    sharp = xp.clip(t[:, SLOPE] / xp.maximum(t[:, CONTRAST], 1e-30), 0, 0.5)
    bright = xp.clip(relative, DIM, BRIGHT)
    doubt = E_UNEVEN * uneven + E_STRETCH * xp.minimum(t[:, STRETCH], 2)
    doubt += E_MISFIT * xp.minimum(t[:, MISFIT], 0.5) + E_FREE * (1 - t[:, FREE] - t[:, BORDER])
    doubt += E_SHARP * (0.28 - sharp)
    score = xp.log(size) + E_BRIGHT * xp.log(bright) + E_BORDER * t[:, BORDER]
    score -= doubt * (1 - E_UB * bright)
    score += E_CLEAR * xp.log(xp.clip(clarity / CLEAR, 1e-3, 1))
    score -= (
        E_HAZE
        * xp.log(xp.maximum(t[:, AREA] / image.typical_area, 1))
        * xp.maximum(0.24 - sharp, 0)
    )
    lighting = (t[:, BORDER] > 0) & (t[:, AREA] > MAX_FIELD_SHARE * image.fine[0].size)
    clear = ~lighting & (clarity * xp.sqrt(size) > MIN_SNR) & (size > MIN_AREA) & (relative > FAINT)
    return (score > -E_BAR) & clear & (t[:, AREA] > MIN_PIXELS * image.pixel**2)
