"""Statistics of a marker's pixels in the compartments of a cell."""

from typing import Any, NamedTuple

import numpy as np

from gpuhet_kernels.compiler.dialect import Array, helper, team_kernel
from gpuhet_kernels.compiler.packs import (
    highest,
    larger,
    lowest,
    smaller,
    splat,
    total,
    where,
    width,
)
from gpuhet_kernels.features.geometry import Part, Region, mask_at, pixels_at, region_of

STATISTICS = 5  # per compartment: mean, sd, total, min, max


class Summary(NamedTuple):
    """Of the pixels of a region."""

    area: float
    mean: float
    squares: float  # the sum, about the mean
    least: Any
    most: Any


@helper
def mean_and_range(pixels: Array, region: Region, area: float) -> tuple[Any, Any, Any]:
    """The mean, minimum and maximum of a region."""
    sums, low, high = splat(0), splat(np.inf), splat(-np.inf)
    for y in range(region.rows):
        for x in range(0, region.columns, width()):
            mask, values = mask_at(region, y, x), pixels_at(pixels, region, y, x)
            sums = where(mask, sums + values, sums)
            low = where(mask, smaller(low, values), low)
            high = where(mask, larger(high, values), high)
    least, most = lowest(low), highest(high)
    # Rounding must not take the mean of equal pixels away from their value.
    return min(max(np.float32(total(sums) / area), least), most), least, most


@helper
def _summarise(pixels: Array, part: Part, item: int, area: float) -> Summary:
    region = region_of(part, item)
    rough, least, most = mean_and_range(pixels, region, area)
    sums, squares = splat(0), splat(0)
    for y in range(region.rows):
        row_sums, row_squares = splat(0), splat(0)  # keeps float32 sums of large objects accurate
        for x in range(0, region.columns, width()):
            deviations = pixels_at(pixels, region, y, x) - rough
            deviations = where(mask_at(region, y, x), deviations, splat(0))
            row_sums += deviations
            row_squares += deviations * deviations
        sums += row_sums
        squares += row_squares
    shift = total(sums) / area
    return Summary(
        area, rough + shift, max(total(squares) - shift * shift * area, 0.0), least, most
    )


@helper
def _together(a: Summary, b: Summary) -> Summary:
    area, gap = a.area + b.area, b.mean - a.mean
    squares = a.squares + b.squares + gap * gap * a.area * b.area / area
    least, most = min(a.least, b.least), max(a.most, b.most)
    return Summary(area, a.mean + gap * b.area / area, squares, least, most)


@helper
def _report(summary: Summary, out: Array, column: int) -> None:
    out[column], out[column + 1] = summary.mean, np.sqrt(summary.squares / summary.area)
    out[column + 2] = summary.mean * summary.area
    out[column + 3], out[column + 4] = summary.least, summary.most


@team_kernel
def measure_intensity(
    item: int, pixels: Array, core: Part, rest: Part, cores: Array, wholes: Array, table: Array
) -> None:
    """Write the statistics of the core and, if the `rest` is hollow, of that and of the whole.

    `cores` and `wholes` are moments. The columns of an empty rest are left as they are.
    """
    out, area = table[item], cores[item, 0]
    summary = _summarise(pixels, core, item, area)
    _report(summary, out, 0)
    if rest.hollow:
        if wholes[item, 0] > area:
            outer = _summarise(pixels, rest, item, wholes[item, 0] - area)
            _report(outer, out, STATISTICS)
            summary = _together(summary, outer)
        _report(summary, out, 2 * STATISTICS)
