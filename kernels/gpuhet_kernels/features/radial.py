"""A marker's level in rings of the ellipse that is fitted to an object."""

import numpy as np

from gpuhet_kernels.compiler.dialect import Array, lane, lanes, sync, team_kernel
from gpuhet_kernels.compiler.packs import (
    larger,
    load,
    places,
    smaller,
    splat,
    store,
    total,
    where,
    width,
)
from gpuhet_kernels.features.geometry import (
    PIXEL_VARIANCE,
    Part,
    mask_at,
    moments_of,
    pixels_at,
    region_of,
)
from gpuhet_kernels.features.windows import fill

RINGS = 5


@team_kernel
def measure_rings(
    item: int, pixels: Array, part: Part, moments: Array, sums: Array, table: Array
) -> None:
    """Write the relative level of the fitted ellipse's rings, and how far out the signal is.

    `sums` has room for two packs for each ring: its weights, and its signal.
    """
    region = region_of(part, item)
    fit = moments_of(moments, item)
    # With the covariance factored, radius^2 = u^2 + v^2, in rings; the ellipse is at two sigmas.
    var_y = fit.var_y + PIXEL_VARIANCE
    shear = fit.covariance / var_y
    per_y = 0.5 * RINGS / np.sqrt(var_y)
    per_x = 0.5 * RINGS / np.sqrt(fit.var_x + PIXEL_VARIANCE - shear * fit.covariance)
    out, w, signals = table[item], width(), splat(0)
    fill(sums, 0, 2 * RINGS * w, 0.0)
    for y in range(region.rows):
        dy = region.top + y - fit.y
        v, middle = splat(dy * per_y), fit.x - region.left + shear * dy
        for x in range(0, region.columns, width()):
            mask = mask_at(region, y, x)
            u = (places() + splat(x - middle)) * splat(per_x)
            position = np.sqrt(u * u + v * v) - splat(0.5)
            position = smaller(larger(position, splat(0)), splat(RINGS - 1))
            position = where(mask, position, splat(-1))  # in no ring
            values = where(mask, pixels_at(pixels, region, y, x), splat(0))
            signals += values
            for ring in range(RINGS):  # a pixel is split between the two nearest
                share = larger(splat(1) - np.abs(position - splat(ring)), splat(0))
                store(sums, 2 * ring * w, load(sums, 2 * ring * w) + share)
                store(sums, 2 * ring * w + w, load(sums, 2 * ring * w + w) + share * values)
    mean, level, moment = total(signals) / fit.area, 0.0, 0.0
    for ring in range(RINGS):
        weight, signal = total(load(sums, 2 * ring * w)), total(load(sums, 2 * ring * w + w))
        # A ring of less than one pixel is filled up with the mean of them all.
        ring_mean = (signal + max(1.0 - weight, 0.0) * mean) / max(weight, 1.0)
        level, moment = level + np.abs(ring_mean), moment + ring * np.abs(ring_mean)
        out[ring] = ring_mean
    sync()
    for ring in range(lane(), RINGS, lanes()):
        out[ring] = out[ring] * RINGS / level if level > 0 else 1.0
    out[RINGS] = (moment / level + 0.5) / RINGS if level > 0 else 0.5
