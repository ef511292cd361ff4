"""A cell's neighbours: those that touch it, and the density of those near it."""

import numpy as np

from gpuhet.backend.base import Array
from gpuhet.features.columns import Column
from gpuhet.features.located import LocatedCells
from gpuhet_kernels.compiler.dialect import Scratch
from gpuhet_kernels.features.crowding import NEAREST, estimate_density, measure_contacts
from gpuhet_kernels.features.geometry import CENTRE_Y, ORIGIN

# These describe how the well was seeded more than the cell, so none is clustered.
COLUMNS = tuple(
    Column(name, meaning, unit, "shape", clustered=False, cellprofiler=counterpart)
    for name, meaning, unit, counterpart in (
        (
            "neighbours_touching",
            "Number of cells that touch this one",
            "cells",
            "Neighbors_NumberOfNeighbors",
        ),
        (
            "outline_touching",
            "Share of the cell's outline that touches other cells",
            "ratio",
            "Neighbors_PercentTouching",
        ),
        (
            "local_density",
            f"Density of other cells, in the square that reaches the nearest {NEAREST}",
            "cells per million pixels",
            "",
        ),
    )
)


def fill(cells: LocatedCells, table: Array, start: int) -> None:
    """Write the `COLUMNS` into `table`, from column `start` on."""
    backend, whole, size = cells.backend, cells.whole, (cells.height, cells.width)
    seen_by = Scratch((int(cells.label.max()) + 1,), np.int32, zeroed=True)
    contacts = whole.labels, *size, whole.regions, seen_by
    backend.launch(measure_contacts, len(cells), *contacts, table, start)
    regions, moments = cells.core.regions, cells.core.moments
    order = backend.xp.argsort(regions[:, ORIGIN] + moments[:, CENTRE_Y])
    centres = order, *size, regions, moments, Scratch((NEAREST,), np.float64)
    backend.launch(estimate_density, len(cells), *centres, table, start + 2)
