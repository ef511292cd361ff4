"""From images and labels to a table of cells."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt
import pandas as pd

from gpuhet.backend.base import Array, Backend
from gpuhet.backend.device import Device, get_backend
from gpuhet.core.errors import InputError
from gpuhet.features import texture
from gpuhet.features.columns import PartName
from gpuhet.features.dictionary import (
    DEFAULT_FAMILIES,
    check_families,
    label_kinds,
    layout,
    with_micrometres,
)
from gpuhet.features.located import LocatedCells
from gpuhet.image.arrays import as_pixels, check_image, check_length, map_batches
from gpuhet.image.labels import check_labels, match_cells, renumber
from gpuhet.image.objects import largest_labels

MAX_DIAMETER = 2000  # pixels; the texture filters' length, and so their cost, grows with it
PIXELS_PER_LABEL = 64  # with fewer for each number up to the largest, gaps cost more than closing


@dataclass(frozen=True)
class Measurements:
    """The cells of a batch, by field and then by label."""

    columns: tuple[str, ...]
    values: Array  # (cells, columns) float32, on the device
    field: npt.NDArray[np.int32]
    label: npt.NDArray[np.int32]
    on_edge: npt.NDArray[np.bool_]


def measure_batch(
    backend: Backend,
    images: Mapping[str, Array],
    nuclei: Array | None,
    bodies: Array | None,
    *,
    features: Iterable[str] = DEFAULT_FAMILIES,
    diameter: float | None = None,
    nuclear_stain: str | None = None,
    counts: Array | None = None,
) -> Measurements:
    """Measure device batches. Crowding apart, a row depends on no other cell's labels.

    `nuclei` are int32, and may have gaps; `counts`, on the host, holds each field's largest label
    if it is known. Each body has its nucleus's label, and contains it. Either may be None.
    """
    kinds = label_kinds(nuclei=nuclei is not None, bodies=bodies is not None)
    plan = layout(tuple(images), check_families(features), kinds, nuclear_stain)
    labels: dict[PartName, Array] = {
        kind: nuclei if kind == "nucleus" else bodies for kind in kinds
    }
    cells = LocatedCells(backend, images, labels, diameter or texture.BASE_DIAMETER, counts)
    if len(cells):
        blocks = [cells.once(module.measure, *subject) for module, *subject in plan.blocks]
        table = backend.xp.hstack([cells.moments[kinds[0]][:, :3].astype(np.float32), *blocks])
    else:
        table = backend.xp.empty((0, len(plan.names)), np.float32)
    return Measurements(plan.names, table, cells.field, cells.label, cells.on_edge)


def _number(backend: Backend, core: Array, *bodies: Array) -> tuple[list[Array], Array, Array]:
    """Labels for `measure_batch`, their `counts`, and the numbers that they had if those changed.

    Labels that are compact and already match are left as they are, which saves several passes.
    """
    counts = largest_labels(backend, core)
    if counts.max() <= core[0].size // PIXELS_PER_LABEL and all(
        (largest_labels(backend, body) <= counts).all() and not ((core != body) & (core > 0)).any()
        for body in bodies
    ):
        return [labels.astype(np.int32, copy=False) for labels in (core, *bodies)], counts, None
    numbered = renumber(backend, core)
    matched = (match_cells(backend, numbered, body) for body in bodies)
    return [numbered.labels, *matched], numbered.counts, numbered.original


def _check_images(images: Any, labels: Any) -> list[Any]:
    if not isinstance(images, Mapping):
        raise InputError('images must map marker names to images, as in {"DNA": image}.')
    for marker in images:
        if not isinstance(marker, str) or not marker:
            raise InputError(f"A marker's name must be text, not {marker!r}.")
    return [check_image(images[m], f"The image of {m!r}", like=labels) for m in images]


def measure(
    images: Mapping[str, Any],
    nuclei: Any = None,
    bodies: Any = None,
    *,
    features: Iterable[str] = DEFAULT_FAMILIES,
    pixel_size: float | None = None,
    diameter: float | None = None,
    nuclear_stain: str | None = None,
    device: Device = "auto",
) -> pd.DataFrame:
    """Measure every labelled nucleus, and its cell, on the pixels as given.

    Args:
        images: One image for each marker, shaped (y, x) or (field, y, x) like the labels.
        nuclei: Labels, with 0 as the background. They need not be consecutive. Without them,
            each of `bodies` is a row, and its rings and texture are those of the whole cell.
        bodies: Labels of whole cells, in any numbering: each goes with the nucleus that it overlaps
            most. Without them, only the nucleus is measured.
        features: Any of "intensity", "shape", "radial", "spots", "cooccurrence", "granularity" and
            "texture". The default is all but the last, which has 324 columns for each marker.
        pixel_size: Micrometres per pixel. Adds lengths and areas in micrometres.
        diameter: The experiment's typical nuclear diameter, in pixels. The scales of spots,
            grains and textures follow it. The default is 24: it is never estimated here, so that a
            row is the same whichever cells are measured with it.
        nuclear_stain: A marker whose cytoplasm holds only blur, and is not searched for patterns.
        device: Where to compute. The table is always on the host.

    Returns:
        One row for each label, with `field` (for a batch), `label`, `on_edge` and the float32
        columns that `feature_dictionary` describes. An empty cytoplasm is NaN.
    """
    families = check_families(features)
    if pixel_size is not None:
        pixel_size = check_length(pixel_size, "pixel_size")
    if diameter is not None:
        diameter = check_length(diameter, "diameter", most=MAX_DIAMETER)
    kinds = label_kinds(nuclei=nuclei is not None, bodies=bodies is not None)
    first = check_labels(bodies, "bodies") if nuclei is None else check_labels(nuclei, "nuclei")
    labels = [first, check_labels(bodies, "bodies", like=first)] if len(kinds) == 2 else [first]
    pixels = _check_images(images, first)
    if nuclear_stain is not None and nuclear_stain not in images:
        raise InputError(f"nuclear_stain is {nuclear_stain!r}, which is not among the images.")
    backend = get_backend(device)

    def stage(*batches: Array) -> tuple[Array, ...]:
        """The number of cells in each field, and their labels, on_edge and values."""
        channels = dict(zip(images, map(as_pixels, batches[len(kinds) :]), strict=True))
        masks, counts, original = _number(backend, *batches[: len(kinds)])
        given = dict(zip(kinds, masks, strict=True))
        cells = measure_batch(
            backend,
            channels,
            given.get("nucleus"),
            given.get("cell"),
            features=families,
            diameter=diameter,
            nuclear_stain=nuclear_stain,
            counts=counts,
        )
        label = cells.label.astype(np.int64) if original is None else original
        per_field = np.bincount(cells.field, minlength=len(counts))
        return per_field, label, cells.on_edge, backend.to_host(cells.values)

    parts = map_batches(backend, stage, *labels, *pixels)
    counts, label, on_edge, values = (
        parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
    )
    identifiers = {"label": label, "on_edge": on_edge}
    if first.ndim == 3:
        identifiers = {"field": np.repeat(np.arange(len(counts)), counts), **identifiers}
    plan = layout(tuple(images), families, kinds, nuclear_stain)
    table = pd.DataFrame(values, columns=list(plan.names), copy=False)
    for place, (name, column) in enumerate(identifiers.items()):
        table.insert(place, name, column)
    return table if pixel_size is None else with_micrometres(table, plan.columns, pixel_size)
