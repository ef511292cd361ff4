"""The shape of one object: its ellipse, perimeter, convex hull and outline.

All but the ellipse are measured on a copy of the object's mask. That has an empty row above and
below it and an empty place after each row, so no step to a neighbour needs a check.
"""

from typing import NamedTuple

import numpy as np

from gpuhet_kernels.compiler.dialect import Array, Scratch, helper, lane, sync, tail, team_kernel
from gpuhet_kernels.compiler.packs import WIDEST, equals, load, splat, store, total, width
from gpuhet_kernels.features.geometry import Part, mask_at, moments_of, region_of
from gpuhet_kernels.features.windows import fill

HARMONICS = 12  # of the curvature; at the finest scale the next has a weight of 0.1%
ROUNDING = 1e-9  # pixels: a pixel centre on the hull's edge is inside it
DIAGONAL = 2**0.5
CORNER = 0.5**0.5  # pixels between the midpoints of two pixel sides that meet at a corner
WALKED = 2  # in the mask, for a pixel whose left side is on an outline that has been measured


class ShapeWork(NamedTuple):
    """A team's work space."""

    mask: Array
    rim: Array  # the mask's pixels that have a side outside it
    turns: Array  # along one outline
    hull: Array  # its vertices' y and x
    spectrum: Array  # of the curvature: the real and imaginary parts


def shape_work(extents: Array) -> ShapeWork:
    """Room for any of the boxes with these (rows, columns), on any device."""
    rows, columns = extents.T
    mask = Scratch((int(((rows + 2) * (columns + 1)).max()) + 1 + 2 * WIDEST,), np.float32)
    turns = Scratch((2 * mask.shape[0],), np.int8)  # a place of the mask has two sides to itself
    hull, spectrum = Scratch((2, int(rows.max())), np.int64), Scratch((2, HARMONICS), np.float64)
    return ShapeWork(mask, mask, turns, hull, spectrum)


@helper
def _perimeter(mask: Array, rim: Array, stride: int, end: int) -> tuple[float, int]:
    """The perimeter as scikit-image has it, and the number of runs of pixels.

    Each pixel of the rim gets a length by how many others touch its sides and its corners
    (Benkrid and Crookes). The mask's pixels lie between `stride + 1` and `end`.
    """
    one, runs = splat(1), splat(0)
    for at in range(stride + 1, end, width()):
        here, before = load(mask, at), load(mask, at - 1)
        inner = before * load(mask, at + 1) * load(mask, at - stride) * load(mask, at + stride)
        store(rim, at, here * (one - inner))
        runs += here * (one - before)
    sync()
    straight, diagonal, mixed = splat(0), splat(0), splat(0)
    for at in range(stride + 1, end, width()):
        here, up, down = load(rim, at), at - stride, at + stride
        sides = load(rim, at - 1) + load(rim, at + 1) + load(rim, up) + load(rim, down)
        corners = load(rim, up - 1) + load(rim, up + 1) + load(rim, down - 1) + load(rim, down + 1)
        two, three = equals(corners, 2), equals(corners, 3)
        few_corners = one - three - equals(corners, 4)
        straight += here * (equals(sides, 2) + equals(sides, 3)) * few_corners
        diagonal += here * (equals(sides, 0) * two + equals(sides, 1) * three)
        mixed += here * equals(sides, 1) * (equals(corners, 1) + two)
    length = total(straight) + DIAGONAL * total(diagonal) + 0.5 * (1 + DIAGONAL) * total(mixed)
    return length, int(total(runs))


@helper
def _outside_hull(mask: Array, rows: int, stride: int, side: int, ys: Array, xs: Array) -> int:
    """Count the box's pixels to the left (`side` 1) or right (-1) of the convex hull.

    As in scikit-image, the hull goes round the midpoints of the pixels' sides.
    """
    n = 0
    for y in range(rows):  # Andrew's monotone chain, on pixel centres
        outer, x = (y + 1) * stride + (1 if side > 0 else stride - 1), 0
        while x < stride - 1 and mask[np.uint64(outer + side * x)] == 0:
            x += 1
        if x < stride - 1:
            while n > 1:
                last_y, last_x = ys[n - 1], xs[n - 1]
                if (last_x - xs[n - 2]) * (y - last_y) < (x - last_x) * (last_y - ys[n - 2]):
                    break
                n -= 1
            ys[n], xs[n] = y, x
            n += 1
    count, before = 0, 0.0
    for k in range(n):
        # The sides' midpoints move the hull out by half a pixel, along x or along y.
        rise = ys[k + 1] - ys[k] if k < n - 1 else 1
        slope = (xs[k + 1] - xs[k]) / rise if k < n - 1 else 0.0
        count += int(np.ceil(xs[k] - 0.5 * max(1.0, max(before, -slope)) - ROUNDING))
        margin, before = 0.5 * max(1.0, np.abs(slope)) + ROUNDING, slope
        for step in range(1, rise):
            count += int(np.ceil(xs[k] + slope * step - margin))
    return count


@helper
def _walk(mask: Array, stride: int, start: int, turns: Array) -> tuple[int, int, int, int]:
    """Go round an outline from the left side of pixel `start`, with the outside on the left.

    At each pixel side it turns right (1), goes straight on (0) or turns left (-1). Count the sides,
    the corners, the net turns (4 round a piece, -4 round a hole) and the runs that start on it.
    """
    at, ahead, left = start, -stride, -1
    n, corners, net, runs = 0, 0, 0, 0
    while n == 0 or at != start or left != -1:
        if left == -1:
            mask[at] = WALKED
            runs += 1
        turn = 0
        if mask[np.uint64(at + ahead + left)] != 0:
            at, ahead, left, turn = at + ahead + left, left, -ahead, -1
        elif mask[np.uint64(at + ahead)] != 0:
            at += ahead
        else:
            ahead, left, turn = -left, ahead, 1
        turns[n] = turn
        n, corners, net = n + 1, corners + turn * turn, net + turn
    return n, corners, net, runs


@helper
def _curvature_spectrum(turns: Array, n: int, length: float, real: Array, imaginary: Array) -> None:
    """Sum an outline's turns against harmonics 1, 2, ... of the distance along it."""
    for k in range(HARMONICS):
        real[k], imaginary[k] = 0.0, 0.0
    # The phase is kept as a point (c, s) on the unit circle, and advanced by rotations.
    per_pixel = 2 * np.pi / length
    side_c, side_s = np.cos(per_pixel), np.sin(per_pixel)
    corner_c, corner_s = np.cos(per_pixel * CORNER), np.sin(per_pixel * CORNER)
    c, s = 1.0, 0.0
    for i in range(n):
        turn = float(turns[i])
        if turn == 0:
            c, s = c * side_c - s * side_s, s * side_c + c * side_s
        else:
            c, s = c * corner_c - s * corner_s, s * corner_c + c * corner_s
            last_c, last_s, this_c, this_s = turn, 0.0, turn * c, turn * s
            for k in range(HARMONICS):  # Chebyshev's recurrence
                real[k] += this_c
                imaginary[k] += this_s
                last_c, this_c = this_c, 2 * c * this_c - last_c
                last_s, this_s = this_s, 2 * c * this_s - last_s


@helper
def _bending(work: ShapeWork, stride: int, runs: int, weights: Array, row: Array) -> None:
    """End the row with each scale's energy of the pieces' outer outlines, averaged by length."""
    mask, real, imaginary = work.mask, work.spectrum[0], work.spectrum[1]
    out, at, lengths = tail(row, row.shape[0] - weights.shape[0]), stride, 0.0
    for scale in range(weights.shape[0]):
        out[scale] = 0
    while runs > 0:  # every run starts on one outline
        at += 1
        if mask[at] == 1 and mask[at - 1] == 0:
            n, corners, net, walked = _walk(mask, stride, at, work.turns)
            runs -= walked
            if net > 0:
                length = n - (1 - CORNER) * corners
                lengths += length
                _curvature_spectrum(work.turns, n, length, real, imaginary)
                for scale in range(weights.shape[0]):
                    energy = 1.0
                    for k in range(HARMONICS):  # four turns make a circle; harmonic -k is like k
                        power = real[k] * real[k] + imaginary[k] * imaginary[k]
                        energy += weights[scale, k] * power / 8
                    out[scale] += (energy - out[scale]) * length / lengths


@team_kernel
def measure_shape(
    item: int, part: Part, moments: Array, weights: Array, work: ShapeWork, table: Array
) -> None:
    """Write perimeter, axes, aspect ratio, eccentricity, orientation, solidity and bending."""
    region = region_of(part, item)
    fit = moments_of(moments, item)
    rows, columns, mask, out = region.rows, region.columns, work.mask, table[item]
    stride, end = columns + 1, (rows + 1) * (columns + 1)
    fill(mask, 0, end + stride + 1 + width(), 0.0)
    fill(work.rim, 0, end + stride + 1 + width(), 0.0)
    for y in range(rows):
        sync()  # a row's last pack runs over into the next row
        for x in range(0, columns, width()):
            store(mask, (y + 1) * stride + 1 + x, mask_at(region, y, x))
    sync()
    perimeter, runs = _perimeter(mask, work.rim, stride, end)
    if lane() == 0:  # hulls and outlines are serial
        convex_area = rows * columns
        for side in range(-1, 2, 2):
            convex_area -= _outside_hull(mask, rows, stride, side, work.hull[0], work.hull[1])
        middle, half_gap = 0.5 * (fit.var_y + fit.var_x), 0.5 * (fit.var_y - fit.var_x)
        split = np.sqrt(half_gap * half_gap + fit.covariance * fit.covariance)
        major, minor = 4 * np.sqrt(middle + split), 4 * np.sqrt(max(middle - split, 0.0))
        out[0], out[1], out[2] = perimeter, major, minor
        out[3] = max(major, 1.0) / max(minor, 1.0)
        out[4] = np.sqrt(min(2 * split / (middle + split), 1.0)) if split > 0 else 0.0
        out[5] = 0.5 * np.arctan2(fit.covariance, half_gap)
        out[6] = fit.area / convex_area
        _bending(work, stride, runs, weights, out)
