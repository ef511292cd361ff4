"""How many cells touch a cell, and how many lie near it."""

import numpy as np

from gpuhet_kernels.compiler.dialect import Array, kernel, lane, team_kernel
from gpuhet_kernels.compiler.packs import keep_rolled
from gpuhet_kernels.features.geometry import (
    BOTTOM,
    CENTRE_X,
    CENTRE_Y,
    LABEL,
    LEFT,
    ORIGIN,
    RIGHT,
    TOP,
    next_run,
    run_end,
)

NEAREST = 8  # neighbours that a density rests on: about the ring that surrounds a cell in a sheet


@team_kernel
def measure_contacts(
    item: int,
    labels: Array,
    height: int,
    pitch: int,
    regions: Array,
    seen_by: Array,
    table: Array,
    column: int,
) -> None:
    """Write how many cells share a pixel's side with this one, and their share of its outline.

    `seen_by` starts as zeros, and keeps for each label the last item that met it, plus one.
    """
    region = regions[item]
    label, sides, shared, neighbours = region[LABEL], 0, 0, 0
    for y in range(region[TOP], region[BOTTOM]):
        row = region[ORIGIN] + y * pitch
        start, stop = next_run(labels, label, row + region[LEFT], row + region[RIGHT])
        while start < stop:
            for side in range(4):  # the pixels to the run's left and right, above and below it
                keep_rolled()
                at, end, inside = start - 1, start, start > row
                if side == 1:
                    at, end, inside = stop, stop + 1, stop < row + pitch
                elif side == 2:
                    at, end, inside = start - pitch, stop - pitch, y > 0
                elif side == 3:
                    at, end, inside = start + pitch, stop + pitch, y < height - 1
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
            start, stop = next_run(labels, label, stop, row + region[RIGHT])
    if lane() == 0:
        table[item, column] = neighbours
        table[item, column + 1] = shared / sides


@kernel
def estimate_density(
    item: int,
    order: Array,
    height: int,
    width: int,
    regions: Array,
    moments: Array,
    nearest: Array,
    table: Array,
    column: int,
) -> None:
    """Write the other cells per million pixels, in the square that reaches the `NEAREST`th.

    `order` sorts the cells by field and then by row, so the search goes up and down from this one.
    """
    cell = order[item]
    y, x = moments[cell, CENTRE_Y], moments[cell, CENTRE_X]
    for k in range(NEAREST):
        nearest[k] = np.inf  # ascending distances, each the larger of those along y and x
    others = 0
    for step in range(-1, 2, 2):
        at = item + step
        while at >= 0 and at < order.shape[0]:
            other = order[at]
            rise = np.abs(moments[other, CENTRE_Y] - y)
            if regions[other, ORIGIN] != regions[cell, ORIGIN] or rise >= nearest[NEAREST - 1]:
                break
            distance = max(rise, np.abs(moments[other, CENTRE_X] - x))
            if distance < nearest[NEAREST - 1]:
                for k in range(NEAREST):
                    closer = min(nearest[k], distance)
                    distance = max(nearest[k], distance)
                    nearest[k] = closer
            others += 1
            at += step
    # Only the part within the field counts. Leaving out the cell on its rim makes it unbiased.
    reach = max(nearest[NEAREST - 1], 0.5)
    rows = min(y + reach, height - 0.5) - max(y - reach, -0.5)
    columns = min(x + reach, width - 0.5) - max(x - reach, -0.5)
    table[cell, column] = 1e6 * min(others, NEAREST - 1) / (rows * columns)
