"""The charts of a sample of single cells: any two markers, a map, and a finding's distributions."""

from dataclasses import replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import pandas as pd

from gpuhet.analysis.effects.summaries import ALL
from gpuhet.analysis.scale import find_cofactor
from gpuhet.report.drawing import colours, plots
from gpuhet.report.drawing.chart import Axis, Chart, Curve, Legend, Numbers, Points, Scatter
from gpuhet.report.drawing.layout import asinh_axis, extent, number_axis
from gpuhet.report.facts import classes_of, control_names, controls_of, flagged
from gpuhet.report.vocabulary import Vocabulary
from gpuhet.store.findings import Findings

DOTS = 3000  # the first cells of the sample, which the dot plots and the map show
SIDE, RADIUS = 330, 1.7
MIN_CELLS = 20  # of those, that must have both markers
MIN_IN_DENSITY, MAX_IN_DENSITY = 40, 2000  # cells of one curve


class CellCharts:
    """`markers` are the columns of the sample. There are none if the run kept no sample."""

    def __init__(self, results: Findings, words: Vocabulary) -> None:
        self._results, self._words = results, words
        pictures = None if results.of_wells else results.pictures
        self._cells, self._labels = pd.DataFrame(), pictures.cell_labels if pictures else None
        if pictures and pictures.cells is not None:
            self._cells = pictures.cells.dropna(axis=1, how="all")
        self.markers = list(self._cells)
        fits = results.model.fits if results.model else {}
        self._features = {marker: fit.columns[0] for marker, fit in fits.items()}
        self._markers = {feature: marker for marker, feature in self._features.items()}
        self._rows: Any = {} if self._labels is None else self._labels.groupby("compared").indices
        self._axis = cache(self._make_axis)

    def _make_axis(self, marker: str) -> tuple[Axis, Numbers]:
        values = self._cells[marker].to_numpy(float)
        # A lower cofactor than the analyses' shows the dim cells, as a cytometrist's axes do.
        cofactor = find_cofactor(values) / (1 if (values <= 0).any() else 10)
        label = self._words.with_unit(self._features.get(marker, marker))
        places = np.arcsinh(values / cofactor)
        return asinh_axis(label, extent(places, margin=0.03), SIDE, cofactor), places

    @cached_property
    def colourings(self) -> dict[str, tuple[Legend, Numbers]]:
        """By "state", "population", "class" and "plate": a legend, and each dot's place in it."""
        if self._labels is None:
            return {}
        results, labels, most = self._results, self._labels[:DOTS], len(colours.CATEGORIES)
        names = {"population": labels["population"], "plate": labels["plate"]}
        if (known := classes_of(results)) is not None:
            names["class"] = labels["population"].map(known)
        if (many := names["population"]).nunique() > most:  # the rest are grey
            special = [*flagged(results, "control"), *flagged(results, "unusual")]
            names["population"] = many.where(many.isin(special))
        coded = {kind: colours.coded(values, kind) for kind, values in names.items()}
        if results.states is not None:
            legend = colours.of_states(results.states.names)
            coded = {"state": (legend, labels["state"].to_numpy())} | coded
        return {
            kind: (legend, kinds)
            for kind, (legend, kinds) in coded.items()
            if np.ptp(kinds) and len(legend) <= most
        }

    def _cloud(self, title: str, x: tuple[Axis, Any], y: tuple[Axis, Any], by: str) -> Chart:
        legend, kinds = self.colourings[by] if by else ((), None)
        dots = Points(x[1][:DOTS], y[1][:DOTS], colours.BLUE, None, RADIUS, cloud=True, kinds=kinds)
        return Chart(title, x[0], y[0], (dots,), legend)

    def dots(self, first: str, second: str, by: str = "") -> Chart | None:
        """Two markers, or None if they were not stained together."""
        if first not in self.markers or second not in self.markers:
            return None
        x, y = self._axis(first), self._axis(second)
        count = np.count_nonzero(np.isfinite(x[1][:DOTS] + y[1][:DOTS]))
        title = f"{first} and {second} in {count:,} single cells"
        return self._cloud(title, x, y, by) if count >= MIN_CELLS else None

    def map(self, by: str = "") -> Chart | None:
        """None where the cells were not mapped."""
        if self._labels is None or "x" not in self._labels:
            return None
        x, y = (
            (number_axis(f"UMAP {n}", extent(places, margin=0.03), SIDE, ()), places)
            for n, places in enumerate(self._labels[["x", "y"]].to_numpy(float).T, 1)
        )
        return self._cloud("Map of the cells: those that are alike lie together", x, y, by)

    def beside_controls(self, population: str, feature: str, state: Any) -> Chart | None:
        """The distributions of a finding's cells, where the sample has enough of them."""
        effects, labels = self._results.effects, self._labels
        marker = self._markers.get(feature, feature)
        if effects is None or labels is None or marker not in self.markers:
            return None
        if len(treated := self._rows.get(population, [])) < MIN_IN_DENSITY:
            return None
        axis, places = self._axis(marker)
        usable = np.isfinite(places) & (state == ALL or labels["state"].to_numpy() == state)
        controls = np.flatnonzero(labels["compared"].isin(controls_of(effects, population)))
        lots = [places[rows[usable[rows]]][:MAX_IN_DENSITY] for rows in (controls, treated)]
        if min(map(len, lots)) < MIN_IN_DENSITY:
            return None
        x = np.linspace(axis.low, axis.high, 100)
        legend = (
            (f"{control_names(effects)} ({len(lots[0]):,} cells)", colours.GREY),
            (f"{population} ({len(lots[1]):,} cells)", colours.BLUE),
        )
        heights = plots.densities(x, lots)
        curves = tuple(Curve(x, y, colour) for y, (_, colour) in zip(heights, legend, strict=True))
        across, up = replace(axis, length=230), number_axis("Density", (0, 1.05), 230, ())
        return Chart("A sample of those cells", across, up, curves, legend)

    def scatter(self) -> Scatter | None:
        """For the page. It starts with two markers that part the states, and are unlike."""
        if len(self.markers) < 2:
            return None
        table = pd.DataFrame({name: self._axis(name)[1][:DOTS] for name in self.markers})
        parted = pd.Series(1.0, table.columns)
        if self._labels is not None:
            parted = table.groupby(self._labels["state"]).transform("mean").var().fillna(0)
        unlike = 1 - table.corr(min_periods=MIN_CELLS)[first := parted.idxmax()] ** 2
        order = dict.fromkeys([first, (parted * unlike).drop(first).fillna(-1).idxmax(), *table])
        nouns = {"population": self._words.population, "plate": self._words.plate}
        return Scatter(
            tuple((self._words.feature(m), self._axis(m)[0], table[m].to_numpy()) for m in order),
            tuple((nouns.get(kind, kind), *coded) for kind, coded in self.colourings.items()),
            colours.ramp(colours.DIM_TO_BRIGHT, 12),
            Points(np.empty(0), np.empty(0), colours.BLUE, radius=RADIUS, cloud=True),
            self.map(),
        )
