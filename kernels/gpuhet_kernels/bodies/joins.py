"""Weigh whether two neighbouring cells are parts of one, on the watershed's grid of blocks."""

import numpy as np

from gpuhet_kernels.bodies.watershed import seed_offset
from gpuhet_kernels.compiler.dialect import Array, helper, kernel
from gpuhet_kernels.image.parameters import Joins, positions
from gpuhet_kernels.image.pixels import clamped, side_step

JOIN = positions(Joins)
PARTNERS = 3  # neighbours weighed for each cell
MAX_GAP = 0.25  # nuclear diameters between the rings of one cell's nuclei
FLANK = 0.25  # nuclear diameters from a border to the stain that it is compared with
# Columns of a part's sums. The moments are the nucleus's, and the level is the cytoplasm's.
AREA, CORE, CORE_Y, CORE_X, LEVEL, OUTLINE, TOUCHED = range(7)
PART_SUMS = 7


@helper
def _window(box: Array, block: int, margin: int, image: Array) -> tuple[int, int, int, int]:
    """A box of pixels as one of blocks, widened, but one block short of the image's edges."""
    top, left = max(int(box[0]) // block - margin, 1), max(int(box[2]) // block - margin, 1)
    bottom = min(int(box[1]) // block + margin + 1, int(image.shape[0]) - 1)
    return top, bottom, left, min(int(box[3]) // block + margin + 1, int(image.shape[1]) - 1)


@helper
def _from_seed(paths: Array, y: int, x: int) -> float:
    dy, dx = seed_offset(int(paths[y + 1, x + 1]))
    return np.sqrt(float(dy * dy + dx * dx))


@helper
def _gap(paths: Array, y: int, x: int, dy: int, dx: int) -> float:
    """The distance between the seeds of a block and of its neighbour, through the two."""
    return _from_seed(paths, y, x) + _from_seed(paths, y + dy, x + dx)


@helper
def _mean_in_box(image: Array, box: Array, block: int) -> float:
    """The mean of the blocks that a box of pixels reaches into."""
    total, count = 0.0, 0
    for y in range(int(box[0]) // block, (int(box[1]) - 1) // block + 1):
        for x in range(int(box[2]) // block, (int(box[3]) - 1) // block + 1):
            total += float(image[y, x])
            count += 1
    return total / max(count, 1)


@kernel
def find_partners(
    cell: int,
    fields: Array,
    labels: Array,
    boxes: Array,
    areas: Array,
    owners: Array,
    cores: Array,
    paths: Array,
    stain: Array,
    block: int,
    diameter: float,
    partners: Array,
    brightness: Array,
) -> None:
    """List the cells with a larger nucleus close by, and find the stain in this one's box.

    `diameter` is in blocks. `partners` starts at -1, and gets places in the batch's list of cells.
    """
    field, label = fields[cell], int(labels[cell])
    owner, core, path, image = owners[field], cores[field], paths[field], stain[field]
    top, bottom, left, right = _window(boxes[cell], block, int(MAX_GAP * diameter) + 2, owner)
    count = 0
    for y in range(top, bottom):
        for x in range(left, right):
            if owner[y, x] == label and core[y, x] != label:
                for side in range(4):
                    dy, dx = side_step(side)
                    neighbour = int(owner[y + dy, x + dx])
                    if neighbour != 0 and neighbour != label and count < PARTNERS:
                        other = cell + neighbour - label
                        gap = _gap(path, y, x, dy, dx)
                        excess = 2 * int(areas[other] - areas[cell]) + int(other < cell)
                        new = excess > 0 and gap <= MAX_GAP * diameter
                        for k in range(count):
                            new = new and partners[cell, k] != other
                        if new:
                            partners[cell, count] = other
                            count += 1
    brightness[cell] = _mean_in_box(image, boxes[cell], block)


@helper
def _sum_part(
    label: int,
    partner: int,
    box: Array,
    owner: Array,
    core: Array,
    level: Array,
    sums: Array,
) -> None:
    top, bottom, left, right = _window(box, 1, 0, owner)
    for column in range(PART_SUMS):
        sums[column] = 0.0
    for y in range(top, bottom):
        for x in range(left, right):
            if core[y, x] == label:
                sums[CORE] += 1.0
                sums[CORE_Y] += float(y)
                sums[CORE_X] += float(x)
            elif owner[y, x] == label:
                sums[AREA] += 1.0
                sums[LEVEL] += float(level[y, x])
                for side in range(4):
                    dy, dx = side_step(side)
                    neighbour = int(owner[y + dy, x + dx])
                    if neighbour != label and neighbour != partner:
                        sums[OUTLINE] += 1.0
                        sums[TOUCHED] += int(neighbour != 0)
    sums[LEVEL] /= max(sums[AREA], 1.0)
    sums[CORE_Y] /= max(sums[CORE], 1.0)
    sums[CORE_X] /= max(sums[CORE], 1.0)
    sums[AREA] += max(sums[CORE], 1.0)


@kernel
def describe_pairs(
    item: int,
    partners: Array,
    fields: Array,
    labels: Array,
    boxes: Array,
    areas: Array,
    owners: Array,
    cores: Array,
    paths: Array,
    levels: Array,
    block: int,
    diameter: float,
    sums: Array,
    traits: Array,
) -> None:
    """Write the traits of a cell and one of its partners, in the order of `Joins`.

    `boxes` are the whole cells', in blocks, and `areas` the nuclei's, in pixels.
    """
    cell = item // PARTNERS
    other = int(partners[cell, item % PARTNERS])
    if other >= 0:
        field, label, partner = fields[cell], int(labels[cell]), int(labels[other])
        owner, core, path, level = owners[field], cores[field], paths[field], levels[field]
        a, b = sums[0], sums[1]
        _sum_part(label, partner, boxes[cell], owner, core, level, a)
        _sum_part(partner, label, boxes[other], owner, core, level, b)
        along_y, along_x = b[CORE_Y] - a[CORE_Y], b[CORE_X] - a[CORE_X]
        spacing = max(np.sqrt(along_y * along_y + along_x * along_x), 1.0)
        v = int(np.floor(FLANK * diameter * along_y / spacing + 0.5))
        u = int(np.floor(FLANK * diameter * along_x / spacing + 0.5))

        top, bottom, left, right = _window(boxes[cell], 1, 0, owner)
        top, bottom = max(top, int(boxes[other, 0]) - 1), min(bottom, int(boxes[other, 1]) + 1)
        left, right = max(left, int(boxes[other, 2]) - 1), min(right, int(boxes[other, 3]) + 1)
        gap, contact, border, height, valley, step = diameter, 0.0, 0.0, 0.0, 0.0, 0.0
        for y in range(top, bottom):
            for x in range(left, right):
                if owner[y, x] == label:
                    for side in range(4):
                        dy, dx = side_step(side)
                        if owner[y + dy, x + dx] == partner:
                            gap = min(gap, _gap(path, y, x, dy, dx))
                            if core[y, x] != 0 and core[y + dy, x + dx] != 0:
                                contact += 1.0
                            else:
                                here = float(level[y, x] + level[y + dy, x + dx]) / 2
                                near = clamped(level, y - v, x - u)
                                far = clamped(level, y + dy + v, x + dx + u)
                                border += 1.0
                                height += here
                                valley += (near + far) / 2 - here
                                step += np.abs(far - near)

        area, outline = a[AREA] + b[AREA], max(a[OUTLINE] + b[OUTLINE], 1.0)
        typical, samples = np.pi / 4 * (diameter * block) ** 2, max(border, 1.0)
        out = traits[item]
        out[JOIN.base] = 1.0
        out[JOIN.per_gap] = gap / diameter
        out[JOIN.per_contact] = contact / diameter
        out[JOIN.per_border] = (border + contact) / np.sqrt(area)
        out[JOIN.per_spacing] = np.log(spacing / np.sqrt(area))
        out[JOIN.per_valley] = max(valley / samples, -0.1)
        out[JOIN.per_step] = step / samples
        out[JOIN.per_border_level] = min(height / samples - (a[LEVEL] + b[LEVEL]) / 2, 0.5)
        out[JOIN.per_imbalance] = np.abs(a[LEVEL] - b[LEVEL])
        out[JOIN.per_small_size] = np.log(areas[cell] / typical)
        out[JOIN.per_large_size] = np.log(areas[other] / typical)
        out[JOIN.per_cytoplasm] = np.log(area / max(a[CORE] + b[CORE], 1.0))
        out[JOIN.per_share] = np.log(min(a[AREA], b[AREA]) / area)
        out[JOIN.per_crowding] = (a[TOUCHED] + b[TOUCHED]) / outline
        out[JOIN.per_outline] = np.log(outline / np.sqrt(area))


@kernel
def follow_joins(cell: int, parents: Array, roots: Array) -> None:
    """Find the part whose label a cell takes. A parent's nucleus is larger, so chains end."""
    root = cell
    while parents[root] != root:
        root = int(parents[root])
    roots[cell] = root
