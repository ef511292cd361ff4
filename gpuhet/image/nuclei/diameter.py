"""A first guess at the size of the nuclei, from the scale at which a field is most blob-like."""

import numpy as np
import numpy.typing as npt

from gpuhet.backend.base import Array, Backend
from gpuhet.image.blocks import block_means
from gpuhet.image.noise import estimate_noise
from gpuhet_kernels.nuclei.blobs import sum_blobness

SIGMA = 1.0  # pixels of each octave
DIAMETER_PER_SIGMA = 3.85  # 2.83 for a disc; the bias below and elongation both raise it
MIN_CURVATURE = 0.3  # noise levels: what smoothed noise seldom reaches
SMALL_BIAS = 0.5  # octaves of response given up per octave of size, since colonies are blobs too
MAX_GUESSES = 2  # the first may be a patch of haze


def _spectra(backend: Backend, batch: Array) -> npt.NDArray[np.float64]:
    """The blobness per pixel of each field and octave, from half the resolution down."""
    xp, octave, sums = backend.xp, block_means(backend, batch, 2), []
    floor = estimate_noise(backend, octave) * np.float32(MIN_CURVATURE)
    while min(octave.shape[1:]) >= 3:
        rows = xp.empty((len(batch), octave.shape[1] - 2), np.float32)
        backend.launch(sum_blobness, rows.size, backend.gaussian(octave, SIGMA), floor, rows)
        sums.append(rows.sum(axis=1, dtype=np.float64) / octave[0].size)
        octave, floor = block_means(backend, octave, 2), floor / 2
    return backend.to_host(xp.stack(sums, axis=1)) if sums else np.zeros((len(batch), 1))


def guess_diameters(backend: Backend, batch: Array) -> list[list[float]]:
    """Each field's likely nuclear diameters, the likeliest first."""
    return [_peak_diameters(power) for power in _spectra(backend, batch)]


def _peak_diameters(power: npt.NDArray[np.float64]) -> list[float]:
    power = np.concatenate([[0], power * 2.0 ** (-SMALL_BIAS * np.arange(len(power))), [0]])
    tops = np.flatnonzero((power[1:-1] > power[:-2]) & (power[1:-1] >= power[2:])) + 1
    tops = tops[np.argsort(-power[tops])[:MAX_GUESSES]]
    below, peak, above = power[tops - 1], power[tops], power[tops + 1]
    octaves = tops + (above - below) / (2 * (2 * peak - above - below))  # a parabola's top
    return [float(DIAMETER_PER_SIGMA * SIGMA * 2**octave) for octave in octaves]
