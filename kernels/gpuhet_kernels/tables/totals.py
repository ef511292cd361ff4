"""Counts, sums and squares of groups of cells."""

import numpy as np

from gpuhet_kernels.compiler.dialect import Array, kernel


@kernel
def add_up(i: int, values: Array, order: Array, starts: Array, scale: Array, out: Array) -> None:
    """One feature of one group, whose cells are `order[starts[group] : starts[group + 1]]`.

    `values` is (features, cells), and `scale` is (features, 3): the cofactor, or NaN for none, and
    the usual range. `out` is (features, groups, 8), zeroed: the count, the sum and the squares on
    the scale, and the sum as measured; first of the usual values, and then of the others.
    """
    feature, group = i // out.shape[1], i % out.shape[1]
    cofactor, low, high = scale[feature, 0], scale[feature, 1], scale[feature, 2]
    inverse = 1 / cofactor
    count, total, squares, measured = 0.0, 0.0, 0.0, 0.0
    for place in range(starts[group], starts[group + 1]):
        value = np.float64(values[feature, order[place]])
        scaled = value
        if cofactor > 0:  # asinh, which as a library call takes four times as long
            size = np.abs(value) * inverse
            scaled = np.copysign(np.log(size + np.sqrt(size * size + 1)), value)
        if np.isfinite(scaled):
            if value >= low and value <= high:
                count += 1
                total += scaled
                squares += scaled * scaled
                measured += value
            else:
                out[feature, group, 4] += 1
                out[feature, group, 5] += scaled
                out[feature, group, 6] += scaled * scaled
                out[feature, group, 7] += value
    out[feature, group, 0], out[feature, group, 1] = count, total
    out[feature, group, 2], out[feature, group, 3] = squares, measured
