"""Tell nuclei from debris, haze and noise, by comparing a field's candidates with each other."""

import numpy as np

from gpuhet.backend.base import Array, Backend
from gpuhet.image.outlines import Outlines, WorkingImage
from gpuhet_kernels.outlines import AREA, BORDER, CONTRAST, FREE, MISFIT, SLOPE, STRETCH, WEAK

MIN_AREA = 0.03
DIM = 0.1
FAINT = 0.05
BRIGHT = 1.0
MAX_UNEVEN = 1.0
E_BRIGHT = 0.75
E_UNEVEN = 3.0
E_UB = 0.5
E_BORDER = 1.0
E_MISFIT = 1.0
E_STRETCH = 0.3
E_FREE = 0.5
E_BAR = 2.6
MIN_SNR = 4.0


def field_medians(backend: Backend, values: Array, weights: Array, fields: Array, n: int) -> Array:
    """Each of `n` fields' weighted median, given whole-number weights; NaN where those are 0."""
    xp = backend.xp
    order = xp.lexsort(xp.stack([values, fields.astype(values.dtype)]))
    passed = xp.concatenate([xp.zeros(1, np.int64), weights[order].cumsum(dtype=np.int64)])
    ends = passed[xp.searchsorted(fields[order], xp.arange(n + 1, dtype=np.int32))]
    middles = xp.searchsorted(passed, (ends[:-1] + ends[1:] + 1) // 2) - 1
    return xp.where(ends[1:] > ends[:-1], values[order[middles]], np.float32(np.nan))


def select_nuclei(backend: Backend, image: WorkingImage, found: Outlines) -> Array:
    """Return which of the outlines are nuclei."""
    t, xp = found.traits, backend.xp
    size = xp.clip(t[:, AREA] / image.typical_area, 1e-6, 1)
    contrast = xp.maximum(t[:, CONTRAST], 1e-30)
    snr = xp.minimum(contrast / xp.maximum(image.noise[found.fields], 1e-30), 1e6)
    uneven = xp.minimum(t[:, WEAK] / xp.maximum(t[:, SLOPE], 1e-30), MAX_UNEVEN)
    weights = (size * xp.sqrt(snr) * 64).astype(np.int32)
    typical = field_medians(backend, contrast, weights, found.fields, len(image.noise))
    bright = xp.clip(contrast / typical[found.fields], DIM, BRIGHT)
    score = (
        xp.log(size)
        + E_BRIGHT * xp.log(bright)
        - E_UNEVEN * uneven * (1 - E_UB * bright)
        + E_BORDER * t[:, BORDER]
    )
    score -= E_MISFIT * xp.minimum(t[:, MISFIT], 0.5) + E_STRETCH * xp.minimum(t[:, STRETCH], 2) * (
        1 - E_UB * bright
    )
    score += E_FREE * (t[:, FREE] + t[:, BORDER] - 1)
    return (
        (score > -E_BAR)
        & (snr * xp.sqrt(size) > MIN_SNR)
        & (size > MIN_AREA)
        & (contrast > FAINT * typical[found.fields])
    )
