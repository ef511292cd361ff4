"""The charts of consensus subtyping."""

import numpy as np

from gpuhet.analysis.subtypes.agreement import ClassAgreement
from gpuhet.analysis.subtypes.result import Subtypes
from gpuhet.report.charts import colours
from gpuhet.report.charts.chart import (
    Chart,
    Curve,
    Grid,
    Points,
    choice_chart,
    colour_scale,
    extent,
    name_axis,
    number_axis,
    pitch_for,
    texts,
    thinned,
)

MAX_FEATURES = 18  # in the chart of differences, shared among the groups
MAX_CLASSES = 40  # the commonest; a column with more is an identifier
MAX_GROUPS = 40  # the largest; only a number given by hand is higher
MAP_PIXELS = 330


def consensus(subtypes: Subtypes, n: int | None = None) -> Chart:
    """The consensus matrix for `n` clusters of cells, or the mean one, with the groups boxed."""
    names, remark = thinned(subtypes.order)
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
        (("Groups", colours.ORANGE),) * grouped,
    )


def population_map(subtypes: Subtypes) -> Chart:
    """The populations in two dimensions, on one scale, so that near means alike."""
    places = subtypes.coordinates
    across = extent(places["x"], margin=0.07)
    per_pixel = (across[1] - across[0]) / MAP_PIXELS
    up = extent(places["y"], -80 * per_pixel, 80 * per_pixel, margin=0.08)
    members = places.groupby(subtypes.groups)
    legend = tuple((f"Group {group}", colours.category(group - 1)) for group in members.groups)
    return Chart(
        "Map of the populations",
        number_axis("First axis (consensus distance)", across, MAP_PIXELS),
        number_axis("Second axis", up, (up[1] - up[0]) / per_pixel),
        tuple(
            Points(own["x"].to_numpy(), own["y"].to_numpy(), colour, texts(own.index), 4.5)
            for (_, own), (_, colour) in zip(members, legend, strict=True)
        ),
        legend[:MAX_GROUPS] if subtypes.n_groups > 1 else (),
    )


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
    return choice_chart("Change in area", "Clusters of cells, n", "Change (%)", percent, None)


def gap(subtypes: Subtypes) -> Chart | None:
    """The evidence for each number of groups, or None with too few populations to have any."""
    if subtypes.gap.empty:
        return None
    label, z = "Gap (SDs from one cloud)", subtypes.gap["z"]
    return choice_chart("Evidence for groups", "Groups of populations", label, z, subtypes.n_groups)


def classes(agreement: ClassAgreement) -> Chart | None:
    """How many populations of each known class are in each group; None if none has a class."""
    table = agreement.table.iloc[:MAX_GROUPS]
    if table.empty:
        return None
    shown = table.loc[:, table.sum().rank(method="first", ascending=False) <= MAX_CLASSES]
    counts, pitch = shown.to_numpy(float), pitch_for(max(shown.shape), 52, 800)
    remark = f" (the {MAX_CLASSES} commonest)" * (shown.shape != table.shape)
    return Chart(
        "Groups against known classes",
        name_axis(f"Known class{remark}", shown.columns, pitch),
        name_axis("Group", shown.index, pitch, down=True),
        (Grid(counts, colour_scale("Populations", (0, max(counts.max(), 3)), length=100), 0),),
    )


def differences(subtypes: Subtypes) -> Chart | None:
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
    reach, groups = extent(np.abs(effects), 0)[1], table["effect_size"].columns
    scale = colour_scale(
        "Difference from the rest (SDs between cells)", (-reach, reach), colours.SIGNED, 230
    )
    details = {"Mean in the group": "mean", "Mean in the rest": "other_mean"}
    return Chart(
        "What sets the groups apart",
        name_axis("Group", groups, pitch_for(len(groups), 60, 800)),
        name_axis("", table.index, 21, down=True),
        (Grid(effects, scale, 1, {k: table[v].to_numpy(float) for k, v in details.items()}),),
    )
