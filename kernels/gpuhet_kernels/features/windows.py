"""Copies of an object's box in a team's work space, where filters need no test for an edge.

A window is a plane of float32 whose rows are a whole number of packs long. The box starts its
rows, and has `margin + 1` rows above and below it. The end of each row is the right margin of that
row and the left margin of the next, so a filter is one flat loop over the box's rows.
"""

from typing import Any

import numpy as np

from gpuhet_kernels.compiler.dialect import Array, helper, lane, lanes
from gpuhet_kernels.compiler.packs import (
    WIDEST,
    Pack,
    exceeds,
    keep_rolled,
    load,
    read,
    splat,
    store,
    where,
    width,
)
from gpuhet_kernels.features.geometry import BOTTOM, LABEL, LEFT, ORIGIN, RIGHT, TOP, part_mask

OUTSIDE = np.inf  # what a window holds where there is no pixel of the compartment


def window_size(extents: Array, margin: int) -> int:
    """Room for a window of any of the boxes with these (rows, columns), on any device."""
    rows, columns = (extents + 2 * margin).T
    return int(((rows + 2) * (columns + WIDEST)).max()) + WIDEST


@helper
def window_shape(region: Array, margin: int) -> tuple[int, int, int, int]:
    """The length of a row, where the box's rows start and stop, and the size of the plane."""
    stride = (region[RIGHT] - region[LEFT] + 2 * margin + width() - 1) // width() * width()
    start = (margin + 1) * stride
    stop = start + (region[BOTTOM] - region[TOP]) * stride
    return stride, start, stop, stop + start


@helper
def clear(work: Array, start: int, stop: int) -> None:
    for at in range(start, stop, width()):
        keep_rolled()
        store(work, at, splat(OUTSIDE))


@helper
def cut_out(
    pixels: Array,
    labels: Array,
    holes: Array,
    hollow: bool,
    pitch: int,
    region: Array,
    work: Array,
    at: int,
    stride: int,
) -> None:
    """Write the box's rows from `at` on: the compartment's pixels, and `OUTSIDE` elsewhere."""
    for y in range(region[TOP], region[BOTTOM]):
        row = region[ORIGIN] + y * pitch
        for x in range(row + region[LEFT], row + region[LEFT] + stride, width()):
            keep_rolled()
            mask = part_mask(labels, holes, hollow, region[LABEL], x, row + region[RIGHT])
            store(work, at, where(mask, read(pixels, x), splat(OUTSIDE)))
            at += width()


@helper
def inside(work: Array, at: int) -> Pack:
    """A mask of the compartment's pixels in a pack of a window."""
    return exceeds(splat(OUTSIDE), load(work, at))


@helper
def mirror(i: int, n: int) -> int:
    """Where index `i` falls in an axis of length `n` that is mirrored at its ends (cba|abc)."""
    while i < 0 or i >= n:
        i = -1 - i if i < 0 else 2 * n - 1 - i
    return i


@helper
def copy_row(
    pixels: Array, row: int, pitch: int, left: int, n: int, mean: Any, work: Array, at: int
) -> None:
    """Copy `n` pixels, less `mean`, from column `left` on, which may be outside the field."""
    if left >= 0 and left + n <= pitch:
        for x in range(0, n, width()):
            keep_rolled()
            store(work, at + x, read(pixels, row + left + x) - mean)
    else:
        for x in range(lane(), n, lanes()):
            keep_rolled()
            work[at + x] = np.float32(pixels[row + mirror(left + x, pitch)]) - mean
