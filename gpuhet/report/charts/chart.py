"""Charts as plain data. drawing.py draws them with Matplotlib, and assets/charts.js in the page.

Whatever takes judgement (ranges, ticks, colours, what is left out) is settled in the description,
so that both draw the same chart. Lengths are in CSS pixels.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpuhet.report.charts import colours
from gpuhet.report.wording import shortened

Numbers: TypeAlias = NDArray[Any]
Legend: TypeAlias = tuple[tuple[str, str], ...]  # name and colour

LINE_PIXELS = 12  # the least distance between two labels of 11 px
LETTER_PIXELS = 6.5
TICK_PIXELS = 60  # the usual distance between numbers along an axis
MAX_LETTERS = 36  # of a name on an axis; tooltips give all of it
MAX_ROWS = 400  # populations in one chart: more would each be under two pixels
SHADES = 64


@dataclass(frozen=True)
class Axis:
    """Runs from `low`, at the left or the bottom, to `high`."""

    label: str
    low: float
    high: float
    length: float
    ticks: tuple[float, ...]
    tick_labels: tuple[str, ...]
    names: tuple[str, ...] = ()  # of the places 0, 1, ... on an axis of names
    turned: bool = False  # whether labels along the bottom stand upright


@dataclass(frozen=True)
class Scale:
    """Colours for values: `shades` divide the axis of the colour bar evenly."""

    axis: Axis
    shades: tuple[str, ...]
    inks: tuple[str, ...]  # for text on each shade


@dataclass(frozen=True)
class Grid:
    """A heat map, with its rows along the y axis. NaN is pale grey."""

    values: Numbers
    scale: Scale
    decimals: int | None = None  # of the values, where they are written into the cells
    details: dict[str, Numbers] = field(default_factory=dict)  # for tooltips, shaped like `values`


@dataclass(frozen=True)
class Bars:
    """One bar for each name of the y axis, stacked in the order and colours of the legend."""

    values: Numbers


@dataclass(frozen=True)
class Curve:
    """A line, broken at NaN. An area is filled down to 0."""

    x: Numbers
    y: Numbers
    colour: str
    style: Literal["line", "dashed", "area"] = "line"


@dataclass(frozen=True)
class Points:
    """Dots, less those at NaN."""

    x: Numbers
    y: Numbers
    colour: str
    names: NDArray[np.object_] | None = None  # for tooltips
    radius: float = 4.0


Mark: TypeAlias = Grid | Bars | Curve | Points


@dataclass(frozen=True)
class Chart:
    """Marks on two axes, the last on top."""

    title: str
    x: Axis
    y: Axis
    marks: tuple[Mark, ...]
    legend: Legend = ()


@dataclass(frozen=True)
class Tile:
    """A picture: (y, x) grey or (y, x, 3) colour bytes."""

    caption: str
    pixels: NDArray[np.uint8]
    legend: Legend = ()


@dataclass(frozen=True)
class Gallery:
    """Pictures in rows of `columns`, each `width` wide."""

    title: str
    tiles: tuple[Tile, ...]
    columns: int
    width: float
    legend: Legend = ()


def round_numbers(low: float, high: float, count: float) -> Numbers:
    """About `count` round numbers from `low` to `high`."""
    rough = (high - low) / max(count, 3)
    power = 10.0 ** math.floor(math.log10(rough))
    step = power * next(factor for factor in (1, 2, 5, 10) if factor * power >= 0.75 * rough)
    return np.arange(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1) * step


def _tick_label(value: float) -> str:
    return (f"{value:,.7g}" if abs(value) < 1e7 else f"{value:.4g}").replace("-", "\N{MINUS SIGN}")


def extent(*values: ArrayLike, margin: float = 0.0) -> tuple[float, float]:
    """The range of the finite values, never empty, widened by a share of itself at each end."""
    flat = np.concatenate([np.ravel(part) for part in values], dtype=float)
    flat = flat[np.isfinite(flat)]
    low, high = (float(flat.min()), float(flat.max())) if flat.size else (0.0, 1.0)
    if math.isclose(low, high, rel_tol=1e-6):
        low, high = low - abs(low) / 10, high + (abs(high) / 10 or 1)
    return low - margin * (high - low), high + margin * (high - low)


def number_axis(
    label: str, span: tuple[float, float], length: float, ticks: Iterable[float] | None = None
) -> Axis:
    """A linear axis, with round ticks unless some are given."""
    places = tuple(
        map(float, round_numbers(*span, length / TICK_PIXELS) if ticks is None else ticks)
    )
    return Axis(label, *span, length, places, tuple(map(_tick_label, places)))


def warped_axis(
    label: str,
    span: tuple[float, float],
    length: float,
    forward: Callable[[Numbers], Numbers],
    back: Callable[[Numbers], Numbers],
) -> Axis:
    """An axis of transformed values, whose ticks are round numbers in the original units."""
    low, high = back(np.array(span))
    powers = 10.0 ** (math.floor(math.log10(max(-low, high))) - np.arange(12))
    signed = np.r_[powers, -powers]
    wanted = np.r_[0, signed, 5 * signed, 2 * signed, round_numbers(low, high, 5)]  # roundest first
    wanted = wanted[(wanted >= low) & (wanted <= high)]
    room = 0.75 * TICK_PIXELS * (span[1] - span[0]) / length
    ticks: dict[float, str] = {}
    for value, place in zip(wanted.tolist(), forward(wanted).tolist(), strict=True):
        if all(abs(place - taken) >= room for taken in ticks):
            ticks[place] = _tick_label(value)
    places = tuple(sorted(ticks))
    return Axis(label, *span, length, places, tuple(ticks[place] for place in places))


def name_axis(label: str, names: Iterable[object], pitch: float, *, down: bool = False) -> Axis:
    """Names, `pitch` apart, from the left or `down` from the top. Those that fit are labelled."""
    texts = tuple(map(str, names))
    step = math.ceil(LINE_PIXELS / pitch)
    labels = tuple(shortened(text, MAX_LETTERS) for text in texts[::step])
    ends = (-0.5, len(texts) - 0.5)
    return Axis(
        label,
        *(ends[::-1] if down else ends),
        length=pitch * len(texts),
        ticks=tuple(range(0, len(texts), step)),
        tick_labels=labels,
        names=texts,
        turned=not down and max(map(len, labels)) * LETTER_PIXELS > pitch * step,
    )


def widest(axis: Axis) -> float:
    """About how long the axis's longest label is."""
    return LETTER_PIXELS * max(map(len, axis.tick_labels), default=0)


def pitch_for(count: int, most: float, room: float) -> float:
    """The distance between `count` names: `most` where that fits in `room`, else what does."""
    return min(most, room / count)


def colour_scale(
    label: str,
    span: tuple[float, float],
    stops: Sequence[str] = colours.AMOUNT,
    length: float = 150,
) -> Scale:
    """A colour bar. Values beyond `span` take the colour of its end."""
    shades = colours.ramp(stops, SHADES)
    return Scale(number_axis(label, span, length), shades, tuple(map(colours.ink_on, shades)))


def thinned(names: Sequence[str]) -> tuple[list[str], str]:
    """Up to `MAX_ROWS` populations, evenly spread, and the words that tell a reader so."""
    if len(names) <= MAX_ROWS:
        return list(names), ""
    places = np.linspace(0, len(names) - 1, MAX_ROWS).round().astype(int)
    return [names[place] for place in places], f" ({MAX_ROWS} of {len(names):,} populations)"


def texts(names: Iterable[object]) -> NDArray[np.object_]:
    """Names for `Points`."""
    return np.array([str(name) for name in names], object)


def choice_chart(title: str, x_label: str, y_label: str, values: Any, chosen: int | None) -> Chart:
    """A Series against its index of small whole numbers, with the chosen one picked out."""
    x, y = values.index.to_numpy(float), values.to_numpy(float)
    picked = x == chosen
    return Chart(
        title,
        number_axis(x_label, (x.min() - 0.5, x.max() + 0.5), 240, x[:: math.ceil(len(x) / 10)]),
        number_axis(y_label, extent(y, 0, margin=0.07), 150),
        (
            Curve(x, y, colours.BLUE),
            Points(x, y, colours.BLUE, texts([""] * len(x)), 3.5),
            Points(x[picked], y[picked], colours.ORANGE, texts(["Chosen"] * picked.sum()), 6),
        ),
        (("Chosen", colours.ORANGE),) if picked.any() else (),
    )
