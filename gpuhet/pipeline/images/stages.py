"""Read a field, and take a batch of fields through the image stages as a recipe says."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import numpy.typing as npt

from gpuhet.backend.base import Array, Backend
from gpuhet.core.errors import InputError
from gpuhet.image.arrays import as_pixels
from gpuhet.image.bodies.grow import grow_cells
from gpuhet.image.corrections.background import remove_background
from gpuhet.image.corrections.illumination import divide_light
from gpuhet.image.labels import match_cells, renumber
from gpuhet.image.nuclei.find import find_nuclei
from gpuhet.io.images.fields import Field
from gpuhet.io.images.read import read_field
from gpuhet.pipeline.images.feed.budget import Images
from gpuhet.pipeline.images.masks.segmenter import check_numbered, run_segmenter
from gpuhet.pipeline.images.recipe import Recipe
from gpuhet.pipeline.images.survey import CELL_LABELS, NUCLEI_LABELS, field_name
from gpuhet.settings import Segmenter


@dataclass(frozen=True)
class Segmented:
    """Device batches, (field, y, x)."""

    raw: dict[str, Array]  # by marker, as read
    flat: dict[str, Array]  # evenly lit, without background
    nuclei: Array  # int32, from 1 in each field; joined and rejected nuclei leave gaps
    bodies: Array  # each has its nucleus's label
    original: npt.NDArray[np.int64] | None  # users' own number for each nucleus


def load_field(root: Path, field: Field, channels: Sequence[str]) -> Images:
    """Read a field, with its pixels and labels in the types that the stages take."""
    images = read_field(root, field, channels)
    # Converters fill what was never imaged with zeros. A camera gives noise even without cells.
    if _are_blank(images) and _are_blank(read_field(root, field, field.channel_ids)):
        raise InputError("every pixel is 0, so the field was never acquired")
    return {
        channel: check_numbered(image, channel)
        if channel in (NUCLEI_LABELS, CELL_LABELS)
        else as_pixels(image)
        for channel, image in images.items()
    }


def _are_blank(images: Images) -> bool:
    return not any(image[0].any() or image.any() for image in images.values())


def with_users_labels(
    images: Images, field: Field, recipe: Recipe, segmenter: Segmenter | None
) -> Images:
    """Add what the user's function makes of a field, as if those labels had been read with it."""
    if segmenter is None:
        return images
    by_marker = {marker: images[channel] for channel, marker in recipe.stains.items()}
    return images | run_segmenter(segmenter, by_marker, field_name(field))


def segment(backend: Backend, recipe: Recipe, batches: Mapping[str, Array]) -> Segmented:
    """Correct device batches, given by channel, and find their nuclei and cells.

    Users' own labels may have any numbering, and their nuclei are all kept.
    """
    raw = {marker: batches[channel] for channel, marker in recipe.stains.items()}
    flat = lit = {
        marker: divide_light(backend, batches[channel], recipe.flat_fields.get(channel))
        for channel, marker in recipe.stains.items()
    }
    if radius := recipe.radius:
        flat = {
            m: remove_background(backend, lit[m], radius, grey_level=recipe.height) for m in lit
        }
    if NUCLEI_LABELS in batches:
        numbered = renumber(backend, batches[NUCLEI_LABELS])
        nuclei, original = numbered.labels, numbered.original
    else:
        nuclei, original = find_nuclei(backend, next(iter(lit.values())), recipe.diameter), None
    if CELL_LABELS in batches:
        bodies = match_cells(backend, renumber(backend, nuclei), batches[CELL_LABELS])
        return Segmented(raw, flat, nuclei, bodies, original)
    bodies = grow_cells(
        backend,
        nuclei,
        [flat[marker] for marker in recipe.cytoplasm if marker != recipe.membrane],
        recipe.diameter,
        membrane=flat[recipe.membrane] if recipe.membrane else None,
        distance=recipe.cell_distance,
        keep_nuclei=original is not None,
    )
    return Segmented(raw, flat, bodies * (nuclei != 0), bodies, original)
