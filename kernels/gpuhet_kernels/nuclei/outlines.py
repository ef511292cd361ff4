"""Move an outline onto its nucleus's edge, and describe that edge."""

import numpy as np

from gpuhet_kernels.compiler.dialect import Array, helper, lane, lanes, sum_lanes, sync, team_kernel
from gpuhet_kernels.nuclei.polygons import (
    CONTACT,
    X,
    Y,
    direction,
    edge_moments,
    fit_ellipse,
    sample,
    wrap,
)

DEPTH = 3  # samples on each side of a vertex
SAMPLES = 2 * DEPTH + 1
INNER, OUTER, SHIFT, NORMAL_Y, NORMAL_X = range(SAMPLES, SAMPLES + 5)  # more columns of `work`
WORK_COLUMNS = SAMPLES + 5
AREA, CONTRAST, SLOPE, MISFIT, STRETCH, FREE, BORDER, SLOPE_SD = range(8)  # columns of `traits`
TRAITS = 8

STRIDE = 0.835  # steps between samples
LOCAL_INNER = 0.159  # how far the inside level follows the nearby vertices, not the whole outline
LOCAL_OUTER = 0.628  # and the outside level
PIXEL_OFFSET = -0.306  # raw pixels outward
MAX_SHIFT = 2.0  # samples
SMOOTHING = 0.317  # how far a vertex's shift follows those of its neighbours


@helper
def _crossing(profile: Array, threshold: float) -> float:
    """Where a profile falls through `threshold`, in samples outward; 0 at a neighbour."""
    k = DEPTH
    if profile[k] > threshold:
        while k < SAMPLES - 2 and profile[k + 1] > threshold and profile[k + 1] < profile[k]:
            k += 1
    else:
        k -= 1
        while k > 0 and profile[k] <= threshold:
            k -= 1
    shift = float(max(k - DEPTH, 0))
    if profile[k] > threshold and profile[k + 1] <= threshold:
        shift = k - DEPTH + (profile[k] - threshold) / (profile[k] - profile[k + 1])
    return shift


@helper
def _around(work: Array, i: int, n: int, column: int) -> float:
    near = work[wrap(i - 1, n), column] + work[i, column] + work[wrap(i + 1, n), column]
    return (near + work[wrap(i - 2, n), column] + work[wrap(i + 2, n), column]) * 0.2


@team_kernel
def refine_outlines(
    index: int,
    levels: Array,
    fields: Array,
    fine: Array,
    step: float,
    pixel: float,
    work: Array,
    polygons: Array,
    counts: Array,
    traits: Array,
) -> None:
    """Slide each free vertex along its normal to a level between the inside and the outside."""
    polygon, n, image = polygons[index], int(counts[index]), fine[fields[index]]
    stride = STRIDE * step
    inner, outer, free, border = 0.0, 0.0, 0.0, 0.0
    for i in range(lane(), n, lanes()):
        ty, tx, _ = direction(polygon, wrap(i - 2, n), wrap(i + 2, n))
        y, x, row = float(polygon[i, Y]), float(polygon[i, X]), work[i]
        for k in range(SAMPLES):
            row[k] = sample(image, y - (k - DEPTH) * stride * tx, x + (k - DEPTH) * stride * ty)
        high, low = row[DEPTH], row[DEPTH]
        for k in range(DEPTH):
            high, low = max(high, row[k]), min(low, row[SAMPLES - 1 - k])
        row[INNER], row[OUTER], row[NORMAL_Y], row[NORMAL_X] = high, low, -tx, ty
        weight = 1.001 - polygon[i, CONTACT]
        inner += weight * high
        outer += weight * low
        free += weight
        if min(y, x) < -0.25 or y > image.shape[0] - 0.75 or x > image.shape[1] - 0.75:
            border += 1.0
    free = sum_lanes(free)
    inner, outer = sum_lanes(inner) / free, sum_lanes(outer) / free
    sync()
    slope, square = 0.0, 0.0
    for i in range(lane(), n, lanes()):
        row = work[i]
        high = inner + LOCAL_INNER * (_around(work, i, n, INNER) - inner)
        low = outer + LOCAL_OUTER * (_around(work, i, n, OUTER) - outer)
        shift = _crossing(row, low + levels[index] * (high - low))
        shift = min(max(shift, -MAX_SHIFT), MAX_SHIFT) * stride + PIXEL_OFFSET * pixel
        row[SHIFT] = shift * (1 - polygon[i, CONTACT])
        fall = max(row[DEPTH - 2] - row[DEPTH], row[DEPTH - 1] - row[DEPTH + 1]) / 2
        slope += (1.001 - polygon[i, CONTACT]) * fall
        square += (1.001 - polygon[i, CONTACT]) * fall * fall
    sync()
    for i in range(lane(), n, lanes()):
        row = work[i]
        shift = row[SHIFT] + SMOOTHING * (_around(work, i, n, SHIFT) - row[SHIFT]) * (
            1 - polygon[i, CONTACT]
        )
        polygon[i, Y] += shift * row[NORMAL_Y]
        polygon[i, X] += shift * row[NORMAL_X]
    sync()
    area, y, x, yy, xx, xy = 0.0, 0.0, 0.0, 0.0, 0.0, 0.0
    for i in range(n):
        m0, m1, m2, m3, m4, m5 = edge_moments(polygon, i, wrap(i + 1, n))
        area, y, x, yy, xx, xy = area + m0, y + m1, x + m2, yy + m3, xx + m4, xy + m5
    misfit, stretch = fit_ellipse(area, y, x, yy, xx, xy)
    out = traits[index]
    slope = sum_lanes(slope) / free
    out[AREA], out[CONTRAST], out[SLOPE] = area, inner - outer, slope
    out[MISFIT], out[STRETCH], out[FREE], out[BORDER] = (
        misfit,
        stretch,
        free / n,
        sum_lanes(border) / n,
    )
    out[SLOPE_SD] = np.sqrt(max(sum_lanes(square) / free - slope * slope, 0.0))
    sync()
