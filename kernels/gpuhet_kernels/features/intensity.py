"""Statistics of a marker's pixels in the compartments of a cell."""

from typing import Any

import numpy as np

from gpuhet_kernels.compiler.dialect import Array, helper, team_kernel
from gpuhet_kernels.compiler.packs import (
    highest,
    keep_rolled,
    larger,
    lowest,
    read,
    smaller,
    splat,
    total,
    where,
    width,
)
from gpuhet_kernels.features.geometry import (
    AREA,
    BOTTOM,
    LABEL,
    LEFT,
    ORIGIN,
    RIGHT,
    TOP,
    part_mask,
)

STATISTICS = 5  # per compartment: mean, sd, total, min, max


@helper
def mean_and_range(
    pixels: Array, labels: Array, holes: Array, hollow: bool, pitch: int, region: Array, area: float
) -> tuple[Any, Any, Any]:
    """The mean, minimum and maximum of a region, less its part in `holes` if it is `hollow`."""
    sums, low, high = splat(0), splat(np.inf), splat(-np.inf)
    for y in range(region[TOP], region[BOTTOM]):
        row = region[ORIGIN] + y * pitch
        for at in range(row + region[LEFT], row + region[RIGHT], width()):
            keep_rolled()
            mask = part_mask(labels, holes, hollow, region[LABEL], at, row + region[RIGHT])
            values = read(pixels, at)
            sums = where(mask, sums + values, sums)
            low = where(mask, smaller(low, values), low)
            high = where(mask, larger(high, values), high)
    least, most = lowest(low), highest(high)
    # Rounding must not take the mean of equal pixels away from their value.
    return min(max(np.float32(total(sums) / area), least), most), least, most


@helper
def _summarise(
    pixels: Array, labels: Array, holes: Array, hollow: bool, pitch: int, region: Array, area: float
) -> tuple[float, float, Any, Any]:
    """The mean, the sum of squares about it, the minimum and the maximum."""
    rough, least, most = mean_and_range(pixels, labels, holes, hollow, pitch, region, area)
    sums, squares = splat(0), splat(0)
    for y in range(region[TOP], region[BOTTOM]):
        row = region[ORIGIN] + y * pitch
        row_sums, row_squares = splat(0), splat(0)  # keeps float32 sums of large objects accurate
        for at in range(row + region[LEFT], row + region[RIGHT], width()):
            keep_rolled()
            mask = part_mask(labels, holes, hollow, region[LABEL], at, row + region[RIGHT])
            deviations = where(mask, read(pixels, at) - rough, splat(0))
            row_sums += deviations
            row_squares += deviations * deviations
        sums += row_sums
        squares += row_squares
    shift = total(sums) / area
    return rough + shift, max(total(squares) - shift * shift * area, 0.0), least, most


@helper
def _report(
    out: Array, column: int, area: float, mean: float, squares: float, least: Any, most: Any
) -> None:
    out[column] = mean
    out[column + 1] = np.sqrt(squares / area)
    out[column + 2] = mean * area
    out[column + 3] = least
    out[column + 4] = most


@team_kernel
def measure_intensity(
    item: int,
    pixels: Array,
    nuclei: Array,
    bodies: Array,
    pitch: int,
    regions: Array,
    moments: Array,
    body_regions: Array,
    body_moments: Array,
    has_bodies: bool,
    table: Array,
    column: int,
) -> None:
    """Write the nucleus's statistics and, if it `has_bodies`, the cytoplasm's and cell's."""
    out, area = table[item], moments[item, AREA]
    mean, squares, least, most = _summarise(
        pixels, nuclei, nuclei, False, pitch, regions[item], area
    )
    _report(out, column, area, mean, squares, least, most)
    if has_bodies:
        whole = body_moments[item, AREA]
        rest = whole - area
        if rest > 0:
            outer, outer_squares, low, high = _summarise(
                pixels, bodies, nuclei, True, pitch, body_regions[item], rest
            )
            _report(out, column + STATISTICS, rest, outer, outer_squares, low, high)
            squares += outer_squares + (outer - mean) * (outer - mean) * area * rest / whole
            mean += (outer - mean) * rest / whole
            least, most = min(least, low), max(most, high)
        else:
            for k in range(STATISTICS):
                out[column + STATISTICS + k] = np.nan
        _report(out, column + 2 * STATISTICS, whole, mean, squares, least, most)
