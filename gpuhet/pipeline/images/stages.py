"""The image stages in their order, on one batch of fields that stays on the device."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from gpuhet.backend.base import Array, Backend
from gpuhet.backend.device import get_backend
from gpuhet.core.errors import InputError
from gpuhet.image.arrays import as_pixels
from gpuhet.image.background import remove_background
from gpuhet.image.cells import grow_cells
from gpuhet.image.illumination import correct_illumination, summarise_lighting
from gpuhet.image.labels import check_labels, match_cells, renumber
from gpuhet.image.nuclei.find import estimate_diameter, find_nuclei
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


@dataclass(frozen=True)
class Segmented:
    """Device batches, (field, y, x)."""

    raw: dict[str, Array]  # by marker, as read
    flat: dict[str, Array]  # evenly lit, without background
    nuclei: Array  # numbered 1..n in each field
    bodies: Array
    original: npt.NDArray[np.int64] | None  # users' own number for each nucleus


def _upload(backend: Backend, images: Sequence[npt.NDArray[Any]]) -> Array:
    if len(images) == 1:
        return backend.to_device(images[0][None])
    return backend.xp.stack([backend.to_device(image) for image in images])


def segment(backend: Backend, recipe: Recipe, fields: Sequence[Mapping[str, Any]]) -> Segmented:
    """Find the nuclei and cells of fields that are alike in size and type."""
    batches = {c: _upload(backend, [images[c] for images in fields]) for c in recipe.channels}
    raw, lit, flat = {}, {}, {}
    for channel, marker in recipe.stains.items():
        raw[marker] = batch = batches[channel]
        if channel in recipe.flat_fields:
            batch = correct_illumination(backend, batch, recipe.flat_fields[channel])
        # One pixel type from here on, so that each kernel is compiled once for all cameras.
        lit[marker] = flat[marker] = batch = batch.astype(np.float32, copy=False)
        if recipe.radius:
            flat[marker] = remove_background(
                backend, batch, recipe.radius, grey_level=recipe.height
            )

    if NUCLEI_LABELS in batches:
        numbered = renumber(backend, batches[NUCLEI_LABELS])
        nuclei, original = numbered.labels, numbered.original
    else:
        nuclei, original = find_nuclei(backend, next(iter(lit.values())), recipe.diameter), None
    if CELL_LABELS in batches:
        bodies = match_cells(backend, renumber(backend, nuclei), batches[CELL_LABELS])
    else:
        stains = [flat[marker] for marker in recipe.cytoplasm]
        bodies = grow_cells(backend, nuclei, stains, recipe.diameter, distance=recipe.cell_distance)
    return Segmented(raw, flat, nuclei, bodies, original)
