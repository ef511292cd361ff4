"""The steps of ImageJ's rolling ball, each on one row or tile."""

import numpy as np

from gpuhet_kernels.compiler.dialect import Array, helper, lane, lanes, sync, tail, team_kernel
from gpuhet_kernels.compiler.packs import (
    WIDEST,
    Pack,
    first_aligned,
    keep_rolled,
    larger,
    load,
    read,
    smaller,
    splat,
    store,
    width,
)

ROWS_AT_ONCE = 8  # that share each look at the ball's taps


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
    height, columns = image.shape[1], image.shape[2]
    rows = small.shape[1] - 2 * margin
    field, row = item // rows, item % rows
    centre, right = tail(sums, 1), tail(sums, 2)
    for x in range(lane(), lows.shape[0], lanes()):
        lows[x] = np.float32(np.inf)
    for y in range(row * block, min((row + 1) * block, height)):
        above, here = image[field, max(y - 1, 0)], image[field, y]
        below = image[field, min(y + 1, height - 1)]
        sync()
        for x in range(lane(), columns, lanes()):
            centre[x] = np.float32(above[x]) + np.float32(here[x]) + np.float32(below[x])
        sync()
        sums[0] = sums[1]
        sums[columns + 1] = sums[columns]
        sync()
        for x in range(lane(), columns, lanes()):
            lows[x] = lesser(lows[x], sums[x] + centre[x] + right[x])
    sync()
    out = tail(small[field, row + margin], margin)
    for x in range(lane(), small.shape[2] - 2 * margin, lanes()):
        pixels = tail(lows, x * block)
        low = pixels[0]
        for k in range(1, block):
            low = lesser(low, pixels[k])
        out[x] = low * np.float32(1 / 9)


@helper
def _depth(folds: Array, a: int, b: int, c: int, d: int, row: int, rise: np.float32) -> Pack:
    """How far a ball's height rises above the lowest of four folds, `row` rows further down."""
    at = row * width()
    low = smaller(load(folds, a + at), load(folds, b + at))
    return rise - smaller(low, smaller(load(folds, c + at), load(folds, d + at)))


@helper
def _roll(work: Array, folds: int, taps: Array, rises: Array, results: int) -> None:
    """Write the results of `ROWS_AT_ONCE` rows, whose running maxima stay in registers."""
    w, lowest = width(), splat(-np.inf)
    r0, r1, r2, r3, r4, r5, r6, r7 = lowest, lowest, lowest, lowest, lowest, lowest, lowest, lowest
    for k in range(rises.shape[0]):
        keep_rolled()
        tap, rise = tail(taps, 4 * k), rises[k]
        a, b, c, d = folds + tap[0] * w, folds + tap[1] * w, folds + tap[2] * w, folds + tap[3] * w
        r0 = larger(r0, _depth(work, a, b, c, d, 0, rise))
        r1 = larger(r1, _depth(work, a, b, c, d, 1, rise))
        r2 = larger(r2, _depth(work, a, b, c, d, 2, rise))
        r3 = larger(r3, _depth(work, a, b, c, d, 3, rise))
        r4 = larger(r4, _depth(work, a, b, c, d, 4, rise))
        r5 = larger(r5, _depth(work, a, b, c, d, 5, rise))
        r6 = larger(r6, _depth(work, a, b, c, d, 6, rise))
        r7 = larger(r7, _depth(work, a, b, c, d, 7, rise))
    store(work, results, r0)
    store(work, results + w, r1)
    store(work, results + 2 * w, r2)
    store(work, results + 3 * w, r3)
    store(work, results + 4 * w, r4)
    store(work, results + 5 * w, r5)
    store(work, results + 6 * w, r6)
    store(work, results + 7 * w, r7)


@team_kernel
def erode_tiles(
    item: int, image: Array, taps: Array, rises: Array, rows: int, out: Array, work: Array
) -> None:
    """Write minus the erosion by a ball of one tile, where the ball fits in `image`.

    The sign makes a second call the dilation. A tile is `rows` by `WIDEST`, and is taken one pack
    wide. Pixels equally far to the left and right are first folded into their minimum, and laid out
    by distance and then by row. Each of the ball's heights then needs just four `taps` into the
    folds to cover the eight pixels that share it, and none straddles a cache line.
    """
    reach, w = (image.shape[2] - out.shape[2]) // 2, width()
    across, down = (out.shape[2] + WIDEST - 1) // WIDEST, (out.shape[1] + rows - 1) // rows
    field, top, left = item // (across * down), item // across % down * rows, item % across * WIDEST
    results, tall = first_aligned(work), rows + 2 * reach
    folds = results + ROWS_AT_ONCE * w
    for x in range(left, min(left + WIDEST, out.shape[2]), w):
        for y in range(tall):
            pixels = image[field, min(top + y, image.shape[1] - 1)]
            for dx in range(reach + 1):
                keep_rolled()
                fold = smaller(read(pixels, x + reach - dx), read(pixels, x + reach + dx))
                store(work, folds + (dx * tall + y) * w, fold)
        for start in range(top, min(top + rows, out.shape[1]), ROWS_AT_ONCE):
            _roll(work, folds + (start - top) * w, taps, rises, results)
            for y in range(min(ROWS_AT_ONCE, out.shape[1] - start)):
                keep_rolled()
                eroded = out[field, start + y]
                if x + w <= out.shape[2]:
                    store(eroded, x, load(work, results + y * w))
                else:
                    for k in range(lane(), out.shape[2] - x, lanes()):
                        keep_rolled()
                        eroded[x + k] = work[results + y * w + k]


@team_kernel
def erode_flat_rows(item: int, image: Array, out: Array, lows: Array) -> None:
    """Like `erode_tiles` on a row, for a ball with no height: a square, so columns go first."""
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
