"""How much of a marker's signal lies in fine, medium and coarse grains."""

from gpuhet.backend.base import Array
from gpuhet.features.columns import Column, Part
from gpuhet.features.located import LocatedCells
from gpuhet_kernels.features.granularity import PLANES, measure_granularity

STEP = 1 / 24  # nuclear diameters; the coarsest grains are then a third of a nucleus across
SIZES = {"fine": "1", "medium": "2", "coarse": "3 + Granularity_4"}  # and CellProfiler's numbers


def columns(marker: str, part: Part) -> list[Column]:
    return [
        Column(
            f"{marker}_{part}_granularity_{size}",
            f"Share of the {marker} in the {part} that lies in {size} grains",
            "percent",
            "granularity",
            marker,
            cellprofiler=f"Granularity_{number}",
        )
        for size, number in SIZES.items()
    ]


def fill(
    cells: LocatedCells, part: Part, image: Array, table: Array, start: int, diameter: float
) -> None:
    """Write one marker's `columns` for a part into `table`, from column `start` on."""
    step = max(round(STEP * diameter), 1)
    cells.backend.launch(
        measure_granularity,
        len(cells),
        image.reshape(-1),
        *cells.outlines(part),
        step,
        cells.windows(part, step, PLANES),
        table,
        start,
    )
