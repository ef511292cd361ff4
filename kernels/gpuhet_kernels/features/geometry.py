"""An object's pixels, runs and moments, which every feature family starts from.

The feature kernels take batches flattened to 1-D, and write one row of `table` for each object.
"""

from typing import NamedTuple

import numpy as np

from gpuhet_kernels.compiler.dialect import Array, helper, team_kernel
from gpuhet_kernels.compiler.packs import (
    Pack,
    below,
    both,
    first,
    holds,
    others,
    prefetch,
    read,
    width,
)

AHEAD = 4  # rows: a box is too narrow for the processor to see that its next rows will be read
PIXEL_VARIANCE = 1 / 12  # of a unit square; it gives a line of pixels an ellipse with a width


class Part(NamedTuple):
    """The nuclei, the cytoplasms or the whole cells of a batch."""

    labels: Array
    holes: Array  # labels that are taken out of those, if the part is `hollow`
    hollow: bool
    height: int
    pitch: int  # the fields' width
    boxes: Array  # (cells, 6) int64: the field's start, the label, top, bottom, left and right


class Region(NamedTuple):
    """One cell's part. A pixel's y and x count from the corner of its box."""

    labels: Array
    holes: Array
    hollow: bool
    label: int
    pitch: int
    corner: int  # in the flat batch
    top: int  # in the field
    left: int
    rows: int
    columns: int


class Moments(NamedTuple):
    """A row of `find_moments`' table: the central second moments are per pixel."""

    area: float
    y: float  # the centre, in the field
    x: float
    var_y: float
    var_x: float
    covariance: float


@helper
def region_of(part: Part, item: int) -> Region:
    box = part.boxes[item]
    label, top, left, rows, columns = box[1], box[2], box[4], box[3] - box[2], box[5] - box[4]
    corner = box[0] + top * part.pitch + left
    return Region(
        part.labels, part.holes, part.hollow, label, part.pitch, corner, top, left, rows, columns
    )


@helper
def moments_of(moments: Array, item: int) -> Moments:
    row = moments[item]
    return Moments(row[0], row[1], row[2], row[3], row[4], row[5])


@helper
def mask_at(region: Region, y: int, x: int) -> Pack:
    """A mask of the region's pixels, in the pack that starts at (y, x)."""
    at = region.corner + y * region.pitch + x
    prefetch(region.labels, at + AHEAD * region.pitch)
    mask = both(holds(region.labels, at, region.label), below(region.columns - x))
    if region.hollow:
        prefetch(region.holes, at + AHEAD * region.pitch)
        mask = both(mask, others(holds(region.holes, at, region.label)))
    return mask


@helper
def pixels_at(pixels: Array, region: Region, y: int, x: int) -> Pack:
    """That pack of an image."""
    prefetch(pixels, region.corner + (y + AHEAD) * region.pitch + x)
    return read(pixels, region.corner + y * region.pitch + x)


@helper
def run_end(labels: Array, label: int, start: int, end: int) -> int:
    """The first place from `start` on that does not hold `label`, or `end`."""
    while start < end:
        # Stepping by a constant lets the processor load the next pack before this one is known.
        step = first(others(holds(labels, start, label)))
        if step < width():
            return min(start + step, end)
        start += width()
    return end


@helper
def next_run(labels: Array, label: int, start: int, end: int) -> tuple[int, int]:
    """The first run of `label` within `labels[start:end]`, as its start and stop; empty if none."""
    step = width()
    while step == width() and start < end:
        step = first(holds(labels, start, label))
        start += step
    return min(start, end), run_end(labels, label, start, end)


@team_kernel
def find_moments(item: int, part: Part, table: Array) -> None:
    """Sum an object's moments run by run, in integers, so that symmetries hold exactly."""
    region = region_of(part, item)
    area, sum_y, sum_x = 0, 0, 0
    sum_yy, sum_xx, sum_xy = 0, 0, 0
    for y in range(region.rows):
        row = region.corner + y * part.pitch
        start, stop = next_run(part.labels, region.label, row, row + region.columns)
        while start < stop:
            n, x = stop - start, start - row
            run_x = n * (2 * x + n - 1) >> 1
            area += n
            sum_y += n * y
            sum_x += run_x
            sum_yy += n * y * y
            sum_xx += 6 * n * x * (x + n - 1) + (n - 1) * n * (2 * n - 1)  # six times the sum
            sum_xy += run_x * y
            start, stop = next_run(part.labels, region.label, stop, row + region.columns)
    count, along_y, along_x = np.float64(area), np.float64(sum_y), np.float64(sum_x)
    out = table[item]
    out[0], out[1], out[2] = count, region.top + along_y / count, region.left + along_x / count
    out[3] = (count * sum_yy - along_y * along_y) / (count * count)
    out[4] = (count * (sum_xx // 6) - along_x * along_x) / (count * count)
    out[5] = (count * sum_xy - along_y * along_x) / (count * count)
