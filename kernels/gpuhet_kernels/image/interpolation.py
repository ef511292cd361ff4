"""Linear interpolation of a coarse grid: along x first, and along y where the result is used."""

import numpy as np

from gpuhet_kernels.compiler.dialect import Array, helper, lane, lanes, team_kernel


@helper
def between(a: float, b: float, weight: float) -> float:
    """The value at a share `weight` of the distance from `a` to `b`."""
    return a + weight * (b - a)


@team_kernel
def widen_rows(item: int, rows: Array, columns: Array, weights: Array, out: Array) -> None:
    """Interpolate one row along x, at the places `columns + weights`."""
    row, wide = rows[item], out[item]
    last = np.uint32(rows.shape[1] - 1)
    for x in range(lane(), out.shape[1], lanes()):
        left = row[columns[x]]
        right = row[min(np.uint32(columns[x] + np.uint32(1)), last)]
        wide[x] = between(left, right, weights[x])
