"""The charts of one marker (its mixture, profiles and cells), and of the size of a panel."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from gpuhet.analysis.panel import verdicts
from gpuhet.analysis.panel.result import Panel
from gpuhet.analysis.subpopulations.model import MarkerFit
from gpuhet.report.charts.crops import strips
from gpuhet.report.charts.states import stacked_shares
from gpuhet.report.drawing import colours
from gpuhet.report.drawing.chart import Chart, Curve, Gallery, Legend, Points
from gpuhet.report.drawing.layout import (
    asinh_axis,
    choice_chart,
    extent,
    name_axis,
    number_axis,
    thinned,
    upright_guide,
)
from gpuhet.report.facts import antibodies
from gpuhet.report.vocabulary import Vocabulary

MAX_COLUMNS = 4  # of a marker, each drawn on its own
MAX_PREDICTED = 14
CURVE_POINTS = 160


def _legend(fit: MarkerFit) -> Legend:
    return tuple(zip(fit.names, colours.ramp(colours.DIM_TO_BRIGHT, fit.k), strict=True))


def mixture(marker: str, fit: MarkerFit, words: Vocabulary) -> list[Chart]:
    """The histogram and the fitted subpopulations, along each of the marker's first features."""
    return [
        _marginal(marker, fit, feature, words.with_unit(column))
        for feature, column in enumerate(fit.features[:MAX_COLUMNS])
    ]


def _marginal(marker: str, fit: MarkerFit, feature: int, label: str) -> Chart:
    edges = fit.histogram_edges[feature]
    span, percent = (float(edges[0]), float(edges[-1])), 100 * (edges[1] - edges[0])
    heights = fit.histogram[feature] * percent
    top = 1.12 * float(heights.max()) or 1.0
    # With the means among them, the points cannot step over a narrow subpopulation.
    x = np.union1d(np.linspace(*span, CURVE_POINTS), fit.mixtures.means[0, :, feature].clip(*span))
    parts, legend = fit.density(x, feature) * percent, _legend(fit)
    cofactor = np.nan if fit.scales is None else float(fit.scales[feature])
    return Chart(
        f"{marker}: {fit.k} subpopulations",
        asinh_axis(label, span, 360, cofactor),
        number_axis("Cells per bin (%)", (0, top), 180),
        (
            Curve(edges.repeat(2)[1:-1], heights.repeat(2), colours.PALE, "area"),
            *(Curve(x, y.clip(0, top), c) for y, (_, c) in zip(parts, legend, strict=True)),
            Curve(x, parts.sum(0).clip(0, top), colours.INK, "dashed"),
        ),
        (*legend, ("Their sum", colours.INK), ("Cells", colours.PALE)),
    )


def bic(marker: str, fit: MarkerFit) -> Chart:
    """BIC by the number of components. Only differences count, so it starts at its lowest."""
    above = fit.bic - fit.bic.min()
    components = fit.mixtures.weights.shape[1]  # those of negative cells are one subpopulation
    label = "BIC above its lowest"
    return choice_chart(f"{marker}: BIC", "Components of the mixture", label, above, components)


def profiles(
    marker: str, fit: MarkerFit, words: Vocabulary, order: Sequence[str] | None = None
) -> Chart:
    """Each population's make-up, in some `order`, or else from the lowest to the highest."""
    rows = dict(zip(fit.profiles.populations, fit.profiles.fractions[0], strict=True))
    order = order or sorted(rows, key=lambda name: rows[name] @ np.arange(len(rows[name])))
    names, remark = thinned([name for name in order if name in rows])
    shares = np.array([rows[name] for name in names])
    return stacked_shares(f"{marker}: profiles{remark}", names, shares, _legend(fit), words, 270)


def gallery(marker: str, fit: MarkerFit, crops: Sequence[NDArray[np.uint8]]) -> Gallery:
    """Real cells of each subpopulation."""
    return strips(f"{marker}: cells of each subpopulation, on one grey scale", fit.names, crops)


def predictability(panel: Panel) -> Chart | None:
    """The markers that the kept ones predict best, against the R² from which one can go."""
    table = panel.coverage.dropna(subset="r2").nlargest(MAX_PREDICTED, "r2")
    if table.empty:
        return None
    down, r2 = name_axis("Marker", table.index, 17, down=True), table["r2"].to_numpy(float)
    kinds = {verdicts.DROP: ("Can go", colours.ORANGE), verdicts.KEEP: ("Keep", colours.BLUE)}
    dots = [
        Points(np.where(table["verdict"] == verdict, r2, np.nan), np.arange(len(r2)), colour)
        for verdict, (_, colour) in kinds.items()
    ]
    return Chart(
        "The markers that the others predict best",
        number_axis("R² from the kept markers", extent(r2, 0, 1, margin=0.02), 300),
        down,
        (upright_guide(panel.min_r2, down), *dots),
        (*kinds.values(), (f"Threshold, {panel.min_r2}", colours.GREY)),
    )


def variance_kept(panel: Panel) -> Chart | None:
    """The variance that is held or predicted as markers are added, where that is known."""
    if panel.variance_by_size is None or len(panel.variance_by_size) < 2:
        return None
    advised = int((antibodies(panel)["verdict"] == verdicts.KEEP).sum())
    # A stored curve may pass through another panel of that size.
    curve = panel.variance_by_size.mask(
        panel.variance_by_size.index == advised, panel.variance_kept
    )
    labels = "Adding markers, the advised ones first", "Markers kept", "Variance kept (%)"
    return choice_chart(*labels, 100 * curve, advised)
