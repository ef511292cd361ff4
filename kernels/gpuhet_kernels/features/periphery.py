"""A marker's level in rings of the cytoplasm that follow the cell's outline."""

import numpy as np

from gpuhet_kernels.compiler.dialect import Array, helper, sync, team_kernel
from gpuhet_kernels.compiler.packs import (
    Pack,
    first,
    first_aligned,
    highest,
    keep_rolled,
    larger,
    load,
    places,
    read,
    root,
    smaller,
    splat,
    store,
    total,
    where,
    width,
)
from gpuhet_kernels.features.geometry import (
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
    part_mask,
)
from gpuhet_kernels.features.radial import PIXEL_VARIANCE
from gpuhet_kernels.features.windows import window_shape


@helper
def _depths_along_y(bodies: Array, pitch: int, region: Array, work: Array, origin: int) -> None:
    """Fill a window with each pixel's distance from the cell's outside, in its own column."""
    stride, start, stop, size = window_shape(region, 1)
    one = splat(1)
    for i in range(0, size, width()):
        keep_rolled()
        store(work, origin + i, splat(0))
    for y in range(region[BOTTOM] - region[TOP]):
        row = region[ORIGIN] + (region[TOP] + y) * pitch
        for x in range(0, stride, width()):
            keep_rolled()
            at = origin + start + y * stride + x
            mask = label_mask(bodies, region[LABEL], row + region[LEFT] + x, row + region[RIGHT])
            store(work, at, mask * (load(work, at - stride) + one))
    for i in range(width(), stop - start + 1, width()):
        keep_rolled()
        at = origin + stop - i
        store(work, at, smaller(load(work, at), load(work, at + stride) + one))
    sync()


@helper
def _depth(work: Array, at: int, stride: int, mask: Pack) -> Pack:
    """The Euclidean distances of the masked pixels from the outside, given those along y."""
    squares = load(work, at) * load(work, at)
    for dx in range(1, min(int(highest(mask * load(work, at))), stride)):
        keep_rolled()
        dy = smaller(load(work, at - dx), load(work, at + dx))
        squares = smaller(squares, dy * dy + splat(dx * dx))
    return root(squares)


@helper
def _relative(signals: Pack, weights: Pack, mean: float) -> float:
    """A ring's mean over the cytoplasm's. Less than a pixel is filled up with the latter."""
    weight, signal = np.float64(total(weights)), np.float64(total(signals))
    return 1.0 if mean == 0 else (signal / mean + max(1 - weight, 0.0)) / max(weight, 1.0)


@team_kernel
def measure_periphery(
    item: int,
    pixels: Array,
    bodies: Array,
    nuclei: Array,
    hollow: bool,
    pitch: int,
    regions: Array,
    moments: Array,
    work: Array,
    table: Array,
    column: int,
) -> None:
    """Write the relative level near the nucleus, and near the outline.

    `moments` are the nuclei's, whose fitted ellipses stand for them.
    """
    region, fit, zero, one = regions[item], moments[item], splat(0), splat(1)
    stride, start, _stop, _size = window_shape(region, 1)
    _depths_along_y(bodies, pitch, region, work, first_aligned(work))
    var_y, var_x = fit[VAR_Y] + PIXEL_VARIANCE, fit[VAR_X] + PIXEL_VARIANCE
    scale = 0.25 / (var_y * var_x - fit[COVARIANCE] * fit[COVARIANCE])  # two sigmas are a radius
    xx, xy, yy = splat(scale * var_y), splat(-2 * scale * fit[COVARIANCE]), splat(scale * var_x)
    centre_y = splat(fit[CENTRE_Y] - region[TOP])
    across = places() - splat(fit[CENTRE_X] - region[LEFT])
    area, inner, outer = zero, zero, zero
    signal, in_inner, in_outer = zero, zero, zero
    for y in range(region[TOP], region[BOTTOM]):
        row, dy = region[ORIGIN] + y * pitch, splat(y - region[TOP]) - centre_y
        corner = first_aligned(work) + start + (y - region[TOP]) * stride - region[LEFT]
        for x in range(region[LEFT], region[RIGHT], width()):
            keep_rolled()
            mask = part_mask(bodies, nuclei, hollow, region[LABEL], row + x, row + region[RIGHT])
            if first(mask) == width():
                continue
            depth, dx = _depth(work, corner + x, stride, mask), splat(x - region[LEFT]) + across
            radii = root(larger(xx * dx * dx + xy * dx * dy + yy * dy * dy, one))
            beyond, within = root(dx * dx + dy * dy) * (one - one / radii), depth - splat(0.5)
            position = where(mask, (beyond - within) / (beyond + within), zero)  # from -1 to 1
            values = mask * larger(read(pixels, row + x), zero)
            area, signal = area + mask, signal + values
            weight = larger(zero - position, zero)
            inner, in_inner = inner + weight, in_inner + weight * values
            weight = larger(position, zero)
            outer, in_outer = outer + weight, in_outer + weight * values
    mean = np.float64(total(signal) / total(area))
    table[item, column] = _relative(in_inner, inner, mean)
    table[item, column + 1] = _relative(in_outer, outer, mean)
