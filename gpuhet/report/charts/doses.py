"""The charts of dose response: curves with their wells, and the cells at each dose."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuhet.analysis.effects.result import CELL_COUNT, Effects
from gpuhet.report.charts.crops import strips
from gpuhet.report.drawing import colours
from gpuhet.report.drawing.chart import Axis, Chart, Curve, Gallery, Mark, Numbers, Points, texts
from gpuhet.report.drawing.layout import asinh_axis, extent, name_axis, upright_guide
from gpuhet.report.vocabulary import Vocabulary
from gpuhet.report.wording import dosage, dose_unit

CURVE_POINTS = 80
ZERO_GAP = 3  # the dose axis is linear below the lowest dose over this, and logarithmic above
RIDGE_HEIGHT = 1.5  # rows
SMOOTHING = 1 / 45  # of the axis; more where the quantiles are far apart, to hide their steps


class DoseCharts:
    """The charts of any row of `effects.curves`."""

    def __init__(self, effects: Effects, words: Vocabulary) -> None:
        self._effects, self._words = effects, words
        self._scales = effects.scales.to_dict("index")
        wells = effects.replicates["name"].to_numpy(object)
        self._series = {}
        for series, given in effects.doses.groupby("series"):
            rows, doses = given["replicate"].to_numpy(), given["dose"].to_numpy()
            self._series[series] = rows, doses, wells[rows]
        self._quantiles = effects.quantiles.groupby(["series", "feature"]).indices

    def _places(self, feature: str, scores: Numbers) -> Numbers:
        scale = self._scales[feature]
        return np.asarray(scale["centre"] + scale["sd"] * scores)

    def _axis(self, feature: str, span: tuple[float, float], length: float) -> Axis:
        label = "cells per field" if feature == CELL_COUNT else self._words.with_unit(feature)
        return asinh_axis(label, span, length, self._scales[feature]["cofactor"])

    def curve(self, curve: Any) -> Chart | None:
        """The replicates against their doses, with the fit. None if the doses are unclear."""
        if curve.series not in self._series:
            return None
        rows, doses, wells = self._series[curve.series]
        cofactor = doses[doses > 0].min() / ZERO_GAP
        x = np.arcsinh(doses / cofactor)
        y = self._places(curve.feature, self._effects.summaries[curve.feature].to_numpy()[rows])
        marks: list[Mark] = [Points(x, y, colours.BLUE, wells, 3.2)]
        title, legend, fit = f"{curve.series}: no EC50", [("Replicates", colours.BLUE)], y[:0]
        if not math.isnan(curve.ec50):
            along = np.linspace(x.min(), x.max(), CURVE_POINTS)
            scores = self._effects.scores_on_curve(curve.feature, curve, cofactor * np.sinh(along))
            fit = self._places(curve.feature, scores)
            marks.insert(0, Curve(along, fit, colours.INK))
            title = f"{curve.series}: EC50 {dosage(curve.ec50, curve.unit, 2)}"
            legend += [("Hill curve", colours.INK), ("EC50", colours.GREY)]
        up = self._axis(curve.feature, extent(y, fit, margin=0.06), 230)
        if len(fit):
            marks.insert(0, upright_guide(math.asinh(curve.ec50 / cofactor), up))
        label = f"Dose ({dose_unit(curve.unit)})" if curve.unit else "Dose"
        across = asinh_axis(label, (-0.25, x.max() + 0.25), 360, cofactor)
        return Chart(title, across, up, tuple(marks), tuple(legend))

    def distributions(self, curve: Any) -> Chart | None:
        """The cells at each dose, stacked. None for a curve whose quantiles were not kept."""
        if (rows := self._quantiles.get((curve.series, curve.feature))) is None:
            return None
        table = self._effects.quantiles
        doses, scores = table.index.get_level_values("dose")[rows], table.to_numpy(float)[rows]
        places = self._places(curve.feature, scores)
        span = extent(places, margin=0.06)
        x = np.linspace(*span, CURVE_POINTS)
        least = SMOOTHING * (span[1] - span[0])
        widths = np.hypot(least, 1.5 * np.gradient(places, axis=1).clip(max=2 * least))[:, None]
        distances = (x[:, None] - places[:, None]) / widths  # (doses, x, quantiles)
        density = (np.exp(-(distances**2) / 2) / widths).sum(axis=2)
        heights = RIDGE_HEIGHT * density / density.max()
        shades = colours.ramp(colours.DIM_TO_BRIGHT, len(rows))
        marks = tuple(
            Curve(x, row - heights[row], shade, "area", row) for row, shade in enumerate(shades)
        )
        down = name_axis("Dose", [dosage(dose, curve.unit) for dose in doses], 20, down=True)
        down = replace(down, high=-RIDGE_HEIGHT, length=down.length + 20)
        values = self._effects.in_table_units(curve.feature, scores)
        percentiles = [f"Percentile {100 * float(level):.0f}" for level in table.columns]
        return Chart(
            f"{curve.series}: the cells at each dose",
            self._axis(curve.feature, span, 320),
            down,
            marks,
            numbers=(("Dose", texts(down.names)), *zip(percentiles, values.T, strict=True)),
        )


def cells_by_dose(
    series: str, unit: str, stain: str, crops: dict[float, NDArray[np.uint8]]
) -> Gallery:
    """A strip of real cells for each dose, from its (cells, y, x) crops."""
    captions = [dosage(dose, unit) for dose in crops]
    title = f"{series}: {stain} in cells taken at random, on one grey scale"
    return strips(title, captions, list(crops.values()), columns=4)
