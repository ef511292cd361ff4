"""The pixel noise of each field."""

import numpy as np

from gpuhet.backend.base import Array, Backend
from gpuhet_kernels.image.noise import tile_noise

TILES_PER_SIDE = 14  # their quartile is good to about 2%
QUARTILE_OF_NOISE = 0.84  # the tiles' lower quartile, in standard deviations of white noise


def estimate_noise(backend: Backend, batch: Array, *, spacing: int = 1) -> Array:
    """Return each field's noise, as a float32 standard deviation in grey levels.

    It comes from the quieter of many small tiles, so a crowded field's texture adds little. Pixels
    `spacing` apart are taken to be independent. Constant tiles (padding, saturation) do not count,
    and a constant field gives 0.
    """
    xp = backend.xp
    tiles = xp.empty((len(batch), TILES_PER_SIDE**2), np.float32)
    backend.launch(tile_noise, tiles.size, batch, TILES_PER_SIDE, spacing, tiles)
    tiles.sort(axis=1)
    quartile = (tiles.shape[1] - 1 + 3 * (tiles == 0).sum(axis=1)) // 4
    return tiles[xp.arange(len(batch)), quartile] / np.float32(QUARTILE_OF_NOISE)
