"""How many cells touch a cell, and how many lie near it."""

import numpy as np

from gpuhet_kernels.compiler.dialect import Array, helper, kernel
from gpuhet_kernels.features.geometry import (
    BOTTOM,
    CENTRE_X,
    CENTRE_Y,
    LABEL,
    LEFT,
    ORIGIN,
    RIGHT,
    TOP,
)

NEAREST = 8  # neighbours that a density rests on: about the ring that surrounds a cell in a sheet


@helper
def _add_once(label: int, members: Array, slots: Array, count: int) -> int:
    """Add to a set of `count` labels whose arrays were never cleared (Briggs and Torczon 1993)."""
    slot = slots[label]
    if slot >= 0 and slot < count and members[slot] == label:
        return count
    members[count], slots[label] = label, count
    return count + 1


@kernel
def count_contacts(
    item: int,
    labels: Array,
    height: int,
    pitch: int,
    regions: Array,
    members: Array,
    slots: Array,
    table: Array,
    column: int,
) -> None:
    """Write how many cells share a pixel's side with this one, and their share of its outline."""
    region = regions[item]
    label, sides, shared, neighbours = region[LABEL], 0, 0, 0
    for y in range(region[TOP], region[BOTTOM]):
        row = region[ORIGIN] + y * pitch
        for x in range(region[LEFT], region[RIGHT]):
            if labels[np.uint64(row + x)] == label:
                for side in range(4):
                    dy, dx = int(side == 0) - int(side == 1), int(side == 2) - int(side == 3)
                    other = 0
                    if y + dy >= 0 and y + dy < height and x + dx >= 0 and x + dx < pitch:
                        other = int(labels[np.uint64(row + x + dy * pitch + dx)])
                    if other != label:
                        sides += 1
                        if other != 0:
                            shared += 1
                            neighbours = _add_once(other, members, slots, neighbours)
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
