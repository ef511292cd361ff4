"""Pearson's correlation of two markers over the pixels of one object."""

import numpy as np

from gpuhet_kernels.compiler.dialect import Array, team_kernel
from gpuhet_kernels.compiler.packs import keep_rolled, read, splat, total, where, width
from gpuhet_kernels.features.geometry import (
    AREA,
    BOTTOM,
    LABEL,
    LEFT,
    ORIGIN,
    RIGHT,
    TOP,
    label_mask,
)


@team_kernel
def measure_correlation(
    item: int,
    pixels_a: Array,
    pixels_b: Array,
    labels: Array,
    pitch: int,
    regions: Array,
    moments: Array,
    table: Array,
    mean_a: int,
    mean_b: int,
    column: int,
) -> None:
    """Write the correlation, or NaN if either marker is even.

    `table` already holds each marker's mean in the column given, and its deviation in the next.
    """
    region, out = regions[item], table[item]
    level_a, level_b = out[mean_a], out[mean_b]
    products = splat(0)
    for y in range(region[TOP], region[BOTTOM]):
        row = region[ORIGIN] + y * pitch
        row_products = splat(0)  # keeps float32 sums of large objects accurate
        for at in range(row + region[LEFT], row + region[RIGHT], width()):
            keep_rolled()
            mask = label_mask(labels, region[LABEL], at, row + region[RIGHT])
            product = (read(pixels_a, at) - level_a) * (read(pixels_b, at) - level_b)
            row_products += where(mask, product, splat(0))
        products += row_products
    covariance = total(products) / moments[item, AREA]
    spread = np.float64(out[mean_a + 1]) * np.float64(out[mean_b + 1])
    out[column] = min(max(covariance / spread, -1.0), 1.0) if spread > 0 else np.nan
