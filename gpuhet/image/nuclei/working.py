"""The reduced and smoothed image in which nuclei of a known size are sought."""

from dataclasses import dataclass

import numpy as np

from gpuhet.backend.base import Array, Backend
from gpuhet.image.blocks import shrink
from gpuhet.image.noise import estimate_noise
from gpuhet_kernels.image.parameters import Seeds

STEPS = 14  # per nuclear diameter: the kernels' unit of length
WORKING_DIAMETER = 16.0  # pixels; larger nuclei are shrunk to this
NOISE_SPACING = 2.0  # steps between pixels whose noise is independent
RAW_NOISE = 1.5  # allows for noise that neighbouring raw pixels share


@dataclass(frozen=True)
class WorkingImage:
    """A batch at the resolution where nuclei are sought."""

    fine: Array  # smoothed just enough to trace
    smooth: Array  # smoothed to the scale of seeds
    noise: Array  # (fields,) before smoothing
    step: float  # working pixels
    pixel: float  # a raw pixel, in working pixels

    @property
    def typical_area(self) -> float:
        """A typical nucleus's area in working pixels."""
        return float(np.pi / 4 * (STEPS * self.step) ** 2)


def prepare(backend: Backend, batch: Array, diameter: float, fitted: Seeds) -> WorkingImage:
    """Shrink and smooth a raw batch for nuclei of `diameter` pixels."""
    factor = max(diameter / WORKING_DIAMETER, 1.0)
    step = diameter / factor / STEPS
    small = shrink(backend, batch, factor)
    fine = backend.gaussian(small, fitted.fine_sigma * step)
    noise = estimate_noise(backend, fine, spacing=max(round(NOISE_SPACING * step), 2))
    # In a crowded field every such tile holds an edge. Those of the raw image are smaller.
    noise = backend.xp.minimum(noise, RAW_NOISE * estimate_noise(backend, batch, spacing=2))
    return WorkingImage(fine, backend.gaussian(fine, fitted.sigma * step), noise, step, 1 / factor)
