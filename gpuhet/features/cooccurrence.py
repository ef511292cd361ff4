"""Haralick's texture: how alike the grey levels of nearby pixels are."""

import numpy as np

from gpuhet.backend.base import Array
from gpuhet.features.columns import Column, PartName
from gpuhet.features.located import LocatedCells
from gpuhet_kernels.compiler.dialect import Scratch
from gpuhet_kernels.features.cooccurrence import COUNTS, measure_cooccurrence

DISTANCE = 1 / 8  # nuclear diameters; CellProfiler's usual 3 pixels, for nuclei of 24
# Each statistic's unit, and CellProfiler's name for it.
STATISTICS = {
    "contrast": ("squared levels", "Contrast"),
    "correlation": ("correlation", "Correlation"),
    "homogeneity": ("ratio", "InverseDifferenceMoment"),
    "entropy": ("bits", "Entropy"),
}


def columns(marker: str, part: PartName) -> list[Column]:
    return [
        Column(
            f"{marker}_{part}_haralick_{statistic}",
            f"Haralick's {statistic} of the pairs of nearby pixels of {marker} in the {part}",
            unit,
            "cooccurrence",
            marker,
            cellprofiler=f"Texture_{counterpart}",
            label=f"{marker} texture {statistic} in the {part}",
        )
        for statistic, (unit, counterpart) in STATISTICS.items()
    ]


def measure(cells: LocatedCells, marker: str, part: PartName) -> Array:
    distance = max(round(DISTANCE * cells.diameter), 1)
    window = cells.windows(part, distance, 1)
    work = window, Scratch(window.shape, np.uint8), Scratch((COUNTS,), np.int32)
    subject = cells.images[marker], cells.parts[part]
    return cells.table(len(STATISTICS), measure_cooccurrence, *subject, distance, *work)
