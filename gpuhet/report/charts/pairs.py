"""The charts of one pair of markers: their populations, and their transfer matrix."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from gpuhet.analysis.s3.result import S3Result
from gpuhet.report.drawing import colours
from gpuhet.report.drawing.chart import (
    Axis,
    Chart,
    Curve,
    Grid,
    Legend,
    Numbers,
    Points,
    Scale,
    Texts,
    texts,
)
from gpuhet.report.drawing.layout import (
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


@dataclass(frozen=True)
class PairCharts:
    """The charts of any pair of markers. They share their parts, so that a page can hold all."""

    result: S3Result
    subpopulations: dict[str, tuple[str, ...]] = field(default_factory=dict)  # their names
    words: Vocabulary = field(default_factory=Vocabulary)

    @classmethod
    def of(cls, results: Findings, words: Vocabulary) -> "PairCharts":
        """With all that a run knows of its markers."""
        assert results.s3 is not None and results.model is not None
        return cls(results.s3, {m: fit.names for m, fit in results.model.fits.items()}, words)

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
    def _observed(self) -> dict[str, tuple[Axis, Numbers, Numbers, Texts, Legend]]:
        """Each marker's shares as one list: an axis, and their values, kinds, names and legend."""
        observed = {}
        for marker, profiles in self.result.profiles.items():
            shares = 100 * profiles.fractions[0]
            count, k = shares.shape
            axis = number_axis(
                f"Observed share in {marker} (%)", extent(shares, 0, margin=0.04), SIDE
            )
            names = map(str, self.subpopulations.get(marker, range(k)))
            legend = tuple(zip(names, colours.ramp(colours.DIM_TO_BRIGHT, k), strict=True))
            kinds, populations = np.tile(np.arange(k), count), texts(profiles.populations).repeat(k)
            observed[marker] = axis, shares.ravel(), kinds, populations, legend
        return observed

    def predicted(self, source: str, target: str) -> Chart:
        """Each population's shares in `target`, against those that follow from `source`."""
        given, wanted = (self.result.profiles[marker] for marker in (source, target))
        shares = 100 * given.fractions[0] @ self.result.matrix(source, target)
        rows = {name: row for row, name in enumerate(given.populations)}
        places = np.array([rows.get(name, -1) for name in wanted.populations])
        x = np.where(places[:, None] < 0, np.nan, shares[places]).ravel()
        up, y, kinds, names, legend = self._observed[target]
        ends = np.array([up.low, up.high])
        return Chart(
            f"{target} in each {self.words.population}, as predicted from {source}",
            replace(up, label=f"Share predicted from {source} (%)"),
            up,
            (
                Curve(ends, ends, colours.GREY, "guide"),
                Points(x, y, colours.BLUE, names, 3.2, kinds=kinds),
            ),
            legend,
        )

    def transfer(self, source: str, target: str) -> Chart:
        """Where the cells of each subpopulation of `source` are inferred to be in `target`."""
        across, down = self._subpopulation_axes[target][0], self._subpopulation_axes[source][1]
        values = 100 * self.result.matrix(source, target)
        fits = across.length / len(across.names) >= 24
        grid = Grid(values, self._scale, 0 if fits else None)
        return Chart(f"Transfer matrix, {source} to {target}", across, down, (grid,))

    def two_states(self, source: str, target: str) -> Chart:
        """Each population's share of cells in the upper of two subpopulations, in both markers."""
        table, label = 100 * self.result.two_state, "Cells in the upper part of {} (%)"
        across, up = (
            number_axis(label.format(marker), extent(table[marker], margin=0.06), SIDE)
            for marker in (source, target)
        )
        x, y, names = (
            table[source].to_numpy(float),
            table[target].to_numpy(float),
            texts(table.index),
        )
        marks = Points(x, y, colours.BLUE, names), dot_labels(across, up, x, y, names)
        return Chart(f"{source} and {target} in the {self.words.populations}", across, up, marks)
