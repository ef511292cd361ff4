"""Charts as plain data. plotting.py draws them with Matplotlib, and assets/charts.js in the page.

Whatever takes judgement (ranges, ticks, colours, what is left out) is settled in the description,
so that both draw the same chart. Lengths are in CSS pixels.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

Numbers: TypeAlias = NDArray[Any]
Texts: TypeAlias = NDArray[np.object_]
Legend: TypeAlias = tuple[tuple[str, str], ...]  # name and colour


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
    cofactor: float | None = None  # c, where a value x has the place asinh(x / c)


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
    # More numbers or texts for each cell, which its tooltip and its row of the CSV file give.
    details: dict[str, Numbers] = field(default_factory=dict)
    captions: Texts | None = None  # written into the cells in small letters, line by line


@dataclass(frozen=True)
class Bars:
    """One bar for each name of the y axis, stacked in the order and colours of the legend."""

    values: Numbers


@dataclass(frozen=True)
class Curve:
    """A line, broken at NaN. An area is filled down to `floor`; a guide only helps the eye."""

    x: Numbers
    y: Numbers
    colour: str
    style: Literal["line", "dashed", "area", "guide"] = "line"
    floor: float = 0.0


@dataclass(frozen=True)
class Points:
    """Dots, less those at NaN."""

    x: Numbers
    y: Numbers
    colour: str = ""  # of them all, unless they have `kinds`
    names: Texts | None = None
    radius: float = 4.0
    details: dict[str, Numbers] = field(default_factory=dict)  # as of a `Grid`
    interval: tuple[Numbers, Numbers] | None = None  # along x
    cloud: bool = False  # so many that they are drawn translucent
    kinds: Numbers | None = None  # each dot's place in the legend, for its colour; -1 is grey


@dataclass(frozen=True)
class Labels:
    """Names beside dots: to the right where `sides` is 1, and to the left where it is -1."""

    x: Numbers
    y: Numbers
    texts: Texts
    sides: Numbers


Mark: TypeAlias = Grid | Bars | Curve | Points | Labels


@dataclass(frozen=True)
class Chart:
    """Marks on two axes, the last on top."""

    title: str
    x: Axis
    y: Axis
    marks: tuple[Mark, ...]
    legend: Legend = ()
    # The columns of its CSV file, by heading, where those are not the places of its marks.
    numbers: tuple[tuple[str, Numbers], ...] = ()
    to_scale: bool = False  # whether distances on it count, so that it may not be stretched


@dataclass(frozen=True)
class Scatter:
    """Every pair of many axes under every colouring: too many charts to list for the page."""

    axes: tuple[tuple[str, Axis, Numbers], ...]  # a name, and the dots' places
    colourings: tuple[tuple[str, Legend, Numbers], ...]  # a name, and the dots' `kinds`
    shades: tuple[str, ...]  # to colour the dots by their places on an axis
    dots: Points  # how they look
    beside: Chart | None  # of the same dots, which takes the same colours


@dataclass(frozen=True)
class Tile:
    """A picture, as (y, x, 3) bytes."""

    caption: str
    pixels: NDArray[np.uint8]


@dataclass(frozen=True)
class Gallery:
    """Pictures in rows of `columns`, each `width` wide."""

    title: str
    tiles: tuple[Tile, ...]
    columns: int
    width: float
    legend: Legend = ()


def texts(names: Iterable[object]) -> Texts:
    """Names for the marks."""
    return np.array([str(name) for name in names], object)
