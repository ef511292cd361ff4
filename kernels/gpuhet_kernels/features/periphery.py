"""A marker's level in rings of the cytoplasm that follow the cell's outline."""

import numpy as np

from gpuhet_kernels.compiler.dialect import Array, helper, sync, team_kernel
from gpuhet_kernels.compiler.packs import (
    Pack,
    first,
    highest,
    larger,
    load,
    places,
    smaller,
    splat,
    store,
    store_inside,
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
from gpuhet_kernels.features.windows import fill, window_of


@helper
def _depth(work: Array, at: int, reach: int) -> Pack:
    """A pack's Euclidean distances from the outside, given those along y within `reach`."""
    squares = load(work, at) * load(work, at)
    for dx in range(1, min(int(highest(load(work, at))), reach)):
        dy = smaller(load(work, at - dx), load(work, at + dx))
        squares = smaller(squares, dy * dy + splat(dx * dx))
    return np.sqrt(squares)


@team_kernel
def place_pixels(item: int, cells: Part, nuclei: Array, work: Array, positions: Array) -> None:
    """Give each pixel of a cell its position, from -1 at the nucleus to 1 at the outline.

    The ellipses of the `nuclei`, which are moments, stand for them. It serves for every marker.
    """
    region = region_of(cells, item)
    window = window_of(region, 1)
    fit = moments_of(nuclei, item)
    stride, stop, one = window.stride, window.start + window.length, splat(1)
    fill(work, 0, window.size, 0.0)
    for y in range(region.rows):  # each pixel's distance from the outside: upwards, then either way
        for x in range(0, region.columns, width()):
            at = window.start + y * stride + x
            store(work, at, mask_at(region, y, x) * (load(work, at - stride) + one))
    for i in range(width(), window.length + 1, width()):
        store(work, stop - i, smaller(load(work, stop - i), load(work, stop - i + stride) + one))

    var_y, var_x = fit.var_y + PIXEL_VARIANCE, fit.var_x + PIXEL_VARIANCE
    scale = 0.25 / (var_y * var_x - fit.covariance * fit.covariance)  # two sigmas are a radius
    xx, xy, yy = splat(scale * var_y), splat(-2 * scale * fit.covariance), splat(scale * var_x)
    centre_y, across = splat(fit.y - region.top), places() - splat(fit.x - region.left)
    sync()
    for y in range(region.rows):
        for x in range(0, region.columns, width()):
            mask = mask_at(region, y, x)
            if first(mask) == width():
                continue
            # The cell ends with its box, so the search along x need not reach beyond this.
            to_side = min(x + width(), region.columns - x) + 1
            within = _depth(work, window.start + y * stride + x, to_side) - splat(0.5)
            dy, dx = splat(y) - centre_y, splat(x) + across
            radii = np.sqrt(larger(xx * dx * dx + xy * dx * dy + yy * dy * dy, one))
            beyond = np.sqrt(dx * dx + dy * dy) * (radii - one)
            position = (beyond - within * radii) / (beyond + within * radii)
            store_inside(positions, region.corner + y * cells.pitch + x, mask, position)


@helper
def _relative(signals: Pack, weights: Pack, mean: float) -> float:
    """A ring's mean over the cytoplasm's. Less than a pixel is filled up with the latter."""
    weight, signal = np.float64(total(weights)), np.float64(total(signals))
    return 1.0 if mean == 0 else (signal / mean + max(1 - weight, 0.0)) / max(weight, 1.0)


@team_kernel
def measure_periphery(item: int, pixels: Array, part: Part, positions: Array, table: Array) -> None:
    """Write the relative level near the nucleus, and near the outline."""
    region = region_of(part, item)
    zero = splat(0)
    area, inner, outer, signal, in_inner, in_outer = zero, zero, zero, zero, zero, zero
    for y in range(region.rows):
        for x in range(0, region.columns, width()):
            mask = mask_at(region, y, x)
            position = where(mask, pixels_at(positions, region, y, x), zero)
            values = mask * larger(pixels_at(pixels, region, y, x), zero)
            area, signal = area + mask, signal + values
            weight = larger(zero - position, zero)
            inner, in_inner = inner + weight, in_inner + weight * values
            weight = larger(position, zero)
            outer, in_outer = outer + weight, in_outer + weight * values
    mean = np.float64(total(signal) / total(area))
    table[item, 0] = _relative(in_inner, inner, mean)
    table[item, 1] = _relative(in_outer, outer, mean)
