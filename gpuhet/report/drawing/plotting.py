"""Draw charts and galleries with Matplotlib. Names are text: no dollar sign starts a formula."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from gpuhet.report.drawing import chart as marks
from gpuhet.report.drawing import colours
from gpuhet.report.drawing.chart import Axis, Chart, Gallery, Grid, Legend
from gpuhet.report.drawing.layout import LETTER_PIXELS, widest
from gpuhet.report.drawing.plots import LABEL_GAP

DPI = 100
_PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False, "fontsize": 8}
_SMALL = _PLAIN | {"fontsize": 6.5}
_TITLE = _PLAIN | {"fontsize": 10, "fontweight": "bold"}


def _label(side: Any, axis: Axis) -> None:
    side.set_ticks(axis.ticks, axis.tick_labels, rotation=90 * axis.turned, **_PLAIN)
    side.set_label_text(axis.label, **_PLAIN)


def _legend(holder: Any, legend: Legend, **place: Any) -> None:
    # Labels are set afterwards, as Matplotlib leaves out those that start with an underscore.
    patches = [Patch(facecolor=colour, edgecolor=colours.GREY, lw=0.4) for _, colour in legend]
    box = holder.legend(patches, ["-"] * len(legend), frameon=False, **place)
    for text, (name, _) in zip(box.get_texts(), legend, strict=True):
        text.update({"text": name, **_PLAIN})


def _grid(axes: Any, grid: Grid, chart: Chart) -> None:
    scale = grid.scale
    shades = ListedColormap(scale.shades).with_extremes(bad=colours.PALE)
    image = axes.imshow(
        grid.values,
        shades,
        vmin=scale.axis.low,
        vmax=scale.axis.high,
        aspect="auto",
        interpolation="nearest",
    )
    height = scale.axis.length / chart.y.length
    room = axes.inset_axes([1 + 14 / chart.x.length, 1 - height, 12 / chart.x.length, height])
    _label(axes.figure.colorbar(image, room).ax.yaxis, scale.axis)
    if grid.decimals is None and grid.captions is None:
        return
    for row, column in np.argwhere(np.isfinite(grid.values)):
        value = grid.values[row, column]
        ink = scale.inks[int(np.clip(image.norm(value) * shades.N, 0, shades.N - 1))]
        if grid.captions is None:
            text, font = f"{value:z.{grid.decimals}f}", _PLAIN
        else:
            text, font = grid.captions[row, column], _SMALL
        axes.text(column, row, text, c=ink, ha="center", va="center", **font)


def _points(axes: Any, points: marks.Points, legend: Legend) -> None:
    look = {"alpha": 0.55, "lw": 0} if points.cloud else {"edgecolors": "white", "lw": 0.4}
    colour: Any = points.colour
    if points.kinds is not None:
        kinds = np.minimum(points.kinds, len(legend))  # those beyond the legend are grey too
        colour = np.array([*(shade for _, shade in legend), colours.GREY])[kinds]
    if points.interval is not None:
        axes.hlines(points.y, *points.interval, colour, linewidth=1.2)
    axes.scatter(points.x, points.y, (1.44 * points.radius) ** 2, colour, zorder=3, **look)


def _labels(axes: Any, labels: marks.Labels) -> None:
    for x, y, text, side in zip(labels.x, labels.y, labels.texts, labels.sides, strict=True):
        offset = {"xytext": (side * LABEL_GAP * 72 / DPI, 0), "textcoords": "offset points"}
        axes.annotate(
            text, (x, y), ha="left" if side > 0 else "right", va="center", **offset, **_SMALL
        )


def _draw(axes: Any, chart: Chart) -> None:
    for mark in chart.marks:
        match mark:
            case Grid():
                _grid(axes, mark, chart)
            case marks.Bars(values):
                starts = values.cumsum(1) - values
                for left, width, (_, colour) in zip(starts.T, values.T, chart.legend, strict=True):
                    axes.barh(range(len(width)), width, 0.86, left, color=colour)
            case marks.Curve(x, y, colour, "area", floor):
                axes.fill_between(x, y, floor, color=colour, linewidth=0)
            case marks.Curve(x, y, colour, "guide"):
                axes.plot(x, y, ":", color=colour, linewidth=1)
            case marks.Curve(x, y, colour, style):
                axes.plot(x, y, "--" if style == "dashed" else "-", color=colour, linewidth=1.4)
            case marks.Points():
                _points(axes, mark, chart.legend)
            case marks.Labels():
                _labels(axes, mark)
    _label(axes.xaxis, chart.x)
    _label(axes.yaxis, chart.y)
    axes.set(xlim=(chart.x.low, chart.x.high), ylim=(chart.y.low, chart.y.high))
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_title(chart.title, loc="left", **_TITLE)


def draw_charts(charts: Sequence[Chart], columns: int = 3) -> Figure:
    """One figure, with the charts in rows. Each has its described size, and room for its words."""
    left = 48 + max(widest(chart.y) for chart in charts)
    below = 48 + max(widest(chart.x) if chart.x.turned else 40 for chart in charts)
    bar = 100 * any(isinstance(mark, Grid) for chart in charts for mark in chart.marks)
    names = [len(name) for chart in charts for name, _ in chart.legend]
    right = bar + (70 + LETTER_PIXELS * max(names) if names else 20)
    width = left + right + max(max(c.x.length, 8 * len(c.title) - right) for c in charts)
    height = 40 + below + max(max(c.y.length, 150 * bool(bar), 19 * len(c.legend)) for c in charts)
    columns = min(columns, len(charts))
    whole = np.array([width * columns, height * math.ceil(len(charts) / columns)])
    figure = Figure(tuple(whole / DPI), dpi=DPI)
    for index, chart in enumerate(charts):
        row, column = divmod(index, columns)
        corner = (column * width + left, whole[1] - row * height - 40 - chart.y.length)
        axes = figure.add_axes((*corner / whole, *(chart.x.length, chart.y.length) / whole))
        _draw(axes, chart)
        if chart.legend:
            _legend(
                axes, chart.legend, loc="upper left", bbox_to_anchor=(1 + bar / chart.x.length, 1)
            )
    return figure


def draw_gallery(gallery: Gallery) -> Figure:
    """One figure of a gallery's pictures, each under its caption."""
    columns = min(gallery.columns, len(gallery.tiles))
    rows = math.ceil(len(gallery.tiles) / columns)
    tall = max(tile.pixels.shape[0] / tile.pixels.shape[1] for tile in gallery.tiles)
    size = max(columns * (gallery.width + 10), 480), rows * (gallery.width * tall + 40) + 90
    figure = Figure((size[0] / DPI, size[1] / DPI), dpi=DPI, layout="constrained")
    for place, tile in enumerate(gallery.tiles, 1):
        axes = figure.add_subplot(rows, columns, place)
        axes.imshow(tile.pixels)
        axes.set_axis_off()
        lines = (textwrap.fill(line, int(gallery.width / 6)) for line in tile.caption.splitlines())
        axes.set_title("\n".join(lines), loc="left", **_PLAIN)
    figure.suptitle(gallery.title, **_TITLE)
    if gallery.legend:
        _legend(figure, gallery.legend, loc="outside lower center", ncols=3)
    return figure
