"""The cells of a batch, located once for all the feature families."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import numpy.typing as npt

from gpuhet.backend.base import Array, Backend
from gpuhet.core.errors import InputError
from gpuhet.features.columns import Part
from gpuhet.image.labels import relabel
from gpuhet.image.objects import Objects, find_objects, largest_labels
from gpuhet_kernels.compiler.dialect import Scratch
from gpuhet_kernels.features.geometry import BOTTOM, LABEL, LEFT, ORIGIN, RIGHT, TOP, find_moments
from gpuhet_kernels.features.windows import window_size

# Work goes box by box. The boxes of real cells cover a field a few times at most.
MAX_COVER = 200


@dataclass(frozen=True)
class Compartment:
    """A batch of labels in the form that the feature kernels take."""

    name: Literal["nucleus", "cell"]
    labels: Array  # the batch, flattened
    regions: Array  # (cells, 6) int64: the field's start in `labels`, the label and its box
    moments: Array  # (cells, 6) float64: area, centre and covariance
    extents: npt.NDArray[np.int64]  # (cells, 2), on the host: the rows and columns of each box


@dataclass(frozen=True)
class LocatedCells:
    """The cells of a batch, by field and then by label."""

    backend: Backend
    height: int
    width: int
    compartments: tuple[Compartment, ...]  # nuclei, whole cells, or both in that order
    field: npt.NDArray[np.int32]
    label: npt.NDArray[np.int32]
    on_edge: npt.NDArray[np.bool_]

    def __len__(self) -> int:
        return len(self.label)

    @property
    def core(self) -> Compartment:
        """The nuclei, or the whole cells if there are no nuclei."""
        return self.compartments[0]

    @property
    def whole(self) -> Compartment:
        """The whole cells, or the nuclei if there is nothing else."""
        return self.compartments[-1]

    def _around(self, part: Part) -> Compartment:
        return self.core if part == "nucleus" else self.whole

    def outlines(self, part: Part) -> tuple[Any, ...]:
        """A kernel's `labels, holes, hollow, pitch, regions` for one part of each cell."""
        around = self._around(part)
        return around.labels, self.core.labels, part == "cytoplasm", self.width, around.regions

    def windows(self, part: Part, margin: int, planes: int) -> Scratch:
        """Work space for `planes` copies of a part's box, with `margin` pixels around each."""
        return Scratch((planes * window_size(self._around(part).extents, margin),), np.float32)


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
    backend: Backend, nuclei: Array | None, bodies: Array | None, counts: Array | None = None
) -> LocatedCells:
    """Locate the nuclei and their bodies, or one of the two.

    `counts`, on the host, is each field's largest label.
    """
    core = bodies if nuclei is None else nuclei
    assert core is not None
    counts = largest_labels(backend, core) if counts is None else counts
    _, height, width = core.shape
    cores = find_objects(backend, core, counts)
    present = backend.to_host(cores.areas) > 0
    field, label = backend.to_host(cores.fields)[present], backend.to_host(cores.labels)[present]
    on_edge = np.zeros(len(label), bool)

    def compartment(
        name: Literal["nucleus", "cell"], labels: Array, objects: Objects
    ) -> Compartment:
        boxes = np.empty((len(label), 6), np.int64)
        boxes[:, ORIGIN], boxes[:, LABEL] = field * np.int64(height * width), label
        boxes[:, TOP:] = backend.to_host(objects.boxes)[present]
        _refuse_scattered(boxes, "nuclei" if name == "nucleus" else "bodies", height * width)
        on_edge[(boxes[:, TOP:] == (0, height, 0, width)).any(axis=1)] = True
        flat, regions = labels.reshape(-1), backend.to_device(boxes)
        moments = backend.xp.empty(boxes.shape, np.float64)
        backend.launch(find_moments, len(label), flat, width, regions, moments)
        return Compartment(name, flat, regions, moments, _extents(boxes))

    compartments = [compartment("cell" if nuclei is None else "nucleus", core, cores)]
    if nuclei is not None and bodies is not None:
        objects = find_objects(backend, bodies, counts)
        if not present.all() and backend.to_host(objects.areas)[~present].any():
            # A body without a nucleus would count as a neighbour.
            bodies = relabel(backend, bodies, objects, objects.labels * (cores.areas > 0))
        compartments.append(compartment("cell", bodies, objects))
    return LocatedCells(backend, height, width, tuple(compartments), field, label, on_edge)
