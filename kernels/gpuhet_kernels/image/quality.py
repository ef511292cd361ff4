"""Sums over a sample of rows, for a field's focus and saturation."""

import numpy as np

from gpuhet_kernels.compiler.dialect import Array, lane, lanes, sum_lanes, tail, team_kernel

ROW_STEP = 4  # rows between samples: every nucleus is still crossed
N_LAGS = 3
IN_CELLS, AT_PEAK = N_LAGS, N_LAGS + 1  # the columns after the lags'


@team_kernel
def survey_rows(
    item: int, image: Array, cells: Array, lags: Array, peaks: Array, out: Array
) -> None:
    """Sum a row's squared differences at each lag, and count its cell and peak pixels.

    The differences are centred on the same pixels for all lags, and run both along and across.
    """
    field, sample = item // out.shape[1], item % out.shape[1]
    height, width = int(image.shape[1]), int(image.shape[2])
    y, margin = sample * ROW_STEP, (lags[N_LAGS - 1] + 1) // 2
    count = width - 2 * margin if y >= margin and y < height - margin else np.int64(0)
    for k in range(N_LAGS):
        total = np.float32(0)
        if count > 0:
            back, ahead = lags[k] // 2, (lags[k] + 1) // 2
            left, right = (
                tail(image[field, y], margin - back),
                tail(image[field, y], margin + ahead),
            )
            up, down = tail(image[field, y - back], margin), tail(image[field, y + ahead], margin)
            for x in range(lane(), count, lanes()):
                along = np.float32(right[x]) - np.float32(left[x])
                across = np.float32(down[x]) - np.float32(up[x])
                total += along * along + across * across
        out[field, sample, k] = sum_lanes(total)
    pixels, labels, peak = image[field, y], cells[field, y], peaks[field]
    inside, clipped = np.int32(0), np.int32(0)
    for x in range(lane(), width, lanes()):
        inside += np.int32(labels[x] != 0)
        clipped += np.int32((labels[x] != 0) & (pixels[x] == peak))
    out[field, sample, IN_CELLS] = sum_lanes(inside)
    out[field, sample, AT_PEAK] = sum_lanes(clipped)
