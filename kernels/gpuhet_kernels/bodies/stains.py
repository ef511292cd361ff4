"""Where a cytoplasmic stain is bright enough to be a cell."""

import numpy as np

from gpuhet_kernels.compiler.dialect import Array, lane, lanes, sync, tail, team_kernel
from gpuhet_kernels.compiler.packs import larger, smaller

SKIRT_REACH = 2  # blocks over which optics and smoothing spread a cell's edge
PATCH = 4  # blocks a side that share a fringe level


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
            lows[x] = smaller(lows[x], values[x])
        for x in range(lane(), width, lanes()):
            value = values[x]
            highs[x] = larger(highs[x], value if inside[x] == 0 else np.float32(0))
    sync()
    row, out, all_lows, all_highs = stain[field, y], margins[field, y], work[0], work[1]
    patches = fringes[field, y // PATCH]
    for x in range(lane(), width, lanes()):
        out[x] = patches[np.uint32(x) // np.uint32(PATCH)]
    for x in range(lane(), width, lanes()):
        low, high = all_lows[x], all_highs[x]
        for k in range(1, 2 * SKIRT_REACH + 1):
            low, high = smaller(low, all_lows[x + k]), larger(high, all_highs[x + k])
        skirt = np.float32(share) * high if low < out[x] else np.float32(0)
        out[x] = row[x] - larger(skirt, out[x])
