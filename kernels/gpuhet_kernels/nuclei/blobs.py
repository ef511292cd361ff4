"""The Hessian of a smoothed image, whose sign tells bright blobs from edges and ridges."""

import numpy as np

from gpuhet_kernels.compiler.dialect import Array, helper, lane, lanes, sum_lanes, tail, team_kernel


@helper
def curvatures(yy: float, xx: float, xy: float) -> tuple[float, float]:
    """The Hessian's eigenvalues, negated and the larger first: both are positive on a blob."""
    half = np.float32(0.5)
    spread = np.sqrt((yy - xx) * (yy - xx) * half * half + xy * xy)
    return spread - (yy + xx) * half, -spread - (yy + xx) * half


@team_kernel
def sum_blobness(item: int, smooth: Array, floors: Array, out: Array) -> None:
    """Sum, along one inner row, how far the weaker curvature exceeds a floor, to the power 1.5."""
    height, width = int(smooth.shape[1]) - 2, int(smooth.shape[2]) - 2
    field, y = item // height, item % height
    above, row, below = smooth[field, y], smooth[field, y + 1], smooth[field, y + 2]
    floor, total = floors[field], np.float32(0)
    for x in range(lane(), width, lanes()):
        centre = tail(row, 1)[x]
        yy = (tail(above, 1)[x] - centre) + (tail(below, 1)[x] - centre)
        xx = (row[x] - centre) + (tail(row, 2)[x] - centre)
        xy = (above[x] - tail(above, 2)[x]) - (below[x] - tail(below, 2)[x])
        excess = max(curvatures(yy, xx, xy * np.float32(0.25))[1] - floor, np.float32(0))
        total += excess * np.sqrt(excess)
    out[field, y] = sum_lanes(total)
