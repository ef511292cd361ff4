"""How much of a marker's signal lies in fine, medium and coarse grains."""

from gpuhet.backend.base import Array
from gpuhet.features.columns import Column, PartName
from gpuhet.features.located import LocatedCells
from gpuhet_kernels.features.granularity import PLANES, measure_granularity

STEP = 1 / 24  # nuclear diameters; the coarsest grains are then a third of a nucleus across
SIZES = {"fine": "1", "medium": "2", "coarse": "3 + Granularity_4"}  # and CellProfiler's numbers


def columns(marker: str, part: PartName) -> list[Column]:
    return [
        Column(
            f"{marker}_{part}_granularity_{size}",
            f"Share of the {marker} in the {part} that lies in {size} grains",
            "percent",
            "granularity",
            marker,
            cellprofiler=f"Granularity_{number}",
            label=f"{size} granularity of {marker} in the {part}",
        )
        for size, number in SIZES.items()
    ]


def measure(cells: LocatedCells, marker: str, part: PartName) -> Array:
    step = max(round(STEP * cells.diameter), 1)
    subject, work = (cells.images[marker], cells.parts[part]), cells.windows(part, step, PLANES)
    return cells.table(len(SIZES), measure_granularity, *subject, step, work)
