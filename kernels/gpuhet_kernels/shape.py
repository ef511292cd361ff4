"""The shape of one object: its ellipse, convex hull and outline."""

import numpy as np

from gpuhet_kernels.dialect import Array, helper, kernel
from gpuhet_kernels.geometry import (
    AREA,
    BOTTOM,
    COVARIANCE,
    LABEL,
    LEFT,
    ORIGIN,
    RIGHT,
    TOP,
    VAR_X,
    VAR_Y,
)

HARMONICS = 12  # of the curvature; at the finest scale the next has a weight of 0.1%
ROUNDING = 1e-9  # pixels: a pixel centre on the hull's edge is inside it
DIAGONAL = 2**0.5
CORNER = 0.5**0.5  # pixels between the midpoints of two pixel sides that meet at a corner


@helper
def _owns(labels: Array, pitch: int, region: Array, y: int, x: int) -> bool:
    if y < region[TOP] or y >= region[BOTTOM] or x < region[LEFT] or x >= region[RIGHT]:
        return False
    return labels[region[ORIGIN] + y * pitch + x] == region[LABEL]  # type: ignore[no-any-return]


@helper
def _hull_side(labels: Array, pitch: int, region: Array, side: int, hull: Array) -> int:
    """Sum, over the rows, `side * x` of the hull's first pixel from the left (1) or right (-1).

    As in scikit-image, the hull goes round the midpoints of the pixels' sides.
    """
    outer = region[LEFT] if side > 0 else region[RIGHT] - 1
    beyond = region[RIGHT] if side > 0 else region[LEFT] - 1
    ys, xs = hull[0], hull[1]
    n = 0
    for y in range(region[TOP], region[BOTTOM]):  # Andrew's monotone chain, on pixel centres
        row, x = region[ORIGIN] + y * pitch, outer
        while x != beyond and labels[row + x] != region[LABEL]:
            x += side
        if x != beyond:
            x *= side
            while n > 1 and (xs[n - 1] - xs[n - 2]) * (y - ys[n - 2]) >= (x - xs[n - 2]) * (
                ys[n - 1] - ys[n - 2]
            ):
                n -= 1
            ys[n], xs[n] = y, x
            n += 1
    summed = xs[n - 1]
    for k in range(n - 1):
        # The sides' midpoints move an edge out by half a pixel, along x or y. Each edge covers
        # the rows between its ends, and may move the end that it leads outwards from.
        rise = ys[k + 1] - ys[k]
        slope = (xs[k + 1] - xs[k]) / rise
        margin = 0.5 * max(1.0, np.abs(slope)) + ROUNDING
        summed += xs[k] + int(np.ceil(-margin))
        for step in range(1, rise):
            summed += int(np.ceil(xs[k] + slope * step - margin))
    return summed


@helper
def _step(
    labels: Array, pitch: int, region: Array, y: int, x: int, dy: int, dx: int
) -> tuple[int, int, int, int, int]:
    """Go on to the next pixel side of an outline, clockwise, and say how it turned.

    The walker is on pixel (y, x), heading (dy, dx), with the outside on its left. The turn is 1 at
    a convex corner, 0 on a straight and -1 at a concave corner.
    """
    if _owns(labels, pitch, region, y + dy - dx, x + dx + dy):
        return y + dy - dx, x + dx + dy, -dx, dy, -1
    if _owns(labels, pitch, region, y + dy, x + dx):
        return y + dy, x + dx, dy, dx, 0
    return y, x, dx, -dy, 1


@helper
def _walk(labels: Array, pitch: int, region: Array, top: int, left: int) -> tuple[int, int, int]:
    """Count an outline's straights, concave corners and enclosed pixels.

    It encloses none unless it is the outer outline of a piece whose first pixel is (top, left).
    """
    y, x, dy, dx = top, left, -1, 0
    straights, concave, enclosed = 0, 0, 0
    while True:
        y, x, dy, dx, turn = _step(labels, pitch, region, y, x, dy, dx)
        straights += int(turn == 0)
        concave += int(turn < 0)
        enclosed += dy * x + int(dy > 0)
        if y <= top:
            if y < top or x < left:
                return straights, concave, 0
            if x == left and dy < 0:
                return straights, concave, enclosed


@helper
def _curvature_spectrum(
    labels: Array, pitch: int, region: Array, top: int, left: int, length: float, spectrum: Array
) -> None:
    """Sum an outline's turns against harmonics 1, 2, ... of the distance along it."""
    real, imaginary = spectrum[0], spectrum[1]
    for k in range(HARMONICS):
        real[k], imaginary[k] = 0.0, 0.0
    # The phase is kept as a point (c, s) on the unit circle, and advanced by rotations.
    per_pixel = 2 * np.pi / length
    side_c, side_s = np.cos(per_pixel), np.sin(per_pixel)
    corner_c, corner_s = np.cos(per_pixel * CORNER), np.sin(per_pixel * CORNER)
    c, s = 1.0, 0.0
    y, x, dy, dx = top, left, -1, 0
    while True:
        y, x, dy, dx, turn = _step(labels, pitch, region, y, x, dy, dx)
        if turn == 0:
            c, s = c * side_c - s * side_s, s * side_c + c * side_s
        else:
            c, s = c * corner_c - s * corner_s, s * corner_c + c * corner_s
            last_c, last_s, this_c, this_s = float(turn), 0.0, turn * c, turn * s
            for k in range(HARMONICS):  # Chebyshev's recurrence
                real[k] += this_c
                imaginary[k] += this_s
                last_c, this_c = this_c, 2 * c * this_c - last_c
                last_s, this_s = this_s, 2 * c * this_s - last_s
        if y == top and x == left and dy < 0:
            break


@helper
def _outlines(
    labels: Array,
    pitch: int,
    region: Array,
    area: float,
    weights: Array,
    spectrum: Array,
    out: Array,
    column: int,
) -> float:
    """Write the bending energies, averaged over the pieces by length. Return the perimeter."""
    for scale in range(weights.shape[0]):
        out[column + scale] = 0
    perimeter, lengths = 0.0, 0.0
    for y in range(region[TOP], region[BOTTOM]):
        for x in range(region[LEFT], region[RIGHT]):
            if not _owns(labels, pitch, region, y, x) or _owns(labels, pitch, region, y, x - 1):
                continue
            straights, concave, enclosed = _walk(labels, pitch, region, y, x)
            if enclosed <= 0:
                continue
            perimeter += straights + DIAGONAL * concave
            length = straights + CORNER * (2 * concave + 4)
            lengths += length
            _curvature_spectrum(labels, pitch, region, y, x, length, spectrum)
            for scale in range(weights.shape[0]):
                energy = 1.0
                for k in range(HARMONICS):  # four turns make a circle; harmonic -k is like k
                    power = spectrum[0, k] * spectrum[0, k] + spectrum[1, k] * spectrum[1, k]
                    energy += weights[scale, k] * power / 8
                out[column + scale] += (energy - out[column + scale]) * length / lengths
            if enclosed == area:  # the usual case: one piece, with no hole
                return perimeter
    return perimeter


@kernel
def measure_shape(
    item: int,
    labels: Array,
    pitch: int,
    regions: Array,
    moments: Array,
    weights: Array,
    hull: Array,
    spectrum: Array,
    table: Array,
    column: int,
) -> None:
    """Write perimeter, axes, aspect ratio, eccentricity, orientation, solidity and bending."""
    region, fit, out = regions[item], moments[item], table[item]
    middle, half_gap = 0.5 * (fit[VAR_Y] + fit[VAR_X]), 0.5 * (fit[VAR_Y] - fit[VAR_X])
    split = np.sqrt(half_gap * half_gap + fit[COVARIANCE] * fit[COVARIANCE])
    major, minor = 4 * np.sqrt(middle + split), 4 * np.sqrt(max(middle - split, 0.0))
    left = _hull_side(labels, pitch, region, 1, hull)
    right = _hull_side(labels, pitch, region, -1, hull)
    out[column] = _outlines(labels, pitch, region, fit[AREA], weights, spectrum, out, column + 7)
    out[column + 1] = major
    out[column + 2] = minor
    out[column + 3] = max(major, 1.0) / max(minor, 1.0)
    out[column + 4] = np.sqrt(min(2 * split / (middle + split), 1.0)) if split > 0 else 0.0
    out[column + 5] = 0.5 * np.arctan2(fit[COVARIANCE], half_gap)
    out[column + 6] = fit[AREA] / (region[BOTTOM] - region[TOP] - left - right)
