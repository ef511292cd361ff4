"""Cut a clump of nuclei in two along the chord that its outline and its pixels best support."""

import numpy as np

from gpuhet_kernels.compiler.dialect import Array, helper, kernel, single_on_gpu
from gpuhet_kernels.image.parameters import Cuts
from gpuhet_kernels.nuclei.outlines import AREA, BORDER, CONTRAST, SLOPE, TEXTURE
from gpuhet_kernels.nuclei.polygons import (
    CONTACT,
    Outlines,
    X,
    Y,
    direction,
    edge_moments,
    fit_ellipse,
    resample,
    sample,
    wrap,
)
from gpuhet_kernels.nuclei.seeds import WorkingImage

NOTCH, INWARD_Y, INWARD_X = 6, 7, 8  # columns of `work`, after the six running moments
WORK_COLUMNS = 9
CHORD_SAMPLES = 7
MAX_NOTCH = 1.2  # radians
USUAL_SHARPNESS = 0.28
FAR = 2.5  # flanks from a chord to the sides of a trough


@helper
def _describe(polygon: Array, n: int, work: Array) -> None:
    """Fill `work` with the moments up to each vertex, and the depth and aim of its notch."""
    for column in range(6):
        work[0, column] = 0.0
    for i in range(n):
        m0, m1, m2, m3, m4, m5 = edge_moments(polygon, i, wrap(i + 1, n))
        row, after = work[i], work[i + 1]
        after[0], after[1], after[2] = row[0] + m0, row[1] + m1, row[2] + m2
        after[3], after[4], after[5] = row[3] + m3, row[4] + m4, row[5] + m5
        ay, ax, _ = direction(polygon, wrap(i - 2, n), i)
        by, bx, _ = direction(polygon, i, wrap(i + 2, n))
        turn = np.sqrt(max(2 - 2 * (ay * by + ax * bx), 0.0))  # near the angle, in radians
        turn = min(turn, MAX_NOTCH) if ay * bx > ax * by else -turn
        row[NOTCH] = turn * (1 - polygon[i, CONTACT])  # a neighbour makes no notch
        ty, tx, _ = direction(polygon, wrap(i - 2, n), wrap(i + 2, n))
        row[INWARD_Y], row[INWARD_X] = tx, -ty


@helper
def _shape_score(
    polygon: Array, n: int, work: Array, i: int, j: int, typical: float, fitted: Cuts
) -> float:
    """How well the chord from vertex i to a later vertex j suits the outline."""
    a, b, whole = work[i], work[j], work[n]
    dy, dx, length = direction(polygon, i, j)
    aim_a, aim_b = dy * a[INWARD_Y] + dx * a[INWARD_X], -dy * b[INWARD_Y] - dx * b[INWARD_X]
    m0, m1, m2, m3, m4, m5 = edge_moments(polygon, j, i)
    m0, m1, m2 = m0 + b[0] - a[0], m1 + b[1] - a[1], m2 + b[2] - a[2]
    m3, m4, m5 = m3 + b[3] - a[3], m4 + b[4] - a[4], m5 + b[5] - a[5]
    smaller = min(m0, whole[0] - m0)
    score = -1e30
    if min(aim_a, aim_b) > 0.2 and smaller > fitted.min_piece * typical:
        one, stretch_one = fit_ellipse(m0, m1, m2, m3, m4, m5)
        two, stretch_two = fit_ellipse(
            whole[0] - m0, whole[1] - m1, whole[2] - m2, whole[3] - m3, whole[4] - m4, whole[5] - m5
        )
        share = m0 / whole[0]
        notch_a, notch_b = a[NOTCH] * aim_a, b[NOTCH] * aim_b
        score = fitted.per_notch * (notch_a + notch_b)
        score += fitted.per_lesser_notch * min(notch_a, notch_b)
        score += fitted.per_aim * (aim_a + aim_b - 2)
        score -= fitted.cost_per_length * (length / np.sqrt(smaller) - 1)
        score -= fitted.cost_per_misfit * (share * one + (1 - share) * two)
        score -= fitted.cost_per_stretch * (share * stretch_one + (1 - share) * stretch_two)
        score -= fitted.cost_of_small_piece * max(1 - 2 * smaller / typical, 0.0)
    return score


@helper
def _pixel_score(polygon: Array, i: int, j: int, image: Array, step: float, fitted: Cuts) -> float:
    """The depth of the valley along a chord and the step across it, weighted, in grey levels."""
    dy, dx, length = direction(polygon, i, j)
    vy, vx = fitted.flank * step * dx, -fitted.flank * step * dy
    valley, rise, far_left, far_right = 0.0, 0.0, 0.0, 0.0
    for k in range(CHORD_SAMPLES):
        along = length * (k + 1) / (CHORD_SAMPLES + 1)
        y, x = polygon[i, Y] + along * dy, polygon[i, X] + along * dx
        left, right = sample(image, y + vy, x + vx), sample(image, y - vy, x - vx)
        middle = sample(image, y, x)
        valley += (left + right) / 2 - middle
        if k % 2 == 1:
            far_left += sample(image, y + FAR * vy, x + FAR * vx) - middle
            far_right += sample(image, y - FAR * vy, x - FAR * vx) - middle
        rise += left - right
    trough = max(min(far_left, far_right), 0.0) * CHORD_SAMPLES / (CHORD_SAMPLES // 2)
    score = fitted.per_valley * valley + fitted.per_trough * trough
    return (score + fitted.per_step * np.abs(rise)) / CHORD_SAMPLES


@helper
def _is_right_of(polygon: Array, a: int, b: int, c: int) -> bool:
    """Whether vertex c lies to the right of the line from a to b."""
    y, x = polygon[a, Y], polygon[a, X]
    return (polygon[b, X] - x) * (polygon[c, Y] - y) > (polygon[b, Y] - y) * (polygon[c, X] - x)


@helper
def _stays_inside(polygon: Array, n: int, i: int, j: int) -> bool:
    inside = True
    for a in range(n):
        b = wrap(a + 1, n)
        apart = a != i and a != j and b != i and b != j
        if apart and _is_right_of(polygon, i, j, a) != _is_right_of(polygon, i, j, b):
            inside = inside and _is_right_of(polygon, a, b, i) == _is_right_of(polygon, a, b, j)
    return inside


@single_on_gpu
@kernel
def choose_cuts(
    index: int, clumps: Outlines, batch: WorkingImage, fitted: Cuts, work: Array, cuts: Array
) -> None:
    """Find the best chord that starts in a notch: its two vertices go in `cuts`, if it will do."""
    polygon, n, traits = clumps.polygons[index], int(clumps.counts[index]), clumps.traits[index]
    image, step, typical = batch.fine[clumps.fields[index]], batch.step, batch.typical_area
    contrast = float(traits[CONTRAST])
    if traits[AREA] > 2 * fitted.min_piece * typical and contrast > 0:
        _describe(polygon, n, work)
        whole = work[n]
        misfit, stretch = fit_ellipse(whole[0], whole[1], whole[2], whole[3], whole[4], whole[5])
        best = fitted.cost - fitted.cost_per_misfit * misfit
        best -= fitted.cost_per_stretch * stretch
        best -= fitted.per_log_size * np.log(whole[0] / typical)
        best -= fitted.per_border * traits[BORDER]
        best += fitted.cost_per_texture * traits[TEXTURE] / contrast
        best += fitted.cost_per_sharpness * (traits[SLOPE] / contrast - USUAL_SHARPNESS)
        for start in range(n):
            notch = work[start, NOTCH]
            deepest = notch >= max(work[wrap(start - 1, n), NOTCH], work[wrap(start + 1, n), NOTCH])
            if notch > fitted.min_notch and deepest:
                for apart in range(3, n - 2):
                    end = wrap(start + apart, n)
                    i, j = min(start, end), max(start, end)
                    score = _shape_score(polygon, n, work, i, j, typical, fitted)
                    if score + fitted.max_pixel_evidence > best:
                        evidence = _pixel_score(polygon, i, j, image, step, fitted) / contrast
                        score += min(evidence, fitted.max_pixel_evidence)
                        if score > best and _stays_inside(polygon, n, i, j):
                            best = score
                            cuts[index, 0], cuts[index, 1] = i, j


@single_on_gpu
@kernel
def apply_cuts(
    item: int, clumps: Outlines, cuts: Array, step: float, trail: Array, pieces: Outlines
) -> None:
    """Make one of the two pieces of a cut polygon."""
    index, side = item // 2, item % 2
    polygon, n, start = clumps.polygons[index], int(clumps.counts[index]), int(cuts[index, side])
    count = wrap(int(cuts[index, 1 - side]) - start, n) + 1
    for k in range(count):
        for column in range(3):
            trail[k, column] = polygon[wrap(start + k, n), column]
    trail[0, CONTACT], trail[count - 1, CONTACT] = 1, 1
    pieces.counts[item] = resample(trail, count, step, pieces.polygons[item])
