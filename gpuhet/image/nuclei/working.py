"""The reduced and smoothed image in which nuclei of a known size are sought."""

import numpy as np

from gpuhet.backend.base import Array, Backend
from gpuhet.image.blocks import shrink
from gpuhet.image.noise import estimate_noise
from gpuhet_kernels.image.parameters import Seeds
from gpuhet_kernels.nuclei.seeds import WorkingImage

STEPS = 14  # per nuclear diameter: the kernels' unit of length
WORKING_DIAMETER = 16.0  # pixels; larger nuclei are shrunk to this
NOISE_SPACING = 2.0  # steps between pixels whose noise is independent
RAW_NOISE = 1.5  # allows for noise that neighbouring raw pixels share


def prepare(backend: Backend, batch: Array, diameter: float, fitted: Seeds) -> WorkingImage:
    """Shrink and smooth a raw batch for nuclei of `diameter` pixels."""
    factor = max(diameter / WORKING_DIAMETER, 1.0)
    step = diameter / factor / STEPS
    small = shrink(backend, batch, factor)
    fine = backend.gaussian(small, fitted.fine_sigma * step)
    noise = estimate_noise(backend, fine, spacing=max(round(NOISE_SPACING * step), 2))
    # In a crowded field every such tile holds an edge. Those of the raw image are smaller.
    noise = backend.xp.minimum(noise, RAW_NOISE * estimate_noise(backend, batch, spacing=2))
    smooth, area = backend.gaussian(fine, fitted.sigma * step), np.pi / 4 * (STEPS * step) ** 2
    return WorkingImage(fine, smooth, noise, step, 1 / factor, area)
