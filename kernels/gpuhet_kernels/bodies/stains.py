"""A cytoplasmic stain's background, and where the stain is bright enough to be a cell."""

import numpy as np

from gpuhet_kernels.compiler.dialect import Array, kernel, lane, lanes, sync, tail, team_kernel
from gpuhet_kernels.image.pixels import greater, lesser, tile_corner

TILE = 8  # pixels a side of a sample of the background: small enough to fit between cells
SKIRT_REACH = 2  # blocks over which optics and smoothing spread a cell's edge
PATCH = 4  # blocks a side that share a fringe level


@kernel
def measure_tiles(item: int, image: Array, side: int, out: Array) -> None:
    """The mean and the standard deviation of one of a field's side x side tiles."""
    field, tile = item // (side * side), item % (side * side)
    height, width = int(image.shape[1]), int(image.shape[2])
    rows, columns = min(height, TILE), min(width, TILE)
    top, left = tile_corner(tile, side, height - rows, width - columns)
    total, squares = 0.0, 0.0
    for y in range(top, top + rows):
        pixels = tail(image[field, y], left)
        for x in range(columns):
            total += float(pixels[x])
            squares += float(pixels[x]) * float(pixels[x])
    mean = total / (rows * columns)
    out[0, field, tile] = mean
    out[1, field, tile] = np.sqrt(max(squares / (rows * columns) - mean * mean, 0.0))


@team_kernel
def margin_rows(
    item: int,
    stain: Array,
    nuclei: Array,
    fringes: Array,
    share: float,
    margins: Array,
    work: Array,
) -> None:
    """How far one row of blocks is above the stain that a cell needs there.

    That is its patch's level in `fringes` or, beside the background, a `share` of the nearby stain.
    `work` is (2, width + 2 SKIRT_REACH): the lowest and highest stain in each column nearby.
    """
    height, width = stain.shape[1], stain.shape[2]
    field, y = item // height, item % height
    for x in range(lane(), work.shape[1], lanes()):
        work[0, x] = np.float32(1e30)
        work[1, x] = np.float32(0)
    sync()
    lows, highs = tail(work[0], SKIRT_REACH), tail(work[1], SKIRT_REACH)
    for near in range(max(y - SKIRT_REACH, 0), min(y + SKIRT_REACH + 1, height)):
        values, inside = stain[field, near], nuclei[field, near]
        for x in range(lane(), width, lanes()):
            lows[x] = lesser(lows[x], values[x])
        for x in range(lane(), width, lanes()):
            value = values[x]
            highs[x] = greater(highs[x], value if inside[x] == 0 else np.float32(0))
    sync()
    row, out, all_lows, all_highs = stain[field, y], margins[field, y], work[0], work[1]
    patches = fringes[field, y // PATCH]
    for x in range(lane(), width, lanes()):
        out[x] = patches[np.uint32(x) // np.uint32(PATCH)]
    for x in range(lane(), width, lanes()):
        low, high = all_lows[x], all_highs[x]
        for k in range(1, 2 * SKIRT_REACH + 1):
            low, high = lesser(low, all_lows[x + k]), greater(high, all_highs[x + k])
        skirt = np.float32(share) * high if low < out[x] else np.float32(0)
        out[x] = row[x] - greater(skirt, out[x])
