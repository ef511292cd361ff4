"""Closed polygons: tracing, resampling, measuring and painting them.

A polygon is rows of (y, x, contact), in working pixels whose centres are whole numbers, and runs
clockwise on the screen. `contact` is 1 where it lies along a neighbour or the edge of the image.
"""

from typing import NamedTuple

import numpy as np

from gpuhet_kernels.compiler.dialect import (
    Array,
    atomic_add,
    atomic_max,
    helper,
    kernel,
    lane,
    lanes,
    single_on_gpu,
    team_kernel,
)
from gpuhet_kernels.nuclei.basins import FIRST_COLUMN, TOP, Basins
from gpuhet_kernels.nuclei.seeds import THRESHOLD, WorkingImage

Y, X, CONTACT = 0, 1, 2
MIN_VERTICES = 12
SPACING = 1.1  # steps between vertices


class Outlines(NamedTuple):
    """Polygons on the device."""

    fields: Array  # (n,) int32
    polygons: Array  # (n, most vertices, 3) float32
    counts: Array  # (n,) int32: vertices in use
    traits: Array  # (n, TRAITS) float32, by the columns in `outlines.py`


@helper
def wrap(i: int, n: int) -> int:
    """`i` modulo `n`, for -n <= i < 2n, without a division."""
    return i + n if i < 0 else (i - n if i >= n else i)


@helper
def sample(image: Array, y: float, x: float) -> float:
    """Interpolate bilinearly, repeating the image's edge."""
    height, width = int(image.shape[0]), int(image.shape[1])
    v, u = min(max(y, 0.0), height - 1.0), min(max(x, 0.0), width - 1.0)
    row, column = np.uint32(min(int(v), height - 2)), np.uint32(min(int(u), width - 2))
    below, beside = np.uint32(row + 1), np.uint32(column + 1)
    upper = image[row, column] + (u - column) * (image[row, beside] - image[row, column])
    lower = image[below, column] + (u - column) * (image[below, beside] - image[below, column])
    return upper + (v - row) * (lower - upper)


@helper
def direction(polygon: Array, a: int, b: int) -> tuple[float, float, float]:
    """The unit vector (y, x) from one vertex to another, and their distance."""
    dy, dx = float(polygon[b, Y] - polygon[a, Y]), float(polygon[b, X] - polygon[a, X])
    length = np.sqrt(dy * dy + dx * dx) + 1e-9
    return dy / length, dx / length, length


@helper
def resample(source: Array, n: int, step: float, target: Array) -> int:
    """Write evenly spaced vertices along `source` to `target`, and return their number."""
    perimeter = 0.0
    for i in range(n):
        perimeter += direction(source, i, wrap(i + 1, n))[2]
    count = min(max(int(perimeter / (SPACING * step) + 0.5), MIN_VERTICES), int(target.shape[0]))
    k, passed = 0, 0.0
    for i in range(n):
        j = wrap(i + 1, n)
        length = direction(source, i, j)[2]
        while k < count and (k * perimeter / count < passed + length or i == n - 1):
            t = (k * perimeter / count - passed) / length
            for column in range(3):
                target[k, column] = source[i, column] + t * (source[j, column] - source[i, column])
            k += 1
        passed += length
    return count


@helper
def edge_moments(polygon: Array, a: int, b: int) -> tuple[float, float, float, float, float, float]:
    """One edge's share of the integrals of 1, y, x, yy, xx and xy, about the first vertex."""
    y, x = float(polygon[a, Y] - polygon[0, Y]), float(polygon[a, X] - polygon[0, X])
    v, u = float(polygon[b, Y] - polygon[0, Y]), float(polygon[b, X] - polygon[0, X])
    area = (x * v - u * y) / 2
    return (
        area,
        area * (y + v) * (1 / 3),
        area * (x + u) * (1 / 3),
        area * (y * y + y * v + v * v) * (1 / 6),
        area * (x * x + x * u + u * u) * (1 / 6),
        area * (2 * x * y + x * v + u * y + 2 * u * v) * (1 / 12),
    )


@helper
def fit_ellipse(
    area: float, y: float, x: float, yy: float, xx: float, xy: float
) -> tuple[float, float]:
    """From moments: the misfit (0 for an ellipse, 0.23 for half one) and the log aspect ratio."""
    scale = 1 / max(area, 1e-6)
    tall, wide = (yy - y * y * scale) * scale, (xx - x * x * scale) * scale
    skew = (xy - x * y * scale) * scale
    root = np.sqrt(max(tall * wide - skew * skew, 1e-12))
    misfit = np.sqrt(max(1 - area / (4 * np.pi * root), 0.0) + 1e-3)
    return misfit, np.sqrt(max((tall + wide) / (2 * root) - 1, 0.0) * 2)


@single_on_gpu
@kernel
def trace_clumps(
    item: int, roots: Array, basins: Basins, batch: WorkingImage, trail: Array, out: Outlines
) -> None:
    """Walk around a clump's outside, along the sides of its pixels, so that holes are filled."""
    root, clumps = int(roots[item]), basins.clumps
    image, owner = batch.fine[out.fields[item]], basins.owners[out.fields[item]]
    height, width = int(image.shape[0]), int(image.shape[1])
    top, start = int(basins.extents[root, TOP]), int(basins.extents[root, FIRST_COLUMN])
    y, x, dy, dx = top, start, -1, 0  # a pixel inside, and the step out of it
    n, closed = 0, False
    while not closed and n < int(trail.shape[0]):
        reach, contact = 0.5, 1.0
        if y + dy >= 0 and y + dy < height and x + dx >= 0 and x + dx < width:
            inside, outside = float(image[y, x]), float(image[y + dy, x + dx])
            threshold = float(basins.levels[owner[y + 1, x + 1] - 1, THRESHOLD])
            if owner[y + dy + 1, x + dx + 1] == 0:
                contact = 0.0
                if inside > threshold and threshold >= outside:
                    reach = (inside - threshold) / (inside - outside)
        trail[n, Y], trail[n, X], trail[n, CONTACT] = y + reach * dy, x + reach * dx, contact
        n += 1
        ay, ax = dx, -dy  # ahead
        if clumps[owner[y + ay + dy + 1, x + ax + dx + 1]] == root:
            y, x, dy, dx = y + ay + dy, x + ax + dx, -ay, -ax
        elif clumps[owner[y + ay + 1, x + ax + 1]] == root:
            y, x = y + ay, x + ax
        else:
            dy, dx = ay, ax
        closed = y == top and x == start and dy == -1
    out.counts[item] = resample(trail, n, batch.step, out.polygons[item])


@helper
def _next_span(polygon: Array, n: int, y: float, after: float) -> tuple[float, float, int]:
    """The first two places beyond `after` where a row crosses the polygon, and how many do."""
    first, second, count = 1e30, 1e30, 0
    v, u = float(polygon[n - 1, Y]), float(polygon[n - 1, X])
    for i in range(n):
        if (v <= y) != (polygon[i, Y] <= y):
            x = u + (y - v) * (polygon[i, X] - u) / (polygon[i, Y] - v)
            if x > after:
                second, first = min(second, max(first, x)), min(first, x)
                count += 1
        v, u = float(polygon[i, Y]), float(polygon[i, X])
    return first, second, count


@team_kernel
def paint_polygons(
    item: int, nuclei: Outlines, firsts: Array, tall: float, wide: float, out: Array, areas: Array
) -> None:
    """Fill a polygon at full resolution, numbering from the one that `firsts` gives its field.

    Where two overlap, the higher number wins.
    """
    polygon, n, field = nuclei.polygons[item], int(nuclei.counts[item]), nuclei.fields[item]
    image, number = out[field], np.int32(item - firsts[field] + 1)
    low, high = polygon[0, Y], polygon[0, Y]
    for i in range(n):
        low, high = min(low, polygon[i, Y]), max(high, polygon[i, Y])
    top = max(int((low + 0.5) * tall + 0.5), 0)
    bottom = min(int((high + 0.5) * tall + 0.5), int(image.shape[0]))
    area = 0
    for y in range(top + lane(), bottom, lanes()):
        row, stop, count = image[y], -1e30, 4
        while count >= 4:
            start, stop, count = _next_span(polygon, n, (y + 0.5) / tall - 0.5, stop)
            if count >= 2:
                right = min(int((stop + 0.5) * wide + 0.5), int(image.shape[1]))
                for x in range(max(int((start + 0.5) * wide + 0.5), 0), right):
                    old = atomic_max(row, x, number)
                    if old < number:
                        area += 1
                        if old > 0:
                            atomic_add(areas, item + int(old - number), np.int32(-1))
    atomic_add(areas, item, np.int32(area))
