"""The charts of consensus subtyping."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from gpuhet.analysis.subtypes.result import ClassAgreement, Subtypes
from gpuhet.report.drawing import colours, layout, plots
from gpuhet.report.drawing.chart import Chart, Curve
from gpuhet.report.drawing.layout import colour_scale, extent, name_axis, number_axis, row_axis
from gpuhet.report.vocabulary import Vocabulary

MAX_FEATURES = 18  # in the chart of differences, shared among the groups
MAX_SHOWN = 40  # the largest groups, and the commonest classes
MAX_CONSENSUS = 400  # populations: more would each be under two pixels
MAX_URGENT = 4  # controls, and unusual populations, that the map names before any other
MAP_WIDTH, MAP_HEIGHT = 470, 300


def consensus(subtypes: Subtypes, n: int | None = None) -> Chart:
    """The consensus matrix for `n` clusters of cells, or the mean one, with the groups boxed."""
    names, remark = layout.thinned(subtypes.order, MAX_CONSENSUS)
    table = subtypes.consensus if n is None else subtypes.consensus_by_n[n]
    values = table.loc[names, names].to_numpy(float)
    title = ("Mean consensus" if n is None else f"Consensus with {n} clusters of cells") + remark
    scale = colour_scale("Consensus (1 = alike)", (min(values.min(), 0.99), 1))
    chart = plots.heat_map(title, name_axis("", names, 18), row_axis("", names), values, scale)
    if subtypes.n_groups == 1:
        return chart
    edges = np.flatnonzero(np.diff(subtypes.groups[names], prepend=-1, append=-1)) - 0.5
    first, last, gap = edges[:-1], edges[1:], edges[1:] * np.nan
    x, y = np.c_[first, last, last, first, first, gap], np.c_[first, first, last, last, first, gap]
    boxes = Curve(x.ravel(), y.ravel(), colours.ORANGE)
    return replace(chart, marks=(*chart.marks, boxes), legend=(("Groups", colours.ORANGE),))


def population_map(
    subtypes: Subtypes,
    words: Vocabulary,
    labels: pd.Series | None = None,
    by: str = "group",
    controls: Sequence[str] = (),
) -> Chart:
    """The populations in two dimensions, on one scale, coloured by their groups or by `labels`."""
    places, title = subtypes.coordinates, f"Map of the {words.populations}"
    if labels is None and subtypes.n_groups == 1:
        labels = pd.Series("Unusual", subtypes.unusual).reindex(places.index, fill_value="Typical")
    else:
        title += f", by {by}"
        labels = "Group " + subtypes.groups.astype(str) if labels is None else labels
    legend, kinds = colours.coded(
        labels.reindex(places.index), "plate" if by == words.plate else by
    )
    x, y = places[["x", "y"]].to_numpy().T
    spans = np.array([extent(x, margin=0.17), extent(y, margin=0.17)])
    per_pixel = (np.ptp(spans, axis=1) / (MAP_WIDTH, MAP_HEIGHT)).max()
    across, up = (
        number_axis(label, extent(span.mean() + per_pixel * length * np.r_[-0.5, 0.5]), length)
        for label, span, length in (
            ("First axis (closer is more alike)", spans[0], MAP_WIDTH),
            ("Second axis", spans[1], max(np.ptp(spans[1]) / per_pixel, MAP_HEIGHT / 2)),
        )
    )
    urgent = [*controls[:MAX_URGENT], *subtypes.unusual[:MAX_URGENT]]
    marks = plots.named_dots(across, up, x, y, places.index, urgent, kinds=kinds, radius=4.5)
    unknown = [(f"No one {by}", colours.GREY)] if (kinds < 0).any() else []
    return Chart(title, across, up, marks, (*legend[:MAX_SHOWN], *unknown), to_scale=True)


def main_axis(subtypes: Subtypes, words: Vocabulary) -> Chart | None:
    """The features that change most along the direction in which the populations differ most."""
    if subtypes.axis_features is None or subtypes.axis_features.empty:
        return None
    sizes = subtypes.axis_features["effect_size"].head(MAX_FEATURES)
    label = "From one end to the other (SD between cells)"
    across = number_axis(label, extent(sizes, 0, margin=0.06), 260)
    title = f"How {'typical' if subtypes.unusual else 'the'} {words.populations} differ most"
    return plots.ranking(title, across, row_axis("Feature", map(words.feature, sizes.index)), sizes)


def cdfs(subtypes: Subtypes) -> list[Chart]:
    """The distribution of consensus for each number of clusters, and the change in its area."""
    table = subtypes.cdfs
    x, shares = table.index.to_numpy(float), 100 * table.to_numpy(float).T
    start = min(max(int(shares.any(0).argmax()) - 1, 0), len(x) - 2)  # before the first rise
    legend = colours.in_order(f"n = {n}" for n in table.columns)
    curves = tuple(Curve(x[start:], y[start:], c) for y, (_, c) in zip(shares, legend, strict=True))
    across = number_axis("Consensus (1 = alike)", extent(x[start:]), 240)
    up = number_axis("Pairs at or below (%)", (0, 100), 150)
    labels = "Gain from one more cluster", "Clusters of cells, n", "Change (%)"
    gain = plots.choice(*labels, 100 * subtypes.area_change, None)
    return [Chart("Distribution of consensus", across, up, curves, legend), gain]


def gap(subtypes: Subtypes) -> Chart | None:
    """The evidence for each number of groups, or None with too few populations to have any."""
    labels = "Evidence for groups", "Number of groups", "Gap (SDs from one cloud)"
    table = subtypes.gap
    return plots.choice(*labels, table["z"], subtypes.n_groups) if len(table) else None


def classes(agreement: ClassAgreement) -> Chart | None:
    """How many populations of each known class are in each group; None if none has a class."""
    if (table := agreement.table.iloc[:MAX_SHOWN]).empty:
        return None
    shown = table.loc[:, table.sum().rank(method="first", ascending=False) <= MAX_SHOWN]
    remark = f" (the {MAX_SHOWN} commonest)" if shown.shape != table.shape else ""
    axes = name_axis(f"Known class{remark}", shown.columns, 36), row_axis("Group", shown.index, 30)
    counts = shown.to_numpy(float)
    scale = colour_scale("Count", extent(counts, 0, 3))
    return plots.heat_map("Groups against known classes", *axes, counts, scale, decimals=0)


def differences(subtypes: Subtypes, words: Vocabulary) -> Chart | None:
    """The features that most set each group apart, or None with one group."""
    if (rows := subtypes.differences[subtypes.differences["group"] <= MAX_SHOWN]).empty:
        return None
    rank = rows.groupby("group").cumcount().to_numpy()
    strongest = rows["feature"].iloc[np.argsort(rank, kind="stable")].unique()[:MAX_FEATURES]
    table = rows.pivot(index="feature", columns="group").loc[strongest]
    highest_in = table["effect_size"].fillna(0).to_numpy().argmax(axis=1)
    table = table.iloc[np.argsort(highest_in, kind="stable")]
    effects, *means = (table[c].to_numpy(float) for c in ("effect_size", "mean", "other_mean"))
    return plots.heat_map(
        "What sets the groups apart",
        name_axis("Group", table["mean"].columns, 44),
        row_axis("Feature", map(words.feature, table.index)),
        effects,
        layout.signed_scale("Difference from the rest (SD between cells)", effects),
        decimals=1,
        details=dict(zip(("Mean in the group", "Mean in the rest"), means, strict=True)),
    )
