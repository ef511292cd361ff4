"""How a marker's signal changes from the centre of the nucleus to its edge."""

from gpuhet.backend.base import Array
from gpuhet.features.columns import Column
from gpuhet.features.located import LocatedCells
from gpuhet_kernels.features.radial import RINGS, measure_rings


def columns(marker: str, compartment: str) -> list[Column]:
    """Rings of equal width in the compartment's fitted ellipse, and one figure for them all.

    Their levels are relative: plain means would give brightness five more votes in a clustering.
    """
    rings = [
        Column(
            f"{marker}_radial_{ring}",
            f"Mean of {marker} in ring {ring} of {RINGS} (1 is the centre), over that of all rings",
            "ratio",
            "radial",
            marker,
            cellprofiler="RadialDistribution_MeanFrac",
        )
        for ring in range(1, RINGS + 1)
    ]
    meaning = f"Mean radius of the rings, weighted by their {marker}; 0.5 for an even signal"
    unit = "nuclear radii" if compartment == "nucleus" else "cell radii"
    return [*rings, Column(f"{marker}_radial_spread", meaning, unit, "radial", marker)]


def fill(cells: LocatedCells, image: Array, table: Array, start: int) -> None:
    """Write one marker's `columns` into `table`, from column `start` on."""
    core = cells.core
    cells.backend.launch(
        measure_rings,
        len(cells),
        image.reshape(-1),
        core.labels,
        cells.width,
        core.regions,
        core.moments,
        table,
        start,
    )
