"""Flat-field correction."""

import numpy as np

from gpuhet_kernels.compiler.dialect import Array, lane, lanes, team_kernel
from gpuhet_kernels.image.interpolation import between


@team_kernel
def level_rows(
    item: int, image: Array, gains: Array, rows: Array, weights: Array, offsets: Array, out: Array
) -> None:
    """Scale one row about its field's offset, by `gains` interpolated along y."""
    field, y = item // image.shape[1], item % image.shape[1]
    upper, lower = gains[rows[y]], gains[int(rows[y]) + 1]
    pixels, level, weight, offset = image[field, y], out[field, y], weights[y], offsets[field]
    for x in range(lane(), image.shape[2], lanes()):
        gain = between(upper[x], lower[x], weight)
        level[x] = (np.float32(pixels[x]) - offset) * gain + offset
