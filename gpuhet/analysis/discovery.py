"""False discovery rates."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def q_values(p_values: NDArray[Any]) -> NDArray[np.float64]:
    """Benjamini and Hochberg's rates, over the entries that are not NaN."""
    from scipy.stats import false_discovery_control

    rates, tested = np.full(p_values.shape, np.nan), ~np.isnan(p_values)
    if tested.any():
        rates[tested] = false_discovery_control(p_values[tested].clip(0, 1))
    return rates
