"""Find the nuclei in raw images of a DNA stain."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuhet.backend.base import Array, Backend
from gpuhet.backend.device import Device, get_backend
from gpuhet.image.arrays import as_pixels, check_image, check_length, map_images
from gpuhet.image.nuclei.debris import describe, select_nuclei, weigh
from gpuhet.image.nuclei.diameter import guess_diameters
from gpuhet.image.nuclei.outlines import Outlines, find_outlines, paint, refine
from gpuhet.image.nuclei.working import WorkingImage, prepare
from gpuhet.image.parameters import Parameters, load_parameters
from gpuhet_kernels.nuclei.outlines import AREA, BORDER

MIN_DIAMETER = 3  # pixels
# Nuclei are sought again unless the assumed size was within these multiples of theirs. Too large a
# size does less harm than too small a one, which cuts nuclei up.
SETTLED = 0.9, 1.22
MAX_OFFSET = 1.2  # steps
SIZING_ROUNDS = 3
MAX_BORDER = 0.2  # of its outline: a nucleus with more on the image's edge says little of sizes


@dataclass(frozen=True)
class _Search:
    image: WorkingImage
    outlines: Outlines
    chosen: Array  # the outlines that are nuclei, field by field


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
    search = _find(backend, batch, diameter, parameters or load_parameters())
    return _paint(backend, search, batch.shape)


def find_unsized(backend: Backend, batch: Array, fitted: Parameters) -> Array:
    """`segment_nuclei` of a device batch, with a diameter estimated for each field."""
    fields = []
    for index, guesses in enumerate(guess_diameters(backend, batch)):
        field = batch[index : index + 1]
        if search := _size(backend, field, guesses, fitted)[0]:
            fields.append(_paint(backend, search, field.shape))
        else:
            fields.append(backend.xp.zeros(field.shape, np.int32))
    return fields[0] if len(fields) == 1 else backend.xp.concatenate(fields)


def estimate_diameter(backend: Backend, field: Array) -> float | None:
    """The diameter of the median nucleus in a batch of one field, or None if it has no nuclei."""
    return _size(backend, field, guess_diameters(backend, field)[0], load_parameters())[1]


def _find(backend: Backend, batch: Array, diameter: float, fitted: Parameters) -> _Search:
    xp, image = backend.xp, prepare(backend, batch, float(diameter), fitted.seeds)
    candidates = find_outlines(backend, image, fitted)
    if not (count := len(candidates.fields)):
        return _Search(image, candidates, xp.arange(0))
    traits = describe(backend, image, candidates)
    offsets = xp.clip(weigh(backend, fitted.offsets, traits), -MAX_OFFSET, MAX_OFFSET)
    refine(backend, image, candidates, fitted.edges, offsets)
    chosen = xp.flatnonzero(select_nuclei(backend, image, candidates, traits, fitted.evidence))
    return _Search(
        image,
        candidates,
        chosen[xp.argsort(candidates.fields[chosen].astype(np.int64) * count + chosen)],
    )


def _size(
    backend: Backend, field: Array, guesses: list[float], fitted: Parameters
) -> tuple[_Search | None, float | None]:
    """The nuclei and their diameter, from the first guess at it that leads to any."""
    outcomes = (_settle(backend, field, guess, fitted) for guess in guesses)
    return next(filter(None, outcomes), (None, None))


def _settle(
    backend: Backend, field: Array, assumed: float, fitted: Parameters
) -> tuple[_Search, float] | None:
    """Seek nuclei of an assumed size, then of the size of those found, until the two agree."""
    outcome = None
    for _ in range(SIZING_ROUNDS):
        attempt = _find(backend, field, assumed, fitted)
        traits = backend.to_host(attempt.outlines.traits[attempt.chosen])
        if not len(traits):  # what was found at another size was an artefact of that size
            return None
        whole = traits[:, BORDER] <= MAX_BORDER
        area = np.median(traits[whole | ~whole.any(), AREA]) * field.size / attempt.image.fine.size
        diameter = max(2 * math.sqrt(area / math.pi), MIN_DIAMETER)
        outcome = attempt, diameter
        if SETTLED[0] < assumed / diameter < SETTLED[1]:
            break
        assumed = diameter
    return outcome


def _paint(backend: Backend, search: _Search, shape: tuple[int, ...]) -> Array:
    chosen = search.chosen
    while True:
        labels, areas = paint(backend, search.image, search.outlines, chosen, shape)
        if areas.all():
            return labels
        chosen = chosen[areas > 0]  # painted over, which would leave a gap in the numbers
