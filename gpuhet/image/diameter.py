"""A first guess at the size of the nuclei, from the scale at which a field is most blob-like."""

import numpy as np
import numpy.typing as npt

from gpuhet.backend.base import Array, Backend
from gpuhet.image.noise import estimate_noise
from gpuhet.image.outlines import shrink
from gpuhet_kernels.blobs import sum_blobness

SIGMA = 1.0  # pixels of each octave
DIAMETER_PER_SIGMA = 2.9
MIN_CURVATURE = 0.0375
SMALL_BIAS = 0.5


def spectrum(backend, batch):
    xp = backend.xp
    octave = shrink(backend, batch, 2)
    sums = []
    floors = estimate_noise(backend, octave) * np.float32(MIN_CURVATURE)
    while min(octave.shape[1:]) >= 3:
        rows = xp.empty((len(batch), octave.shape[1] - 2), np.float32)
        backend.launch(sum_blobness, rows.size, backend.gaussian(octave, SIGMA), floors, rows)
        sums.append(rows.sum(axis=1, dtype=np.float64) / octave[0].size)
        octave, floors = shrink(backend, octave, 2), floors / 2
    return backend.to_host(xp.stack(sums, axis=1)) if sums else np.zeros((len(batch), 1))


def guess_diameter(backend: Backend, batch: Array) -> npt.NDArray[np.float64]:
    """Return each field's likely nuclear diameter in pixels, or NaN if it shows only noise."""
    power = spectrum(backend, batch)
    power = np.pad(power * 2.0 ** (-SMALL_BIAS * np.arange(power.shape[1])), ((0, 0), (1, 1)))
    best = power[:, 1:-1].argmax(axis=1)
    below, peak, above = (power[np.arange(len(power)), best + k] for k in range(3))
    with np.errstate(invalid="ignore"):
        octaves = best + 1 + (above - below) / (2 * (2 * peak - above - below))
    return np.asarray(DIAMETER_PER_SIGMA * SIGMA * 2.0**octaves)
