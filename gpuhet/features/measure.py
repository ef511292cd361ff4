"""From images and labels to a table of cells."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from gpuhet.backend.base import Array, Backend
from gpuhet.backend.device import Device, get_backend
from gpuhet.core.errors import InputError
from gpuhet.features import intensity, radial, shape, texture
from gpuhet.features.dictionary import (
    ALWAYS,
    FAMILIES,
    check_families,
    layout,
    with_micrometres,
)
from gpuhet.features.located import largest_labels, locate_cells
from gpuhet.image.arrays import as_pixels, check_image, map_batches
from gpuhet.image.labels import check_labels, match_cells, renumber

MAX_DIAMETER = 2000  # pixels; the texture filters' length, and so their cost, grows with it
PIXELS_PER_LABEL = 64  # with fewer for each number up to the largest, gaps cost more than closing


@dataclass(frozen=True)
class Measurements:
    """The cells of a batch, by field and then by label, in device arrays."""

    columns: tuple[str, ...]
    values: Array  # (cells, columns) float32
    field: Array  # (cells,) int32
    label: Array  # (cells,) int32
    on_edge: Array  # (cells,) bool


def measure_batch(
    backend: Backend,
    images: Mapping[str, Array],
    nuclei: Array,
    bodies: Array | None,
    *,
    features: Iterable[str] = FAMILIES,
    diameter: float | None = None,
    counts: Array | None = None,
) -> Measurements:
    """Measure device batches. A row depends on no other cell's labels, nor on any other field.

    `nuclei` are int32, and may have gaps; `counts`, on the host, holds each field's largest label
    if it is known. Each body has its nucleus's label, and contains it.
    """
    cells = locate_cells(backend, nuclei, bodies, counts)
    plan = layout(tuple(images), check_families(features), bodies is not None)
    table = backend.xp.empty((len(cells), len(plan.names)), np.float32)
    table[:, : len(ALWAYS)] = cells.moments[:, : len(ALWAYS)]
    for (family, marker), start in plan.starts.items() if len(cells) else ():
        if marker is None:
            shape.fill(cells, table, start)
        elif family == "intensity":
            intensity.fill(cells, images[marker], table, start)
        elif family == "radial":
            radial.fill(cells, images[marker], table, start)
        else:
            texture.fill(cells, images[marker], table, start, diameter)
    identifiers = map(backend.to_device, (cells.field, cells.label, cells.on_edge))
    return Measurements(plan.names, table, *identifiers)


def _ready(backend: Backend, nuclei: Array, bodies: Array | None, largest: Array) -> bool:
    """Whether labels can be measured as they are numbered, which saves passes over the pixels."""
    if largest.max() > nuclei[0].size // PIXELS_PER_LABEL:
        return False
    if bodies is None:
        return True
    within = (largest_labels(backend, bodies) <= largest).all()
    return bool(within) and not ((nuclei != bodies) & (nuclei > 0)).any()


def _measure_labels(
    backend: Backend,
    images: Mapping[str, Array],
    nuclei: Array,
    bodies: Array | None,
    **options: Any,
) -> tuple[Array, ...]:
    """Measure labels in any numbering. Give cells per field, labels, on_edge and values."""
    counts, original = largest_labels(backend, nuclei), None
    if not _ready(backend, nuclei, bodies, counts):
        numbered = renumber(backend, nuclei)
        nuclei, counts, original = numbered.labels, numbered.counts, numbered.original
        bodies = None if bodies is None else match_cells(backend, numbered, bodies)
    nuclei = nuclei.astype(np.int32, copy=False)
    bodies = None if bodies is None else bodies.astype(np.int32, copy=False)
    found = measure_batch(backend, images, nuclei, bodies, counts=counts, **options)
    field, label, on_edge, values = map(
        backend.to_host, (found.field, found.label, found.on_edge, found.values)
    )
    label = label.astype(np.int64) if original is None else original
    return np.bincount(field, minlength=len(nuclei)), label, on_edge, values


def _check_length(value: Any, name: str, limit: float = np.inf) -> float | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < limit:
        bound = f" below {limit:g}" if np.isfinite(limit) else ""
        raise InputError(f"{name} must be a positive number{bound}, not {value!r}.")
    return float(value)


def _check_images(images: Any, nuclei: Any) -> list[Any]:
    if not isinstance(images, Mapping):
        raise InputError('images must map marker names to images, as in {"DNA": image}.')
    for marker in images:
        if not isinstance(marker, str) or not marker:
            raise InputError(f"A marker's name must be text, not {marker!r}.")
    return [check_image(images[m], f"The image of {m!r}", like=nuclei) for m in images]


def measure(
    images: Mapping[str, Any],
    nuclei: Any,
    bodies: Any = None,
    *,
    features: Iterable[str] = FAMILIES,
    pixel_size: float | None = None,
    diameter: float | None = None,
    device: Device = "auto",
) -> pd.DataFrame:
    """Measure every labelled nucleus, and its cell, on the pixels as given.

    Args:
        images: One image for each marker, shaped (y, x) or (field, y, x) like `nuclei`.
        nuclei: Labels, with 0 as the background. They need not be consecutive.
        bodies: Labels of whole cells, in any numbering: each goes with the nucleus that it overlaps
            most. Without them, only the nucleus is measured.
        features: Any of "intensity", "shape", "radial" and "texture".
        pixel_size: Micrometres per pixel. Adds lengths and areas in micrometres.
        diameter: The experiment's typical nuclear diameter, in pixels. Above 24, the texture's
            scales grow with it. It is never estimated here, so that a row is the same whichever
            cells are measured with it.
        device: Where to compute. The table is always on the host.

    Returns:
        One row for each label, with `field` (for a batch), `label`, `on_edge` and the float32
        columns that `feature_dictionary` describes. An empty cytoplasm is NaN.
    """
    families = check_families(features)
    pixel_size = _check_length(pixel_size, "pixel_size")
    diameter = _check_length(diameter, "diameter", MAX_DIAMETER)
    labels = [check_labels(nuclei, "nuclei")]
    if bodies is not None:
        labels.append(check_image(check_labels(bodies, "bodies"), "bodies", like=labels[0]))
    pixels = _check_images(images, labels[0])
    backend = get_backend(device)

    def stage(*batches: Array) -> tuple[Array, ...]:
        channels = dict(zip(images, map(as_pixels, batches[len(labels) :]), strict=True))
        cells = None if bodies is None else batches[1]
        return _measure_labels(
            backend, channels, batches[0], cells, features=families, diameter=diameter
        )

    parts = map_batches(backend, stage, *labels, *pixels)
    counts, label, on_edge, values = (
        parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
    )
    identifiers = {"label": label, "on_edge": on_edge}
    if labels[0].ndim == 3:
        identifiers = {"field": np.repeat(np.arange(len(counts)), counts), **identifiers}
    names = layout(tuple(images), families, bodies is not None).names
    table = pd.DataFrame(values, columns=list(names), copy=False)
    for place, (name, column) in enumerate(identifiers.items()):
        table.insert(place, name, column)
    return table if pixel_size is None else with_micrometres(table, pixel_size)
