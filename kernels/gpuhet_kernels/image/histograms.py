"""Histograms on bins that are the leading bits of a float32."""

import numpy as np

from gpuhet_kernels.compiler.dialect import Array, lane, lanes, team_add, team_kernel

BAND = 32  # rows that a team counts


@team_kernel
def count_bands(
    item: int, bits: Array, cells: Array, step: int, shift: int, first_bin: int, counts: Array
) -> None:
    """Count a band's pixels that are in cells. `bits` has every `step`-th row of the image."""
    field, band = item // counts.shape[1], item % counts.shape[1]
    histogram = counts[field, band]
    for y in range(band * BAND, min((band + 1) * BAND, bits.shape[1])):
        values, labels = bits[field, y], cells[field, y * step]
        for x in range(lane(), bits.shape[2], lanes()):
            if labels[x] != 0:
                nearest = ((int(values[x]) >> shift - 1) + 1 >> 1) - first_bin
                team_add(histogram, min(max(nearest, 0), int(counts.shape[2]) - 1), np.int32(1))
