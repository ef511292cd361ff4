"""A marker's level in rings of the ellipse that is fitted to an object."""

from typing import Any

import numpy as np

from gpuhet_kernels.compiler.dialect import Array, helper, team_kernel
from gpuhet_kernels.compiler.packs import (
    Pack,
    keep_rolled,
    larger,
    magnitude,
    places,
    read,
    root,
    smaller,
    splat,
    total,
    where,
    width,
)
from gpuhet_kernels.features.geometry import (
    AREA,
    BOTTOM,
    CENTRE_X,
    CENTRE_Y,
    COVARIANCE,
    LABEL,
    LEFT,
    ORIGIN,
    RIGHT,
    TOP,
    VAR_X,
    VAR_Y,
    label_mask,
)

RINGS = 5
PIXEL_VARIANCE = 1 / 12  # of a unit square; it gives a line of pixels an ellipse with a width


@helper
def _share(position: Pack, ring: int) -> Pack:
    """How much of a pixel belongs to a ring, when it is split between the two nearest."""
    return larger(splat(1) - magnitude(position - splat(ring)), splat(0))


@helper
def _ring_mean(signal: Any, weight: Any, nucleus_mean: Any) -> Any:
    """A ring of less than one pixel is filled up with the mean of the nucleus."""
    one = np.float32(1)
    return (signal + max(one - weight, np.float32(0)) * nucleus_mean) / max(weight, one)


@team_kernel
def measure_rings(
    item: int,
    pixels: Array,
    nuclei: Array,
    pitch: int,
    regions: Array,
    moments: Array,
    table: Array,
    column: int,
) -> None:
    """Write the relative level of the fitted ellipse's rings, and how far out the signal is."""
    region, fit, out = regions[item], moments[item], table[item]
    # With the covariance factored, radius^2 = u^2 + v^2, in rings; the ellipse is at two sigmas.
    var_y = fit[VAR_Y] + PIXEL_VARIANCE
    shear = fit[COVARIANCE] / var_y
    per_y = 0.5 * RINGS / np.sqrt(var_y)
    per_x = 0.5 * RINGS / np.sqrt(fit[VAR_X] + PIXEL_VARIANCE - shear * fit[COVARIANCE])
    w0, w1, w2, w3, w4 = splat(0), splat(0), splat(0), splat(0), splat(0)
    s0, s1, s2, s3, s4 = splat(0), splat(0), splat(0), splat(0), splat(0)
    for y in range(region[TOP], region[BOTTOM]):
        row, dy = region[ORIGIN] + y * pitch, y - fit[CENTRE_Y]
        v, middle = splat(dy * per_y), fit[CENTRE_X] + shear * dy
        for x in range(region[LEFT], region[RIGHT], width()):
            keep_rolled()
            mask = label_mask(nuclei, region[LABEL], row + x, row + region[RIGHT])
            u = (places() + splat(x - middle)) * splat(per_x)
            position = root(u * u + v * v) - splat(0.5)
            position = smaller(larger(position, splat(0)), splat(RINGS - 1))
            position = where(mask, position, splat(-1))  # in no ring
            values = where(mask, read(pixels, row + x), splat(0))
            share = _share(position, 0)
            w0, s0 = w0 + share, s0 + share * values
            share = _share(position, 1)
            w1, s1 = w1 + share, s1 + share * values
            share = _share(position, 2)
            w2, s2 = w2 + share, s2 + share * values
            share = _share(position, 3)
            w3, s3 = w3 + share, s3 + share * values
            share = _share(position, 4)
            w4, s4 = w4 + share, s4 + share * values
    mean = total(s0 + s1 + s2 + s3 + s4) / np.float32(fit[AREA])
    r0 = _ring_mean(total(s0), total(w0), mean)
    r1 = _ring_mean(total(s1), total(w1), mean)
    r2 = _ring_mean(total(s2), total(w2), mean)
    r3 = _ring_mean(total(s3), total(w3), mean)
    r4 = _ring_mean(total(s4), total(w4), mean)
    level = np.float64(np.abs(r0) + np.abs(r1) + np.abs(r2) + np.abs(r3) + np.abs(r4))
    moment = np.abs(r1) + 2.0 * np.abs(r2) + 3.0 * np.abs(r3) + 4.0 * np.abs(r4)
    scale, even = RINGS / level if level > 0 else 0.0, 1.0 if level == 0 else 0.0
    out[column], out[column + 1] = r0 * scale + even, r1 * scale + even
    out[column + 2], out[column + 3] = r2 * scale + even, r3 * scale + even
    out[column + 4] = r4 * scale + even
    out[column + RINGS] = (moment / level + 0.5) / RINGS if level > 0 else 0.5
