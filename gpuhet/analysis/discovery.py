"""False discovery rates."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def q_values(p_values: NDArray[Any]) -> NDArray[np.float64]:
    """Benjamini and Hochberg's rates, over the entries that are not NaN.

    SciPy has them too, in a module that takes half a second to import.
    """
    rates, tested = np.full(p_values.size, np.nan), np.flatnonzero(~np.isnan(p_values))
    falling = tested[np.argsort(-p_values.ravel()[tested])]
    ratios = p_values.ravel()[falling] * len(tested) / np.arange(len(tested), 0, -1)
    rates[falling] = np.minimum.accumulate(ratios).clip(0, 1)
    return rates.reshape(p_values.shape)
