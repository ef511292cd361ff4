"""Cell bodies on the device: grown from their nuclei, then joined or rejected."""

import math
from collections.abc import Sequence

import numpy as np

from gpuhet.backend.base import Array, Backend
from gpuhet.image.blocks import block_labels
from gpuhet.image.bodies.joins import describe_pairs, revise_labels
from gpuhet.image.bodies.membrane import WALL_LEVELS, enclosed, find_walls
from gpuhet.image.bodies.stains import find_margins, log_levels, sum_stains
from gpuhet.image.bodies.watershed import flood
from gpuhet.image.labels import expand_labels, relabel
from gpuhet.image.objects import find_objects
from gpuhet.image.parameters import Parameters, load_parameters
from gpuhet_kernels.bodies import watershed as kernels
from gpuhet_kernels.bodies.joins import Territories
from gpuhet_kernels.image.parameters import Bodies

# Lengths in nuclear diameters, outwards from the nucleus's edge.
UNSTAINED_REACH = 0.5  # with no stain to follow, stay within what most cells cover
STAINED_REACH = 3.0  # room for a spread cell, but not for a neighbour whose nucleus was missed
RING = 0.12  # every cell gets this much, or marker-negative cells would have no cytoplasm
MIN_RING = 2.0  # pixels: clears the blur of the nucleus's own edge
BLOCKS_PER_DIAMETER = 13  # at most: the watershed's cost per cell does not grow with magnification


def grow_cells(
    backend: Backend,
    nuclei: Array,
    stains: Sequence[Array],
    diameter: float,
    *,
    membrane: Array | None = None,
    distance: float | None = None,
    keep_nuclei: bool = False,
    parameters: Parameters | None = None,
) -> Array:
    """Grow int32 bodies over background-subtracted `stains`, or by `distance` if that is given.

    A body has the label of its largest nucleus.
    """
    if distance is not None or (not stains and membrane is None):
        return expand_labels(backend, nuclei, distance or max(UNSTAINED_REACH * diameter, MIN_RING))
    fitted, objects = parameters or load_parameters(), find_objects(backend, nuclei)
    count = len(objects.areas)
    cells, grown = spread(backend, nuclei, count, stains, membrane, diameter, fitted.bodies)
    if keep_nuclei or not stains or not count:
        return cells
    pairs = describe_pairs(backend, objects, grown)
    labels = revise_labels(backend, objects, pairs, diameter, fitted.joins)
    return relabel(backend, cells, objects.offsets, labels)


def spread(
    backend: Backend,
    nuclei: Array,
    n_nuclei: int,
    stains: Sequence[Array],
    membrane: Array | None,
    diameter: float,
    fitted: Bodies,
) -> tuple[Array, Territories]:
    """Grow one cell from each nucleus. Return their labels, and the blocks that those came from."""
    xp, block = backend.xp, math.ceil(diameter / BLOCKS_PER_DIAMETER)
    reach = min(math.ceil(STAINED_REACH * diameter / block), kernels.MAX_ROUNDS)
    cells = expand_labels(backend, nuclei, max(RING * diameter, MIN_RING))
    seeds, cores = block_labels(backend, cells, block), block_labels(backend, nuclei, block)
    rings = (seeds != cores).astype(np.float32)
    stain = sum_stains(backend, stains, block, rings, fitted)
    levels = log_levels(backend, stain, fitted.knee)
    margins = find_margins(backend, stain, levels, cores, rings, diameter / block, fitted)
    if membrane is not None:
        walls = find_walls(backend, membrane, block, cores)
        levels -= np.float32(WALL_LEVELS) * walls
        inside = enclosed(backend, walls, seeds, reach, n_nuclei)
        if not stains:
            inside |= expand_labels(backend, cores, max(UNSTAINED_REACH * diameter / block, 1)) != 0
        margins = xp.where(inside, xp.maximum(margins, np.float32(1)), margins)

    relief = levels * np.float32(fitted.edge_cost * diameter / block * kernels.STEP)
    owners, paths = flood(backend, relief, margins, seeds, reach, fitted.downhill_discount)
    n_bands = len(owners) * (owners.shape[1] + 1)
    backend.launch(kernels.paint_rows, n_bands, owners, paths, relief, margins, block, cells)
    return cells, Territories(block, diameter / block, cores, owners, paths, stain, levels)
