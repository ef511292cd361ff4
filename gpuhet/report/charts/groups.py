"""The charts of consensus subtyping."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from gpuhet.analysis.subtypes.result import ClassAgreement, Subtypes
from gpuhet.report.drawing import colours
from gpuhet.report.drawing.chart import Chart, Curve, Grid, Mark, Points, texts
from gpuhet.report.drawing.layout import (
    choice_chart,
    colour_scale,
    dot_labels,
    extent,
    name_axis,
    number_axis,
    pitch_for,
    signed_scale,
    thinned,
    upright_guide,
)
from gpuhet.report.vocabulary import Vocabulary

MAX_FEATURES = 18  # in the chart of differences, shared among the groups
MAX_CLASSES = 40  # the commonest; a column with more is an identifier
MAX_GROUPS = 40  # the largest; only a number given by hand is higher
MAX_CONSENSUS = 400  # populations: more would each be under two pixels
MAX_URGENT = 4  # controls, and unusual populations, that the map names before any other
MAP_PIXELS = 470
MAP_HEIGHT = 320


def consensus(subtypes: Subtypes, n: int | None = None) -> Chart:
    """The consensus matrix for `n` clusters of cells, or the mean one, with the groups boxed."""
    names, remark = thinned(subtypes.order, MAX_CONSENSUS)
    table = subtypes.consensus if n is None else subtypes.consensus_by_n[n]
    values = table.loc[names, names].to_numpy(float)
    pitch = pitch_for(len(names), 26, max(520, 12 * min(len(names), 64)))
    groups = subtypes.groups[names].to_numpy()
    edges = np.flatnonzero(np.diff(groups, prepend=-1, append=-1)) - 0.5
    first, last = edges[:-1], edges[1:]
    gap = np.full(len(first), np.nan)
    boxes = Curve(
        np.transpose([first, last, last, first, first, gap]).ravel(),
        np.transpose([first, first, last, last, first, gap]).ravel(),
        colours.ORANGE,
    )
    grid = Grid(values, colour_scale("Consensus (1 = alike)", (min(values.min(), 0.99), 1)))
    grouped = subtypes.n_groups > 1
    return Chart(
        ("Mean consensus" if n is None else f"Consensus with {n} clusters of cells") + remark,
        name_axis("", names, pitch),
        name_axis("", names, pitch, down=True),
        (grid, boxes) if grouped else (grid,),
        (("Groups", colours.ORANGE),) if grouped else (),
    )


def population_map(
    subtypes: Subtypes,
    words: Vocabulary,
    labels: pd.Series | None = None,
    by: str = "group",
    *,
    controls: Sequence[str] = (),
) -> Chart:
    """The populations in two dimensions, on one scale, coloured by their groups or by `labels`."""
    places = subtypes.coordinates
    if labels is None:
        labels = "Group " + subtypes.groups.astype(str)
        if subtypes.n_groups == 1:
            labels[:] = np.where(labels.index.isin(subtypes.unusual), "Unusual", "Typical")
    labels = labels.reindex(places.index).fillna("").astype(str)
    legend = colours.of_names(labels, "plate" if by == words.plate else by)
    members = [places[labels == name] for name, _ in legend]
    if (labels == "").any():
        legend, members = (
            (*legend, (f"No one {by}", colours.GREY)),
            [*members, places[labels == ""]],
        )
    wide, tall = (extent(places[axis], margin=0.17) for axis in "xy")
    per_pixel = max((wide[1] - wide[0]) / MAP_PIXELS, (tall[1] - tall[0]) / MAP_HEIGHT)
    wide = extent(wide, np.mean(wide) + np.array([-0.5, 0.5]) * MAP_PIXELS * per_pixel)
    tall = extent(tall, np.mean(tall) + np.array([-80, 80]) * per_pixel)
    across = number_axis("First axis (closer is more alike)", wide, MAP_PIXELS)
    up = number_axis("Second axis", tall, (tall[1] - tall[0]) / per_pixel)
    marks: list[Mark] = [
        Points(table["x"].to_numpy(), table["y"].to_numpy(), colour, texts(table.index), 4.5)
        for table, (_, colour) in zip(members, legend, strict=True)
    ]
    x, y = places[["x", "y"]].to_numpy().T
    urgent = [*controls[:MAX_URGENT], *subtypes.unusual[:MAX_URGENT]]
    marks.append(dot_labels(across, up, x, y, places.index, urgent))
    title, legend = f"Map of the {words.populations}", legend[:MAX_GROUPS] * (len(legend) > 1)
    if legend and (by != "group" or subtypes.n_groups > 1):
        title += f", by {by}"
    return Chart(title, across, up, tuple(marks), legend, to_scale=True)


def main_axis(subtypes: Subtypes, words: Vocabulary) -> Chart | None:
    """The features that change most along the direction in which the populations differ most."""
    if subtypes.axis_features is None or subtypes.axis_features.empty:
        return None
    sizes = subtypes.axis_features["effect_size"].head(MAX_FEATURES)
    label = "From one end to the other (SD between cells)"
    across = number_axis(label, extent(sizes, 0, margin=0.06), 260)
    down = name_axis("Feature", map(words.feature, sizes.index), 19, down=True)
    dots = Points(sizes.to_numpy(float), np.arange(len(sizes)), colours.BLUE)
    title = f"How {'typical' if subtypes.unusual else 'the'} {words.populations} differ most"
    return Chart(title, across, down, (upright_guide(0, down), dots))


def cdfs(subtypes: Subtypes) -> Chart:
    """The distribution of the consensus values, for each number of clusters."""
    table = subtypes.cdfs
    x, shares = table.index.to_numpy(float), 100 * table.to_numpy(float).T
    start = min(max(int(shares.any(0).argmax()) - 1, 0), len(x) - 2)  # before the first rise
    shades = colours.ramp(colours.DIM_TO_BRIGHT, len(shares))
    return Chart(
        "Distribution of consensus",
        number_axis("Consensus (1 = alike)", extent(x[start:]), 240),
        number_axis("Pairs at or below (%)", (0, 100), 150),
        tuple(Curve(x[start:], y[start:], c) for y, c in zip(shares, shades, strict=True)),
        tuple((f"n = {n}", shade) for n, shade in zip(table.columns, shades, strict=True)),
    )


def area_change(subtypes: Subtypes) -> Chart:
    """The change in the area under the CDF, from one number of clusters to the next."""
    percent = 100 * subtypes.area_change
    return choice_chart(
        "Gain from one more cluster", "Clusters of cells, n", "Change (%)", percent, None
    )


def gap(subtypes: Subtypes) -> Chart | None:
    """The evidence for each number of groups, or None with too few populations to have any."""
    if subtypes.gap.empty:
        return None
    label, z = "Gap (SDs from one cloud)", subtypes.gap["z"]
    return choice_chart("Evidence for groups", "Number of groups", label, z, subtypes.n_groups)


def classes(agreement: ClassAgreement) -> Chart | None:
    """How many populations of each known class are in each group; None if none has a class."""
    table = agreement.table.iloc[:MAX_GROUPS]
    if table.empty:
        return None
    shown = table.loc[:, table.sum().rank(method="first", ascending=False) <= MAX_CLASSES]
    counts, pitch = shown.to_numpy(float), pitch_for(max(shown.shape), 52, 800)
    remark = f" (the {MAX_CLASSES} commonest)" if shown.shape != table.shape else ""
    return Chart(
        "Groups against known classes",
        name_axis(f"Known class{remark}", shown.columns, pitch),
        name_axis("Group", shown.index, pitch, down=True),
        (Grid(counts, colour_scale("Count", (0, max(counts.max(), 3)), length=100), 0),),
    )


def differences(subtypes: Subtypes, words: Vocabulary) -> Chart | None:
    """The features that most set each group apart, or None with one group."""
    rows = subtypes.differences[subtypes.differences["group"] <= MAX_GROUPS]
    if rows.empty:
        return None
    rank = rows.groupby("group").cumcount().to_numpy()
    strongest = rows["feature"].iloc[np.argsort(rank, kind="stable")].unique()[:MAX_FEATURES]
    table = rows.pivot(index="feature", columns="group").loc[strongest]
    effects = table["effect_size"].to_numpy(float)
    order = np.argsort(np.nan_to_num(effects).argmax(1), kind="stable")
    table, effects = table.iloc[order], effects[order]
    groups = table["effect_size"].columns
    scale = signed_scale("Difference from the rest (SD between cells)", effects)
    details = {"Mean in the group": "mean", "Mean in the rest": "other_mean"}
    return Chart(
        "What sets the groups apart",
        name_axis("Group", groups, pitch_for(len(groups), 60, 800)),
        name_axis("Feature", map(words.feature, table.index), 21, down=True),
        (Grid(effects, scale, 1, {k: table[v].to_numpy(float) for k, v in details.items()}),),
    )
