"""Where a marker lies in the cytoplasm: near the nucleus, or near the outline."""

import numpy as np

from gpuhet.backend.base import Array
from gpuhet.features.columns import Column
from gpuhet.features.located import LocatedCells
from gpuhet_kernels.features.periphery import measure_periphery, place_pixels

RINGS = {"perinuclear": "around the nucleus", "peripheral": "at the cell's periphery"}


def columns(marker: str) -> list[Column]:
    return [
        Column(
            f"{marker}_cytoplasm_{ring}",
            f"Mean of {marker} in the cytoplasm {place}, over that of all the cytoplasm",
            "ratio",
            "radial",
            marker,
            cellprofiler="RadialDistribution_MeanFrac",
            label=f"{marker} {place}",
        )
        for ring, place in RINGS.items()
    ]


def _positions(cells: LocatedCells) -> Array:
    whole, work = cells.parts["cell"], cells.windows("cell", 1, 1)
    positions = cells.backend.xp.zeros(whole.labels.shape, np.float32)
    cells.backend.launch(place_pixels, len(cells), whole, cells.moments["nucleus"], work, positions)
    return positions


def measure(cells: LocatedCells, marker: str) -> Array:
    subject = cells.images[marker], cells.parts["cytoplasm"]
    return cells.table(len(RINGS), measure_periphery, *subject, cells.once(_positions))
