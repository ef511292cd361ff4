"""Whether two markers lie in the same parts of a cell."""

from gpuhet.backend.base import Array
from gpuhet.features import intensity
from gpuhet.features.columns import Column, LabelKinds
from gpuhet.features.located import LocatedCells
from gpuhet_kernels.features.correlation import measure_correlation


def columns(marker: str, partner: str, kinds: LabelKinds) -> list[Column]:
    """It is not clustered, since pairs would outnumber all else in a large panel."""
    return [
        Column(
            f"{kinds[-1]}_correlation_{marker}_with_{partner}",
            f"Pearson's correlation of {marker} and {partner} over the pixels of the {kinds[-1]}",
            "correlation",
            "intensity",
            marker,
            clustered=False,
            partner=partner,
            cellprofiler="Correlation_Correlation",
            label=f"correlation of {marker} and {partner}",
        )
    ]


def measure(cells: LocatedCells, marker: str, partner: str, kinds: LabelKinds) -> Array:
    levels = [cells.once(intensity.measure, name, kinds) for name in (marker, partner)]
    mean = 2 * len(intensity.STATISTICS) if len(kinds) == 2 else 0  # the whole cell's column there
    subject = cells.images[marker], cells.images[partner], cells.parts[kinds[-1]]
    return cells.table(1, measure_correlation, *subject, *levels, mean)
