"""Weigh whether two neighbouring cells are parts of one, on the watershed's grid of blocks."""

from typing import NamedTuple

import numpy as np

from gpuhet_kernels.bodies.watershed import seed_offset
from gpuhet_kernels.compiler.dialect import Array, helper, kernel
from gpuhet_kernels.image.objects import Objects
from gpuhet_kernels.image.parameters import Joins
from gpuhet_kernels.image.pixels import clamped, side_step

JOIN = Joins(*range(len(Joins._fields)))  # the place of each trait
PARTNERS = 3  # neighbours weighed for each cell
MAX_GAP = 0.25  # nuclear diameters between the rings of one cell's nuclei
FLANK = 0.25  # nuclear diameters from a border to the stain that it is compared with


class Territories(NamedTuple):
    """The cells as first grown, one for each nucleus: (field, y, x) batches of blocks."""

    block: int  # pixels a side
    diameter: float  # of the nuclei, in blocks
    cores: Array  # the nuclei's labels
    owners: Array  # the cells' labels
    paths: Array  # to the seeds, with a border of one block
    stain: Array  # in floors
    levels: Array  # its log, less the membrane's walls


class Half(NamedTuple):
    """One of two neighbours that may be a single cell, in blocks."""

    area: float
    core: float  # the area of the nucleus
    y: float  # and its centre
    x: float
    level: float  # the cytoplasm's mean
    outline: float  # its length, except along the other half
    touched: float  # of that, along other cells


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
    cell: int, nuclei: Objects, grown: Territories, partners: Array, brightness: Array
) -> None:
    """List the cells with a larger nucleus close by, and find the stain in this one's box.

    `partners` starts at -1, and gets places in the batch's list of cells.
    """
    field, label, box = nuclei.fields[cell], int(nuclei.labels[cell]), nuclei.boxes[cell]
    owner, core, path = grown.owners[field], grown.cores[field], grown.paths[field]
    areas, max_gap = nuclei.areas, MAX_GAP * grown.diameter
    top, bottom, left, right = _window(box, grown.block, int(max_gap) + 2, owner)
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
                        new = excess > 0 and gap <= max_gap
                        for k in range(count):
                            new = new and partners[cell, k] != other
                        if new:
                            partners[cell, count] = other
                            count += 1
    brightness[cell] = _mean_in_box(grown.stain[field], box, grown.block)


@helper
def _half(label: int, partner: int, box: Array, owner: Array, core: Array, level: Array) -> Half:
    top, bottom, left, right = _window(box, 1, 0, owner)
    nuclear, sum_y, sum_x, area, levels, outline, touched = 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0
    for y in range(top, bottom):
        for x in range(left, right):
            if core[y, x] == label:
                nuclear, sum_y, sum_x = nuclear + 1.0, sum_y + y, sum_x + x
            elif owner[y, x] == label:
                area, levels = area + 1.0, levels + float(level[y, x])
                for side in range(4):
                    dy, dx = side_step(side)
                    neighbour = int(owner[y + dy, x + dx])
                    if neighbour != label and neighbour != partner:
                        outline, touched = outline + 1.0, touched + int(neighbour != 0)
    n = max(nuclear, 1.0)
    return Half(area + n, nuclear, sum_y / n, sum_x / n, levels / max(area, 1.0), outline, touched)


@kernel
def describe_pairs(
    item: int, partners: Array, nuclei: Objects, boxes: Array, grown: Territories, traits: Array
) -> None:
    """Write the traits of a cell and one of its partners. `boxes` are the cells', in blocks."""
    cell, diameter = item // PARTNERS, grown.diameter
    other = int(partners[cell, item % PARTNERS])
    if other >= 0:
        label, partner = int(nuclei.labels[cell]), int(nuclei.labels[other])
        field = nuclei.fields[cell]
        owner, core, level = grown.owners[field], grown.cores[field], grown.levels[field]
        a = _half(label, partner, boxes[cell], owner, core, level)
        b = _half(partner, label, boxes[other], owner, core, level)
        along_y, along_x = b.y - a.y, b.x - a.x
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
                            gap = min(gap, _gap(grown.paths[field], y, x, dy, dx))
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

        area, outline = a.area + b.area, max(a.outline + b.outline, 1.0)
        typical, samples = np.pi / 4 * (diameter * grown.block) ** 2, max(border, 1.0)
        out = traits[item]
        out[JOIN.base] = 1.0
        out[JOIN.per_gap] = gap / diameter
        out[JOIN.per_contact] = contact / diameter
        out[JOIN.per_border] = (border + contact) / np.sqrt(area)
        out[JOIN.per_spacing] = np.log(spacing / np.sqrt(area))
        out[JOIN.per_valley] = max(valley / samples, -0.1)
        out[JOIN.per_step] = step / samples
        out[JOIN.per_border_level] = min(height / samples - (a.level + b.level) / 2, 0.5)
        out[JOIN.per_imbalance] = np.abs(a.level - b.level)
        out[JOIN.per_small_size] = np.log(nuclei.areas[cell] / typical)
        out[JOIN.per_large_size] = np.log(nuclei.areas[other] / typical)
        out[JOIN.per_cytoplasm] = np.log(area / max(a.core + b.core, 1.0))
        out[JOIN.per_share] = np.log(min(a.area, b.area) / area)
        out[JOIN.per_crowding] = (a.touched + b.touched) / outline
        out[JOIN.per_outline] = np.log(outline / np.sqrt(area))
