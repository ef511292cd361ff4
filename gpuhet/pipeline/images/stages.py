"""Read a field, and take a batch of fields through the image stages as a recipe says."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from gpuhet.backend.base import Array, Backend
from gpuhet.core.errors import InputError
from gpuhet.image.arrays import as_pixels
from gpuhet.image.fields import Segmented, segment_fields
from gpuhet.image.labels import check_labels
from gpuhet.io.images.fields import Field
from gpuhet.io.images.read import read_field
from gpuhet.pipeline.images.feed.budget import Images
from gpuhet.pipeline.images.masks.segmenter import run_segmenter
from gpuhet.pipeline.images.recipe import Recipe
from gpuhet.pipeline.images.survey import CELL_LABELS, NUCLEI_LABELS, field_name
from gpuhet.settings import Segmenter


def load_field(root: Path, field: Field, channels: Sequence[str]) -> Images:
    """Read a field, with its pixels and labels in the types that the stages take."""
    images = read_field(root, field, channels)
    # Converters fill what was never imaged with zeros. A camera gives noise even without cells.
    if _are_blank(images) and _are_blank(read_field(root, field, field.channel_ids)):
        raise InputError("every pixel is 0, so the field was never acquired")
    return {
        channel: check_labels(image, channel)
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
    """Find the nuclei and cells in device batches, given by channel."""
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
