"""A membrane stain, as walls between cells and around them."""

import numpy as np

from gpuhet.backend.base import Array, Backend
from gpuhet.image.blocks import block_means
from gpuhet.image.bodies.stains import background_and_noise
from gpuhet.image.bodies.watershed import flood
from gpuhet_kernels.bodies.watershed import COST, NO_PATH, STEP

RIDGE_SIGMAS = 0.6, 2.0  # blocks: a membrane is brighter at the first scale than at the second
RIDGE_NOISE = 0.75  # pixel noise levels, which the noise of that difference seldom reaches
HALF_WALL = 0.15  # of the surroundings' stain: a ridge this much brighter makes half a wall
WALL_LEVELS = 4.0  # a whole wall counts as a valley of this many e-folds in the cytoplasm
WALL_REACHES = 2.5  # climbing a whole wall costs as much as this many times a cell's longest path
LEAK = 0.9  # of the longest path: a cell that gets this far has no wall around it


def find_walls(backend: Backend, membrane: Array, block: int, cores: Array) -> Array:
    """How much of a wall each block is, from 0 to 1, whatever the membrane's local brightness."""
    xp = backend.xp
    noise = background_and_noise(backend, membrane)[1][:, None, None]
    means = block_means(backend, membrane, block)
    fine, coarse = (backend.gaussian(means, sigma) for sigma in RIDGE_SIGMAS)
    ridges = xp.maximum(fine - coarse - RIDGE_NOISE / block * noise, 0) * (cores == 0)
    return ridges / (ridges + HALF_WALL * xp.maximum(coarse, 1e-20))


def enclosed(backend: Backend, walls: Array, seeds: Array, reach: int, n_labels: int) -> Array:
    """The blocks of the cells that walls, neighbours or the image's edge close in."""
    xp = backend.xp
    relief = walls * np.float32(WALL_REACHES * reach * STEP)
    owners, paths = flood(backend, relief, xp.ones_like(walls), seeds, reach, 0.0)
    # A path's cost without the climb to its end is its length, plus twice its descents.
    lengths = (paths[:, 1:-1, 1 : 1 + walls.shape[2]] - NO_PATH // 2) // COST - relief
    inside = (owners != 0) & (lengths < reach * STEP)
    cells = owners + xp.arange(len(owners))[:, None, None] * (n_labels + 1)
    level = inside & (lengths > LEAK * reach * STEP) & (walls == 0)
    leaks = xp.bincount((cells * level).ravel(), minlength=len(owners) * (n_labels + 1))
    return inside & (leaks[cells] < reach)
