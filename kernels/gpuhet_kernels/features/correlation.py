"""Pearson's correlation of two markers over the pixels of one object."""

import numpy as np

from gpuhet_kernels.compiler.dialect import Array, team_kernel
from gpuhet_kernels.compiler.packs import splat, total, where, width
from gpuhet_kernels.features.geometry import Part, mask_at, pixels_at, region_of


@team_kernel
def measure_correlation(
    item: int, a: Array, b: Array, part: Part, of_a: Array, of_b: Array, column: int, table: Array
) -> None:
    """Write the correlation of the pixels `a` and `b`, or NaN if either are even.

    The tables `of_a` and `of_b` have the part's mean in `column`, and its deviation in the next.
    """
    region = region_of(part, item)
    mean_a, mean_b = of_a[item, column], of_b[item, column]
    products, areas = splat(0), splat(0)
    for y in range(region.rows):
        row_products = splat(0)  # keeps float32 sums of large objects accurate
        for x in range(0, region.columns, width()):
            product = (pixels_at(a, region, y, x) - mean_a) * (pixels_at(b, region, y, x) - mean_b)
            mask = mask_at(region, y, x)
            row_products, areas = row_products + where(mask, product, splat(0)), areas + mask
        products += row_products
    covariance = np.float64(total(products)) / total(areas)
    spread = np.float64(of_a[item, column + 1]) * np.float64(of_b[item, column + 1])
    table[item, 0] = min(max(covariance / spread, -1.0), 1.0) if spread > 0 else np.nan
