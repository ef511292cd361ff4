"""Haralick's texture: how alike the grey levels of nearby pixels are."""

import numpy as np

from gpuhet.backend.base import Array
from gpuhet.features.columns import Column, Part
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


def columns(marker: str, part: Part) -> list[Column]:
    return [
        Column(
            f"{marker}_{part}_haralick_{statistic}",
            f"Haralick's {statistic} of the pairs of nearby pixels of {marker} in the {part}",
            unit,
            "cooccurrence",
            marker,
            cellprofiler=f"Texture_{counterpart}",
        )
        for statistic, (unit, counterpart) in STATISTICS.items()
    ]


def fill(
    cells: LocatedCells, part: Part, image: Array, table: Array, start: int, diameter: float
) -> None:
    """Write one marker's `columns` for a part into `table`, from column `start` on."""
    distance = max(round(DISTANCE * diameter), 1)
    window = cells.windows(part, distance, 1)
    cells.backend.launch(
        measure_cooccurrence,
        len(cells),
        image.reshape(-1),
        *cells.outlines(part),
        distance,
        window,
        Scratch(window.shape, np.uint8),
        Scratch((COUNTS,), np.int32),
        table,
        start,
    )
