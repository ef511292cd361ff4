"""The charts of a sample of single cells: any two markers, and a map."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gpuhet.analysis.effects.summaries import ALL
from gpuhet.analysis.scale import find_cofactor
from gpuhet.report.drawing import colours
from gpuhet.report.drawing.chart import Axis, Chart, Curve, Legend, Numbers, Points, Scatter
from gpuhet.report.drawing.layout import asinh_axis, extent, number_axis
from gpuhet.report.facts import classes_of, compared_colours, control_names, controls_of, flagged
from gpuhet.report.vocabulary import Vocabulary
from gpuhet.store.findings import Findings

SIDE = 330
RADIUS = 1.7
MIN_CELLS = 20  # of the sample that must have both markers
MIN_IN_DENSITY = 40  # cells


class CellCharts:
    """`axes` has each marker's axis and the cells' places on it. It is empty without a sample."""

    def __init__(self, results: Findings, words: Vocabulary) -> None:
        self._results, self._words = results, words
        self._labels = results.pictures.cell_labels if results.pictures else None
        cells = results.pictures.cells if results.pictures and not results.of_wells else None
        fits = results.model.fits if results.model else {}
        self._names = {fit.columns[0]: marker for marker, fit in fits.items()}  # in `axes`
        self.axes: dict[str, tuple[Axis, Numbers]] = {}
        for name, column in () if cells is None else cells.dropna(axis=1, how="all").items():
            values, marker = column.to_numpy(float), str(name)
            # A lower cofactor than the analyses' shows the dim cells, as a cytometrist's axes do.
            cofactor = find_cofactor(values) / (1 if (values <= 0).any() else 10)
            places = np.arcsinh(values / cofactor)
            label = words.with_unit(fits[marker].columns[0] if marker in fits else marker)
            self.axes[marker] = (
                asinh_axis(label, extent(places, margin=0.03), SIDE, cofactor),
                places,
            )

    def colourings(self) -> dict[str, tuple[Legend, Numbers]]:
        """By "state", "population", "class" and "plate": a legend, and each cell's place in it."""
        if (labels := self._labels) is None:
            return {}
        results, found = self._results, {}
        if results.states is not None:
            found["state"] = colours.of_states(results.states.names), labels["state"].to_numpy()
        names = {"population": labels["population"], "plate": labels["plate"]}
        if (known := classes_of(results)) is not None:
            names["class"] = labels["population"].map(known)
        for kind, values in names.items():
            legend = colours.of_names(values.dropna(), kind)
            if kind == "population" and len(legend) > len(colours.CATEGORIES):  # the rest are grey
                special = [*flagged(results, "control"), *flagged(results, "unusual")]
                legend = colours.of_names(special, kind)
            found[kind] = legend, pd.Index([name for name, _ in legend]).get_indexer(values)
        return {
            kind: (legend, places)
            for kind, (legend, places) in found.items()
            if np.ptp(places) and len(legend) <= len(colours.CATEGORIES)
        }

    def _chart(
        self, title: str, x: tuple[Axis, Numbers], y: tuple[Axis, Numbers], by: str
    ) -> Chart:
        legend, kinds = self.colourings()[by] if by else ((), None)
        cloud = Points(x[1], y[1], colours.BLUE, radius=RADIUS, cloud=True, kinds=kinds)
        return Chart(title, x[0], y[0], (cloud,), legend)

    def dots(self, first: str, second: str, by: str = "") -> Chart | None:
        """Two markers, or None if they were not stained together."""
        if first not in self.axes or second not in self.axes:
            return None
        x, y = self.axes[first], self.axes[second]
        if (count := np.count_nonzero(np.isfinite(x[1] + y[1]))) < MIN_CELLS:
            return None
        return self._chart(f"{first} and {second} in {count:,} single cells", x, y, by)

    def map(self, by: str = "") -> Chart | None:
        """None where the cells were not mapped."""
        if self._labels is None or "x" not in self._labels:
            return None
        x, y = (
            (number_axis(f"UMAP {n}", extent(places, margin=0.03), SIDE, ()), places)
            for n, places in enumerate(self._labels[["x", "y"]].to_numpy(float).T, 1)
        )
        return self._chart("Map of the cells: those that are alike lie together", x, y, by)

    def beside_controls(self, population: str, feature: str, state: Any) -> Chart | None:
        """The distributions of a finding's cells, where the sample has enough of them."""
        effects, labels, name = (
            self._results.effects,
            self._labels,
            self._names.get(feature, feature),
        )
        if effects is None or labels is None or name not in self.axes:
            return None
        axis, places = self.axes[name]
        usable = np.isfinite(places) & (state == ALL or labels["state"].to_numpy() == state)
        treated = places[usable & (labels["compared"].to_numpy() == population)]
        if len(treated) < MIN_IN_DENSITY:
            return None
        controls = places[usable & labels["compared"].isin(controls_of(effects, population))]
        if len(controls) < MIN_IN_DENSITY:
            return None
        x, lots = np.linspace(axis.low, axis.high, 100), (controls, treated)
        width = max(0.8 * lot.std() * len(lot) ** -0.25 for lot in lots) + (x[1] - x[0]) / 2
        heights = np.array(
            [np.exp(-(((x[:, None] - lot) / width) ** 2) / 2).mean(1) for lot in lots]
        )
        own, usual = compared_colours(effects), {control_names(effects): colours.GREY}
        legend = tuple(
            (f"{name} ({len(lot):,} cells)", own.get(name, colour))
            for (name, colour), lot in zip(
                (usual | {population: colours.BLUE}).items(), lots, strict=True
            )
        )
        return Chart(
            "A sample of those cells",
            replace(axis, length=230),
            number_axis("Density", (0, 1.05), 230, ()),
            tuple(
                Curve(x, y / heights.max(), c) for y, (_, c) in zip(heights, legend, strict=True)
            ),
            legend,
        )

    def _telling_first(self) -> list[str]:
        """The markers, led by two that part the states well and say different things."""
        table = pd.DataFrame({name: places for name, (_, places) in self.axes.items()})
        parted = pd.Series(1.0, table.columns)
        if self._labels is not None:
            parted = table.groupby(self._labels["state"]).transform("mean").var().fillna(0)
        first = parted.idxmax()
        unlike = 1 - table.corr(min_periods=MIN_CELLS)[first] ** 2
        second = (parted * unlike).drop(first).fillna(-1).idxmax()
        return list(dict.fromkeys([first, second, *table.columns]))

    def scatter(self) -> Scatter | None:
        """For the page, where a reader chooses the markers and the colours."""
        if len(self.axes) < 2:
            return None
        words = self._words
        nouns = {"population": words.population, "plate": words.plate}
        return Scatter(
            tuple((words.feature(name), *self.axes[name]) for name in self._telling_first()),
            tuple((nouns.get(kind, kind), *its) for kind, its in self.colourings().items()),
            colours.ramp(colours.DIM_TO_BRIGHT, 12),
            Points(np.empty(0), np.empty(0), colours.BLUE, radius=RADIUS, cloud=True),
            self.map(),
        )
