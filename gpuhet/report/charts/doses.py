"""The charts of a row of `effects.curves`: its wells and its fit, and the cells at each dose."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from gpuhet.analysis.effects.result import Effects
from gpuhet.analysis.effects.summaries import CELL_COUNT
from gpuhet.report.drawing import colours, plots
from gpuhet.report.drawing.chart import Axis, Chart, Curve, Mark, Points, texts
from gpuhet.report.drawing.layout import asinh_axis, extent, row_axis
from gpuhet.report.vocabulary import Vocabulary
from gpuhet.report.wording import dosage, dose_unit

CURVE_POINTS = 80
ZERO_GAP = 3  # the dose axis is linear below the lowest dose over this, and logarithmic above
RIDGE_HEIGHT = 1.5  # rows


def _axis(
    effects: Effects, feature: str, words: Vocabulary, length: int, *scores: Any
) -> tuple[Axis, Any]:
    """An axis in the table's units, and the places of some scores on it."""
    cofactor, centre, sd = (effects.scales.at[feature, c] for c in ("cofactor", "centre", "sd"))
    places = [centre + sd * part for part in scores]
    label = "cells per field" if feature == CELL_COUNT else words.with_unit(feature)
    return asinh_axis(label, extent(*places, margin=0.06), length, cofactor), places


def response(effects: Effects, curve: Any, words: Vocabulary) -> Chart | None:
    """The replicates against their doses, with the fit. None if the doses are unclear."""
    if (given := effects.doses[effects.doses["series"] == curve.series]).empty:
        return None
    rows, doses = given["replicate"].to_numpy(), given["dose"].to_numpy()
    cofactor = doses[doses > 0].min() / ZERO_GAP
    x = np.arcsinh(doses / cofactor)
    along = np.linspace(x.min(), x.max(), CURVE_POINTS)
    fitted = effects.scores_on_curve(curve.feature, curve, cofactor * np.sinh(along))
    scores = effects.summaries[curve.feature].to_numpy()[rows]
    up, (y, fit) = _axis(effects, curve.feature, words, 230, scores, fitted)
    wells = effects.replicates["name"].to_numpy(object)[rows]
    marks: list[Mark] = [Points(x, y, colours.BLUE, wells, 3.2)]
    title, legend = f"{curve.series}: no EC50", [("Replicates", colours.BLUE)]
    if not math.isnan(curve.ec50):
        title = f"{curve.series}: EC50 {dosage(curve.ec50, curve.unit, 2)}"
        ec50 = math.asinh(curve.ec50 / cofactor)
        corner_x, corner_y = np.r_[0, ec50, ec50], np.r_[np.interp([ec50] * 2, along, fit), up.low]
        marks[:0] = Curve(corner_x, corner_y, colours.GREY, "guide"), Curve(along, fit, colours.INK)
        legend += [("Hill curve", colours.INK), ("Half of the response", colours.GREY)]
    label = f"Dose ({dose_unit(curve.unit)})" if curve.unit else "Dose"
    across = asinh_axis(label, (-0.25, x.max() + 0.25), 360, cofactor)
    return Chart(title, across, up, tuple(marks), tuple(legend))


def distributions(effects: Effects, curve: Any, words: Vocabulary) -> Chart | None:
    """The cells at each dose, stacked. None for a curve whose quantiles were not kept."""
    series, features, doses = map(effects.quantiles.index.get_level_values, range(3))
    if not (rows := (series == curve.series) & (features == curve.feature)).any():
        return None
    scores = effects.quantiles.to_numpy(float)[rows]
    across, (places,) = _axis(effects, curve.feature, words, 320, scores)
    x = np.linspace(across.low, across.high, CURVE_POINTS)
    heights = RIDGE_HEIGHT * plots.densities(x, places)
    shades = colours.ramp(colours.DIM_TO_BRIGHT, len(scores))
    marks = tuple(Curve(x, row - heights[row], c, "area", row) for row, c in enumerate(shades))
    down = row_axis("Dose", [dosage(dose, curve.unit) for dose in doses[rows]], 20)
    down = replace(down, high=-RIDGE_HEIGHT, length=down.length + 20)
    values = effects.in_table_units(curve.feature, scores)
    percentiles = [f"Percentile {100 * float(level):.0f}" for level in effects.quantiles.columns]
    numbers = (("Dose", texts(down.names)), *zip(percentiles, values.T, strict=True))
    return Chart(f"{curve.series}: the cells at each dose", across, down, marks, numbers=numbers)
