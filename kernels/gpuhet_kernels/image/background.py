"""The steps of ImageJ's rolling ball, each on one row."""

import numpy as np

from gpuhet_kernels.compiler.dialect import Array, helper, lane, lanes, sync, tail, team_kernel


@helper
def lesser(a: np.float32, b: np.float32) -> np.float32:
    """`min` without its care for NaN, which is one vector instruction."""
    return a if a < b else b


@helper
def greater(a: np.float32, b: np.float32) -> np.float32:
    """`max`, likewise."""
    return a if a > b else b


@team_kernel
def shrink_rows(
    item: int, image: Array, block: int, margin: int, small: Array, sums: Array, lows: Array
) -> None:
    """Write one row of block minima of the 3x3 mean into `small`, inside its margin."""
    height, width = image.shape[1], image.shape[2]
    rows = small.shape[1] - 2 * margin
    field, row = item // rows, item % rows
    centre, right = tail(sums, 1), tail(sums, 2)
    for x in range(lane(), lows.shape[0], lanes()):
        lows[x] = np.float32(np.inf)
    for y in range(row * block, min((row + 1) * block, height)):
        above, here = image[field, max(y - 1, 0)], image[field, y]
        below = image[field, min(y + 1, height - 1)]
        sync()
        for x in range(lane(), width, lanes()):
            centre[x] = np.float32(above[x]) + np.float32(here[x]) + np.float32(below[x])
        sync()
        sums[0] = sums[1]
        sums[width + 1] = sums[width]
        sync()
        for x in range(lane(), width, lanes()):
            lows[x] = lesser(lows[x], sums[x] + centre[x] + right[x])
    sync()
    out = tail(small[field, row + margin], margin)
    for x in range(lane(), small.shape[2] - 2 * margin, lanes()):
        pixels = tail(lows, x * block)
        low = pixels[0]
        for k in range(1, block):
            low = lesser(low, pixels[k])
        out[x] = low * np.float32(1 / 9)


@team_kernel
def erode_rows(
    item: int, image: Array, taps: Array, rises: Array, out: Array, folds: Array, best: Array
) -> None:
    """Write minus the erosion by a ball of one strip of a row, where the ball fits in `image`.

    The sign makes a second call the dilation. Rows equally far above and below are first folded
    into their minimum. Each of the ball's heights then needs just four `taps` into the folds to
    cover the eight pixels that share it.
    """
    reach, strip = (image.shape[2] - out.shape[2]) // 2, best.shape[0]
    stride = strip + 2 * reach
    strips = (out.shape[2] + strip - 1) // strip
    line, start = item // strips, (item % strips) * strip
    field, y = line // out.shape[1], line % out.shape[1]
    count = min(strip, out.shape[2] - start)
    for dy in range(reach + 1):
        above = tail(image[field, y + reach - dy], start)
        below = tail(image[field, y + reach + dy], start)
        fold = tail(folds, dy * stride)
        for x in range(lane(), count + 2 * reach, lanes()):
            fold[x] = lesser(above[x], below[x])
        spare = tail(folds, dy * stride + count + 2 * reach)
        for x in range(lane(), strip - count, lanes()):
            spare[x] = np.float32(0)
    for x in range(lane(), strip, lanes()):
        best[x] = np.float32(-np.inf)
    sync()
    for k in range(rises.shape[0]):
        a, b = tail(folds, taps[k, 0]), tail(folds, taps[k, 1])
        c, d = tail(folds, taps[k, 2]), tail(folds, taps[k, 3])
        rise = rises[k]
        for x in range(lane(), strip, lanes()):
            depth = rise - lesser(lesser(a[x], b[x]), lesser(c[x], d[x]))
            best[x] = greater(depth, best[x])
    row = tail(out[field, y], start)
    for x in range(lane(), count, lanes()):
        row[x] = best[x]


@team_kernel
def erode_flat_rows(item: int, image: Array, out: Array, lows: Array) -> None:
    """Like `erode_rows` for a ball with no height, which is a square: columns first, then rows."""
    field, y = item // out.shape[1], item % out.shape[1]
    span, eroded = image.shape[2] - out.shape[2], out[field, y]
    first = image[field, y]
    for x in range(lane(), image.shape[2], lanes()):
        lows[x] = first[x]
    for dy in range(1, span, 2):
        upper, lower = image[field, y + dy], image[field, y + dy + 1]
        for x in range(lane(), image.shape[2], lanes()):
            lows[x] = lesser(lows[x], lesser(upper[x], lower[x]))
    sync()
    for x in range(lane(), out.shape[2], lanes()):
        eroded[x] = -lows[x]
    for dx in range(1, span, 2):
        shifted = tail(lows, dx)
        for x in range(lane(), out.shape[2], lanes()):
            eroded[x] = greater(eroded[x], -lesser(shifted[x], shifted[x + 1]))


@team_kernel
def widen_rows(item: int, rows: Array, columns: Array, weights: Array, out: Array) -> None:
    """Interpolate one row along x: `weights` of the way from `columns` to the next."""
    row, wide = rows[item], out[item]
    last = np.uint32(rows.shape[1] - 1)
    for x in range(lane(), out.shape[1], lanes()):
        left = row[columns[x]]
        right = row[min(np.uint32(columns[x] + np.uint32(1)), last)]
        wide[x] = left + weights[x] * (right - left)


@helper
def _level(upper: Array, lower: Array, weight: np.float32, x: int) -> np.float32:
    return upper[x] + weight * (lower[x] - upper[x])


@team_kernel
def subtract_rows(
    item: int, image: Array, wide: Array, rows: Array, weights: Array, out: Array
) -> None:
    """Interpolate the background along y, and subtract it from float pixels."""
    field, y = item // image.shape[1], item % image.shape[1]
    upper, lower = wide[field, rows[y]], wide[field, min(int(rows[y]) + 1, wide.shape[1] - 1)]
    pixels, flat, weight = image[field, y], out[field, y], weights[y]
    for x in range(lane(), image.shape[2], lanes()):
        flat[x] = pixels[x] - _level(upper, lower, weight, x)


@team_kernel
def subtract_whole_rows(
    item: int, image: Array, wide: Array, rows: Array, weights: Array, highest: int, out: Array
) -> None:
    """Likewise from unsigned pixels, which are rounded and kept within their range."""
    field, y = item // image.shape[1], item % image.shape[1]
    upper, lower = wide[field, rows[y]], wide[field, min(int(rows[y]) + 1, wide.shape[1] - 1)]
    pixels, flat, weight = image[field, y], out[field, y], weights[y]
    for x in range(lane(), image.shape[2], lanes()):
        value = np.float32(pixels[x]) - _level(upper, lower, weight, x) + np.float32(0.5)
        flat[x] = np.uint32(np.int32(lesser(greater(value, np.float32(0)), np.float32(highest))))
