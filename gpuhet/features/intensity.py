"""How much of a marker is in the nucleus, the cytoplasm and the whole cell."""

import numpy as np

from gpuhet.backend.base import Array
from gpuhet.features.columns import SIGNAL, Column, LabelKinds
from gpuhet.features.located import LocatedCells
from gpuhet_kernels.features.intensity import measure_intensity

STATISTICS = {  # each one's meaning, label, and name in CellProfiler
    "mean": ("Mean", "mean", "Mean"),
    "sd": ("Standard deviation", "spread of", "Std"),
    "total": ("Sum", "total", "Integrated"),
    "min": ("Minimum", "min", "Min"),
    "max": ("Maximum", "max", "Max"),
}
# A cytoplasm this much darker than its nucleus is within the error of the background.
MAX_RATIO = 100


def mean_column(marker: str, compartment: str) -> str:
    """The column of a marker's mean in the "nucleus", "cytoplasm" or "cell"."""
    return f"{marker}_{compartment}_mean"


def ratio_column(marker: str) -> str:
    """The column of a marker's nuclear to cytoplasmic ratio."""
    return f"{marker}_nucleus_over_cytoplasm"


def nucleus_over_cytoplasm(nucleus: Array, cytoplasm: Array) -> Array:
    """The ratio of a marker's two means, from arrays on either device or from pandas columns.

    It lies between 0 and `MAX_RATIO`. It is NaN where the cytoplasm has no pixels, and where
    neither mean is above zero.
    """
    signal = np.maximum(nucleus, 0)
    with np.errstate(invalid="ignore"):
        return signal / np.maximum(cytoplasm, signal / MAX_RATIO)


def columns(marker: str, kinds: LabelKinds) -> list[Column]:
    """Extremes rest on one pixel, and the cell and the ratio restate the two parts.

    None of those is clustered.
    """
    both = len(kinds) == 2
    statistics = [
        Column(
            f"{marker}_{compartment}_{statistic}",
            f"{meaning} of {marker} over the pixels of the {compartment}",
            SIGNAL,
            "intensity",
            marker,
            gain_power=1,
            clustered=not (both and compartment == "cell") and statistic not in ("min", "max"),
            cellprofiler=f"Intensity_{counterpart}Intensity",
            label=f"{label} {marker} in the {compartment}",
        )
        for compartment in (("nucleus", "cytoplasm", "cell") if both else kinds)
        for statistic, (meaning, label, counterpart) in STATISTICS.items()
    ]
    if not both:
        return statistics
    meaning = f"Mean of {marker} in the nucleus over that in the cytoplasm; at most {MAX_RATIO}"
    ratio = Column(ratio_column(marker), meaning, "ratio", "intensity", marker, clustered=False)
    return [*statistics, ratio._replace(label=f"{marker} nucleus/cytoplasm ratio")]


def measure(cells: LocatedCells, marker: str, kinds: LabelKinds) -> Array:
    core, step = cells.parts[kinds[0]], len(STATISTICS)
    rest = cells.parts.get("cytoplasm", core)
    subject = cells.images[marker], core, rest, cells.moments[kinds[0]], cells.moments[kinds[-1]]
    table = cells.table(3 * step + 1 if rest.hollow else step, measure_intensity, *subject)
    if rest.hollow:
        table[:, -1] = nucleus_over_cytoplasm(table[:, 0], table[:, step])
    return table
