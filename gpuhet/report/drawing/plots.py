"""The few kinds of chart that most of the report's are made as."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpuhet.report.drawing import colours, layout
from gpuhet.report.drawing.chart import (
    Axis,
    Chart,
    Curve,
    Grid,
    Labels,
    Legend,
    Numbers,
    Points,
    Scale,
    texts,
)
from gpuhet.report.wording import shortened

WRITTEN_PITCH = 30  # the narrowest cell that holds a number
MAX_LABELS = 60  # dots that may be named in one chart
LABEL_LETTERS = 22
LABEL_GAP = 7  # pixels from a dot's centre to its name
SIDE_BY_SIDE = 0.5  # of a row's height, over which its kinds of dot are spread


def heat_map(
    title: str,
    across: Axis,
    down: Axis,
    values: Numbers,
    scale: Scale,
    *,
    decimals: int | None = None,
    dots: Mapping[tuple[str, str], Numbers] = {},
    missing: str = "Cannot tell",
    **more: Any,
) -> Chart:
    """A `Grid`, with `more` of its fields. Its values are written into it if there is room.

    `dots` marks some cells, by an entry of the legend. `missing` says there what NaN means.
    """
    fits = across.length / len(across.names) >= WRITTEN_PITCH
    grid = Grid(values, scale, decimals if fits else None, **more)
    corner = 0.33 * (grid.decimals is not None or grid.captions is not None)  # off the writing
    marked = {entry: np.nonzero(cells) for entry, cells in dots.items() if cells.any()}
    marks = [
        Points(columns + corner, rows - corner, colour, radius=2.6)
        for (_, colour), (rows, columns) in marked.items()
    ]
    gaps = [(missing, colours.PALE)] if np.isnan(values).any() else []
    return Chart(title, across, down, (grid, *marks), (*marked, *gaps))


def upright_guide(x: float, axis: Axis) -> Curve:
    """A faint line at `x`, over the whole of the y `axis`."""
    return Curve(np.array([x, x]), np.array([axis.low, axis.high]), colours.GREY, "guide")


def ranking(
    title: str, across: Axis, down: Axis, x: Any, legend: Legend = (), guide: float = 0, **more: Any
) -> Chart:
    """A dot in each row, and a line at `guide`. `more` are fields of the `Points`."""
    dots = Points(np.asarray(x, float), np.arange(len(x)), colours.BLUE, **more)
    return Chart(title, across, down, (upright_guide(guide, down), dots), legend)


def dot_rows(title: str, across: Axis, down: Axis, legend: Legend, *dots: ArrayLike) -> Chart:
    """Many dots in each row, with each kind on a line of its own.

    `dots` are arrays that broadcast: each one's x, row, place in the legend, and name.
    """
    x, rows, kinds, names = (part.ravel() for part in np.broadcast_arrays(*dots))
    y = rows + SIDE_BY_SIDE * ((kinds + 0.5) / len(legend) - 0.5)
    points = Points(x, y, names=texts(names), radius=2.8, kinds=kinds)
    return Chart(title, across, down, (points,), legend)


def named_dots(
    across: Axis,
    up: Axis,
    x: Numbers,
    y: Numbers,
    names: Iterable[object],
    first: Sequence[str] = (),
    **more: Any,
) -> tuple[Points, Labels]:
    """Dots, and the names of those that have room: those called `first`, then the outermost."""
    dots = Points(x, y, colours.BLUE, texts(names), **more)
    drawn = np.isfinite(x + y)
    x, y, short = x[drawn], y[drawn], np.asarray(dots.names)[drawn]
    left = (x - across.low) / (across.high - across.low) * across.length
    top = (y - up.low) / (up.high - up.low) * up.length
    boxes = np.c_[left - 3, left + 3, top]  # of the dots, then the names: start, end and line
    sides, urgent = np.zeros(len(x)), np.isin(short, first)
    outward = np.hypot(left - np.median(left), top - np.median(top)) if len(x) else left
    for dot in np.lexsort((-outward, ~urgent))[:MAX_LABELS]:
        short[dot] = shortened(short[dot], LABEL_LETTERS)
        taken = boxes[len(x) :] if urgent[dot] else boxes  # an urgent name may cover dots
        same_line = taken[np.abs(taken[:, 2] - top[dot]) < layout.LINE_PIXELS - 2]
        for side in (1, -1) if left[dot] > across.length / 2 else (-1, 1):
            near = left[dot] + side * LABEL_GAP
            start, end = sorted((near, near + side * 0.9 * layout.LETTER_PIXELS * len(short[dot])))
            inside = start >= 0 and end <= across.length + LABEL_GAP
            if inside and not ((same_line[:, 0] < end) & (same_line[:, 1] > start)).any():
                boxes, sides[dot] = np.vstack([boxes, (start, end, top[dot])]), side
                break
    return dots, Labels(*(part[sides != 0] for part in (x, y, short, sides)))


def choice(title: str, x_label: str, y_label: str, values: Any, chosen: int | None) -> Chart:
    """A Series against its index of small whole numbers, with the chosen one picked out."""
    x, y = values.index.to_numpy(float), values.to_numpy(float)
    picked, ticks = x == chosen, x[:: math.ceil(len(x) / 10)]
    across = layout.number_axis(x_label, (x.min() - 0.5, x.max() + 0.5), 260, ticks)
    up = layout.number_axis(y_label, layout.extent(y, 0, margin=0.07), 170)
    marks = (
        Curve(x, y, colours.BLUE, "guide"),
        Points(x[~picked], y[~picked], colours.BLUE, radius=3.5),
        Points(x[picked], y[picked], colours.ORANGE, radius=6),
    )
    return Chart(title, across, up, marks, (("Chosen", colours.ORANGE),) if picked.any() else ())


def densities(x: Numbers, lots: Iterable[Numbers]) -> Numbers:
    """(lots, x): each lot of values as a smooth curve, the highest reaching 1.

    One width of kernel for all, a little below Silverman's, keeps their peaks comparable.
    """
    lots = list(lots)
    width = np.median([0.8 * lot.std() * len(lot) ** -0.25 for lot in lots]) + (x[1] - x[0]) / 2
    step, heights = width / 8, np.empty((len(lots), len(x)))  # values so near count as one
    for curve, lot in zip(heights, lots, strict=True):
        places, counts = np.unique(np.round(lot / step), return_counts=True)
        curve[:] = np.exp(-(((x[:, None] - step * places) / width) ** 2) / 2) @ counts / len(lot)
    return np.asarray(heights / heights.max())
