"""The cells of a batch, located once for all the feature families."""

from dataclasses import dataclass

import numpy as np

from gpuhet.backend.base import Array, Backend
from gpuhet.image.objects import Objects, find_objects
from gpuhet_kernels.geometry import LABEL, ORIGIN, TOP, find_moments


@dataclass(frozen=True)
class Compartment:
    """A batch of labels in the form that the feature kernels take."""

    labels: Array  # the batch, flattened
    regions: Array  # (cells, 6) int64: the field's start in `labels`, the label and its box
    objects: Objects


@dataclass(frozen=True)
class Cells:
    """Nuclei, and perhaps the bodies that contain them, by field and then by label."""

    backend: Backend
    height: int
    width: int
    nuclei: Compartment
    bodies: Compartment | None
    moments: Array  # (cells, 6) float64: each nucleus's area, centre and covariance

    def __len__(self) -> int:
        return len(self.moments)

    def on_edge(self) -> Array:
        """Whether each cell reaches the edge of its field."""
        edges = self.backend.to_device(np.array([0, self.height, 0, self.width], np.int32))
        return ((self.bodies or self.nuclei).objects.boxes == edges).any(axis=1)


def _compartment(backend: Backend, labels: Array, counts: Array) -> Compartment:
    objects = find_objects(backend, labels, counts)
    regions = backend.xp.empty((len(objects), 6), np.int64)
    regions[:, ORIGIN] = objects.fields * np.int64(labels.shape[1] * labels.shape[2])
    regions[:, LABEL] = objects.labels
    regions[:, TOP:] = objects.boxes
    return Compartment(labels.reshape(-1), regions, objects)


def locate_cells(
    backend: Backend, nuclei: Array, bodies: Array | None, counts: Array | None = None
) -> Cells:
    """Locate labels 1..n of each field. `counts`, on the host, holds each n if it is known."""
    if counts is None:
        counts = backend.to_host(nuclei.reshape(len(nuclei), -1).max(axis=1))
    _, height, width = nuclei.shape
    inner = _compartment(backend, nuclei, counts)
    outer = None if bodies is None else _compartment(backend, bodies, counts)
    moments = backend.xp.empty(inner.regions.shape, np.float64)
    backend.launch(find_moments, len(moments), inner.labels, width, inner.regions, moments)
    return Cells(backend, height, width, inner, outer, moments)
