"""The scale of the analyses."""

import numpy as np

from gpuhet_kernels.compiler.dialect import Array, asinh, lane, lanes, tail, team_kernel

RUN = 4096  # values of one item


@team_kernel
def scale_rows(i: int, values: Array, cofactors: Array, out: Array) -> None:
    """asinh(x / cofactor) of a run of one row, or x itself if the row's cofactor is NaN."""
    row, first = i % values.shape[0], i // values.shape[0] * RUN
    given, scaled, cofactor = values[row], out[row], cofactors[row]
    for x in range(lane(), min(RUN, values.shape[1] - first), lanes()):
        value = tail(given, first)[x]
        tail(scaled, first)[x] = value if np.isnan(cofactor) else asinh(value / cofactor)
