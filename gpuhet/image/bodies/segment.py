"""Cell bodies, grown from their nuclei over a cytoplasmic stain or by a fixed distance."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gpuhet.backend.base import Array, Backend
from gpuhet.backend.device import Device, get_backend
from gpuhet.core.errors import InputError
from gpuhet.image.arrays import check_image, check_length, map_images
from gpuhet.image.bodies.grow import grow_cells
from gpuhet.image.corrections.background import MAX_DIAMETER, MAX_RADIUS, RADIUS_IN_DIAMETERS
from gpuhet.image.corrections.flatten import remove_flat_background
from gpuhet.image.labels import Numbered, check_labels, renumber, restore_numbers
from gpuhet.image.objects import find_objects

MAX_DISTANCE = 1000.0  # pixels


def segment_cells(
    nuclei: Any,
    cytoplasm: Any = None,
    *,
    membrane: Any = None,
    distance: float | None = None,
    diameter: float | None = None,
    keep_nuclei: bool = False,
    device: Device = "auto",
) -> Any:
    """Grow a cell from each nucleus. Each cell holds its nucleus, and has its label.

    Cells spread over the stain, and meet at its valleys and edges; one that is dark gets a thin
    ring. Close nuclei that lie in one cytoplasm make one cell, which has the label of the largest.
    An unstained speck among stained cells gets no cell. `match_nuclei` gives the nuclei to match.

    Args:
        nuclei: A label image, (y, x) or (field, y, x), numbered in any way.
        cytoplasm: A raw image of the same shape, or a dictionary of several, by marker.
        membrane: A raw image of a membrane or junction stain, which cells do not grow across.
        distance: With no stain, how many pixels cells grow by. By default, half a nucleus.
        diameter: The nuclei's, in pixels, which sets the scale. By default, each field's median.
        keep_nuclei: Give every nucleus a cell of its own, as for nuclei that were checked by hand.

    Returns:
        int32 labels, or int64 for labels beyond that.
    """
    nuclei = check_labels(nuclei, "nuclei")
    if not isinstance(cytoplasm, Mapping):
        cytoplasm = {} if cytoplasm is None else {"cytoplasm": cytoplasm}
    images = [check_image(image, str(name), like=nuclei) for name, image in cytoplasm.items()]
    if membrane is not None:
        images.append(check_image(membrane, "membrane", like=nuclei))
    if distance is not None:
        if images:
            raise InputError("Cells grow either over a stain or by a distance. Give only one.")
        distance = check_length(distance, "distance", most=MAX_DISTANCE)
    if diameter is not None:
        diameter = check_length(diameter, "diameter", most=MAX_DIAMETER)
    backend = get_backend(device)

    def grow(labels: Array, raw: Sequence[Array], size: float) -> Array:
        radius = min(RADIUS_IN_DIAMETERS * size, MAX_RADIUS)
        flat = [remove_flat_background(backend, batch, radius) for batch in raw]
        return grow_cells(
            backend,
            labels,
            flat[: len(cytoplasm)],
            size,
            membrane=None if membrane is None else flat[-1],
            distance=distance,
            keep_nuclei=keep_nuclei,
        )

    def stage(labels: Array, *raw: Array) -> Array:
        numbered = renumber(backend, labels)
        given = diameter or distance  # a distance needs no scale
        sizes = [given] if given else _diameters(backend, numbered)
        if np.ptp(sizes) == 0:
            return restore_numbers(backend, grow(numbered.labels, raw, sizes[0]), numbered)
        bodies = backend.xp.empty_like(numbered.labels)
        for size in set(sizes):
            alike = backend.to_device(np.flatnonzero(np.equal(sizes, size)))
            bodies[alike] = grow(numbered.labels[alike], [r[alike] for r in raw], size)
        return restore_numbers(backend, bodies, numbered)

    dtype = np.int32 if np.can_cast(nuclei.dtype, np.int32) else None
    return map_images(backend, stage, nuclei, *images, dtype=dtype)


def match_nuclei(nuclei: Any, cells: Any) -> Any:
    """The nuclei that go with the `cells` from `segment_cells`, to pass to `measure` with them.

    Each nucleus takes its cell's label, so the nuclei of one cell are measured as one, and a
    nucleus that got no cell is left out. Without this step, `measure` gives each of those a row of
    its own, with no cytoplasm.
    """
    nuclei = check_labels(nuclei, "nuclei")
    return check_labels(cells, "cells", like=nuclei) * (nuclei != 0)


def _diameters(backend: Backend, nuclei: Numbered) -> list[float]:
    """Each field's median nuclear diameter, in steps of 9% so that fields can share a batch."""
    areas = find_objects(backend, nuclei.labels, nuclei.counts).areas
    fields = np.split(backend.to_host(areas), np.cumsum(nuclei.counts)[:-1])
    medians = np.array([np.median(field) if len(field) else 1 for field in fields])
    return [float(2 ** (step / 8)) for step in np.round(4 * np.log2(4 / np.pi * medians))]
