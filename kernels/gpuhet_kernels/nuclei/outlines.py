"""Move an outline onto its nucleus's edge, and describe that edge."""

import numpy as np

from gpuhet_kernels.compiler.dialect import (
    Array,
    helper,
    lane,
    lanes,
    single_on_gpu,
    sum_lanes,
    sync,
    team_kernel,
)
from gpuhet_kernels.image.parameters import Edges
from gpuhet_kernels.nuclei.polygons import (
    CONTACT,
    Outlines,
    X,
    Y,
    direction,
    edge_moments,
    fit_ellipse,
    sample,
    wrap,
)
from gpuhet_kernels.nuclei.seeds import WorkingImage

DEPTH = 3  # samples on each side of a vertex
SAMPLES = 2 * DEPTH + 1
INNER, OUTER, FALL, SHIFT, NORMAL_Y, NORMAL_X = range(SAMPLES, SAMPLES + 6)  # columns of `work`
WORK_COLUMNS = SAMPLES + 6
# Columns of `traits`. The second row is in grey levels, and the third in shares of the outline.
AREA, MISFIT, STRETCH = range(3)
CONTRAST, SLOPE, SLOPE_SD, DOME, TEXTURE, HALO = range(3, 9)
FREE, BORDER, GAPS = range(9, 12)
TRAITS = 12

MAX_SHIFT = 2.0  # samples
MIDDLE = 0.35  # of the root of the area: how far inside an outline its middle is sampled
WEAK_EDGE = 0.4  # of the outline's mean slope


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


@helper
def _sample_edge(
    polygon: Array, n: int, image: Array, stride: float, work: Array, out: Array
) -> float:
    """Fill `work` with the profile across each vertex. Return the mean level inside the edge."""
    inner, outer, slope, square, free, border = 0.0, 0.0, 0.0, 0.0, 0.0, 0.0
    for i in range(lane(), n, lanes()):
        ty, tx, _ = direction(polygon, wrap(i - 2, n), wrap(i + 2, n))
        y, x, row = float(polygon[i, Y]), float(polygon[i, X]), work[i]
        for k in range(SAMPLES):
            row[k] = sample(image, y - (k - DEPTH) * stride * tx, x + (k - DEPTH) * stride * ty)
        high, low = row[DEPTH], row[DEPTH]
        for k in range(DEPTH):
            high, low = max(high, row[k]), min(low, row[SAMPLES - 1 - k])
        fall = max(row[DEPTH - 2] - row[DEPTH], row[DEPTH - 1] - row[DEPTH + 1]) / 2
        row[INNER], row[OUTER], row[FALL], row[NORMAL_Y], row[NORMAL_X] = high, low, fall, -tx, ty
        weight = 1.001 - polygon[i, CONTACT]
        inner += weight * high
        outer += weight * low
        slope += weight * fall
        square += weight * fall * fall
        free += weight
        if min(y, x) < -0.25 or y > image.shape[0] - 0.75 or x > image.shape[1] - 0.75:
            border += 1.0
    free = sum_lanes(free)
    inner, outer, slope = sum_lanes(inner) / free, sum_lanes(outer) / free, sum_lanes(slope) / free
    out[CONTRAST], out[SLOPE], out[FREE] = inner - outer, slope, free / n
    out[BORDER] = sum_lanes(border) / n
    out[SLOPE_SD] = np.sqrt(max(sum_lanes(square) / free - slope * slope, 0.0))
    sync()
    return inner


@helper
def _measure_shape(polygon: Array, n: int, out: Array) -> None:
    area, y, x, yy, xx, xy = 0.0, 0.0, 0.0, 0.0, 0.0, 0.0
    for i in range(n):
        m0, m1, m2, m3, m4, m5 = edge_moments(polygon, i, wrap(i + 1, n))
        area, y, x, yy, xx, xy = area + m0, y + m1, x + m2, yy + m3, xx + m4, xy + m5
    misfit, stretch = fit_ellipse(area, y, x, yy, xx, xy)
    out[AREA], out[MISFIT], out[STRETCH] = area, misfit, stretch


@helper
def _measure_light(
    polygon: Array, n: int, image: Array, stride: float, inner: float, work: Array, out: Array
) -> None:
    """Measure the light further in and further out than an outline's edge."""
    depth = MIDDLE * np.sqrt(max(float(out[AREA]), 0.0))
    middle, rough, halo, gaps, free = 0.0, 0.0, 0.0, 0.0, 0.0
    for i in range(lane(), n, lanes()):
        row, weight = work[i], 1.001 - polygon[i, CONTACT]
        v, u, ny, nx = float(polygon[i, Y]), float(polygon[i, X]), row[NORMAL_Y], row[NORMAL_X]
        middle += sample(image, v - depth * ny, u - depth * nx)
        rough += np.abs(row[0] - (work[wrap(i - 2, n), 0] + work[wrap(i + 2, n), 0]) / 2)
        far = sample(image, v + 2 * DEPTH * stride * ny, u + 2 * DEPTH * stride * nx)
        halo += weight * max(row[OUTER] - far, 0.0)
        gaps += weight * int(row[FALL] < WEAK_EDGE * out[SLOPE])
        free += weight
    free = sum_lanes(free)
    out[DOME], out[TEXTURE] = sum_lanes(middle) / n - inner, sum_lanes(rough) / n
    out[HALO], out[GAPS] = sum_lanes(halo) / free, sum_lanes(gaps) / free


@single_on_gpu
@team_kernel
def refine_outlines(
    item: int,
    outlines: Outlines,
    first: bool,
    offsets: Array,
    batch: WorkingImage,
    fitted: Edges,
    work: Array,
) -> None:
    """Slide each free vertex along its normal to a level between the inside and the outside.

    It then goes on outward by the outline's entry in `offsets`, in working pixels. Only the `first`
    pass measures all the traits.
    """
    polygon, n, out = outlines.polygons[item], int(outlines.counts[item]), outlines.traits[item]
    image, stride = batch.fine[outlines.fields[item]], fitted.stride * batch.step
    inner = _sample_edge(polygon, n, image, stride, work, out)
    outer = inner - out[CONTRAST]
    level = fitted.first_level if first else fitted.level
    for i in range(lane(), n, lanes()):
        row = work[i]
        high = inner + fitted.local_inner * (_around(work, i, n, INNER) - inner)
        low = outer + fitted.local_outer * (_around(work, i, n, OUTER) - outer)
        shift = _crossing(row, low + level * (high - low))
        shift = min(max(shift, -MAX_SHIFT), MAX_SHIFT) * stride + offsets[item]
        row[SHIFT] = shift * (1 - polygon[i, CONTACT])
    sync()
    for i in range(lane(), n, lanes()):
        row, free = work[i], 1.0 - polygon[i, CONTACT]
        nearby = _around(work, i, n, SHIFT)
        shift = row[SHIFT] + fitted.smoothing * free * (nearby - row[SHIFT])
        polygon[i, Y] += shift * row[NORMAL_Y]
        polygon[i, X] += shift * row[NORMAL_X]
    sync()
    _measure_shape(polygon, n, out)
    if first:
        _measure_light(polygon, n, image, stride, inner, work, out)
    sync()
