"""How a marker's signal changes from the centre of the nucleus to its edge."""

import numpy as np

from gpuhet.backend.base import Array
from gpuhet.features.columns import Column, PartName
from gpuhet.features.located import LocatedCells
from gpuhet_kernels.compiler.dialect import Scratch
from gpuhet_kernels.compiler.packs import WIDEST
from gpuhet_kernels.features.radial import RINGS, measure_rings


def columns(marker: str, part: PartName) -> list[Column]:
    """Rings of equal width in the part's fitted ellipse, and one figure for them all.

    Their levels are relative: plain means would give brightness five more votes in a clustering.
    """
    whose = "nuclear" if part == "nucleus" else "cell"
    places = {1: f"at the {whose} centre", RINGS: f"at the {whose} edge"}
    rings = [
        Column(
            f"{marker}_radial_{ring}",
            f"Mean of {marker} in ring {ring} of {RINGS} (1 is the centre), over that of all rings",
            "ratio",
            "radial",
            marker,
            cellprofiler="RadialDistribution_MeanFrac",
            label=f"{marker} " + places.get(ring, f"in {whose} ring {ring} of {RINGS}"),
        )
        for ring in range(1, RINGS + 1)
    ]
    meaning = f"Mean radius of the rings, weighted by their {marker}; 0.5 for an even signal"
    spread = Column(f"{marker}_radial_spread", meaning, f"{whose} radii", "radial", marker)
    return [*rings, spread._replace(label=f"radial spread of {marker}")]


def measure(cells: LocatedCells, marker: str, part: PartName) -> Array:
    subject = cells.images[marker], cells.parts[part], cells.moments[part]
    return cells.table(
        RINGS + 1, measure_rings, *subject, Scratch((2 * RINGS * WIDEST,), np.float32)
    )
