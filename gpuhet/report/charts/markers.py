"""The charts of one marker (its mixture, profiles and cells), and of the size of a panel."""

from collections.abc import Sequence

import numpy as np

from gpuhet.analysis.panel import verdicts
from gpuhet.analysis.panel.result import Panel
from gpuhet.analysis.subpopulations.model import MarkerFit
from gpuhet.report.charts.pictures import Bytes, strips
from gpuhet.report.charts.states import stacked
from gpuhet.report.drawing import colours, layout, plots
from gpuhet.report.drawing.chart import Chart, Curve, Gallery
from gpuhet.report.facts import antibodies
from gpuhet.report.vocabulary import Vocabulary

MAX_COLUMNS = 4  # of a marker, each drawn on its own
MAX_PREDICTED = 14
CURVE_POINTS = 160


def mixture(marker: str, fit: MarkerFit, words: Vocabulary) -> list[Chart]:
    """The histogram and the fitted subpopulations, along each of the marker's first features."""
    charts, legend = [], colours.in_order(fit.names)
    for feature, column in enumerate(fit.features[:MAX_COLUMNS]):
        edges, means = fit.histogram_edges[feature], fit.mixtures.means[0, :, feature]
        span, percent = (float(edges[0]), float(edges[-1])), 100 * (edges[1] - edges[0])
        heights = fit.histogram[feature] * percent
        top = 1.12 * float(heights.max()) or 1.0
        # With the means among them, the points cannot step over a narrow subpopulation.
        x = np.union1d(np.linspace(*span, CURVE_POINTS), means.clip(*span))
        parts = fit.density(x, feature) * percent
        cofactor = np.nan if fit.scales is None else float(fit.scales[feature])
        across = layout.asinh_axis(words.with_unit(column), span, 360, cofactor)
        up = layout.number_axis("Cells per bin (%)", (0, top), 180)
        marks = (
            Curve(edges.repeat(2)[1:-1], heights.repeat(2), colours.PALE, "area"),
            *(Curve(x, y.clip(0, top), c) for y, (_, c) in zip(parts, legend, strict=True)),
            Curve(x, parts.sum(0).clip(0, top), colours.INK, "dashed"),
        )
        named = (*legend, ("Their sum", colours.INK), ("Cells", colours.PALE))
        charts.append(Chart(f"{marker}: {fit.k} subpopulations", across, up, marks, named))
    return charts


def bic(marker: str, fit: MarkerFit) -> Chart:
    """BIC by the number of components. Only differences count, so it starts at its lowest."""
    components = fit.mixtures.weights.shape[1]  # those of negative cells are one subpopulation
    labels = f"{marker}: BIC", "Components of the mixture", "BIC above its lowest"
    return plots.choice(*labels, fit.bic - fit.bic.min(), components)


def profiles(marker: str, fit: MarkerFit, words: Vocabulary, order: Sequence[str] = ()) -> Chart:
    """Each population's make-up, in some `order`, or else from the lowest to the highest."""
    rows = dict(zip(fit.profiles.populations, fit.profiles.fractions[0], strict=True))
    order = order or sorted(rows, key=lambda name: rows[name] @ np.arange(len(rows[name])))
    names, remark = layout.thinned([name for name in order if name in rows])
    shares, legend = np.array([rows[name] for name in names]), colours.in_order(fit.names)
    return stacked(f"{marker}: profiles{remark}", names, shares, legend, words.population)


def gallery(marker: str, fit: MarkerFit, crops: Sequence[Bytes]) -> Gallery:
    """Real cells of each subpopulation."""
    lots = dict(zip(fit.names, crops, strict=True))
    return strips(f"{marker}: cells of each subpopulation, on one grey scale", lots)


def predictability(panel: Panel) -> Chart | None:
    """The markers that the kept ones predict best, against the R² from which one can go."""
    if "r2" not in panel.coverage or not panel.coverage["r2"].count():
        return None
    table = panel.coverage.dropna(subset="r2").nlargest(MAX_PREDICTED, "r2")
    legend = ("Keep", colours.BLUE), ("Can go", colours.ORANGE)
    return plots.ranking(
        "The markers that the others predict best",
        layout.number_axis(
            "R² from the kept markers", layout.extent(table["r2"], 0, 1, margin=0.02), 300
        ),
        layout.row_axis("Marker", table.index),
        table["r2"],
        (*legend, (f"Threshold, {panel.min_r2}", colours.GREY)),
        panel.min_r2,
        kinds=(table["verdict"] == verdicts.DROP).to_numpy(int),
    )


def variance_kept(panel: Panel) -> Chart | None:
    """The variance that is held or predicted as markers are added, where that is known."""
    if (curve := panel.variance_by_size) is None or len(curve) < 2:
        return None
    advised = int((antibodies(panel)["verdict"] == verdicts.KEEP).sum())
    # A stored curve may pass through another panel of that size.
    curve = curve.mask(curve.index == advised, panel.variance_kept)
    labels = "Adding markers, the advised ones first", "Markers kept", "Variance kept (%)"
    return plots.choice(*labels, 100 * curve, advised)
