"""The fixed bins of pixel histograms: a float32's leading bits, so that any scale fits."""

import numpy as np
import numpy.typing as npt

SHIFT = 18  # keeps 5 bits of the mantissa: 32 bins to a doubling
N_BINS = 2048
FIRST_BIN = (127 - 32) << 23 >> SHIFT  # 2**-32, which also takes zero and negative values


def bin_values() -> npt.NDArray[np.float64]:
    """The bins' centres: 0 for all that is not positive, then steps of 2 to 3% up to 2**32."""
    bits = (np.arange(N_BINS, dtype=np.int32) + FIRST_BIN) << SHIFT
    bits[0] = 0
    return bits.view(np.float32).astype(np.float64)
