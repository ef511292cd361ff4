"""Boxes and areas of labelled objects."""

from typing import NamedTuple

import numpy as np

from gpuhet_kernels.compiler.dialect import (
    Array,
    atomic_add,
    atomic_max,
    atomic_min,
    helper,
    lane,
    lanes,
    team_kernel,
)


class Objects(NamedTuple):
    """Device arrays about the objects of a batch. Label l of field f is `offsets[f] + l - 1`.

    A label below a field's largest that has no pixel has area 0 and an empty box (y1 <= y0).
    """

    offsets: Array  # (fields + 1,) int64
    fields: Array  # (objects,) int32
    labels: Array  # (objects,) int32
    boxes: Array  # (objects, 4) int32: y0, y1, x0, x1, ends excluded
    areas: Array  # (objects,) int32


@helper
def _lower(box: Array, side: int, value: int) -> None:
    """An atomic is dear on a CPU, so its single lane looks first. A GPU's does not wait for it."""
    if lanes() > 1 or value < box[side]:
        atomic_min(box, side, np.int32(value))


@helper
def _raise(box: Array, side: int, value: int) -> None:
    if lanes() > 1 or value > box[side]:
        atomic_max(box, side, np.int32(value))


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
                _lower(box, 0, y)
                _raise(box, 1, y + 1)
                _lower(box, 2, x)
            if x == width - 1 or row[x + 1] != label:
                atomic_add(areas, first + label, np.int32(x + 1))
                _raise(boxes[first + label], 3, x + 1)
