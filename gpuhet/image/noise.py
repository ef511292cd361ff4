"""The pixel noise of each field."""

import numpy as np

from gpuhet.backend.base import Array, Backend
from gpuhet.image.blocks import sample_tiles

TILES_PER_SIDE = 14  # their quartile is good to about 2%
TILE = 6  # differences a side: few enough to fit between nuclei
QUARTILE_OF_NOISE = 0.84  # the tiles' lower quartile, in standard deviations of white noise


def estimate_noise(backend: Backend, batch: Array, *, spacing: int = 1) -> Array:
    """Return each field's noise, as a float32 standard deviation in grey levels.

    It comes from the quieter of many small tiles, so a crowded field's texture adds little. Pixels
    `spacing` apart are taken to be independent. Constant tiles (padding, saturation) do not count,
    and a constant field gives 0.
    """
    xp, bends = backend.xp, sample_tiles(backend, batch, TILES_PER_SIDE, TILE + 2 * spacing)
    for _ in "yx":  # a second difference along both is blind to smooth signal, and has 6 sigmas
        steps = bends[:, spacing:] - bends[:, :-spacing]
        bends = (steps[:, spacing:] - steps[:, :-spacing]).swapaxes(1, 2)
    tiles = xp.sqrt((bends * bends).sum(axis=(1, 2)) / max(bends[0, ..., 0].size, 1)) / 6
    tiles.sort(axis=1)
    quartile = (tiles.shape[1] - 1 + 3 * (tiles == 0).sum(axis=1)) // 4
    return tiles[xp.arange(len(batch)), quartile] / np.float32(QUARTILE_OF_NOISE)
