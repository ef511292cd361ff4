"""The cells of a batch, located once for all the feature families."""

from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from gpuhet.backend.base import Array, Backend
from gpuhet.core.errors import InputError
from gpuhet.image.objects import Objects, find_objects
from gpuhet_kernels.features.geometry import BOTTOM, LABEL, LEFT, ORIGIN, RIGHT, TOP, find_moments

# Work goes box by box. The boxes of real cells cover a field a few times at most.
MAX_COVER = 200


@dataclass(frozen=True)
class Compartment:
    """A batch of labels in the form that the feature kernels take, on the device."""

    labels: Array  # the batch, flattened
    regions: Array  # (cells, 6) int64: the field's start in `labels`, the label and its box
    areas: Array  # (cells,) int32


@dataclass(frozen=True)
class Cells:
    """Nuclei, and perhaps the bodies that contain them, by field and then by label."""

    backend: Backend
    height: int
    width: int
    nuclei: Compartment
    bodies: Compartment | None
    moments: Array  # (cells, 6) float64, on the device: each nucleus's area, centre and covariance
    field: npt.NDArray[np.int32]
    label: npt.NDArray[np.int32]
    on_edge: npt.NDArray[np.bool_]
    extents: npt.NDArray[np.int64]  # (cells, 2): the rows and columns of each nucleus's box

    def __len__(self) -> int:
        return len(self.label)


def largest_labels(backend: Backend, labels: Array) -> npt.NDArray[np.int64]:
    """Each field's largest label, on the host."""
    return backend.to_host(labels.reshape(len(labels), -1).max(axis=1)).astype(np.int64)


def _extents(regions: npt.NDArray[np.int64]) -> npt.NDArray[np.int64]:
    return regions[:, (BOTTOM, RIGHT)] - regions[:, (TOP, LEFT)]


def _refuse_scattered(regions: npt.NDArray[np.int64], name: str, pixels: int) -> None:
    cover = np.bincount(regions[:, ORIGIN] // pixels, _extents(regions).prod(axis=1), 1).max()
    if cover > MAX_COVER * pixels:
        raise InputError(
            f"The labels of the {name} are scattered: their boxes cover a field "
            f"{cover / pixels:,.0f} times; the limit is {MAX_COVER}. Is it an image, not labels?"
        )


def locate_cells(
    backend: Backend, nuclei: Array, bodies: Array | None, counts: Array | None = None
) -> Cells:
    """Locate the labels that have a nucleus. `counts`, on the host, is each field's largest."""
    counts = largest_labels(backend, nuclei) if counts is None else counts
    _, height, width = nuclei.shape
    inner = find_objects(backend, nuclei, counts)
    present = backend.to_host(inner.areas) > 0
    field, label = backend.to_host(inner.fields)[present], backend.to_host(inner.labels)[present]

    def compartment(name: str, labels: Array, objects: Objects) -> tuple[Compartment, Array]:
        regions = np.empty((len(label), 6), np.int64)
        regions[:, ORIGIN], regions[:, LABEL] = field * np.int64(height * width), label
        regions[:, TOP:] = backend.to_host(objects.boxes)[present]
        _refuse_scattered(regions, name, height * width)
        areas = backend.to_device(backend.to_host(objects.areas)[present])
        return Compartment(labels.reshape(-1), backend.to_device(regions), areas), regions

    located, regions = compartment("nuclei", nuclei, inner)
    extents, around = _extents(regions), None
    if bodies is not None:
        around, regions = compartment("bodies", bodies, find_objects(backend, bodies, counts))
    on_edge = (regions[:, TOP:] == (0, height, 0, width)).any(axis=1)
    moments = backend.xp.empty(regions.shape, np.float64)
    backend.launch(find_moments, len(moments), located.labels, width, located.regions, moments)
    return Cells(backend, height, width, located, around, moments, field, label, on_edge, extents)
