"""Spots, such as foci and vesicles, and fibres, such as actin and tubular mitochondria."""

import math
from functools import lru_cache

import numpy as np
import numpy.typing as npt

from gpuhet.backend.base import GAUSSIAN_REACH, Array
from gpuhet.features.columns import LENGTH, SIGNAL, Column, Part
from gpuhet.features.located import LocatedCells
from gpuhet_kernels.features.spots import FWHM, PLANES, measure_spots

SIGMA = 1 / 32  # nuclear diameters, and at least a pixel: about the optics' blur
WIDEST = 1 / 3  # nuclear diameters; anything wider may be a small nucleus, and is no spot
# Each one's meaning and unit, and what CellProfiler gives a cell whose spots are related to it.
STATISTICS = {
    "spots": ("Number of spots", "spots", "Children_Count"),
    "spot_diameter": (
        "Mean width at half height of the spots",
        LENGTH,
        "Mean_AreaShape_EquivalentDiameter",
    ),
    "spot_brightness": (
        "Mean total signal, above their surroundings, of the spots",
        SIGNAL,
        "Mean_Intensity_IntegratedIntensity",
    ),
    "fibres": ("Relative strength of the fibres or tubes", "ratio", ""),
}


def columns(marker: str, part: Part) -> list[Column]:
    """None is clustered: most stains have no spots, and a z-score would inflate a stray one."""
    return [
        Column(
            f"{marker}_{part}_{name}",
            f"{meaning} of {marker} in the {part}",
            unit,
            "spots",
            marker,
            gain_power=int(unit == SIGNAL),
            clustered=False,
            cellprofiler=counterpart,
        )
        for name, (meaning, unit, counterpart) in STATISTICS.items()
    ]


@lru_cache(maxsize=8)
def _gaussian(sigma: float) -> tuple[npt.NDArray[np.float32], float]:
    """Half of the filter, and the noise of the mean curvature after it, for pixel noise of 1."""
    radius = int(GAUSSIAN_REACH * sigma + 0.5)
    bell = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    bell /= bell.sum()
    along_x = np.outer(np.pad(bell, 1), np.convolve(bell, [-1, 2, -1]))
    return bell[radius:].astype(np.float32), float(np.linalg.norm(along_x + along_x.T) / 2)


def fill(
    cells: LocatedCells, part: Part, image: Array, table: Array, start: int, diameter: float
) -> None:
    """Write one marker's `columns` for a part into `table`, from column `start` on."""
    sigma, widest = max(SIGMA * diameter, 1.0), WIDEST * diameter
    taps, noise_gain = _gaussian(sigma)
    reach = math.ceil(2**0.5 * math.hypot(sigma, widest / FWHM))  # the widest spot's radius
    margin = len(taps) + reach + 1
    cells.backend.launch(
        measure_spots,
        len(cells),
        image.reshape(-1),
        *cells.outlines(part),
        margin,
        cells.height,
        sigma,
        widest,
        cells.backend.to_device(taps),
        noise_gain,
        cells.windows(part, margin, PLANES),
        table,
        start,
    )
