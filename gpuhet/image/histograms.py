"""Histograms of the pixels inside cells, from which plates are normalised without their images."""

import numpy as np
import numpy.typing as npt

from gpuhet.backend.base import Array, Backend
from gpuhet_kernels.histograms import BAND, FIRST_BIN, N_BINS, SHIFT, count_bands

__all__ = ["N_BINS", "bin_values", "cell_histograms"]

ROW_STEP = 2  # neighbouring rows say the same about a median


def cell_histograms(backend: Backend, batch: Array, cells: Array) -> Array:
    """Count each field's pixels inside cells, on every second row: (fields, N_BINS) int32.

    A pixel goes to the nearest of `bin_values`, whatever its dtype, so any histograms can be added.
    """
    bits = batch[:, ::ROW_STEP].astype(np.float32, order="C").view(np.int32)
    counts = backend.xp.zeros((len(batch), -(-bits.shape[1] // BAND), N_BINS), np.int32)
    backend.launch(count_bands, len(batch) * counts.shape[1], bits, cells, ROW_STEP, counts)
    return counts.sum(axis=1, dtype=np.int32)


def bin_values() -> npt.NDArray[np.float64]:
    """The bins' centres: 0 for all that is not positive, then steps of 2 to 3% up to 2**32."""
    bits = (np.arange(N_BINS, dtype=np.int32) + FIRST_BIN) << SHIFT
    bits[0] = 0
    return bits.view(np.float32).astype(np.float64)
