"""The cells of a batch, located once for all the feature families."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from gpuhet.backend.base import Array, Backend
from gpuhet.core.errors import InputError
from gpuhet.features.columns import PartName
from gpuhet.image.labels import relabel
from gpuhet.image.objects import find_objects, largest_labels
from gpuhet_kernels.compiler.dialect import Kernel, Scratch
from gpuhet_kernels.features.geometry import Moments, Part, find_moments
from gpuhet_kernels.features.windows import window_size
from gpuhet_kernels.image.objects import Objects

# Work goes box by box. The boxes of real cells cover a field a few times at most.
MAX_COVER = 200


class LocatedCells:
    """The images and the cells of a batch, by field and then by label.

    `labels` has the batches of the "nucleus", of the "cell", or of both in that order. `counts`, on
    the host, is each field's largest label.
    """

    def __init__(
        self,
        backend: Backend,
        images: Mapping[str, Array],
        labels: Mapping[PartName, Array],
        diameter: float,
        counts: Array | None = None,
    ) -> None:
        self.backend, self.diameter = backend, diameter
        self.images = {marker: image.reshape(-1) for marker, image in images.items()}
        self.parts: dict[PartName, Part] = {}
        self.extents: dict[PartName, Array] = {}  # on the host: the rows and columns of each box
        self.moments: dict[PartName, Array] = {}  # (cells, `Moments`) float64
        self._results: dict[Any, Array] = {}

        (name, core), *around = labels.items()
        counts = largest_labels(backend, core) if counts is None else counts
        cores = find_objects(backend, core, counts)
        areas, field, label = backend.download(cores.areas, cores.fields, cores.labels)
        self._present = areas > 0
        self.field, self.label = field[self._present], label[self._present]
        self.on_edge = np.zeros(len(self), bool)
        self._add(name, core, cores)
        for name, bodies in around:
            objects = find_objects(backend, bodies, counts)
            if not areas.all() and backend.to_host(objects.areas)[areas == 0].any():
                # A body without a nucleus would count as a neighbour.
                bodies = relabel(
                    backend, bodies, objects.offsets, objects.labels * (cores.areas > 0)
                )
            self._add(name, bodies, objects)
            self.parts["cytoplasm"] = self.parts[name]._replace(holes=core.ravel(), hollow=True)
            self.extents["cytoplasm"] = self.extents[name]

    def __len__(self) -> int:
        return len(self.label)

    def _add(self, name: PartName, labels: Array, objects: Objects) -> None:
        backend, (_, height, width) = self.backend, labels.shape
        sides = backend.to_host(objects.boxes)[self._present].astype(np.int64)
        self.extents[name] = sides[:, 1::2] - sides[:, ::2]
        cover = np.bincount(self.field, self.extents[name].prod(axis=1), 1).max() / (height * width)
        if cover > MAX_COVER:
            raise InputError(
                f"The labels of the {'nuclei' if name == 'nucleus' else 'bodies'} are scattered: "
                f"their boxes cover a field {cover:,.0f} times; the limit is {MAX_COVER}. Is it an "
                "image, not labels?"
            )
        self.on_edge |= (sides == (0, height, 0, width)).any(axis=1)
        boxes = np.column_stack([self.field * np.int64(height * width), self.label, sides])
        part = Part(labels.ravel(), labels.ravel(), False, height, width, backend.to_device(boxes))
        self.parts[name] = part
        self.moments[name] = backend.xp.empty((len(self), len(Moments._fields)), np.float64)
        backend.launch(find_moments, len(self), part, self.moments[name])

    def table(self, n_columns: int, kernel: Kernel, *arguments: Any) -> Array:
        """The table that a kernel takes as its last argument and fills; NaN where it does not."""
        table = self.backend.xp.full((len(self), n_columns), np.nan, np.float32)
        self.backend.launch(kernel, len(self), *arguments, table)
        return table

    def once(self, function: Callable[..., Array], *arguments: Any) -> Array:
        """`function(self, *arguments)`, which is worked out only when it is first asked for."""
        if (key := (function, *arguments)) not in self._results:
            self._results[key] = function(self, *arguments)
        return self._results[key]

    def windows(self, part: PartName, margin: int, planes: int) -> Scratch:
        """Work space for `planes` copies of a part's box, with `margin` pixels around each."""
        return Scratch((planes * window_size(self.extents[part], margin),), np.float32)
