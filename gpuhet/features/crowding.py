"""A cell's neighbours: those that touch it, and the density of those near it."""

from functools import partial

import numpy as np

from gpuhet.backend.base import Array
from gpuhet.features.columns import Column, PartName
from gpuhet.features.located import LocatedCells
from gpuhet_kernels.compiler.dialect import Scratch
from gpuhet_kernels.features.crowding import NEAREST, estimate_density, measure_contacts


def columns(_core: PartName) -> list[Column]:
    """These describe how the well was seeded more than the cell, so none is clustered."""
    column = partial(Column, family="shape", clustered=False)
    touching = "Number of cells that touch this one"
    shared = "Share of the cell's outline that touches other cells"
    density = f"Density of other cells, in the square that reaches the nearest {NEAREST}"
    return [
        column(
            "neighbours_touching", touching, "cells", cellprofiler="Neighbors_NumberOfNeighbors"
        ),
        column("outline_touching", shared, "ratio", cellprofiler="Neighbors_PercentTouching"),
        column("local_density", density, "cells per million pixels"),
    ]


def measure(cells: LocatedCells, core: PartName) -> Array:
    xp, part, moments = cells.backend.xp, cells.parts[core], cells.moments[core]
    seen_by = Scratch((int(cells.label.max()) + 1,), np.int32, zeroed=True)
    contacts = cells.table(2, measure_contacts, cells.parts["cell"], seen_by)
    order = xp.argsort(part.boxes[:, 0] + moments[:, 1])  # by field, and then by the centre's row
    nearest = Scratch((NEAREST,), np.float64)
    return xp.hstack([contacts, cells.table(1, estimate_density, order, part, moments, nearest)])
