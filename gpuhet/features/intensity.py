"""How much of a marker is in the nucleus, the cytoplasm and the whole cell."""

from gpuhet.backend.base import Array
from gpuhet.features.columns import SIGNAL, Column
from gpuhet.features.located import Cells
from gpuhet_kernels.features.intensity import measure_intensity

STATISTICS = {
    "mean": "Mean",
    "sd": "Standard deviation",
    "total": "Sum",
    "min": "Minimum",
    "max": "Maximum",
}


def mean_column(marker: str, compartment: str) -> str:
    """The column of a marker's mean in the "nucleus", "cytoplasm" or "cell"."""
    return f"{marker}_{compartment}_mean"


def columns(marker: str, *, bodies: bool) -> list[Column]:
    """Extremes rest on one pixel, and the cell repeats its two parts, so neither is clustered."""
    return [
        Column(
            f"{marker}_{compartment}_{statistic}",
            f"{meaning} of {marker} over the pixels of the {compartment}",
            SIGNAL,
            "intensity",
            marker,
            gain_power=1,
            clustered=compartment != "cell" and statistic not in ("min", "max"),
        )
        for compartment in (("nucleus", "cytoplasm", "cell") if bodies else ("nucleus",))
        for statistic, meaning in STATISTICS.items()
    ]


def fill(cells: Cells, image: Array, table: Array, start: int) -> None:
    """Write one marker's `columns` into `table`, from column `start` on."""
    nuclei, bodies = cells.nuclei, cells.bodies or cells.nuclei
    body_areas = bodies.areas if cells.bodies else nuclei.areas[:0]
    cells.backend.launch(
        measure_intensity,
        len(cells),
        image.reshape(-1),
        nuclei.labels,
        bodies.labels,
        cells.width,
        nuclei.regions,
        cells.moments,
        bodies.regions,
        body_areas,
        table,
        start,
    )
