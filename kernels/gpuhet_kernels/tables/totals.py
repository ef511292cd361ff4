"""Counts, sums and squares of groups of cells."""

import numpy as np

from gpuhet_kernels.compiler.dialect import Array, kernel


@kernel
def add_up(
    i: int, values: Array, scaled: Array, order: Array, starts: Array, usual: Array, out: Array
) -> None:
    """One feature of one group, whose cells are `order[starts[group] : starts[group + 1]]`.

    `values` and `scaled` are (features, cells), and `usual` is each feature's low and high. `out`
    is (features, groups, 8), zeroed: the count, the scaled sum and squares, and the plain sum;
    first of the usual values, and then of the others.
    """
    feature, group = i // out.shape[1], i % out.shape[1]
    low, high = usual[feature, 0], usual[feature, 1]
    count, total, squares, measured = 0.0, 0.0, 0.0, 0.0
    for place in range(starts[group], starts[group + 1]):
        value = np.float64(values[feature, order[place]])
        score = np.float64(scaled[feature, order[place]])
        if np.isfinite(score):
            if value >= low and value <= high:
                count += 1
                total += score
                squares += score * score
                measured += value
            else:
                out[feature, group, 4] += 1
                out[feature, group, 5] += score
                out[feature, group, 6] += score * score
                out[feature, group, 7] += value
    out[feature, group, 0], out[feature, group, 1] = count, total
    out[feature, group, 2], out[feature, group, 3] = squares, measured
