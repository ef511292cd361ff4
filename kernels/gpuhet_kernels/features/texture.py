"""Statistics of oriented Gaussian derivatives within one nucleus.

The nucleus is cut into upright strips, one pack wide. For each scale, a pass along a strip's rows
and a pass down it give the nine partial derivatives of orders one to three. The derivative along
any direction is a weighted sum of those of its order.

All the work space is one float32 array, in four parts that stay in cache:

- `tallies`: a pack of running sums or peaks for each feature;
- `basis`: the nine derivatives of a few rows, zero outside the nucleus;
- `window`: the pixels that the filters reach, less the nucleus's mean;
- `lines`: derivatives 0 to 3 along x, of each of the window's rows.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuhet_kernels.compiler.dialect import (
    Array,
    helper,
    lane,
    lanes,
    sum_lanes,
    sync,
    tail,
    team_kernel,
)
from gpuhet_kernels.compiler.packs import (
    WIDEST,
    first,
    highest,
    larger,
    load,
    splat,
    store,
    total,
    where,
    width,
)
from gpuhet_kernels.features.geometry import Moments, Part, mask_at, moments_of, region_of
from gpuhet_kernels.features.intensity import mean_and_range
from gpuhet_kernels.features.windows import copy_row, fill

N_SCALES = 4
ORIENTATIONS = 9
BASIS = 9  # partial derivatives of orders one to three
LINES = 4  # derivatives of orders zero to three, along one axis
PER_ORIENTATION = 9  # three orders, each with mean, rms and peak
FEATURES = N_SCALES * ORIENTATIONS * PER_ORIENTATION
STRIP_ROWS = 128  # a taller strip is taken in parts, which bounds the work space
BASIS_ROWS = 32  # their basis is read once per orientation, so it must fit the fastest cache
ROUND = 0.04  # (major^2 - minor^2) / (major^2 + minor^2) below which a few pixels set the axis
ISOTROPIC = 1e-6  # the same figure for a marker's pattern, below which rounding sets the axis


class FilterBank(NamedTuple):
    """The filters, by ascending scale."""

    taps: Array  # a row is half of one scale's four filters, interleaved
    radii: Array


def work_size(rows: int, reach: int) -> int:
    """The work space for strips of `rows` rows and filters of radius `reach`, on any device."""
    per_row = LINES + 2 + 2 * reach // WIDEST  # packs of the lines and of the window
    return WIDEST * (FEATURES + BASIS * BASIS_ROWS + per_row * (rows + 2 * reach))


@helper
def _pattern_axis(
    pixels: Array, part: Part, item: int, fit: Moments, mean: Any, margin: int
) -> tuple[float, float]:
    """Twice the angle of a marker's pattern, as a vector: of its edges, and of where they lie.

    It is taken in the nucleus or, given a `margin`, in all of its box and that far around it.
    """
    edge_c, edge_s, edges = 0.0, 0.0, 0.0
    mass_c, mass_s, mass = 0.0, 0.0, 0.0
    region = region_of(part, item)
    height, pitch, bottom = part.height, part.pitch, region.top + region.rows
    left, right = max(region.left - margin, 0), min(region.left + region.columns + margin, pitch)
    for y in range(max(region.top - margin, 0), min(bottom + margin, height)):
        row, dy = part.boxes[item, 0] + y * pitch, y - fit.y
        up, down = row - pitch * int(y > 0), row + pitch * int(y < height - 1)
        for x in range(left + lane(), right, lanes()):
            if margin > 0 or part.labels[row + x] == region.label:
                ahead, behind = row + min(x + 1, pitch - 1), row + max(x - 1, 0)
                gx = np.float64(pixels[ahead]) - np.float64(pixels[behind])
                gy = np.float64(pixels[down + x]) - np.float64(pixels[up + x])
                edge_c += gy * gy - gx * gx
                edge_s -= 2 * gx * gy
                edges += gx * gx + gy * gy
                dx, contrast = x - fit.x, np.abs(np.float64(pixels[row + x]) - mean)
                mass_c += contrast * (dx * dx - dy * dy)
                mass_s += contrast * 2 * dx * dy
                mass += contrast * (dx * dx + dy * dy)
    edges, mass = max(sum_lanes(edges), 1e-300), max(sum_lanes(mass), 1e-300)
    return (
        sum_lanes(edge_c) / edges + sum_lanes(mass_c) / mass,
        sum_lanes(edge_s) / edges + sum_lanes(mass_s) / mass,
    )


@helper
def _aim(axis: float, weights: Array) -> None:
    """Write, for each orientation, the weights of the basis in its three derivatives."""
    for k in range(lane(), weights.shape[0], lanes()):
        angle, row = axis + k * (np.pi / ORIENTATIONS), weights[k]
        c, s = np.cos(angle), np.sin(angle)
        row[0], row[1] = c, s
        row[2], row[3], row[4] = c * c, 2 * c * s, s * s
        row[5], row[6], row[7], row[8] = c * c * c, 3 * c * c * s, 3 * c * s * s, s * s * s


@helper
def _filter_row(work: Array, pixels: int, taps: Array, radius: int, line: int) -> None:
    """Take derivatives 0 to 3 along x. Even filters are symmetric, and odd ones antisymmetric."""
    centre = load(work, pixels)
    d0, d1, d2, d3 = centre * taps[0], splat(0), centre * taps[2], splat(0)
    for t in range(1, radius + 1):
        after, before, g = load(work, pixels + t), load(work, pixels - t), tail(taps, LINES * t)
        d0 += (after + before) * g[0]
        d1 += (after - before) * g[1]
        d2 += (after + before) * g[2]
        d3 += (after - before) * g[3]
    store(work, line, d0)
    store(work, line + width(), d1)
    store(work, line + 2 * width(), d2)
    store(work, line + 3 * width(), d3)


@helper
def _filter_down(work: Array, line: int, taps: Array, radius: int, mask: Any, basis: int) -> None:
    """Finish one row's nine derivatives along y, and keep those inside the mask."""
    w, zero = width(), splat(0)
    plain, along_x, g0, g2 = load(work, line), load(work, line + w), taps[0], taps[2]
    dx, dy = along_x * g0, zero
    dxx, dxy, dyy = load(work, line + 2 * w) * g0, zero, plain * g2
    dxxx, dxxy, dxyy, dyyy = load(work, line + 3 * w) * g0, zero, along_x * g2, zero
    for t in range(1, radius + 1):
        g, down, up = tail(taps, LINES * t), line + LINES * w * t, line - LINES * w * t
        g0, g1, g2, g3 = g[0], g[1], g[2], g[3]
        after, before = load(work, down), load(work, up)
        dy += (after - before) * g1
        dyy += (after + before) * g2
        dyyy += (after - before) * g3
        after, before = load(work, down + w), load(work, up + w)
        dx += (after + before) * g0
        dxy += (after - before) * g1
        dxyy += (after + before) * g2
        after, before = load(work, down + 2 * w), load(work, up + 2 * w)
        dxx += (after + before) * g0
        dxxy += (after - before) * g1
        dxxx += (load(work, down + 3 * w) + load(work, up + 3 * w)) * g0
    store(work, basis, where(mask, dx, zero))
    store(work, basis + w, where(mask, dy, zero))
    store(work, basis + 2 * w, where(mask, dxx, zero))
    store(work, basis + 3 * w, where(mask, dxy, zero))
    store(work, basis + 4 * w, where(mask, dyy, zero))
    store(work, basis + 5 * w, where(mask, dxxx, zero))
    store(work, basis + 6 * w, where(mask, dxxy, zero))
    store(work, basis + 7 * w, where(mask, dxyy, zero))
    store(work, basis + 8 * w, where(mask, dyyy, zero))


@helper
def _tally(work: Array, at: int, sums: Any, squares: Any, peaks: Any) -> None:
    store(work, at, load(work, at) + sums)
    store(work, at + width(), load(work, at + width()) + squares)
    store(work, at + 2 * width(), larger(load(work, at + 2 * width()), peaks))


@helper
def _steer(work: Array, basis: int, end: int, weights: Array, tallies: int) -> None:
    """Add the sizes of the three derivatives along one direction to their tallies."""
    w, zero = width(), splat(0)
    x, y, xx, xy, yy = weights[0], weights[1], weights[2], weights[3], weights[4]
    xxx, xxy, xyy, yyy = weights[5], weights[6], weights[7], weights[8]
    sums1, squares1, peaks1 = zero, zero, zero
    sums2, squares2, peaks2 = zero, zero, zero
    sums3, squares3, peaks3 = zero, zero, zero
    while basis < end:
        size = np.abs(load(work, basis) * x + load(work, basis + w) * y)
        sums1, squares1, peaks1 = sums1 + size, squares1 + size * size, larger(peaks1, size)
        size = load(work, basis + 2 * w) * xx + load(work, basis + 3 * w) * xy
        size = np.abs(size + load(work, basis + 4 * w) * yy)
        sums2, squares2, peaks2 = sums2 + size, squares2 + size * size, larger(peaks2, size)
        size = load(work, basis + 5 * w) * xxx + load(work, basis + 6 * w) * xxy
        size = np.abs(size + load(work, basis + 7 * w) * xyy + load(work, basis + 8 * w) * yyy)
        sums3, squares3, peaks3 = sums3 + size, squares3 + size * size, larger(peaks3, size)
        basis += BASIS * w
    _tally(work, tallies, sums1, squares1, peaks1)
    _tally(work, tallies + 3 * w, sums2, squares2, peaks2)
    _tally(work, tallies + 6 * w, sums3, squares3, peaks3)


@team_kernel
def measure_texture(
    item: int,
    pixels: Array,
    part: Part,
    moments: Array,
    bank: FilterBank,
    weights: Array,
    work: Array,
    table: Array,
) -> None:
    """Write the statistics by scale, orientation and order."""
    region = region_of(part, item)
    fit = moments_of(moments, item)
    out, reach, w = table[item], bank.radii[N_SCALES - 1], width()
    mean, _low, _high = mean_and_range(pixels, region, fit.area)

    # The axis is the outline's; if that is round, the pattern's; if that is even, what is near.
    c, s = fit.var_x - fit.var_y, 2 * fit.covariance
    least, margin = ROUND * (fit.var_x + fit.var_y), 0
    while c * c + s * s <= least * least and margin <= reach:
        c, s = _pattern_axis(pixels, part, item, fit, mean, margin)
        least, margin = ISOTROPIC, margin + reach
    _aim(0.5 * np.arctan2(s, c) if c * c + s * s > least * least else 0.0, weights)

    span = w + 2 * reach
    stride, line = (span + w - 1) // w * w, LINES * w
    basis = FEATURES * w
    window = basis + BASIS_ROWS * BASIS * w
    fill(work, 0, basis, 0.0)

    for x in range(0, region.columns, w):
        for section in range(0, region.rows, STRIP_ROWS):
            top, bottom = region.rows, section
            for y in range(section, min(section + STRIP_ROWS, region.rows)):
                if first(mask_at(region, y, x)) < w:
                    top, bottom = min(top, y), y + 1
            if bottom <= top:
                continue
            rows = bottom - top
            sync()
            for y in range(rows + 2 * reach):
                v, u = region.top + top - reach + y, region.left + x - reach
                copy_row(pixels, part, item, v, u, span, mean, work, window + y * stride)
            sync()  # from here on, each lane reads only the window and what it wrote itself
            lines = window + (rows + 2 * reach) * stride
            for scale in range(N_SCALES):
                filters, radius = bank.taps[scale], bank.radii[scale]
                corner = window + (reach - radius) * stride + reach
                for y in range(rows + 2 * radius):
                    _filter_row(work, corner + y * stride, filters, radius, lines + y * line)
                for start in range(0, rows, BASIS_ROWS):
                    end = basis
                    for y in range(start, min(start + BASIS_ROWS, rows)):
                        mask = mask_at(region, top + y, x)
                        _filter_down(work, lines + (y + radius) * line, filters, radius, mask, end)
                        end += BASIS * w
                    for k in range(weights.shape[0]):
                        at = (scale * ORIENTATIONS + k) * PER_ORIENTATION * w
                        _steer(work, basis, end, weights[k], at)

    per_pixel = np.float32(1 / fit.area)
    for k in range(0, FEATURES, 3):
        out[k] = total(load(work, k * w)) * per_pixel
        out[k + 1] = np.sqrt(total(load(work, (k + 1) * w)) * per_pixel)
        out[k + 2] = highest(load(work, (k + 2) * w))
