"""Where a marker lies in the cytoplasm: near the nucleus, or near the outline."""

from gpuhet.backend.base import Array
from gpuhet.features.columns import Column
from gpuhet.features.located import LocatedCells
from gpuhet_kernels.features.periphery import measure_periphery

RINGS = {"perinuclear": "near the nucleus", "peripheral": "near the cell's outline"}


def columns(marker: str) -> list[Column]:
    return [
        Column(
            f"{marker}_cytoplasm_{ring}",
            f"Mean of {marker} in the cytoplasm {place}, over that of all the cytoplasm",
            "ratio",
            "radial",
            marker,
            cellprofiler="RadialDistribution_MeanFrac",
        )
        for ring, place in RINGS.items()
    ]


def fill(cells: LocatedCells, image: Array, table: Array, start: int) -> None:
    """Write one marker's `columns` into `table`, from column `start` on."""
    cells.backend.launch(
        measure_periphery,
        len(cells),
        image.reshape(-1),
        *cells.outlines("cytoplasm"),
        cells.core.moments,
        cells.windows("cytoplasm", 1, 1),
        table,
        start,
    )
