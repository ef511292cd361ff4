"""Coarser copies of images. The square blocks at the far edges may be partial."""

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
def resize_rows(
    item: int, batch: Array, firsts: Array, shares: Array, line: Array, out: Array
) -> None:
    """One row of a smaller image, each pixel the mean of the area that it covers.

    Column x covers `shares[k, x]` of the batch's column `firsts[x] + k`. `line` has room for all.
    """
    height, width = int(batch.shape[1]), int(batch.shape[2])
    rows, columns = int(out.shape[1]), int(out.shape[2])
    field, y = item // rows, item % rows
    tall, wide = height / rows, width / columns
    for x in range(lane(), line.shape[0], lanes()):
        line[x] = 0
    for v in range(y * height // rows, ((y + 1) * height - 1) // rows + 1):
        weight = np.float32((min(v + 1.0, (y + 1) * tall) - max(v * 1.0, y * tall)) / (tall * wide))
        source = batch[field, v]
        for x in range(lane(), width, lanes()):
            line[x] += weight * np.float32(source[x])
    sync()
    target = out[field, y]
    for x in range(lane(), columns, lanes()):
        target[x] = 0
    for k in range(shares.shape[0]):
        row = shares[k]
        for x in range(lane(), columns, lanes()):
            target[x] += row[x] * tail(line, k)[firsts[x]]
    sync()
