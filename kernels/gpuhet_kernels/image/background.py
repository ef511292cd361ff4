"""The steps of ImageJ's rolling ball, each on one row or tile."""

import numpy as np

from gpuhet_kernels.compiler.dialect import Array, helper, lane, lanes, sync, tail, team_kernel
from gpuhet_kernels.compiler.packs import WIDEST, Pack, larger, load, smaller, splat, store, width
from gpuhet_kernels.image.interpolation import between

ROWS_AT_ONCE = 8  # that share each look at one of the ball's heights


@team_kernel
def shrink_rows(
    item: int, image: Array, block: int, margin: int, small: Array, sums: Array, lows: Array
) -> None:
    """Write one row of block minima of the 3x3 mean into `small`, after its left margin.

    `block` is a power of two. `lows` is as long as the blocks, and `sums` is two longer.
    """
    height, columns = image.shape[1], image.shape[2]
    field, row = item // small.shape[1], item % small.shape[1]
    n_blocks = (columns + block - 1) // block
    centre, right = tail(sums, 1), tail(sums, 2)
    for x in range(lane(), n_blocks * block, lanes()):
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
            lows[x] = smaller(lows[x], sums[x] + centre[x] + right[x])
    while block > 1:  # halving vectorises, which a loop over each block's pixels does not
        block //= 2
        sync()
        for x in range(lane(), n_blocks * block, lanes()):
            sums[x] = smaller(lows[2 * x], lows[2 * x + 1])
        sync()
        for x in range(lane(), n_blocks * block, lanes()):
            lows[x] = sums[x]
    out = tail(small[field, row], margin)
    for x in range(lane(), n_blocks, lanes()):
        out[x] = lows[x] * np.float32(1 / 9)


@helper
def _fold(image: Array, y: int, x: int, reach: int, work: Array, at: int) -> None:
    """For each distance to the left and right of a pack of row `y`, store the lesser pixels."""
    pixels, pitch = image[min(y, image.shape[0] - 1)], ROWS_AT_ONCE * width()
    missing = splat(-np.inf if y < image.shape[0] else np.inf)
    for dx in range(reach + 1):
        fold = smaller(load(pixels, x + reach - dx), load(pixels, x + reach + dx))
        store(work, at + dx * pitch, larger(fold, missing))


@helper
def _raise_to(work: Array, at: int, distance: int, depth: Pack) -> None:
    """Raise the results that lie `distance` before and after `at` to at least `depth`."""
    store(work, at - distance, larger(load(work, at - distance), depth))
    store(work, at + distance, larger(load(work, at + distance), depth))


@helper
def _roll(work: Array, heights: Array, results: int, dy: int) -> None:
    """Lay row `dy` of the ball on the folded rows, whose running maxima stay in registers."""
    w, lowest = width(), splat(-np.inf)
    r0, r1, r2, r3, r4, r5, r6, r7 = lowest, lowest, lowest, lowest, lowest, lowest, lowest, lowest
    for dx in range(heights.shape[0]):
        height, at = heights[dx], dx * ROWS_AT_ONCE * w
        r0 = larger(r0, height - load(work, at))
        r1 = larger(r1, height - load(work, at + w))
        r2 = larger(r2, height - load(work, at + 2 * w))
        r3 = larger(r3, height - load(work, at + 3 * w))
        r4 = larger(r4, height - load(work, at + 4 * w))
        r5 = larger(r5, height - load(work, at + 5 * w))
        r6 = larger(r6, height - load(work, at + 6 * w))
        r7 = larger(r7, height - load(work, at + 7 * w))
    _raise_to(work, results, dy * w, r0)
    _raise_to(work, results + w, dy * w, r1)
    _raise_to(work, results + 2 * w, dy * w, r2)
    _raise_to(work, results + 3 * w, dy * w, r3)
    _raise_to(work, results + 4 * w, dy * w, r4)
    _raise_to(work, results + 5 * w, dy * w, r5)
    _raise_to(work, results + 6 * w, dy * w, r6)
    _raise_to(work, results + 7 * w, dy * w, r7)


def erosion_work_size(rows: int, reach: int) -> int:
    """The work space of `erode_tiles`, on any device."""
    return WIDEST * (ROWS_AT_ONCE * (reach + 2) + rows + 4 * reach)


@team_kernel
def erode_tiles(item: int, image: Array, ball: Array, rows: int, out: Array, work: Array) -> None:
    """Write minus the erosion of one tile. The sign makes a second call the dilation.

    `out` is centred on `image`, and is narrower by the ball's reach on each side, but at least
    `WIDEST` wide. Rows beyond the image count as infinite. `ball` has the heights of a quadrant.

    A tile is `rows` by `WIDEST`, and is taken one pack wide. The ball's symmetry saves three
    quarters of the work: pixels equally far to the left and right are first folded into their
    minimum, and the result of each row of the ball serves both above and below.
    """
    reach, shift, w = ball.shape[0] - 1, (image.shape[1] - out.shape[1]) // 2, width()
    across, down = (out.shape[2] + WIDEST - 1) // WIDEST, (out.shape[1] + rows - 1) // rows
    field, top, left = item // (across * down), item // across % down * rows, item % across * WIDEST
    bottom = min(top + rows, out.shape[1])
    # After the folds, where the result of row 0 would be. Rows around the tile's are written too.
    results = (ROWS_AT_ONCE * (reach + 1) + 2 * reach - top) * w
    first, stop = max(top - reach, -shift), min(bottom + reach, image.shape[1] - shift)
    for strip in range(left, min(left + WIDEST, out.shape[2]), w):
        x = min(strip, out.shape[2] - w)  # the last strip overlaps the one before
        for y in range(first - reach, stop + reach + ROWS_AT_ONCE):
            store(work, results + y * w, splat(-np.inf))
        for start in range(first, stop, ROWS_AT_ONCE):
            for y in range(ROWS_AT_ONCE):
                _fold(image[field], start + y + shift, x, reach, work, y * w)
            gap = max(max(top - start - ROWS_AT_ONCE, start - bottom) + 1, 0)  # to the tile
            for dy in range(gap, reach + 1):
                _roll(work, ball[dy], results + start * w, dy)
        for y in range(top, bottom):
            store(out[field, y], x, load(work, results + y * w))


@team_kernel
def erode_flat_rows(item: int, image: Array, out: Array, lows: Array) -> None:
    """Like `erode_tiles` on a row, for a ball with no height: a square, so columns go first."""
    field, y = item // out.shape[1], item % out.shape[1]
    span, eroded = image.shape[2] - out.shape[2], out[field, y]
    top = y + (image.shape[1] - out.shape[1] - span) // 2
    last = min(top + span, image.shape[1] - 1)
    first = image[field, max(top, 0)]
    for x in range(lane(), image.shape[2], lanes()):
        lows[x] = first[x]
    for row in range(max(top, 0) + 1, last + 1, 2):
        upper, lower = image[field, row], image[field, min(row + 1, last)]
        for x in range(lane(), image.shape[2], lanes()):
            lows[x] = smaller(lows[x], smaller(upper[x], lower[x]))
    sync()
    for x in range(lane(), out.shape[2], lanes()):
        eroded[x] = -lows[x]
    for dx in range(1, span, 2):
        shifted = tail(lows, dx)
        for x in range(lane(), out.shape[2], lanes()):
            eroded[x] = larger(eroded[x], -smaller(shifted[x], shifted[x + 1]))


@team_kernel
def subtract_rows(
    item: int, image: Array, wide: Array, rows: Array, weights: Array, out: Array
) -> None:
    """Interpolate the background along y, and subtract it from float pixels."""
    field, y = item // image.shape[1], item % image.shape[1]
    upper, lower = wide[field, rows[y]], wide[field, min(int(rows[y]) + 1, wide.shape[1] - 1)]
    pixels, flat, weight = image[field, y], out[field, y], weights[y]
    for x in range(lane(), image.shape[2], lanes()):
        flat[x] = pixels[x] - between(upper[x], lower[x], weight)


@team_kernel
def subtract_whole_rows(
    item: int, image: Array, wide: Array, rows: Array, weights: Array, highest: int, out: Array
) -> None:
    """Likewise from pixels of 8 or 16 bits, which are rounded and kept within their range."""
    field, y = item // image.shape[1], item % image.shape[1]
    upper, lower = wide[field, rows[y]], wide[field, min(int(rows[y]) + 1, wide.shape[1] - 1)]
    pixels, flat, weight = image[field, y], out[field, y], weights[y]
    for x in range(lane(), image.shape[2], lanes()):
        value = np.float32(pixels[x]) - between(upper[x], lower[x], weight) + np.float32(0.5)
        # Constant limits make the conversion to 16 bits one saturating instruction.
        rounded = np.uint16(min(max(np.int32(value), np.int32(0)), np.int32(65535)))
        flat[x] = min(rounded, np.uint16(highest))
