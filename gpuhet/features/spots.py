"""Spots, such as foci and vesicles, and fibres, such as actin and tubular mitochondria."""

import math
from functools import lru_cache

import numpy as np

from gpuhet.backend.base import GAUSSIAN_REACH, Array
from gpuhet.features.columns import LENGTH, SIGNAL, Column, PartName
from gpuhet.features.located import LocatedCells
from gpuhet_kernels.features.spots import FWHM, PLANES, SpotScale, measure_spots

SIGMA = 1 / 32  # nuclear diameters, and at least a pixel: about the optics' blur
WIDEST = 1 / 3  # nuclear diameters; anything wider may be a small nucleus, and is no spot
# Each one's label and unit, and what CellProfiler gives a cell whose spots are related to it.
STATISTICS = {
    "spots": ("number of {} spots", "spots", "Children_Count"),
    "spot_diameter": ("diameter of {} spots", LENGTH, "Mean_AreaShape_EquivalentDiameter"),
    "spot_brightness": ("brightness of {} spots", SIGNAL, "Mean_Intensity_IntegratedIntensity"),
    "fibres": ("strength of {} fibres", "ratio", ""),
}
DEFINITIONS = {
    "spot_diameter": ": their mean width at half height",
    "spot_brightness": ": their mean total signal above their surroundings",
    "fibres": ", tubes included, relative to its level",
}


def columns(marker: str, part: PartName) -> list[Column]:
    """None is clustered: most stains have no spots, and a z-score would inflate a stray one."""
    return [
        Column(
            f"{marker}_{part}_{name}",
            f"{label.capitalize().format(marker)} in the {part}{DEFINITIONS.get(name, '')}",
            unit,
            "spots",
            marker,
            gain_power=int(unit == SIGNAL),
            clustered=False,
            cellprofiler=counterpart,
            label=f"{label.format(marker)} in the {part}",
        )
        for name, (label, unit, counterpart) in STATISTICS.items()
    ]


@lru_cache(maxsize=8)
def _scale(diameter: float) -> SpotScale:
    sigma, widest = max(SIGMA * diameter, 1.0), WIDEST * diameter
    radius = int(GAUSSIAN_REACH * sigma + 0.5)
    bell = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    bell /= bell.sum()
    along_x = np.outer(np.pad(bell, 1), np.convolve(bell, [-1, 2, -1]))
    taps, gain = bell[radius:].astype(np.float32), float(np.linalg.norm(along_x + along_x.T) / 2)
    reach = math.ceil(2**0.5 * math.hypot(sigma, widest / FWHM))
    return SpotScale(sigma, taps, gain, widest, reach, margin=len(taps) + reach + 1)


def measure(cells: LocatedCells, marker: str, part: PartName) -> Array:
    scale = _scale(cells.diameter)
    scale = scale._replace(taps=cells.backend.to_device(scale.taps))
    subject = cells.images[marker], cells.parts[part]
    work = cells.windows(part, scale.margin, PLANES)
    return cells.table(len(STATISTICS), measure_spots, *subject, scale, work)
