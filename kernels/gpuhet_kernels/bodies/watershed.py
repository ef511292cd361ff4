"""A watershed by topographic distance, on a grid of blocks, relaxed in rounds.

A block's path to a seed is one int32, cost << 12 | dy << 6 | dx, where the offsets to the seed are
counted from -MAX_ROUNDS. The least is the cheapest, and ties do not depend on the cells' numbers.
Each round reads only the round before, so the order of the items cannot matter either.
"""

import numpy as np

from gpuhet_kernels.compiler.dialect import (
    Array,
    helper,
    lane,
    lanes,
    max_lanes,
    sync,
    tail,
    team_kernel,
)
from gpuhet_kernels.image.interpolation import between

MAX_ROUNDS = 31
COST = 1 << 12  # one unit of cost, in a path
ROW = 1 << 6  # one row of offset, in a path
STEP = 12  # the cost of a straight step between blocks
DIAGONAL_STEP = 17
NO_PATH = 1 << 29
CLIFF = 1 << 30  # the height of empty background, which no path can afford
CHUNK = 64  # blocks that a team relaxes: few, so that most chunks soon settle
ANY, FIRST, LAST = 1, 2, 4  # flags: which of a chunk's blocks a round changed


@team_kernel
def seed_rows(
    item: int,
    relief: Array,
    margins: Array,
    seeds: Array,
    lead: float,
    heights: Array,
    paths: Array,
) -> None:
    """Fill one row of `heights` and `paths`, inside their border of one block.

    A seed starts ahead by `lead` times its height. That is the same as making each descent
    cheaper, and each climb dearer, by that share.
    """
    field, y = item // relief.shape[1], item % relief.shape[1]
    levels, above, labels = relief[field, y], margins[field, y], seeds[field, y]
    height_row, path_row = tail(heights[field, y + 1], 1), tail(paths[field, y + 1], 1)
    here = np.int32(NO_PATH // 2 + MAX_ROUNDS * ROW + MAX_ROUNDS)
    for x in range(lane(), relief.shape[2], lanes()):
        level = np.int32(np.int32(levels[x]) * COST)
        height_row[x] = level if above[x] > np.float32(0) else np.int32(CLIFF)
    for x in range(lane(), relief.shape[2], lanes()):
        start = np.int32(here - np.int32(np.float32(lead) * levels[x]) * COST)
        seeded = (above[x] > np.float32(0)) & (labels[x] != 0)
        path_row[x] = start if seeded else np.int32(NO_PATH)


@helper
def _through(
    paths: Array, heights: Array, row: int, x: int, height: np.int32, step: int
) -> np.int32:
    return np.int32(tail(paths, row)[x] + np.abs(np.int32(tail(heights, row)[x] - height)) + step)


@helper
def _from_row(
    paths: Array, heights: Array, row: int, x: int, height: np.int32, dy: int
) -> np.int32:
    """The cheapest path through the blocks x to x + 2 of the row above or below."""
    left = _through(paths, heights, row, x, height, DIAGONAL_STEP * COST + dy * ROW - 1)
    middle = _through(paths, heights, row, x + 1, height, STEP * COST + dy * ROW)
    right = _through(paths, heights, row, x + 2, height, DIAGONAL_STEP * COST + dy * ROW + 1)
    return min(min(left, middle), right)


@team_kernel
def relax_chunks(
    item: int, heights: Array, stride: int, turn: int, rounds: Array, changes: Array
) -> None:
    """Let a chunk of the flattened, bordered batch take cheaper paths through its neighbours.

    `rounds` has the paths of two rounds, of which row `turn` is the last. `changes` likewise has
    each chunk's flags, after a spare row and one more. If nothing nearby changed, the other row of
    paths is still right from the round before. The `stride` is a whole number of chunks.
    """
    paths, out = rounds[turn], rounds[1 - turn]
    changed, changing = changes[turn], changes[1 - turn]
    row, stale, flags = stride // CHUNK, 0, 0
    place = item + row + 1
    for k in range(3):
        near = item + k * row
        stale |= (changed[near] & LAST) | (changed[near + 1] & ANY) | (changed[near + 2] & FIRST)
    if stale != 0:
        top, gain = item * CHUNK, np.int32(0)
        middle, bottom = top + stride, top + 2 * stride
        for x in range(lane(), min(int(CHUNK), paths.shape[0] - bottom - 2), lanes()):
            height, path = tail(heights, middle + 1)[x], tail(paths, middle + 1)[x]
            left = _through(paths, heights, middle, x, height, STEP * COST - 1)
            right = _through(paths, heights, middle, x + 2, height, STEP * COST + 1)
            upper = _from_row(paths, heights, top, x, height, -1)
            lower = _from_row(paths, heights, bottom, x, height, 1)
            cheapest = min(min(min(left, right), min(upper, lower)), path)
            tail(out, middle + 1)[x] = cheapest
            gain = max(gain, np.int32(path - cheapest))
        sync()
        first, last = middle + 1, middle + CHUNK
        flags = ANY * int(max_lanes(gain) > 0) + FIRST * int(out[first] != paths[first])
        flags += LAST * int(out[last] != paths[last])
    changing[place] = flags


@helper
def seed_offset(path: int) -> tuple[int, int]:
    """The rows and columns from a block to its seed."""
    return (path >> 6 & 63) - MAX_ROUNDS, (path & 63) - MAX_ROUNDS


@team_kernel
def claim_rows(item: int, paths: Array, seeds: Array, reach: int, owners: Array) -> None:
    """Give each block of a row the label of its seed, if that is within `reach` blocks."""
    field, y = item // seeds.shape[1], item % seeds.shape[1]
    row, out = tail(paths[field, y + 1], 1), owners[field, y]
    labels = seeds[field]
    for x in range(lane(), seeds.shape[2], lanes()):
        path = int(row[x])
        dy, dx = seed_offset(path)
        reached = int((path < NO_PATH) & (dy * dy + dx * dx <= reach * reach))
        out[x] = labels[np.uint32(y + reached * dy), np.uint32(x + reached * dx)] * reached


@helper
def _blend(a: float, b: float, c: float, d: float, v: float, u: float) -> float:
    return between(between(a, b, u), between(c, d, u), v)


@helper
def _margin(margin: np.float32, owner: np.int32) -> float:
    """A stained block that no cell reached counts as background."""
    return float(margin) if owner != 0 else -np.abs(float(margin))


@helper
def _onward(path: np.int32, owner: np.int32, climb: float, dy: float, dx: float) -> float:
    """The cost of going on from a block's centre to a pixel."""
    cost = float(path >> 12) + np.abs(climb) + STEP * np.sqrt(dy * dy + dx * dx)
    return cost if owner != 0 else float(NO_PATH)


@team_kernel
def paint_rows(
    item: int, owners: Array, paths: Array, relief: Array, margins: Array, block: int, cells: Array
) -> None:
    """Fill the free pixels between two rows of block centres.

    Where four centres disagree, the margin is interpolated for the outline, and each path is
    carried on to the pixel for the border between cells.
    """
    rows, columns = int(owners.shape[1]), int(owners.shape[2])
    field, row = item // (rows + 1), item % (rows + 1)
    y0, y1, top = max(row - 1, 0), min(row, rows - 1), (row - 1) * block + block // 2
    first, last = max(top, 0), min(top + block, int(cells.shape[1]))
    pitch = 1.0 / block
    owner, path, level, margin = owners[field], paths[field], relief[field], margins[field]
    for column in range(lane(), columns + 1, lanes()):
        x0, x1 = np.uint32(max(column - 1, 0)), np.uint32(min(column, columns - 1))
        a, b, c, d = owner[y0, x0], owner[y0, x1], owner[y1, x0], owner[y1, x1]
        highest = max(max(a, b), max(c, d))
        if highest == 0:
            continue
        left = (column - 1) * block + block // 2
        start, stop = max(left, 0), min(left + block, int(cells.shape[2]))
        if min(min(a, b), min(c, d)) == highest:
            for y in range(first, last):
                pixels = tail(cells[field, y], start)
                for x in range(stop - start):
                    pixels[x] = pixels[x] if pixels[x] != 0 else highest
            continue
        ma, mb = _margin(margin[y0, x0], a), _margin(margin[y0, x1], b)
        mc, md = _margin(margin[y1, x0], c), _margin(margin[y1, x1], d)
        la, lb = float(level[y0, x0]), float(level[y0, x1])
        lc, ld = float(level[y1, x0]), float(level[y1, x1])
        lowest = min(
            min(np.uint32(a - 1), np.uint32(b - 1)), min(np.uint32(c - 1), np.uint32(d - 1))
        )
        contested = lowest != np.uint32(highest - 1)
        for y in range(first, last):
            pixels, v = tail(cells[field, y], start), (y + 0.5) * pitch + 0.5 - row
            for x in range(stop - start):
                u = (start + x + 0.5) * pitch + 0.5 - column
                label = highest
                if contested:
                    here = _blend(la, lb, lc, ld, v, u)
                    by_a = _onward(path[y0 + 1, x0 + 1], a, here - la, v, u)
                    by_b = _onward(path[y0 + 1, x1 + 1], b, here - lb, v, 1 - u)
                    by_c = _onward(path[y1 + 1, x0 + 1], c, here - lc, 1 - v, u)
                    by_d = _onward(path[y1 + 1, x1 + 1], d, here - ld, 1 - v, 1 - u)
                    upper, lower = a if by_a <= by_b else b, c if by_c <= by_d else d
                    label = upper if min(by_a, by_b) <= min(by_c, by_d) else lower
                stained = (pixels[x] == 0) & (_blend(ma, mb, mc, md, v, u) > 0)
                pixels[x] = label if stained else pixels[x]
