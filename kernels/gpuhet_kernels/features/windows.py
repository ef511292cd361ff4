"""Copies of an object's box in a team's work space, where filters need no test for an edge.

A window is a plane of float32 whose rows are a whole number of packs long. The box starts its
rows, and has `margin + 1` rows above and below it. The end of each row is the right margin of that
row and the left margin of the next, so a filter is one flat loop over the box's rows.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuhet_kernels.compiler.dialect import Array, helper, lane, lanes
from gpuhet_kernels.compiler.packs import (
    WIDEST,
    Pack,
    exceeds,
    load,
    read,
    splat,
    store,
    where,
    width,
)
from gpuhet_kernels.features.geometry import Part, Region, mask_at, pixels_at

OUTSIDE = np.inf  # what a window holds where there is no pixel of the compartment


class Window(NamedTuple):
    """Places in a window, from its start."""

    stride: int  # the length of a row
    start: int  # of the box's rows
    length: int  # of those together
    size: int  # of the plane


def window_size(extents: Array, margin: int) -> int:
    """Room for a window of any of the boxes with these (rows, columns), on any device."""
    rows, columns = (extents + 2 * margin).T
    return int(((rows + 2) * (columns + WIDEST)).max()) + WIDEST


@helper
def window_of(region: Region, margin: int) -> Window:
    stride = (region.columns + 2 * margin + width() - 1) // width() * width()
    start, length = (margin + 1) * stride, region.rows * stride
    return Window(stride, start, length, length + 2 * start)


@helper
def fill(work: Array, start: int, length: int, value: float) -> None:
    for at in range(start, start + length, width()):
        store(work, at, splat(value))


@helper
def cut_out(pixels: Array, region: Region, window: Window, work: Array) -> None:
    """Fill the first plane with the region's pixels, and with `OUTSIDE` elsewhere."""
    fill(work, 0, window.size, OUTSIDE)
    for y in range(region.rows):
        for x in range(0, region.columns, width()):
            pack = where(mask_at(region, y, x), pixels_at(pixels, region, y, x), splat(OUTSIDE))
            store(work, window.start + y * window.stride + x, pack)


@helper
def inside(work: Array, at: int) -> Pack:
    """A mask of the compartment's pixels in a pack of a window."""
    return exceeds(splat(OUTSIDE), load(work, at))


@helper
def _mirror(i: int, n: int) -> int:
    """Where index `i` falls in an axis of length `n` that is mirrored at its ends (cba|abc)."""
    while i < 0 or i >= n:
        i = -1 - i if i < 0 else 2 * n - 1 - i
    return i


@helper
def copy_row(
    pixels: Array, part: Part, item: int, y: int, x: int, n: int, less: Any, work: Array, at: int
) -> None:
    """Copy `n` pixels from (y, x) of an item's field on, less a level. The field is mirrored."""
    row = part.boxes[item, 0] + _mirror(y, part.height) * part.pitch
    if x >= 0 and x + n <= part.pitch:
        for i in range(0, n, width()):
            store(work, at + i, read(pixels, row + x + i) - less)
    else:
        for i in range(lane(), n, lanes()):
            work[at + i] = np.float32(pixels[row + _mirror(x + i, part.pitch)]) - less
