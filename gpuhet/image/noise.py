"""The pixel noise of each field."""

import numpy as np

from gpuhet.backend.base import Array, Backend
from gpuhet_kernels.noise import tile_noise

TILES_PER_SIDE = 12  # their median is good to about 2%


def estimate_noise(backend: Backend, batch: Array) -> Array:
    """Return each field's noise, as a float32 standard deviation in grey levels.

    It is the median over a grid of small tiles, and assumes that neighbouring pixels' noise is
    independent. Constant tiles (padding, saturation) do not count, and a constant field gives 0.
    """
    xp = backend.xp
    tiles = xp.empty((len(batch), TILES_PER_SIDE**2), np.float32)
    backend.launch(tile_noise, tiles.size, batch, TILES_PER_SIDE, tiles)
    tiles.sort(axis=1)
    middle = (tiles.shape[1] - 1 + (tiles == 0).sum(axis=1)) // 2
    return tiles[xp.arange(len(batch)), middle]
