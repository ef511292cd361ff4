"""Where each label of a batch lies, so that kernels can work object by object."""

import numpy as np
import numpy.typing as npt

from gpuhet.backend.base import Array, Backend
from gpuhet_kernels.image.objects import Objects, bound_rows


def largest_labels(backend: Backend, labels: Array) -> npt.NDArray[np.int64]:
    """Each field's largest label, on the host."""
    return backend.to_host(labels.reshape(len(labels), -1).max(axis=1)).astype(np.int64)


def object_starts(counts: npt.NDArray[np.int64]) -> npt.NDArray[np.int64]:
    """Where each field's objects start in the batch's list, given how many each has."""
    return np.cumsum(counts) - counts


def object_labels(counts: npt.NDArray[np.int64]) -> npt.NDArray[np.int64]:
    """1..n for each field, end to end."""
    return np.arange(1, counts.sum() + 1) - np.repeat(object_starts(counts), counts)


def find_objects(backend: Backend, labels: Array, counts: Array | None = None) -> Objects:
    """Find the objects of an int32 batch. `counts`, on the host, is each field's largest label."""
    counts = largest_labels(backend, labels) if counts is None else counts
    offsets = backend.to_device(np.concatenate([[0], np.cumsum(counts, dtype=np.int64)]))
    fields = backend.to_device(np.repeat(np.arange(len(labels), dtype=np.int32), counts))
    numbers = backend.to_device(object_labels(counts).astype(np.int32))
    boxes, areas = boxes_and_areas(backend, labels, offsets, len(fields))
    return Objects(offsets, fields, numbers, boxes, areas)


def boxes_and_areas(
    backend: Backend, labels: Array, offsets: Array, n_objects: int
) -> tuple[Array, Array]:
    """Those of `Objects` with the given `offsets`, without leaving the device."""
    xp, (n_fields, height, width) = backend.xp, labels.shape
    boxes, areas = xp.zeros((n_objects, 4), np.int32), xp.zeros(n_objects, np.int32)
    boxes[:, 0], boxes[:, 2] = height, width
    backend.launch(bound_rows, n_fields * height, labels, offsets, boxes, areas)
    return boxes, areas
