"""Small pictures taken while a batch is on the device, so that a report needs no images."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt

from gpuhet.backend.base import Array, Backend

if TYPE_CHECKING:
    from gpuhet.features.measure import Measurements
    from gpuhet.pipeline.images.stages import Segmented

CROPS_PER_FIELD = 6
CROP_PIXELS = 40
CROP_DIAMETERS = 2.5  # a crop's side: a nucleus with the cytoplasm around it
THUMBNAIL_PIXELS = 96
VIEW_PIXELS = 256
VIEW_DIAMETER = 20  # larger nuclei are shrunk toward this many pixels, so that a view holds dozens

Bytes = npt.NDArray[np.uint8]


def for_display(planes: npt.NDArray[Any]) -> Bytes:
    """Scale each (y, x) plane to bytes, saturating its brightest two pixels in a thousand."""
    planes = planes.astype(np.float32)
    sample = np.sort(planes[..., ::2, ::2].reshape(*planes.shape[:-2], 1, -1), axis=-1)
    low, high = sample[..., :1], sample[..., [int(0.998 * sample.shape[-1])]]
    scale = 255 / np.where(high > low, high - low, np.inf)
    return np.asarray(np.clip((planes - low) * scale, 0, 255), np.uint8)


def thumbnails(backend: Backend, images: Sequence[Array]) -> Bytes:
    """(fields, markers, y, x), from each marker's device batch."""
    n_fields, height, width = images[0].shape
    rows, columns = (np.arange(THUMBNAIL_PIXELS) * n // THUMBNAIL_PIXELS for n in (height, width))
    places = backend.to_device(rows[:, None] * width + columns)
    small = [image.reshape(n_fields, -1).take(places, axis=1) for image in images]
    return for_display(np.stack(backend.download(*small), axis=1))


def outlines(nuclei: npt.NDArray[Any], bodies: npt.NDArray[Any]) -> Bytes:
    """1 on the edges of nuclei and 2 on those of cells, from (..., y, x) labels or masks."""
    marks = np.zeros(nuclei.shape, np.uint8)
    for mark, labels in ((2, bodies), (1, nuclei)):
        wide = np.pad(labels, [(0, 0)] * (labels.ndim - 2) + [(1, 1)] * 2, mode="edge")
        around = (
            wide[..., :-2, 1:-1],
            wide[..., 2:, 1:-1],
            wide[..., 1:-1, :-2],
            wide[..., 1:-1, 2:],
        )
        marks[np.any([side != labels for side in around], axis=0) & (labels > 0)] = mark
    return marks


def view(
    backend: Backend,
    images: Sequence[Array],
    nuclei: Array,
    bodies: Array,
    diameter: float,
    size: int = VIEW_PIXELS,
) -> tuple[Bytes, Bytes]:
    """The middle of one field's (y, x) device images, and its `outlines`."""
    step = max(int(diameter / VIEW_DIAMETER), 1)
    starts = [max((n - size * step) // 2, 0) for n in nuclei.shape]
    window = tuple(slice(start, start + size * step, step) for start in starts)
    *pixels, inner, outer = backend.download(*(a[window] for a in (*images, nuclei, bodies)))
    return for_display(np.stack(pixels)), outlines(inner, outer)


def choose_crops(field: npt.NDArray[Any], on_edge: npt.NDArray[np.bool_]) -> npt.NDArray[np.intp]:
    """A seeded few of each field's whole cells, given every cell's field in ascending order."""
    whole = np.flatnonzero(~on_edge)
    chosen = [
        np.random.default_rng(len(rows)).permutation(rows)[:CROPS_PER_FIELD]
        for rows in np.split(whole, np.flatnonzero(np.diff(field[whole])) + 1)
    ]
    return np.sort(np.concatenate(chosen))


def crops(
    backend: Backend, fields: "Segmented", cells: "Measurements", chosen: Array, diameter: float
) -> tuple[Bytes, npt.NDArray[np.float32]]:
    """(cells, markers + 1, y, x) bytes around the chosen cells, and the scale of each marker's.

    The last plane has the cell's own `outlines`.
    """
    xp, (_, height, width), field = backend.xp, fields.nuclei.shape, cells.field[chosen]
    centres = backend.to_host(cells.values[:, 1:3])[chosen].T
    offsets = np.linspace(-0.5, 0.5, CROP_PIXELS) * CROP_DIAMETERS * diameter
    rows, columns = np.rint(centres[..., None] + offsets).astype(np.int64)
    rows = field[:, None].astype(np.int64) * height + rows.clip(0, height - 1)
    places = backend.to_device(rows[:, :, None] * width + columns.clip(0, width - 1)[:, None])
    pixels = xp.stack([image.take(places) for image in fields.flat.values()], axis=1)
    scales = xp.maximum(pixels.max(axis=(2, 3)) / np.float32(255), np.float32(1e-30))
    steps = (xp.maximum(pixels, 0) / scales[:, :, None, None] + np.float32(0.5)).astype(np.uint8)
    steps, scales, *labels = backend.download(
        steps, scales, fields.nuclei.take(places), fields.bodies.take(places)
    )
    edges = outlines(*(part == cells.label[chosen, None, None] for part in labels))
    return np.concatenate([steps, edges[:, None]], axis=1), scales
