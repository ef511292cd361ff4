"""Seeds of nuclei: the peaks of a sharpened image that stand out from the ground around them.

Lengths are in steps: a step is a fixed fraction of the nuclear diameter, about a working pixel.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuhet_kernels.compiler.dialect import Array, helper, kernel, lane, lanes, tail, team_kernel
from gpuhet_kernels.image.parameters import Seeds
from gpuhet_kernels.image.pixels import clamped
from gpuhet_kernels.nuclei.blobs import curvatures

PEAK = 4  # uphill directions are 3 * (dy + 1) + dx + 1, so this one goes nowhere
SEED = 9  # a peak that is curved enough to be a seed
LEVEL, GROUND, THRESHOLD = 0, 1, 2  # columns of `levels`

RAY_STEPS = 7  # samples along each ray


class WorkingImage(NamedTuple):
    """A batch at the resolution where nuclei are sought."""

    fine: Array  # smoothed just enough to trace
    smooth: Array  # smoothed to the scale of seeds
    noise: Array  # (fields,) before smoothing
    step: float  # working pixels
    pixel: float  # a raw pixel, in working pixels
    typical_area: float  # of a nucleus, in working pixels


@team_kernel
def sharpen_rows(item: int, smooth: Array, gain: float, relief: Array) -> None:
    """Subtract the Laplacian, so that a dim nucleus on a bright one's flank has its own peak.

    `relief` has a margin of one pixel, which is left alone.
    """
    height, width = int(smooth.shape[1]), int(smooth.shape[2])
    field, y = item // height, item % height
    row = smooth[field, y]
    above, below = smooth[field, max(y - 1, 0)], smooth[field, min(y + 1, height - 1)]
    out, k = relief[field, y + 1], np.float32(gain)
    for x in range(lane(), width - 2, lanes()):
        centre = tail(row, 1)[x]
        bend = (centre - row[x]) + (centre - tail(row, 2)[x])
        bend += (centre - tail(above, 1)[x]) + (centre - tail(below, 1)[x])
        tail(out, 2)[x] = centre + k * bend
    for end in range(2):
        x = end * (width - 1)
        centre = row[x]
        bend = (centre - row[max(x - 1, 0)]) + (centre - row[min(x + 1, width - 1)])
        out[x + 1] = centre + k * (bend + (centre - above[x]) + (centre - below[x]))


@helper
def _steeper(rise: float, direction: int, best: Any, best_direction: Any) -> tuple[Any, Any]:
    return max(rise, best), (np.int32(direction) if rise > best else best_direction)


@team_kernel
def point_uphill(
    item: int, relief: Array, smooth: Array, floors: Array, gain: float, uphill: Array
) -> None:
    """Give each pixel of a row the direction of steepest ascent. Both arrays have a margin."""
    height, width = int(smooth.shape[1]), int(smooth.shape[2])
    field, y = item // height, item % height
    above, row, below = relief[field, y], relief[field, y + 1], relief[field, y + 2]
    out, plain = tail(uphill[field, y + 1], 1), smooth[field, y]
    slant, floor = np.float32(0.70710678), np.float32(floors[field] * gain)
    for x in range(lane(), width, lanes()):
        centre = tail(row, 1)[x]
        best, direction = np.float32(0), np.int32(SEED if centre - plain[x] > floor else PEAK)
        best, direction = _steeper((above[x] - centre) * slant, 0, best, direction)
        best, direction = _steeper(tail(above, 1)[x] - centre, 1, best, direction)
        best, direction = _steeper((tail(above, 2)[x] - centre) * slant, 2, best, direction)
        best, direction = _steeper(row[x] - centre, 3, best, direction)
        best, direction = _steeper(tail(row, 2)[x] - centre, 5, best, direction)
        best, direction = _steeper((below[x] - centre) * slant, 6, best, direction)
        best, direction = _steeper(tail(below, 1)[x] - centre, 7, best, direction)
        best, direction = _steeper((tail(below, 2)[x] - centre) * slant, 8, best, direction)
        out[x] = direction


@helper
def locate(place: int, image: Array) -> tuple[int, int, int]:
    """The field, row and column of a flat index into a batch like `image` but with a margin."""
    height, width = int(image.shape[1]) + 2, int(image.shape[2]) + 2
    return place // (height * width), place // width % height - 1, place % width - 1


@kernel
def rate_seeds(
    i: int, places: Array, smooth: Array, noise: Array, step: float, fitted: Seeds, levels: Array
) -> None:
    """Find a seed's level, the ground around it, and a threshold between them (inf: no nucleus)."""
    field, y, x = locate(places[i], smooth)
    image, sigma = smooth[field], fitted.sigma * step
    level = clamped(image, y, x)
    yy = clamped(image, y - 1, x) + clamped(image, y + 1, x) - 2 * level
    xx = clamped(image, y, x - 1) + clamped(image, y, x + 1) - 2 * level
    xy = clamped(image, y + 1, x + 1) + clamped(image, y - 1, x - 1)
    xy = (xy - clamped(image, y + 1, x - 1) - clamped(image, y - 1, x + 1)) / 4
    stronger, weaker = curvatures(yy, xx, xy)
    first, second, third, fourth = level, level, level, level  # the lowest of the rays' lows
    for ray in range(9):
        dy, dx = ray // 3 - 1, ray % 3 - 1
        stride = fitted.ray_stride * step * (0.70710678 if dy * dx != 0 else 1.0)
        low = level
        if ray != PEAK:
            for k in range(1, RAY_STEPS + 1):
                reach = int(k * stride + 0.5)
                low = min(low, clamped(image, y + dy * reach, x + dx * reach))
        fourth = min(fourth, max(third, low))
        third = min(third, max(second, low))
        second = min(second, max(first, low))
        first = min(first, low)
    ground = second + fitted.ground_mix * (fourth - second)
    contrast = level - ground
    levels[i, LEVEL], levels[i, GROUND], levels[i, THRESHOLD] = level, ground, np.inf
    curved = (
        stronger * sigma * sigma > fitted.min_curvature * contrast
        and -weaker < fitted.saddle * stronger
    )
    if curved and contrast > fitted.min_contrast * noise[field]:
        levels[i, THRESHOLD] = ground + fitted.basin_level * contrast
