"""The charts of one pair of markers: their single cells, their populations and their transfer."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from gpuhet.analysis.s3.result import S3Result
from gpuhet.analysis.scale import find_cofactor
from gpuhet.report.drawing import colours
from gpuhet.report.drawing.chart import Axis, Chart, Grid, Numbers, Points, Scale, Texts, texts
from gpuhet.report.drawing.layout import (
    asinh_axis,
    colour_scale,
    dot_labels,
    extent,
    name_axis,
    number_axis,
    pitch_for,
)
from gpuhet.report.vocabulary import Vocabulary
from gpuhet.store.findings import Findings

SIDE = 270
MIN_CELLS = 20  # of the sample that must have both markers


@dataclass(frozen=True)
class PairCharts:
    """The charts of any pair of markers. They share their parts, so that a page can hold all."""

    result: S3Result
    cells: pd.DataFrame | None = None  # a sample, with a column for each marker
    subpopulations: dict[str, tuple[str, ...]] = field(default_factory=dict)  # their names
    words: Vocabulary = field(default_factory=Vocabulary)

    @classmethod
    def of(cls, results: Findings, words: Vocabulary) -> "PairCharts":
        """With all that a run knows of its markers."""
        assert results.s3 is not None and results.model is not None
        return cls(
            results.s3,
            results.pictures and results.pictures.cells,
            {marker: fit.names for marker, fit in results.model.fits.items()},
            words,
        )

    @cached_property
    def _scale(self) -> Scale:
        return colour_scale("Share of the row's cells (%)", (0, 100))

    @cached_property
    def _subpopulation_axes(self) -> dict[str, tuple[Axis, Axis]]:
        """Each marker's subpopulations, across and down."""
        sizes = {marker: p.fractions.shape[2] for marker, p in self.result.profiles.items()}
        pitch, axes = pitch_for(max(sizes.values()), 48, 250), {}
        for marker, k in sizes.items():
            label, names = f"Subpopulation of {marker}", self.subpopulations.get(marker, range(k))
            axes[marker] = name_axis(label, names, pitch), name_axis(label, names, pitch, down=True)
        return axes

    @cached_property
    def _upper(self) -> dict[str, tuple[Axis, Numbers]]:
        """Each marker's axis, and the populations' shares of its upper part."""
        table, axes = 100 * self.result.two_state, {}
        for marker, shares in zip(table.columns, table.to_numpy(float).T, strict=True):
            label = f"Cells in the upper part of {marker} (%)"
            axes[marker] = number_axis(label, extent(shares, margin=0.06), SIDE), shares
        return axes

    @cached_property
    def _populations(self) -> Texts:
        return texts(self.result.two_state.index)

    @cached_property
    def _cells(self) -> dict[str, tuple[Axis, Numbers]]:
        """Each marker's axis, and the sampled cells' places on it."""
        if self.cells is None:
            return {}
        axes = {}
        for marker, values in zip(self.cells.columns, self.cells.to_numpy(float).T, strict=True):
            # A lower cofactor than the analyses' shows the dim cells, as a cytometrist's axes do.
            cofactor = find_cofactor(values) / (1 if (values <= 0).any() else 10)
            places = np.arcsinh(values / cofactor)
            label = self.words.with_unit(self.result.marker_columns(marker)[0])
            axes[marker] = asinh_axis(label, extent(places, margin=0.03), SIDE, cofactor), places
        return axes

    def transfer(self, source: str, target: str) -> Chart:
        """Where the cells of each subpopulation of `source` are inferred to be in `target`."""
        across, down = self._subpopulation_axes[target][0], self._subpopulation_axes[source][1]
        values = 100 * self.result.matrix(source, target)
        fits = across.length / len(across.names) >= 24
        grid = Grid(values, self._scale, 0 if fits else None)
        return Chart(f"Transfer matrix, {source} to {target}", across, down, (grid,))

    def two_states(self, source: str, target: str, *, named: bool = True) -> Chart:
        """Each population's share of cells in the upper of two subpopulations, in both markers."""
        (across, x), (up, y) = self._upper[source], self._upper[target]
        dots = Points(x, y, colours.BLUE, self._populations)
        marks = (dots, dot_labels(across, up, x, y, self._populations)) if named else (dots,)
        return Chart(f"{source} and {target} in the {self.words.populations}", across, up, marks)

    def single_cells(self, source: str, target: str) -> Chart | None:
        """A sample of cells, or None if the two markers were not stained together."""
        if source not in self._cells or target not in self._cells:
            return None
        (across, x), (up, y) = self._cells[source], self._cells[target]
        if (count := np.count_nonzero(np.isfinite(x + y))) < MIN_CELLS:
            return None
        cloud = Points(x, y, colours.BLUE, radius=1.7, cloud=True)
        return Chart(f"{source} and {target} in {count:,} single cells", across, up, (cloud,))
