"""Square blocks of pixels. Those at the far edges may be partial."""

import numpy as np

from gpuhet_kernels.compiler.dialect import Array, lane, lanes, sync, tail, team_kernel


@team_kernel
def average_rows(item: int, image: Array, block: int, out: Array, sums: Array) -> None:
    """Write one row of block means. `sums` spans whole blocks; the last pixel fills them up."""
    height, width = image.shape[1], image.shape[2]
    field, row = item // out.shape[1], item % out.shape[1]
    for x in range(lane(), width, lanes()):
        sums[x] = np.float32(0)
    for y in range(row * block, (row + 1) * block):
        pixels = image[field, min(y, height - 1)]
        for x in range(lane(), width, lanes()):
            sums[x] += np.float32(pixels[x])
    sync()
    for x in range(width + lane(), sums.shape[0], lanes()):
        sums[x] = sums[width - 1]
    sync()
    means, share = out[field, row], np.float32(1 / (block * block))
    if block == 2:  # the commonest size vectorises only with a constant stride
        for x in range(lane(), out.shape[2], lanes()):
            means[x] = (sums[2 * x] + sums[2 * x + 1]) * share
    else:
        for x in range(lane(), out.shape[2], lanes()):
            columns, total = tail(sums, x * block), np.float32(0)
            for k in range(block):
                total += columns[k]
            means[x] = total * share


@team_kernel
def sample_rows(item: int, labels: Array, block: int, out: Array) -> None:
    """Write one row of the labels at the blocks' centres."""
    field, row = item // out.shape[1], item % out.shape[1]
    pixels = labels[field, min(row * block + block // 2, labels.shape[1] - 1)]
    samples, last = out[field, row], labels.shape[2] - 1
    for x in range(lane(), out.shape[2], lanes()):
        samples[x] = pixels[np.uint32(min(x * block + block // 2, last))]
