"""Seeds of nuclei, the basins around them, and the clumps that basins form.

Lengths are in steps: a step is a fixed fraction of the nuclear diameter, about a working pixel.
"""

from typing import Any

import numpy as np

from gpuhet_kernels.compiler.dialect import (
    Array,
    helper,
    kernel,
    lane,
    lanes,
    sync,
    tail,
    team_kernel,
)
from gpuhet_kernels.image.parameters import Links, Seeds, positions

PEAK = 4  # uphill directions are 3 * (dy + 1) + dx + 1, so this one goes nowhere
SEED = 9  # a peak that is curved enough to be a seed
LINKS = 10  # neighbours kept per basin
LEVEL, GROUND, THRESHOLD = 0, 1, 2  # columns of `levels`

RAY_STEPS = 7  # samples along each ray
LINK_RISE = 0.02  # of the bar for a link, each time that a clump proves too large
SEEDS, LINK = positions(Seeds), positions(Links)


@team_kernel
def shrink_rows(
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
def _steeper(rise: float, way: int, best: Any, best_way: Any) -> tuple[Any, Any]:
    return max(rise, best), (np.int32(way) if rise > best else best_way)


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
        best, way = np.float32(0), np.int32(SEED if centre - plain[x] > floor else PEAK)
        best, way = _steeper((above[x] - centre) * slant, 0, best, way)
        best, way = _steeper(tail(above, 1)[x] - centre, 1, best, way)
        best, way = _steeper((tail(above, 2)[x] - centre) * slant, 2, best, way)
        best, way = _steeper(row[x] - centre, 3, best, way)
        best, way = _steeper(tail(row, 2)[x] - centre, 5, best, way)
        best, way = _steeper((below[x] - centre) * slant, 6, best, way)
        best, way = _steeper(tail(below, 1)[x] - centre, 7, best, way)
        best, way = _steeper((tail(below, 2)[x] - centre) * slant, 8, best, way)
        out[x] = way


@helper
def _at(image: Array, y: int, x: int) -> float:
    return float(
        image[min(max(y, 0), int(image.shape[0]) - 1), min(max(x, 0), int(image.shape[1]) - 1)]
    )


@helper
def _locate(place: int, image: Array) -> tuple[int, int, int]:
    """The field, row and column of a flat index into a batch like `image` but with a margin."""
    height, width = int(image.shape[1]) + 2, int(image.shape[2]) + 2
    return place // (height * width), place // width % height - 1, place % width - 1


@kernel
def rate_seeds(
    i: int, places: Array, smooth: Array, noise: Array, step: float, fitted: Array, levels: Array
) -> None:
    """Find a seed's level, the ground around it, and a threshold between them (inf: no nucleus)."""
    field, y, x = _locate(places[i], smooth)
    image, sigma = smooth[field], fitted[SEEDS.sigma] * step
    level = _at(image, y, x)
    yy = _at(image, y - 1, x) + _at(image, y + 1, x) - 2 * level
    xx = _at(image, y, x - 1) + _at(image, y, x + 1) - 2 * level
    xy = _at(image, y + 1, x + 1) + _at(image, y - 1, x - 1)
    xy = (xy - _at(image, y + 1, x - 1) - _at(image, y - 1, x + 1)) / 4
    spread = np.sqrt((yy - xx) * (yy - xx) / 4 + xy * xy)
    down, up = spread - (yy + xx) / 2, spread + (yy + xx) / 2  # the Hessian's eigenvalues
    first, second, third, fourth = level, level, level, level  # the lowest of the rays' lows
    for ray in range(9):
        dy, dx = ray // 3 - 1, ray % 3 - 1
        stride = fitted[SEEDS.ray_stride] * step * (0.70710678 if dy * dx != 0 else 1.0)
        low = level
        if ray != PEAK:
            for k in range(1, RAY_STEPS + 1):
                reach = int(k * stride + 0.5)
                low = min(low, _at(image, y + dy * reach, x + dx * reach))
        fourth = min(fourth, max(third, low))
        third = min(third, max(second, low))
        second = min(second, max(first, low))
        first = min(first, low)
    ground = second + fitted[SEEDS.ground_mix] * (fourth - second)
    contrast = level - ground
    levels[i, LEVEL], levels[i, GROUND], levels[i, THRESHOLD] = level, ground, np.inf
    curved = (
        down * sigma * sigma > fitted[SEEDS.min_curvature] * contrast
        and up < fitted[SEEDS.saddle] * down
    )
    if curved and contrast > fitted[SEEDS.min_contrast] * noise[field]:
        levels[i, THRESHOLD] = ground + fitted[SEEDS.basin_level] * contrast


@kernel
def flood_basins(
    i: int,
    places: Array,
    levels: Array,
    uphill: Array,
    fine: Array,
    queue: Array,
    owners: Array,
    extents: Array,
) -> None:
    """Claim the pixels that climb to a seed without passing below its threshold.

    `extents` gets the basin's box (y0, y1, x0, x1), area, and the column of its first pixel.
    """
    field, y, x = _locate(places[i], fine)
    image, ways, owner = fine[field], uphill[field], owners[field]
    threshold = levels[i, THRESHOLD]
    top, bottom, left, right, start = y, y, x, x, x
    queue[0, 0], queue[0, 1] = y, x
    done, count, area = 0, 1, 0
    while done < count:
        y, x = int(queue[done, 0]), int(queue[done, 1])
        done += 1
        if image[y, x] > threshold or done == 1:
            owner[y + 1, x + 1] = i + 1
            area += 1
            if y < top or (y == top and x < start):
                top, start = y, x
            bottom, left, right = max(bottom, y), min(left, x), max(right, x)
            if count + 9 <= int(queue.shape[0]):
                for dy in range(3):
                    for dx in range(3):
                        queue[count, 0], queue[count, 1] = y + dy - 1, x + dx - 1
                        if dy != 1 or dx != 1:
                            count += int(ways[y + dy, x + dx] == 8 - 3 * dy - dx)
    box = extents[i]
    box[0], box[1], box[2], box[3], box[4], box[5] = top, bottom + 1, left, right + 1, area, start


@kernel
def link_basins(
    i: int,
    places: Array,
    levels: Array,
    extents: Array,
    fine: Array,
    owners: Array,
    fitted: Array,
    sums: Array,
    neighbours: Array,
    strengths: Array,
) -> None:
    """List the basins that touch this one, each with the height of the pass that leads to it."""
    field = _locate(places[i], fine)[0]
    image, owner, box = fine[field], owners[field], extents[i]
    count = 0
    for y in range(int(box[0]), int(box[1])):
        for x in range(int(box[2]), int(box[3])):
            if owner[y + 1, x + 1] == i + 1:
                for side in range(4):
                    v, u = y + (2 * side + 1) // 3 - 1, x + (2 * side + 1) % 3 - 1
                    other = int(owner[v + 1, u + 1]) - 1
                    if other >= 0 and other != i:
                        k = 0
                        while k < count and neighbours[i, k] != other:
                            k += 1
                        height = (float(image[y, x]) + float(image[v, u])) / 2
                        if k == count and k < LINKS:
                            neighbours[i, k] = other
                            sums[k, 0], sums[k, 1] = 0.0, 0.0
                            count += 1
                        if k < count:
                            sums[k, 0] += 1.0
                            sums[k, 1] += height
    for k in range(count):
        other = int(neighbours[i, k])
        ground = float(min(levels[i, GROUND], levels[other, GROUND]))
        low = float(min(levels[i, LEVEL], levels[other, LEVEL])) - ground
        high = float(max(levels[i, LEVEL], levels[other, LEVEL])) - ground
        height = sums[k, 1] / sums[k, 0] - ground
        neck = sums[k, 0] / np.sqrt(float(min(box[4], extents[other, 4])))
        strength = height / low * (low / high) ** fitted[LINK.imbalance]
        strengths[i, k] = strength + fitted[LINK.neck] * (min(neck, 1.5) - 1.5)


@helper
def _is_linked(a: int, b: int, neighbours: Array, strengths: Array, least: float) -> bool:
    linked = False
    for k in range(LINKS):
        if neighbours[a, k] == b and strengths[a, k] > least:
            linked = True
    return linked


@kernel
def group_basins(
    i: int,
    neighbours: Array,
    strengths: Array,
    extents: Array,
    typical_area: float,
    fitted: Array,
    members: Array,
    clumps: Array,
) -> None:
    """Name a basin's clump, after the member that holds its first pixel.

    A clump is joined by high passes. The bar rises until the clump is small enough to be cut up by
    its outline, and as all members search the same graph, they agree.
    """
    least, count, settled = fitted[LINK.min_strength], 1, False
    while not settled:
        members[0] = i
        done, count, area = 0, 1, 0.0
        settled = True
        while done < count and settled:
            a = int(members[done])
            done += 1
            area += extents[a, 4]
            for k in range(LINKS):
                b = int(neighbours[a, k])
                if b >= 0 and strengths[a, k] > least:
                    new = _is_linked(b, a, neighbours, strengths, least)
                    for m in range(count):
                        new = new and members[m] != b
                    if new and count == int(members.shape[0]):
                        settled = False
                    elif new:
                        members[count] = b
                        count += 1
            if count > 1 and area > fitted[LINK.max_clump] * typical_area:
                settled = False
        least += LINK_RISE * (1.0 if least < 1.0 else 10.0 * least)
    first = i
    for m in range(count):
        a = int(members[m])
        rise = extents[first, 0] - extents[a, 0]
        if rise > 0 or (rise == 0 and extents[a, 5] < extents[first, 5]):
            first = a
    clumps[i + 1] = first
