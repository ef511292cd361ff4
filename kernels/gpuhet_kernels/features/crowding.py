"""How many cells touch a cell, and how many lie near it."""

import numpy as np

from gpuhet_kernels.compiler.dialect import Array, kernel, lane, team_kernel
from gpuhet_kernels.features.geometry import Part, moments_of, next_run, region_of, run_end

NEAREST = 8  # neighbours that a density rests on: about the ring that surrounds a cell in a sheet


@team_kernel
def measure_contacts(item: int, cells: Part, seen_by: Array, table: Array) -> None:
    """Write how many cells share a pixel's side with this one, and their share of its outline.

    `seen_by` starts as zeros, and keeps for each label the last item that met it, plus one.
    """
    region = region_of(cells, item)
    labels, label, pitch = cells.labels, region.label, cells.pitch
    sides, shared, neighbours = 0, 0, 0
    for y in range(region.top, region.top + region.rows):
        row = cells.boxes[item, 0] + y * pitch
        right = row + region.left + region.columns
        start, stop = next_run(labels, label, row + region.left, right)
        while start < stop:
            for side in range(4):  # the pixels to the run's left and right, above and below it
                at, end, inside = start - 1, start, start > row
                if side == 1:
                    at, end, inside = stop, stop + 1, stop < row + pitch
                elif side == 2:
                    at, end, inside = start - pitch, stop - pitch, y > 0
                elif side == 3:
                    at, end, inside = start + pitch, stop + pitch, y < cells.height - 1
                while at < end:
                    other = int(labels[at]) if inside else 0
                    length = (run_end(labels, other, at, end) if inside else end) - at
                    if other != label:
                        sides += length
                        if other != 0:
                            shared += length
                            if lane() == 0:
                                neighbours += int(seen_by[other] != item + 1)
                                seen_by[other] = item + 1
                    at += length
            start, stop = next_run(labels, label, stop, right)
    if lane() == 0:
        table[item, 0], table[item, 1] = neighbours, shared / sides


@kernel
def estimate_density(
    item: int, order: Array, part: Part, moments: Array, nearest: Array, table: Array
) -> None:
    """Write the other cells per million pixels, in the square that reaches the `NEAREST`th.

    `order` sorts the cells by field and then by row, so the search goes up and down from this one.
    """
    cell = order[item]
    own = moments_of(moments, cell)
    for k in range(NEAREST):
        nearest[k] = np.inf  # ascending distances, each the larger of those along y and x
    others = 0
    for step in range(-1, 2, 2):
        at = item + step
        while at >= 0 and at < order.shape[0]:
            other = moments_of(moments, order[at])
            rise = np.abs(other.y - own.y)
            if part.boxes[order[at], 0] != part.boxes[cell, 0] or rise >= nearest[NEAREST - 1]:
                break
            distance = max(rise, np.abs(other.x - own.x))
            if distance < nearest[NEAREST - 1]:
                for k in range(NEAREST):
                    closer = min(nearest[k], distance)
                    distance = max(nearest[k], distance)
                    nearest[k] = closer
            others += 1
            at += step
    # Only the part within the field counts. Leaving out the cell on its rim makes it unbiased.
    reach = max(nearest[NEAREST - 1], 0.5)
    rows = min(own.y + reach, part.height - 0.5) - max(own.y - reach, -0.5)
    columns = min(own.x + reach, part.pitch - 0.5) - max(own.x - reach, -0.5)
    table[cell, 0] = 1e6 * min(others, NEAREST - 1) / (rows * columns)
