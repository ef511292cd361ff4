"""Pixel noise in small tiles."""

import numpy as np

from gpuhet_kernels.compiler.dialect import Array, helper, kernel
from gpuhet_kernels.image.pixels import tile_corner

TILE = 6  # differences a side: few enough to fit between nuclei


@helper
def _bend(row: Array, x: int, spacing: int) -> float:
    return float(row[x]) - 2.0 * float(row[x + spacing]) + float(row[x + 2 * spacing])


@kernel
def tile_noise(item: int, batch: Array, side: int, spacing: int, out: Array) -> None:
    """The RMS, in one of side x side tiles, of a 3 x 3 difference blind to smooth signal."""
    field, tile = item // (side * side), item % (side * side)
    height, width = int(batch.shape[1]) - 2 * spacing, int(batch.shape[2]) - 2 * spacing
    rows, columns = min(height, TILE), min(width, TILE)
    top, left = tile_corner(tile, side, height - rows, width - columns)
    image = batch[field]
    total = 0.0
    for y in range(top, top + rows):
        for x in range(left, left + columns):
            step = _bend(image[y], x, spacing) - 2.0 * _bend(image[y + spacing], x, spacing)
            step += _bend(image[y + 2 * spacing], x, spacing)
            total += step * step
    out[field, tile] = np.sqrt(total / max(rows * columns, 1)) / 6.0
