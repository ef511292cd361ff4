"""An object's runs of pixels and its moments, which every feature family starts from.

The feature kernels take batches flattened to 1-D. A row of `regions` locates one object in them.
"""

import numpy as np

from gpuhet_kernels.compiler.dialect import Array, helper, team_kernel
from gpuhet_kernels.compiler.packs import Pack, below, both, first, holds, others, width

# The columns of `regions` (int64): where the field starts in a flat batch, the label, the box.
ORIGIN, LABEL, TOP, BOTTOM, LEFT, RIGHT = range(6)
# The columns of `moments` (float64): pixel count, centre, and central second moments per pixel.
AREA, CENTRE_Y, CENTRE_X, VAR_Y, VAR_X, COVARIANCE = range(6)


@helper
def label_mask(labels: Array, label: int, start: int, end: int) -> Pack:
    """A mask of where the pack from `start` on holds `label`, short of `end`."""
    return both(holds(labels, start, label), below(end - start))


@helper
def part_mask(labels: Array, holes: Array, hollow: bool, label: int, start: int, end: int) -> Pack:
    """`label_mask`, less the label's pixels in `holes` if the object is `hollow`."""
    mask = label_mask(labels, label, start, end)
    if hollow:
        mask = both(mask, others(holds(holes, start, label)))
    return mask


@helper
def run_end(labels: Array, label: int, start: int, end: int) -> int:
    """The first place from `start` on that does not hold `label`, or `end`."""
    while start < end:
        # Stepping by a constant lets the processor load the next pack before this one is known.
        step = first(others(holds(labels, start, label)))
        if step < width():
            return min(start + step, end)
        start += width()
    return end


@helper
def next_run(labels: Array, label: int, start: int, end: int) -> tuple[int, int]:
    """The first run of `label` within `labels[start:end]`, as its start and stop; empty if none."""
    step = width()
    while step == width() and start < end:
        step = first(holds(labels, start, label))
        start += step
    return min(start, end), run_end(labels, label, start, end)


@team_kernel
def find_moments(item: int, labels: Array, pitch: int, regions: Array, moments: Array) -> None:
    """Sum an object's moments run by run, in integers, so that symmetries hold exactly."""
    region = regions[item]
    area, sum_y, sum_x = 0, 0, 0
    sum_yy, sum_xx, sum_xy = 0, 0, 0
    for y in range(region[BOTTOM] - region[TOP]):
        row = region[ORIGIN] + (region[TOP] + y) * pitch + region[LEFT]
        end = row + region[RIGHT] - region[LEFT]
        start, stop = next_run(labels, region[LABEL], row, end)
        while start < stop:
            n, x = stop - start, start - row
            run_x = n * (2 * x + n - 1) >> 1
            area += n
            sum_y += n * y
            sum_x += run_x
            sum_yy += n * y * y
            sum_xx += 6 * n * x * (x + n - 1) + (n - 1) * n * (2 * n - 1)  # six times the sum
            sum_xy += run_x * y
            start, stop = next_run(labels, region[LABEL], stop, end)
    count, along_y, along_x = np.float64(area), np.float64(sum_y), np.float64(sum_x)
    out = moments[item]
    out[AREA] = count
    out[CENTRE_Y] = region[TOP] + along_y / count
    out[CENTRE_X] = region[LEFT] + along_x / count
    out[VAR_Y] = (count * sum_yy - along_y * along_y) / (count * count)
    out[VAR_X] = (count * (sum_xx // 6) - along_x * along_x) / (count * count)
    out[COVARIANCE] = (count * sum_xy - along_y * along_x) / (count * count)
