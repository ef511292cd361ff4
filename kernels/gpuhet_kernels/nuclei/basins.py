"""The basins around the seeds of nuclei, and the clumps that basins form."""

from typing import NamedTuple

import numpy as np

from gpuhet_kernels.compiler.dialect import Array, helper, kernel
from gpuhet_kernels.image.parameters import Links
from gpuhet_kernels.image.pixels import side_step
from gpuhet_kernels.nuclei.seeds import GROUND, LEVEL, THRESHOLD, locate

# Columns of `extents`: a basin's box, its area, and where it starts in its top row.
TOP, BOTTOM, LEFT, RIGHT, BASIN_AREA, FIRST_COLUMN = range(6)
EXTENT_COLUMNS = 6
LINKS = 10  # neighbours kept per basin
LINK_RISE = 0.02  # of the bar for a link, each time that a clump proves too large


class Basins(NamedTuple):
    """The seeds, and what the kernels here add in turn."""

    places: Array  # (seeds,) in `owners`, flattened
    levels: Array  # (seeds, 3)
    owners: Array  # the batch with a margin of one pixel: a basin's number from 1, or 0
    extents: Array  # (seeds, EXTENT_COLUMNS)
    neighbours: Array  # (seeds, LINKS): the basins that each one touches, then -1
    strengths: Array  # (seeds, LINKS): of the link to each of those
    clumps: Array  # (1 + seeds,) by owner: the basin that names its clump; -1 for the background


@kernel
def flood_basins(i: int, uphill: Array, fine: Array, queue: Array, basins: Basins) -> None:
    """Claim the pixels that climb to a seed without passing below its threshold."""
    field, y, x = locate(basins.places[i], fine)
    image, directions, owner = fine[field], uphill[field], basins.owners[field]
    threshold = basins.levels[i, THRESHOLD]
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
                            count += int(directions[y + dy, x + dx] == 8 - 3 * dy - dx)
    box = basins.extents[i]
    box[TOP], box[BOTTOM], box[LEFT], box[RIGHT] = top, bottom + 1, left, right + 1
    box[BASIN_AREA], box[FIRST_COLUMN] = area, start


@kernel
def link_basins(i: int, fine: Array, fitted: Links, sums: Array, basins: Basins) -> None:
    """List the basins that touch this one, each with the height of the pass that leads to it."""
    levels, extents, neighbours = basins.levels, basins.extents, basins.neighbours
    field = locate(basins.places[i], fine)[0]
    image, owner, box = fine[field], basins.owners[field], extents[i]
    count = 0
    for y in range(int(box[TOP]), int(box[BOTTOM])):
        for x in range(int(box[LEFT]), int(box[RIGHT])):
            if owner[y + 1, x + 1] == i + 1:
                for side in range(4):
                    dy, dx = side_step(side)
                    v, u = y + dy, x + dx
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
        neck = sums[k, 0] / np.sqrt(float(min(box[BASIN_AREA], extents[other, BASIN_AREA])))
        strength = height / low * (low / high) ** fitted.imbalance
        basins.strengths[i, k] = strength + fitted.neck * (min(neck, 1.5) - 1.5)


@helper
def _is_linked(a: int, b: int, neighbours: Array, strengths: Array, least: float) -> bool:
    linked = False
    for k in range(LINKS):
        if neighbours[a, k] == b and strengths[a, k] > least:
            linked = True
    return linked


@kernel
def group_basins(i: int, typical: float, fitted: Links, members: Array, basins: Basins) -> None:
    """Name a basin's clump, after the member that holds its first pixel.

    A clump is joined by high passes. The bar rises until the clump is small enough to be cut up by
    its outline, and as all members search the same graph, they agree.
    """
    extents, neighbours, strengths = basins.extents, basins.neighbours, basins.strengths
    least, count, settled = fitted.min_strength, 1, False
    while not settled:
        members[0] = i
        done, count, area = 0, 1, 0.0
        settled = True
        while done < count and settled:
            a = int(members[done])
            done += 1
            area += extents[a, BASIN_AREA]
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
            if count > 1 and area > fitted.max_clump * typical:
                settled = False
        least += LINK_RISE * (1.0 if least < 1.0 else 10.0 * least)
    first = i
    for m in range(count):
        a = int(members[m])
        rise = extents[first, TOP] - extents[a, TOP]
        if rise > 0 or (rise == 0 and extents[a, FIRST_COLUMN] < extents[first, FIRST_COLUMN]):
            first = a
    basins.clumps[i + 1] = first
