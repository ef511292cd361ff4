"""The image stages in their order, on one batch of fields that stays on the device."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from gpuhet.backend.base import Array, Backend
from gpuhet.backend.device import get_backend
from gpuhet.core.errors import InputError
from gpuhet.image.arrays import as_pixels
from gpuhet.image.fields import Segmented, segment_fields
from gpuhet.image.illumination import summarise_lighting
from gpuhet.image.labels import check_labels
from gpuhet.image.nuclei.find import estimate_diameter
from gpuhet.io.images.fields import Field
from gpuhet.io.images.read import read_field
from gpuhet.pipeline.images.recipe import Recipe
from gpuhet.pipeline.images.survey import CELL_LABELS, NUCLEI_LABELS, Probe

Images = dict[str, npt.NDArray[Any]]  # one field's, by channel id

_GPU_TURN = threading.Lock()


@contextmanager
def turn_on(backend: Backend) -> Iterator[None]:
    """Threads read files side by side, but take turns on a GPU, whose memory each would fill."""
    with _GPU_TURN if backend.name == "cuda" else nullcontext():
        yield


def load_field(root: Path, field: Field, channels: Sequence[str]) -> Images:
    """Read a field, with its pixels and labels in the types that the stages take."""
    return {
        channel: check_labels(image, channel)
        if channel in (NUCLEI_LABELS, CELL_LABELS)
        else as_pixels(image)
        for channel, image in read_field(root, field, channels).items()
    }


def probe_diameter(probe: Probe) -> float | InputError | None:
    """A field's nuclear diameter, None if it has no nuclei, or why it cannot be read."""
    try:
        (image,) = load_field(probe.root, probe.field, [probe.channel]).values()
    except InputError as error:
        return error
    if probe.channel == NUCLEI_LABELS:
        areas = np.unique(image[image > 0], return_counts=True)[1]
        return max(float(2 * np.sqrt(np.median(areas) / np.pi)), 3.0) if len(areas) else None
    backend = get_backend(probe.device)
    with turn_on(backend):
        return estimate_diameter(backend, backend.to_device(image[None]).astype(np.float32))


def probe_lighting(probe: Probe) -> Any:
    """A summary of a field's lighting, or why it cannot be read."""
    try:
        (image,) = load_field(probe.root, probe.field, [probe.channel]).values()
    except InputError as error:
        return error
    backend = get_backend(probe.device)
    with turn_on(backend):
        return summarise_lighting(backend, backend.to_device(image[None]), probe.diameter)[0]


def _upload(backend: Backend, images: Sequence[npt.NDArray[Any]]) -> Array:
    if len(images) == 1:
        return backend.to_device(images[0][None])
    return backend.xp.stack([backend.to_device(image) for image in images])


def segment(backend: Backend, recipe: Recipe, fields: Sequence[Mapping[str, Any]]) -> Segmented:
    """Find the nuclei and cells of fields that are alike in size and type."""
    batches = {c: _upload(backend, [images[c] for images in fields]) for c in recipe.channels}
    return segment_fields(
        backend,
        {marker: batches[channel] for channel, marker in recipe.stains.items()},
        diameter=recipe.diameter,
        radius=recipe.radius,
        height=recipe.height,
        flat_fields={marker: recipe.flat_fields.get(c) for c, marker in recipe.stains.items()},
        cytoplasm=recipe.cytoplasm,
        membrane=recipe.membrane,
        cell_distance=recipe.cell_distance,
        nuclei_labels=batches.get(NUCLEI_LABELS),
        cell_labels=batches.get(CELL_LABELS),
    )
