"""Put cytoplasmic stains on one scale, and find where they are bright enough to be a cell."""

import math
from collections.abc import Sequence

import numpy as np

from gpuhet.backend.base import Array, Backend
from gpuhet.image.blocks import block_means, sample_tiles
from gpuhet_kernels.bodies import stains as kernels
from gpuhet_kernels.compiler.dialect import Scratch
from gpuhet_kernels.image.parameters import Bodies

TILES_PER_SIDE = 16  # samples of the background
TILE = 8  # pixels a side: small enough to fit between cells
EMPTY_SHARE = 0.1  # of the tiles: the darkest and smoothest stand for the background
MAX_BACKGROUND = 3.0  # noise levels that a rolling ball leaves; more is a confluent layer of cells
PIXEL_SMOOTHING = 0.6  # pixels: averages as much noise as a block of 2 x 2
NOISE_FLOOR = 1.75  # pixel noise levels, which is twice as many of a block's
MAX_STAIN = 1e6  # floors: keeps the watershed's heights within their bits


def background_and_noise(backend: Backend, stain: Array) -> tuple[Array, Array]:
    """What is left of each field's background after the rolling ball, and its pixel noise."""
    xp, tiles = backend.xp, sample_tiles(backend, stain, TILES_PER_SIDE, TILE)
    level, noise = (
        xp.sort(figures, axis=1)[:, int(EMPTY_SHARE * TILES_PER_SIDE**2)]
        for figures in (tiles.mean(axis=(1, 2)), tiles.std(axis=(1, 2)))
    )
    return xp.minimum(level, MAX_BACKGROUND * noise), noise


def sum_stains(
    backend: Backend, stains: Sequence[Array], block: int, rings: Array, fitted: Bodies
) -> Array:
    """Add the stains' block means, in floors: background is 0, and the faintest cell is 1.

    `rings` is 1 on the blocks just around the nuclei, and 0 elsewhere.
    """
    xp = backend.xp
    ring_sizes = xp.maximum(rings.sum(axis=(1, 2)), 1)
    total = xp.zeros(rings.shape, np.float32)
    for stain in stains:
        background, noise = background_and_noise(backend, stain)
        means = block_means(backend, stain, block)
        means -= background[:, None, None]
        typical = (means * rings).sum(axis=(1, 2)) / ring_sizes
        floor = xp.maximum(NOISE_FLOOR * noise, fitted.haze_floor * typical)
        # Independent noise adds as the root of the number of stains.
        means /= (xp.maximum(floor, 1e-20) * math.sqrt(len(stains)))[:, None, None]
        total += means
    return backend.gaussian(total, PIXEL_SMOOTHING) if block == 1 else total


def log_levels(backend: Backend, stain: Array, knee: float) -> Array:
    """The log of a stain in floors, plus `knee`. The background is level."""
    levels = backend.xp.clip(stain, np.float32(1), np.float32(MAX_STAIN))
    levels += np.float32(knee)
    return backend.xp.log(levels, out=levels)


def find_margins(
    backend: Backend,
    stain: Array,
    levels: Array,
    cores: Array,
    rings: Array,
    diameter: float,
    fitted: Bodies,
) -> Array:
    """How far each block is above the stain that a cell needs there. `diameter` is in blocks.

    The need follows the cytoplasm around the nearest nuclei, so a dim cell keeps its fringe, and a
    bright one does not take in its halo.
    """
    xp, sigma = backend.xp, fitted.fringe_range * diameter / kernels.PATCH
    sums, weights = (block_means(backend, part, kernels.PATCH) for part in (levels * rings, rings))
    field_level = sums.sum(axis=(1, 2)) / xp.maximum(weights.sum(axis=(1, 2)), 1e-6)
    prior = np.float32(1e-4)  # the weight of the field's level, which serves far from any nucleus
    nearby = backend.gaussian(sums, sigma) + prior * field_level[:, None, None]
    nearby /= backend.gaussian(weights, sigma) + prior
    fringes = xp.maximum(fitted.fringe * xp.exp(fitted.fringe_power * nearby), 1)

    n_fields, rows, columns = stain.shape
    margins = xp.empty_like(stain)
    work = Scratch((2, columns + 2 * kernels.SKIRT_REACH), np.float32)
    arguments = stain, cores, fringes, fitted.skirt, margins, work
    backend.launch(kernels.margin_rows, n_fields * rows, *arguments)
    return margins
