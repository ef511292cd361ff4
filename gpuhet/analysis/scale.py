"""The one scale of the analyses: asinh(x / c), with the cofactor c set by the noise."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

NEGATIVE_SHARE = 0.01  # with more of a column below zero, it has a peak of unstained cells there
MAD_TO_SD = 1.4826  # of a normal distribution
COFACTOR_IN_NOISE = 5.0  # keeps the whole negative peak on the linear part of asinh


def noise_level(values: NDArray[Any]) -> float:
    """The standard deviation of a column's peak about zero; 0 if it has no such peak."""
    finite = values[np.isfinite(values)]
    negative = finite[finite < 0]
    if len(negative) <= NEGATIVE_SHARE * len(finite):
        return 0.0
    return MAD_TO_SD * float(np.median(-negative))


def find_cofactor(values: NDArray[Any]) -> float:
    """Five noise levels, or without noise the median of the absolute values, zeros left out."""
    if noise := noise_level(values):
        return COFACTOR_IN_NOISE * noise
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    return float(np.median(sizes)) if len(sizes) else 1.0
