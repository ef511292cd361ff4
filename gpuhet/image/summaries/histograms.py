"""Histograms of the pixels inside cells, from which plates are normalised without their images."""

import math

import numpy as np

from gpuhet.backend.base import Array, Backend
from gpuhet.image.summaries.bins import FIRST_BIN, N_BINS, SHIFT
from gpuhet_kernels.image.histograms import BAND, count_bands

ROW_STEP = 2  # neighbouring rows say the same about a median


def cell_histograms(backend: Backend, batch: Array, cells: Array) -> Array:
    """Count each field's pixels inside cells, on every second row: (fields, N_BINS) int32.

    A pixel goes to the nearest of `bin_values`, whatever its dtype, so any histograms can be added.
    """
    bits = batch[:, ::ROW_STEP].astype(np.float32, order="C").view(np.int32)
    counts = backend.xp.zeros((len(batch), math.ceil(bits.shape[1] / BAND), N_BINS), np.int32)
    n_bands = len(batch) * counts.shape[1]
    backend.launch(count_bands, n_bands, bits, cells, ROW_STEP, SHIFT, FIRST_BIN, counts)
    return counts.sum(axis=1, dtype=np.int32)
