"""Histograms on bins that are the leading bits of a float32."""

import numpy as np

from gpuhet_kernels.dialect import Array, lane, lanes, team_add, team_kernel

SHIFT = 18  # keeps 5 bits of the mantissa: 32 bins to a doubling
N_BINS = 2048
FIRST_BIN = (127 - 32) << 23 >> SHIFT  # 2**-32, which also takes zero and negative values
BAND = 32  # rows that a team counts


@team_kernel
def count_bands(item: int, bits: Array, cells: Array, step: int, counts: Array) -> None:
    """Count a band's pixels that are in cells. `bits` has every `step`-th row of the image."""
    field, band = item // counts.shape[1], item % counts.shape[1]
    own = counts[field, band]
    for y in range(band * BAND, min((band + 1) * BAND, bits.shape[1])):
        values, labels = bits[field, y], cells[field, y * step]
        for x in range(lane(), bits.shape[2], lanes()):
            if labels[x] != 0:
                nearest = ((int(values[x]) >> SHIFT - 1) + 1 >> 1) - FIRST_BIN
                team_add(own, min(max(nearest, 0), N_BINS - 1), np.int32(1))
