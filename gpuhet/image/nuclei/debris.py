"""Tell nuclei from debris, haze and noise, by comparing a field's candidates with each other."""

import numpy as np

from gpuhet.backend.base import Array, Backend
from gpuhet_kernels.image.parameters import Traits
from gpuhet_kernels.nuclei import outlines as columns
from gpuhet_kernels.nuclei.polygons import Outlines
from gpuhet_kernels.nuclei.seeds import WorkingImage

# Limits that no evidence overrules. Sizes are shares of a typical nucleus's.
MIN_SIZE = 0.04
MIN_PIXELS = 6.76  # of the raw image; a hot pixel is smaller
MIN_CLARITY = 5.0  # contrast over noise, at a typical size
MAX_FIELD_SHARE = 0.25  # anything larger that touches the image's edge is uneven light
# So is a soft or hollow patch that is wider than any blur, and a good part of the field.
GLOW_SHARPNESS = 0.26
HOLLOW = -0.4
GLOW_PIXELS = 1200  # of the raw image
GLOW_FIELD_SHARE = 0.015
CONVINCING = 2.5  # log odds: a field with no such nucleus is empty, and its blobs are noise
# Beyond this factor from the typical contrast, brightness is no more evidence either way. The
# nuclei of one field may differ a hundredfold, as with EdU or a reporter.
BRIGHTNESS_RANGE = 8.0
CLEAR = 30.0  # more clarity than this is no more evidence
HAZY_SHARPNESS = 0.22


def _field_medians(backend: Backend, values: Array, weights: Array, fields: Array, n: int) -> Array:
    """Each of `n` fields' weighted median, given whole-number weights; NaN where those are 0."""
    xp = backend.xp
    order = xp.lexsort(xp.stack([values, fields.astype(values.dtype)]))
    passed = xp.concatenate([xp.zeros(1, np.int64), weights[order].cumsum(dtype=np.int64)])
    ends = passed[xp.searchsorted(fields[order], xp.arange(n + 1, dtype=np.int32))]
    middles = xp.searchsorted(passed, (ends[:-1] + ends[1:] + 1) // 2) - 1
    return xp.where(ends[1:] > ends[:-1], values[order[middles]], np.float32(np.nan))


def describe(backend: Backend, image: WorkingImage, candidates: Outlines) -> Array:
    """The outlines' traits, shaped (traits, outlines), in the order of `Traits`."""
    xp, raw = backend.xp, candidates.traits.T.astype(np.float64)
    size = xp.log(xp.clip(raw[columns.AREA] / image.typical_area, 0.01, 8))
    contrast = xp.maximum(raw[columns.CONTRAST], 1e-30)
    clarity = contrast / xp.maximum(image.noise[candidates.fields], contrast * 1e-6)
    weights = (xp.exp(xp.minimum(size, 0)) * xp.sqrt(clarity) * 64).astype(np.int32) + 1

    def typical(values: Array) -> Array:
        medians = _field_medians(backend, values, weights, candidates.fields, len(image.noise))
        return medians[candidates.fields]

    def share(column: int, low: float = 0) -> Array:
        return xp.clip(raw[column] / contrast, low, 0.5)

    brightness = xp.log(
        xp.clip(contrast / typical(contrast), 1 / BRIGHTNESS_RANGE, BRIGHTNESS_RANGE)
    )
    sharpness, dome = share(columns.SLOPE), share(columns.DOME, -0.5)
    texture, halo = share(columns.TEXTURE), share(columns.HALO)
    usual_sharpness, slope = typical(sharpness), xp.maximum(raw[columns.SLOPE], 1e-30)
    traits = Traits(
        base=xp.ones_like(size),
        small=xp.minimum(size, 0),
        large=xp.maximum(size, 0),
        dim=xp.minimum(brightness, 0),
        bright=xp.maximum(brightness, 0),
        noisy=xp.log(xp.clip(clarity / CLEAR, 0.01, 1)),
        sharpness=sharpness,
        softness=xp.maximum(usual_sharpness - sharpness, 0),
        haze=xp.maximum(size, 0) * xp.maximum(HAZY_SHARPNESS - sharpness, 0),
        unevenness=xp.minimum(raw[columns.SLOPE_SD], slope) / slope,
        gaps=raw[columns.GAPS],
        misfit=xp.minimum(raw[columns.MISFIT], 0.5),
        stretch=xp.minimum(raw[columns.STRETCH], 2),
        contact=1 - raw[columns.FREE] - raw[columns.BORDER],
        border=raw[columns.BORDER],
        dome=dome,
        texture=texture,
        halo=halo,
        coarseness=xp.full_like(size, min(image.pixel / image.step, 2)),
        field_sharpness=usual_sharpness,
        field_texture=typical(texture),
    )
    return xp.stack(list(traits))


def weigh(backend: Backend, weights: Traits, traits: Array) -> Array:
    """The sum of each outline's traits times their weights."""
    return (backend.to_device(weights)[:, None] * traits).sum(axis=0)


def plausible(backend: Backend, image: WorkingImage, candidates: Outlines, traits: Array) -> Array:
    """Which of the outlines are within the limits for a nucleus."""
    named = Traits(*(traits[row] for row in range(len(traits))))
    area = candidates.traits[:, columns.AREA]
    lighting = (named.border > 0) & (area > MAX_FIELD_SHARE * image.fine[0].size)
    wide = area > max(GLOW_PIXELS * image.pixel**2, GLOW_FIELD_SHARE * image.fine[0].size)
    lighting |= wide & ((named.sharpness < GLOW_SHARPNESS) | (named.dome < HOLLOW))
    large = area > max(MIN_SIZE * image.typical_area, MIN_PIXELS * image.pixel**2)
    clear = candidates.traits[:, columns.CONTRAST] * backend.xp.exp(named.small / 2)
    visible = clear > MIN_CLARITY * image.noise[candidates.fields]
    return large & visible & ~lighting


def select_nuclei(
    backend: Backend, image: WorkingImage, candidates: Outlines, traits: Array, weights: Traits
) -> Array:
    """Which of the outlines are nuclei."""
    xp, n_fields = backend.xp, len(image.noise)
    evidence = weigh(backend, weights, traits) * plausible(backend, image, candidates, traits)
    occupied = xp.zeros(n_fields + 1, bool)
    occupied[xp.where(evidence > CONVINCING, candidates.fields, n_fields)] = True
    return (evidence > 0) & occupied[candidates.fields]
