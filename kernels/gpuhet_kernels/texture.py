"""Statistics of oriented Gaussian derivatives within one nucleus.

Only the nucleus's own pixels are filtered. For each scale, a pass down the columns and a pass along
each run of pixels give the nine partial derivatives of orders one to three, packed without gaps.
The derivative along any direction is a weighted sum of those of its order. A large nucleus is taken
in tiles, so that the work space is bounded and stays in cache.
"""

from typing import Any

import numpy as np

from gpuhet_kernels.dialect import Array, helper, lane, lanes, sum_lanes, sync, team_kernel
from gpuhet_kernels.geometry import (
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
    next_run,
)
from gpuhet_kernels.intensity import survey
from gpuhet_kernels.packs import (
    Pack,
    highest,
    larger,
    load,
    magnitude,
    read,
    splat,
    store,
    total,
    width,
)

TILE = 64  # pixels
BASIS = 9  # partial derivatives of orders one to three
ORIENTATIONS = 9
PER_ORIENTATION = 9  # three orders, each with mean, rms and peak
PER_SCALE = ORIENTATIONS * PER_ORIENTATION
ROUND = 0.04  # (major^2 - minor^2) / (major^2 + minor^2) below which a few pixels set the axis
ISOTROPIC = 1e-6  # the same figure for a marker's pattern, below which rounding sets the axis


@helper
def _mirror(i: int, n: int) -> int:
    """Where index `i` falls in an axis of length `n` that is mirrored at its ends (cba|abc)."""
    if i < 0 or i >= n:
        i = i % (2 * n)
        i = min(i, 2 * n - 1 - i)
    return i


@helper
def _pattern_axis(
    pixels: Array, nuclei: Array, height: int, pitch: int, region: Array, fit: Array, mean: Any
) -> float:
    """The axis of a marker's own pattern: of its gradients, and of where its contrast lies."""
    edge_c, edge_s, edges = 0.0, 0.0, 0.0
    mass_c, mass_s, mass = 0.0, 0.0, 0.0
    for y in range(region[TOP], region[BOTTOM]):
        row, dy = region[ORIGIN] + y * pitch, y - fit[CENTRE_Y]
        up, down = row - pitch * int(y > 0), row + pitch * int(y < height - 1)
        for x in range(region[LEFT] + lane(), region[RIGHT], lanes()):
            if nuclei[row + x] == region[LABEL]:
                ahead, behind = row + min(x + 1, pitch - 1), row + max(x - 1, 0)
                gx = np.float64(pixels[ahead]) - np.float64(pixels[behind])
                gy = np.float64(pixels[down + x]) - np.float64(pixels[up + x])
                edge_c += gy * gy - gx * gx
                edge_s -= 2 * gx * gy
                edges += gx * gx + gy * gy
                dx, contrast = x - fit[CENTRE_X], np.abs(np.float64(pixels[row + x]) - mean)
                mass_c += contrast * (dx * dx - dy * dy)
                mass_s += contrast * 2 * dx * dy
                mass += contrast * (dx * dx + dy * dy)
    edges, mass = max(sum_lanes(edges), 1e-300), max(sum_lanes(mass), 1e-300)
    c = sum_lanes(edge_c) / edges + sum_lanes(mass_c) / mass
    s = sum_lanes(edge_s) / edges + sum_lanes(mass_s) / mass
    return 0.5 * np.arctan2(s, c) if c * c + s * s > ISOTROPIC * ISOTROPIC else 0.0


@helper
def _list_runs(
    nuclei: Array, corner: int, pitch: int, label: int, rows: int, columns: int, runs: Array
) -> int:
    """List a tile's runs as (y, x, length), and count them."""
    n = 0
    for y in range(rows):
        row = corner + y * pitch
        start, stop = next_run(nuclei, label, row, row + columns)
        while start < stop:
            runs[n, 0], runs[n, 1], runs[n, 2] = y, start - row, stop - start
            n += 1
            start, stop = next_run(nuclei, label, stop, row + columns)
    return n


@helper
def _copy_row(
    pixels: Array, row: int, pitch: int, left: int, n: int, mean: Any, window: Array, at: int
) -> None:
    if left >= 0 and left + n <= pitch:
        for x in range(0, n, width()):
            store(window, at + x, read(pixels, row + left + x) - mean)
    else:
        for x in range(lane(), n, lanes()):
            window[at + x] = np.float32(pixels[row + _mirror(left + x, pitch)]) - mean


@helper
def _filter_columns(
    window: Array, start: int, stride: int, n: int, taps: Array, radius: int, lines: Array
) -> None:
    """Take derivatives 0 to 3 along y, of `n` pixels of a row. Even filters are symmetric."""
    for x in range(0, n, width()):
        centre = load(window, start + x)
        d0, d1, d2, d3 = centre * taps[0, 0], splat(0), centre * taps[0, 2], splat(0)
        for t in range(1, radius + 1):
            after = load(window, start + x + t * stride)
            before = load(window, start + x - t * stride)
            even, odd = after + before, after - before
            d0 += even * taps[t, 0]
            d1 += odd * taps[t, 1]
            d2 += even * taps[t, 2]
            d3 += odd * taps[t, 3]
        store(lines[0], x, d0)
        store(lines[1], x, d1)
        store(lines[2], x, d2)
        store(lines[3], x, d3)


@helper
def _filter_run(lines: Array, n: int, taps: Array, radius: int, basis: Array, at: int) -> None:
    """Finish the nine derivatives along x, and write them into the basis from `at` on."""
    line0, line1, line2, line3 = lines[0], lines[1], lines[2], lines[3]
    for x in range(radius, radius + n, width()):
        g0, g2 = taps[0, 0], taps[0, 2]
        dx, dy = splat(0), load(line1, x) * g0
        dxx, dxy, dyy = load(line0, x) * g2, splat(0), load(line2, x) * g0
        dxxx, dxxy, dxyy, dyyy = splat(0), load(line1, x) * g2, splat(0), load(line3, x) * g0
        for t in range(1, radius + 1):
            g0, g1, g2, g3 = taps[t, 0], taps[t, 1], taps[t, 2], taps[t, 3]
            after, before = load(line0, x + t), load(line0, x - t)
            dx += (after - before) * g1
            dxx += (after + before) * g2
            dxxx += (after - before) * g3
            after, before = load(line1, x + t), load(line1, x - t)
            dy += (after + before) * g0
            dxy += (after - before) * g1
            dxxy += (after + before) * g2
            after, before = load(line2, x + t), load(line2, x - t)
            dyy += (after + before) * g0
            dxyy += (after - before) * g1
            dyyy += (load(line3, x + t) + load(line3, x - t)) * g0
        place = at + x - radius  # what runs over the end is overwritten by the next run
        store(basis[0], place, dx)
        store(basis[1], place, dy)
        store(basis[2], place, dxx)
        store(basis[3], place, dxy)
        store(basis[4], place, dyy)
        store(basis[5], place, dxxx)
        store(basis[6], place, dxxy)
        store(basis[7], place, dxyy)
        store(basis[8], place, dyyy)


@helper
def _add_tile(out: Array, column: int, sums: Pack, squares: Pack, peaks: Pack) -> None:
    summed, squared, peak = total(sums), total(squares), highest(peaks)
    if lane() == 0:
        out[column] += summed
        out[column + 1] += squared
        out[column + 2] = max(out[column + 2], peak)


@helper
def _steer(basis: Array, n: int, c: Any, s: Any, out: Array, column: int) -> None:
    """Add up the sizes of the three derivatives along the unit vector (x, y) = (c, s)."""
    two, three = np.float32(2), np.float32(3)
    cc, cs, ss = c * c, two * c * s, s * s
    ccc, ccs, css, sss = cc * c, three * cc * s, three * c * ss, ss * s
    sums1, squares1, peaks1 = splat(0), splat(0), splat(0)
    sums2, squares2, peaks2 = splat(0), splat(0), splat(0)
    sums3, squares3, peaks3 = splat(0), splat(0), splat(0)
    for i in range(0, n, width()):
        size = magnitude(load(basis[0], i) * c + load(basis[1], i) * s)
        sums1, squares1, peaks1 = sums1 + size, squares1 + size * size, larger(peaks1, size)
        size = magnitude(load(basis[2], i) * cc + load(basis[3], i) * cs + load(basis[4], i) * ss)
        sums2, squares2, peaks2 = sums2 + size, squares2 + size * size, larger(peaks2, size)
        size = load(basis[5], i) * ccc + load(basis[6], i) * ccs
        size = magnitude(size + load(basis[7], i) * css + load(basis[8], i) * sss)
        sums3, squares3, peaks3 = sums3 + size, squares3 + size * size, larger(peaks3, size)
    _add_tile(out, column, sums1, squares1, peaks1)
    _add_tile(out, column + 3, sums2, squares2, peaks2)
    _add_tile(out, column + 6, sums3, squares3, peaks3)


@helper
def _fill_basis(
    window: Array,
    corner: int,
    stride: int,
    runs: Array,
    n_runs: int,
    taps: Array,
    radius: int,
    lines: Array,
    basis: Array,
) -> int:
    """Filter a tile's runs at one scale, pad the basis with zeros, and count its pixels."""
    n = 0
    for run in range(n_runs):
        y, x, length = np.int64(runs[run, 0]), np.int64(runs[run, 1]), np.int64(runs[run, 2])
        start = corner + y * stride + x - radius
        _filter_columns(window, start, stride, length + 2 * radius, taps, radius, lines)
        sync()
        _filter_run(lines, length, taps, radius, basis, n)
        sync()
        n += length
    for k in range(BASIS):
        store(basis[k], n, splat(0))
    sync()
    return n


@team_kernel
def measure_texture(
    item: int,
    pixels: Array,
    nuclei: Array,
    height: int,
    pitch: int,
    regions: Array,
    moments: Array,
    taps: Array,
    radii: Array,
    runs: Array,
    window: Array,
    lines: Array,
    basis: Array,
    table: Array,
    column: int,
) -> None:
    """Write the statistics by scale, orientation and order.

    `taps` is (scale, offset >= 0, order), and the last of the `radii` is the largest.
    """
    region, fit, out = regions[item], moments[item], table[item]
    n_scales, reach = radii.shape[0], taps.shape[1] - 1
    mean, _low, _high = survey(pixels, nuclei, nuclei, False, pitch, region, fit[AREA])
    gap, twist = fit[VAR_X] - fit[VAR_Y], 2 * fit[COVARIANCE]
    if np.sqrt(gap * gap + twist * twist) > ROUND * (fit[VAR_X] + fit[VAR_Y]):
        axis = 0.5 * np.arctan2(twist, gap)
    else:
        axis = _pattern_axis(pixels, nuclei, height, pitch, region, fit, mean)
    axis_c, axis_s = np.cos(axis), np.sin(axis)
    turn_c, turn_s = np.cos(np.pi / ORIENTATIONS), np.sin(np.pi / ORIENTATIONS)
    for k in range(lane(), n_scales * PER_SCALE, lanes()):
        out[column + k] = 0

    for top in range(region[TOP], region[BOTTOM], TILE):
        for left in range(region[LEFT], region[RIGHT], TILE):
            rows, columns = min(region[BOTTOM] - top, TILE), min(region[RIGHT] - left, TILE)
            corner = region[ORIGIN] + top * pitch + left
            sync()
            n_runs = _list_runs(nuclei, corner, pitch, region[LABEL], rows, columns, runs)
            if n_runs == 0:
                continue
            span = columns + 2 * reach
            stride = (span + width() - 1) // width() * width()
            for y in range(rows + 2 * reach):
                row = region[ORIGIN] + _mirror(top - reach + y, height) * pitch
                _copy_row(pixels, row, pitch, left - reach, span, mean, window, y * stride)
            sync()
            corner = reach * stride + reach
            for scale in range(n_scales):
                n = _fill_basis(
                    window, corner, stride, runs, n_runs, taps[scale], radii[scale], lines, basis
                )
                c, s = axis_c, axis_s
                for k in range(ORIENTATIONS):
                    at = column + scale * PER_SCALE + k * PER_ORIENTATION
                    _steer(basis, n, np.float32(c), np.float32(s), out, at)
                    c, s = c * turn_c - s * turn_s, s * turn_c + c * turn_s
                sync()

    per_pixel = np.float32(1 / fit[AREA])
    for k in range(column + 3 * lane(), column + n_scales * PER_SCALE, 3 * lanes()):
        out[k] *= per_pixel
        out[k + 1] = np.sqrt(out[k + 1] * per_pixel)
