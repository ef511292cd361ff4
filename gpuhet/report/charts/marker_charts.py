"""The charts of one marker: its mixture, the choice of k, its profiles and its cells."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from gpuhet.analysis.subpopulations.model import MarkerFit
from gpuhet.report.charts import colours
from gpuhet.report.charts.chart import (
    Bars,
    Chart,
    Curve,
    Gallery,
    Legend,
    Numbers,
    Tile,
    choice_chart,
    name_axis,
    number_axis,
    pitch_for,
    thinned,
    warped_axis,
)

MAX_COLUMNS = 4  # of a marker, each drawn on its own
CURVE_POINTS = 160
CROP_GAP = 2  # pixels between the cells of a gallery
CROP_WIDTH = 48  # as shown


def subpopulation_names(k: int) -> list[str]:
    """The subpopulations' numbers, as in profiles.csv, with both ends explained."""
    return ["0 (dim)", *map(str, range(1, k - 1)), f"{k - 1} (bright)"][:k]


def _legend(k: int) -> Legend:
    return tuple(zip(subpopulation_names(k), colours.ramp(colours.DIM_TO_BRIGHT, k), strict=True))


def mixture(marker: str, fit: MarkerFit, units: Mapping[Hashable, str]) -> list[Chart]:
    """The histogram and the fitted subpopulations, along each of the marker's first columns."""
    return [
        _marginal(marker, fit, feature, units.get(column) or "units as measured")
        for feature, column in enumerate(fit.columns[:MAX_COLUMNS])
    ]


def _marginal(marker: str, fit: MarkerFit, feature: int, unit: str) -> Chart:
    def forward(values: Numbers) -> Numbers:
        return np.asarray(fit.transform(np.tile(values, (len(fit.columns), 1)))[feature])

    def back(values: Numbers) -> Numbers:
        return np.asarray(fit.untransform(np.tile(values, (len(fit.columns), 1)))[feature])

    edges = fit.histogram_edges[feature]
    span, percent = (float(edges[0]), float(edges[-1])), 100 * (edges[1] - edges[0])
    heights = fit.histogram[feature] * percent
    top = 1.12 * float(heights.max()) or 1.0
    # With the means among them, the points cannot step over a narrow subpopulation.
    x = np.union1d(np.linspace(*span, CURVE_POINTS), fit.mixtures.means[0, :, feature].clip(*span))
    parts, legend = fit.density(x, feature) * percent, _legend(fit.k)
    scale = "" if fit.scales is None else ", asinh scale"
    return Chart(
        f"{marker}: {fit.k} subpopulations",
        warped_axis(f"{fit.columns[feature]} ({unit}{scale})", span, 380, forward, back),
        number_axis("Cells per bin (%)", (0, top), 180),
        (
            Curve(edges.repeat(2)[1:-1], heights.repeat(2), colours.PALE, "area"),
            *(Curve(x, y.clip(0, top), c) for y, (_, c) in zip(parts, legend, strict=True)),
            Curve(x, parts.sum(0).clip(0, top), colours.INK, "dashed"),
        ),
        (*legend, ("Their sum", colours.INK), ("Cells", colours.PALE)),
    )


def bic(marker: str, fit: MarkerFit) -> Chart:
    """BIC against k. Only its differences mean anything, so it is counted from its lowest."""
    above = fit.bic - fit.bic.min()
    return choice_chart(f"{marker}: BIC", "Subpopulations, k", "BIC above its lowest", above, fit.k)


def profiles(marker: str, fit: MarkerFit) -> Chart:
    """Each population's make-up, from the dimmest population to the brightest."""
    fractions = fit.profiles.fractions[0]
    rows = dict(zip(fit.profiles.populations, fractions, strict=True))
    order = np.argsort(fractions @ np.arange(fit.k), kind="stable")
    names, remark = thinned([fit.profiles.populations[row] for row in order])
    return Chart(
        f"{marker}: profiles{remark}",
        number_axis("Share of the population's cells (%)", (0, 100), 270),
        name_axis("", names, pitch_for(len(names), 20, 780), down=True),
        (Bars(100 * np.array([rows[name] for name in names])),),
        _legend(fit.k),
    )


def gallery(marker: str, crops: Sequence[NDArray[np.uint8]]) -> Gallery:
    """A strip of real cells for each subpopulation, from its (cells, y, x) crops."""
    places, side = max(map(len, crops)), crops[0].shape[1]
    tiles = []
    for (name, colour), cells in zip(_legend(len(crops)), crops, strict=True):
        strip = np.full((side, places, side + CROP_GAP), 255, np.uint8)
        strip[:, : len(cells), :side] = cells.swapaxes(0, 1)
        label = f"Subpopulation {name}" + ("" if len(cells) else ": too rare to be in the sample")
        tiles.append(Tile("", strip.reshape(side, -1), ((label, colour),)))
    return Gallery(f"{marker}: cells, on one grey scale", tuple(tiles), 1, places * CROP_WIDTH)
