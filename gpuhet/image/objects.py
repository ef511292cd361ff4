"""Where each label of a batch lies, so that kernels can work object by object."""

from dataclasses import dataclass, replace

import numpy as np

from gpuhet.backend.base import Array, Backend
from gpuhet_kernels.image.objects import bound_rows


@dataclass(frozen=True)
class Objects:
    """Device arrays about the objects of a batch. Label l of field f is `offsets[f] + l - 1`.

    A label below a field's largest that has no pixel has area 0 and an empty box (y1 <= y0).
    """

    offsets: Array  # (fields + 1,) int64
    fields: Array  # (objects,) int32
    labels: Array  # (objects,) int32
    boxes: Array  # (objects, 4) int32: y0, y1, x0, x1, ends excluded
    areas: Array  # (objects,) int32

    def __len__(self) -> int:
        return len(self.areas)


def find_objects(backend: Backend, labels: Array, counts: Array | None = None) -> Objects:
    """Find the objects of an int32 batch. `counts`, on the host, is each field's largest label."""
    n_fields, height, width = labels.shape
    if counts is None:
        counts = backend.to_host(labels.reshape(n_fields, -1).max(axis=1))
    starts = np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])
    fields = np.repeat(np.arange(n_fields, dtype=np.int32), counts)
    numbers = (np.arange(len(fields)) - starts[fields] + 1).astype(np.int32)
    empty = np.tile(np.array([height, 0, width, 0], np.int32), (len(fields), 1))
    offsets, boxes = backend.to_device(starts), backend.to_device(empty)
    areas = backend.xp.zeros(len(fields), np.int32)
    backend.launch(bound_rows, n_fields * height, labels, offsets, boxes, areas)
    return Objects(offsets, backend.to_device(fields), backend.to_device(numbers), boxes, areas)


def find_again(backend: Backend, objects: Objects, labels: Array) -> Objects:
    """The boxes and areas of the same objects in another batch, without leaving the device."""
    xp, (n_fields, height, width) = backend.xp, labels.shape
    boxes, areas = xp.zeros_like(objects.boxes), xp.zeros_like(objects.areas)
    boxes[:, 0], boxes[:, 2] = height, width
    backend.launch(bound_rows, n_fields * height, labels, objects.offsets, boxes, areas)
    return replace(objects, boxes=boxes, areas=areas)
