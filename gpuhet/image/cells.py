"""Cell bodies, grown from their nuclei over a cytoplasmic stain or by a fixed distance."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuhet.backend.base import Array, Backend
from gpuhet.backend.device import Device, get_backend
from gpuhet.core.errors import InputError
from gpuhet.image.arrays import as_pixels, check_image, map_images
from gpuhet.image.background import (
    MAX_RADIUS,
    RADIUS_IN_DIAMETERS,
    check_pixels,
    remove_background,
)
from gpuhet.image.blocks import block_labels, block_means
from gpuhet.image.labels import Numbered, check_labels, expand_labels, renumber, restore_numbers
from gpuhet.image.objects import find_objects
from gpuhet_kernels.compiler.dialect import Scratch
from gpuhet_kernels.image import cells as kernels

# Lengths in nuclear diameters, outwards from the nucleus's edge.
UNSTAINED_REACH = 0.5  # with no stain to follow, stay within what most cells cover
STAINED_REACH = 3.0  # room for a spread cell, but not for a neighbour whose nucleus was missed
RING = 0.12  # every cell gets this much, or marker-negative cells would have no cytoplasm
MIN_RING = 2.0  # pixels: clears the blur of the nucleus's own edge
MAX_DISTANCE = 1000.0  # pixels

BLOCKS_PER_DIAMETER = 10  # at most: the watershed's cost per cell does not grow with magnification
SMOOTHING = 0.7  # blocks
TILES_PER_SIDE = 16  # samples of the background
EMPTY_SHARE = 0.1  # of the tiles: the darkest and smoothest stand for the background
MAX_BACKGROUND = 3.0  # noise levels that a rolling ball leaves; more is a confluent layer of cells
NOISE_FLOOR = 1.5  # pixel noise levels, which is many more once the blocks are smoothed
HAZE_FLOOR = 0.1  # of the stain around the nuclei: scattered light stays below that
EDGE_COST = 1.5  # nuclear diameters of level ground that cost as much as an e-fold change in stain
DOWNHILL_DISCOUNT = 0.3  # at 1, the classical watershed, bright cells run into dim neighbours
MAX_STAIN = 1e6  # in floors: keeps the heights within their bits


def segment_cells(
    nuclei: Any,
    cytoplasm: Any = None,
    *,
    distance: float | None = None,
    diameter: float | None = None,
    device: Device = "auto",
) -> Any:
    """Grow a cell from each nucleus. Each cell holds its nucleus, and has its label.

    `nuclei` is a label image, (y, x) or (field, y, x), numbered in any way. `cytoplasm` is a raw
    image of the same shape. Cells spread over its stain and meet at its valleys and edges; one
    that is dark gets a thin ring. Without it, they grow by `distance` pixels, or half a nucleus.

    `diameter`, the nuclei's in pixels, sets the scale. By default it is each field's median.
    The result is int32, or int64 for labels beyond that.
    """
    images = [check_labels(nuclei, "nuclei")]
    if cytoplasm is not None:
        images.append(check_image(cytoplasm, "cytoplasm", like=images[0]))
    if distance is not None:
        if cytoplasm is not None:
            raise InputError("Cells grow either over cytoplasm or by a distance. Give only one.")
        distance = check_pixels(distance, "distance", MAX_DISTANCE)
    if diameter is not None:
        diameter = check_pixels(diameter, "diameter", MAX_RADIUS / RADIUS_IN_DIAMETERS)
    backend = get_backend(device)

    def grow(labels: Array, raw: Sequence[Array], size: float) -> Array:
        radius = min(RADIUS_IN_DIAMETERS * size, MAX_RADIUS)
        stains = [remove_background(backend, as_pixels(r), radius, grey_level=0) for r in raw]
        return grow_cells(backend, labels, stains, size, distance=distance)

    def stage(labels: Array, *raw: Array) -> Array:
        numbered = renumber(backend, labels)
        given = diameter or distance  # a distance needs no scale
        sizes = np.array([given]) if given else _diameters(backend, numbered)
        if np.ptp(sizes) == 0:
            return restore_numbers(backend, grow(numbered.labels, raw, sizes[0]), numbered)
        bodies = backend.xp.empty_like(numbered.labels)
        for size in np.unique(sizes):
            alike = backend.to_device(np.flatnonzero(sizes == size))
            bodies[alike] = grow(numbered.labels[alike], [r[alike] for r in raw], size)
        return restore_numbers(backend, bodies, numbered)

    return map_images(backend, stage, *images)


def _diameters(backend: Backend, nuclei: Numbered) -> Any:
    """Each field's median nuclear diameter, in steps of 9% so that fields can share a batch."""
    areas = backend.to_host(find_objects(backend, nuclei.labels, nuclei.counts).areas)
    fields = np.split(areas, np.cumsum(nuclei.counts)[:-1])
    medians = np.array([np.median(field) if len(field) else 1 for field in fields])
    return 2 ** (np.round(8 * np.log2(np.sqrt(4 / np.pi * medians))) / 8)


def grow_cells(
    backend: Backend,
    nuclei: Array,
    stains: Sequence[Array],
    diameter: float,
    *,
    distance: float | None = None,
) -> Array:
    """Grow int32 bodies over background-subtracted `stains`, or by `distance` if that is given."""
    if distance is not None or not stains:
        return expand_labels(backend, nuclei, distance or max(UNSTAINED_REACH * diameter, MIN_RING))
    xp = backend.xp
    block = math.ceil(diameter / BLOCKS_PER_DIAMETER)
    cells = expand_labels(backend, nuclei, max(RING * diameter, MIN_RING))
    seeds, cores = block_labels(backend, cells, block), block_labels(backend, nuclei, block)
    stain = _sum_stains(backend, stains, block, seeds != cores)
    n_fields, rows, columns = stain.shape

    margins = xp.empty_like(stain)
    work = Scratch((2, columns + 2 * kernels.SKIRT_REACH), np.float32)
    backend.launch(kernels.margin_rows, n_fields * rows, stain, cores, margins, work)
    relief = xp.log(xp.clip(stain, np.float32(1), np.float32(MAX_STAIN), out=stain), out=stain)
    relief *= np.float32(EDGE_COST * diameter / block * kernels.STEP)

    reach = min(math.ceil(STAINED_REACH * diameter / block), kernels.MAX_ROUNDS)
    ways = _cheapest_ways(backend, relief, margins, seeds, reach)
    owners = xp.empty_like(seeds)
    backend.launch(kernels.claim_rows, n_fields * rows, ways, seeds, reach, owners)
    n_bands = n_fields * (rows + 1)
    backend.launch(kernels.paint_rows, n_bands, owners, ways, relief, margins, block, cells)
    return cells


def _sum_stains(backend: Backend, stains: Sequence[Array], block: int, rings: Array) -> Array:
    """Add the stains' block means, on a scale where background is 0 and the faintest cell is 1."""
    xp = backend.xp
    n_fields = len(rings)
    ring_sizes = xp.maximum(rings.reshape(n_fields, -1).sum(axis=1, dtype=np.int32), 1)
    tiles = xp.empty((2, n_fields, TILES_PER_SIDE**2), np.float32)
    total = xp.zeros(rings.shape, np.float32)
    for stain in stains:
        backend.launch(kernels.measure_tiles, tiles.size // 2, stain, TILES_PER_SIDE, tiles)
        quiet = xp.sort(tiles, axis=2)[:, :, int(EMPTY_SHARE * TILES_PER_SIDE**2)]
        means = block_means(backend, stain, block)
        means -= xp.minimum(quiet[0], MAX_BACKGROUND * quiet[1])[:, None, None]
        typical = (means * rings).reshape(n_fields, -1).sum(axis=1, dtype=np.float64) / ring_sizes
        floor = xp.maximum(NOISE_FLOOR * quiet[1], HAZE_FLOOR * typical)
        floor = xp.maximum(floor, 1e-30 if stain.dtype.kind == "f" else 1)  # or one grey level
        # Independent noise adds as the root of the number of stains.
        means /= (floor * math.sqrt(len(stains))).astype(np.float32)[:, None, None]
        total += means
    return backend.gaussian(total, SMOOTHING)


def _cheapest_ways(
    backend: Backend, relief: Array, margins: Array, seeds: Array, rounds: int
) -> Array:
    """Each block's cheapest way to a seed in at most `rounds` steps, with a border of one block."""
    xp = backend.xp
    n_fields, rows, columns = relief.shape
    shape = n_fields, rows + 2, columns + 2
    heights = xp.full(shape, kernels.CLIFF, np.int32)
    ways, spare = (xp.full(heights.size, kernels.NO_WAY, np.int32) for _ in range(2))
    start = relief, margins, seeds, DOWNHILL_DISCOUNT, heights, ways.reshape(shape)
    backend.launch(kernels.seed_rows, n_fields * rows, *start)
    heights, n_chunks = heights.reshape(-1), -(-heights.size // kernels.CHUNK)
    for _ in range(rounds):
        backend.launch(kernels.relax_chunks, n_chunks, heights, columns + 2, ways, spare)
        ways, spare = spare, ways
    return ways.reshape(shape)
