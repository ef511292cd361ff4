"""Whether two markers lie in the same parts of a cell."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations

from gpuhet.backend.base import Array
from gpuhet.features.columns import Column
from gpuhet.features.intensity import mean_column
from gpuhet.features.located import LocatedCells
from gpuhet_kernels.features.correlation import measure_correlation


def _pairs(markers: Iterable[str]) -> list[tuple[str, str]]:
    """Sorted, so that a pair has one name whichever channels hold it."""
    return list(combinations(sorted(markers), 2))


def columns(markers: Iterable[str], compartment: str) -> list[Column]:
    """One for each pair. They would outnumber all else in a large panel, so none is clustered."""
    return [
        Column(
            f"{compartment}_correlation_{marker}_with_{partner}",
            f"Pearson's correlation of {marker} and {partner} over the pixels of the {compartment}",
            "correlation",
            "intensity",
            marker,
            clustered=False,
            partner=partner,
            cellprofiler="Correlation_Correlation",
        )
        for marker, partner in _pairs(markers)
    ]


def fill(
    cells: LocatedCells, images: Mapping[str, Array], table: Array, start: int, names: Sequence[str]
) -> None:
    """Write the `columns` from column `start` on. `table`, of `names`, has the intensities."""
    whole = cells.whole
    means = {marker: names.index(mean_column(marker, whole.name)) for marker in images}
    for column, (marker, partner) in enumerate(_pairs(images), start):
        cells.backend.launch(
            measure_correlation,
            len(cells),
            images[marker].reshape(-1),
            images[partner].reshape(-1),
            whole.labels,
            cells.width,
            whole.regions,
            whole.moments,
            table,
            means[marker],
            means[partner],
            column,
        )
