"""Haralick's statistics of the pairs of grey levels in one compartment."""

import numpy as np

from gpuhet_kernels.compiler.dialect import (
    Array,
    helper,
    lane,
    lanes,
    single_on_gpu,
    sum_lanes,
    sync,
    tail,
    team_add,
    team_kernel,
)
from gpuhet_kernels.compiler.packs import (
    highest,
    larger,
    load,
    lowest,
    smaller,
    splat,
    where,
    width,
)
from gpuhet_kernels.features.geometry import Part, region_of
from gpuhet_kernels.features.windows import OUTSIDE, cut_out, inside, window_of

LEVELS = 8  # a small nucleus has only a few hundred pairs to fill the matrix with
SIDE = LEVELS + 1  # the last row and column count the pairs that leave the compartment
DIRECTIONS = 4  # each has its own matrix, so that one count need not wait for the last
COUNTS = DIRECTIONS * SIDE * SIDE
NUDGE = 1e-4  # levels; a whole number on the border of two stays in the upper one at any gain


@helper
def _report(counts: Array, out: Array) -> None:
    """Write the statistics of the symmetric matrix of all directions together."""
    pairs, sums, squares, contrast, similar, logs = 0.0, 0.0, 0.0, 0.0, 0.0, 0.0
    for k in range(lane(), LEVELS * LEVELS, lanes()):
        a, b, n = k // LEVELS, k % LEVELS, 0.0
        for matrix in range(0, COUNTS, SIDE * SIDE):
            n += counts[matrix + a * SIDE + b] + counts[matrix + b * SIDE + a]
        if n > 0:
            pairs += n
            sums += n * a
            squares += n * a * a
            contrast += n * (a - b) * (a - b)
            similar += n / (1 + (a - b) * (a - b))
            logs += n * np.log2(n)
    pairs = sum_lanes(pairs)
    mean, contrast = sum_lanes(sums) / pairs, sum_lanes(contrast) / pairs
    variance = sum_lanes(squares) / pairs - mean * mean
    out[0] = contrast
    out[1] = 1.0 if variance == 0 else 1 - contrast / (2 * variance)
    out[2] = sum_lanes(similar) / pairs
    out[3] = np.log2(pairs) - sum_lanes(logs) / pairs


@single_on_gpu
@team_kernel
def measure_cooccurrence(
    item: int,
    pixels: Array,
    part: Part,
    step: int,
    work: Array,
    levels: Array,
    counts: Array,
    table: Array,
) -> None:
    """Write the contrast, correlation, homogeneity and entropy; NaN if there is no pair."""
    region = region_of(part, item)
    window = window_of(region, step)
    cut_out(pixels, region, window, work)
    lows, highs = splat(np.inf), splat(-np.inf)
    for at in range(window.start, window.start + window.length, width()):
        lows = smaller(lows, load(work, at))
        highs = where(inside(work, at), larger(highs, load(work, at)), highs)
    low, high, values = lowest(lows), highest(highs), tail(work, window.start)
    scale = np.float32(LEVELS) / (high - low) if high > low else np.float32(0)
    for i in range(lane(), window.size - window.start, lanes()):
        level = smaller((values[i] - low) * scale + np.float32(NUDGE), np.float32(LEVELS - 1))
        levels[i] = np.uint8(level if values[i] < OUTSIDE else np.float32(LEVELS))
    for k in range(lane(), COUNTS, lanes()):
        counts[k] = 0
    sync()

    down, one = step * window.stride, np.int32(1)
    right, below_left = tail(levels, step), tail(levels, down - step)
    below, below_right = tail(levels, down), tail(levels, down + step)
    for i in range(lane(), window.length, lanes()):
        if levels[i] < LEVELS:
            row = np.int64(levels[i]) * SIDE
            team_add(counts, row + right[i], one)
            team_add(counts, row + below_left[i] + SIDE * SIDE, one)
            team_add(counts, row + below[i] + 2 * SIDE * SIDE, one)
            team_add(counts, row + below_right[i] + 3 * SIDE * SIDE, one)
    sync()
    _report(counts, table[item])
