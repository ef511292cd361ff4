"""Boxes and areas of labelled objects."""

import numpy as np

from gpuhet_kernels.compiler.dialect import (
    Array,
    atomic_add,
    atomic_max,
    atomic_min,
    lane,
    lanes,
    team_kernel,
)


@team_kernel
def bound_rows(item: int, labels: Array, offsets: Array, boxes: Array, areas: Array) -> None:
    """Add one row's runs of equal labels to their objects' boxes (y0, y1, x0, x1) and areas."""
    height, width = labels.shape[1], labels.shape[2]
    field, y = item // height, item % height
    row = labels[field, y]
    first = offsets[field] - 1
    for x in range(lane(), width, lanes()):
        label = row[x]
        if label > 0:
            if x == 0 or row[x - 1] != label:
                box = boxes[first + label]
                atomic_add(areas, first + label, np.int32(-x))
                if y < box[0]:
                    atomic_min(box, 0, np.int32(y))
                if y >= box[1]:
                    atomic_max(box, 1, np.int32(y + 1))
                if x < box[2]:
                    atomic_min(box, 2, np.int32(x))
            if x == width - 1 or row[x + 1] != label:
                atomic_add(areas, first + label, np.int32(x + 1))
                if x >= boxes[first + label, 3]:
                    atomic_max(boxes[first + label], 3, np.int32(x + 1))
