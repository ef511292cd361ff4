"""Find the nuclei in raw images of a DNA stain."""

import math
from typing import Any

import numpy as np

from gpuhet.backend.base import Array, Backend
from gpuhet.backend.device import Device, get_backend
from gpuhet.image.arrays import as_pixels, check_image, check_length, map_images
from gpuhet.image.nuclei.debris import describe, select_nuclei, weigh
from gpuhet.image.nuclei.diameter import guess_diameters
from gpuhet.image.nuclei.outlines import find_outlines, paint, refine, select
from gpuhet.image.nuclei.working import prepare
from gpuhet.image.parameters import Parameters, load_parameters
from gpuhet_kernels.nuclei.outlines import AREA, BORDER
from gpuhet_kernels.nuclei.polygons import Outlines
from gpuhet_kernels.nuclei.seeds import WorkingImage

MIN_DIAMETER = 3  # pixels
# Nuclei are sought again unless the assumed size was within these multiples of theirs. Too large a
# size does less harm than too small a one, which cuts nuclei up.
SETTLED = 0.9, 1.22
MAX_OFFSET = 1.2  # steps
SIZING_ROUNDS = 3
MAX_BORDER = 0.2  # of its outline: a nucleus with more on the image's edge says little of sizes


def segment_nuclei(image: Any, *, diameter: float | None = None, device: Device = "auto") -> Any:
    """Label the nuclei in a raw image, or a (field, y, x) batch, of a fluorescent DNA stain.

    Seeds are bright blobs of the scale-space Hessian, outlines are moved onto the edge, and clumps
    are cut at their notches (after Han et al. 2009). Nuclei must be brighter than their
    surroundings; the light may be uneven. The time is in proportion to the pixels.

    Args:
        diameter: That of a typical nucleus, in pixels. By default it is estimated for each field.

    Returns:
        int32 labels, 1..n in each field, with the nuclei at the edge included.
    """
    image, backend = check_image(image, "image"), get_backend(device)
    if diameter is not None:
        diameter = check_length(diameter, "diameter", least=MIN_DIAMETER)

    def stage(batch: Array) -> Array:
        batch = _without_offset(batch)
        if diameter is None:
            return find_unsized(backend, batch, load_parameters())
        return find_nuclei(backend, batch, diameter)

    return map_images(backend, stage, image, dtype=np.int32)


def _without_offset(batch: Array) -> Array:
    """Pixels for the kernels. float32 would lose the detail of a wide type on a large offset."""
    if batch.dtype.itemsize > 2 and batch.dtype != np.float32:
        batch = batch - batch.min(axis=(1, 2), keepdims=True)
    return as_pixels(batch)


def find_nuclei(
    backend: Backend, batch: Array, diameter: float, parameters: Parameters | None = None
) -> Array:
    """`segment_nuclei` of a device batch, with a known diameter."""
    image, nuclei = _find(backend, batch, diameter, parameters or load_parameters())
    return _paint(backend, image, nuclei, batch.shape)


def find_unsized(backend: Backend, batch: Array, fitted: Parameters) -> Array:
    """`segment_nuclei` of a device batch, with a diameter estimated for each field."""
    fields, shape = [], (1, *batch.shape[1:])
    for index, guesses in enumerate(guess_diameters(backend, batch)):
        if sized := _find_size(backend, batch[index : index + 1], guesses, fitted):
            _, image, nuclei = sized
            fields.append(_paint(backend, image, nuclei, shape))
        else:
            fields.append(backend.xp.zeros(shape, np.int32))
    return fields[0] if len(fields) == 1 else backend.xp.concatenate(fields)


def estimate_diameter(backend: Backend, field: Array) -> float | None:
    """The diameter of the median nucleus in a batch of one field, or None if it has no nuclei."""
    sized = _find_size(backend, field, guess_diameters(backend, field)[0], load_parameters())
    return sized[0] if sized else None


def _find(
    backend: Backend, batch: Array, diameter: float, fitted: Parameters
) -> tuple[WorkingImage, Outlines]:
    """The nuclei, field by field, and the image that their outlines lie on."""
    xp, image = backend.xp, prepare(backend, batch, float(diameter), fitted.seeds)
    candidates = find_outlines(backend, image, fitted)
    if not (count := len(candidates.fields)):
        return image, candidates
    traits = describe(backend, image, candidates)
    offsets = xp.clip(weigh(backend, fitted.offsets, traits), -MAX_OFFSET, MAX_OFFSET)
    refine(backend, image, candidates, fitted.edges, offsets)
    chosen = xp.flatnonzero(select_nuclei(backend, image, candidates, traits, fitted.evidence))
    order = xp.argsort(candidates.fields[chosen].astype(np.int64) * count + chosen)
    return image, select(candidates, chosen[order])


def _find_size(
    backend: Backend, field: Array, guesses: list[float], fitted: Parameters
) -> tuple[float, WorkingImage, Outlines] | None:
    """The nuclei's diameter and `_find`'s answer, from the first guess that leads to any nuclei.

    They are sought at the guessed size, and then at the size of those found, until the two agree.
    """
    for assumed in guesses:
        for attempt in range(1, SIZING_ROUNDS + 1):
            image, nuclei = _find(backend, field, assumed, fitted)
            traits = backend.to_host(nuclei.traits)
            if not len(traits):  # what was found at another size was an artefact of that size
                break
            whole = traits[:, BORDER] <= MAX_BORDER
            area = np.median(traits[whole | ~whole.any(), AREA]) * field.size / image.fine.size
            diameter = max(2 * math.sqrt(area / math.pi), MIN_DIAMETER)
            if SETTLED[0] < assumed / diameter < SETTLED[1] or attempt == SIZING_ROUNDS:
                return diameter, image, nuclei
            assumed = diameter
    return None


def _paint(
    backend: Backend, image: WorkingImage, nuclei: Outlines, shape: tuple[int, ...]
) -> Array:
    while True:
        labels, areas = paint(backend, image, nuclei, shape)
        if areas.all():
            return labels
        nuclei = select(nuclei, areas > 0)  # painted over, which would leave a gap in the numbers
