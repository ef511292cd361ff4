"""The report's colours. Scales change in lightness, so they suit colour-blind readers and print."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from gpuhet.core.names import natural_key
from gpuhet.report.drawing.chart import Legend, Numbers

INK = "#1f2933"
GREY = "#8793a0"
PALE = "#dde2e7"  # a histogram, or a cell that has no value
WHITE = "#ffffff"
BLUE = "#0072b2"
ORANGE = "#d55e00"
MAGENTA = "#e0218a"  # which is on none of the scales
# Okabe and Ito's palette, with its yellow last: that shows least on white. Darker and paler
# colours follow, for the many states of a large panel.
CATEGORIES = (
    *(BLUE, "#e69f00", "#009e73", "#cc79a7", "#56b4e9", ORANGE, INK, "#d9c92b"),
    *("#5b2a86", "#9ad9b8", "#7a4a1e", "#f5b9a8", "#1c5c48", "#b9a7e8", "#8c1d40", "#b8c2cc"),
    *("#13306e", "#f7e3a1", "#6f8a1f", "#ee4f8f", "#3ad1cf", "#6b6b6b", "#c99a6b", "#c7e6fa"),
    *("#a3162b", "#2e8b2e", "#7b68d9", "#f2c9e1", "#4d4a12", "#ff8c5a", "#4a7f8c", "#cfe86b"),
)
FIRST_COLOUR = {"plate": 3}  # so that a few batches do not have the colours of a few classes

AMOUNT = ("#fbfcf5", "#d5ebd3", "#86c7c1", "#3f95bd", "#24599b", "#14265c")
SIGNED = ("#1f4e8c", "#74a5cf", "#f8f8f6", "#eda35f", "#9c4108")
DIM_TO_BRIGHT = ("#35265e", "#375a8c", "#26898c", "#5cb873", "#e8cf3c")

NUCLEUS_OUTLINE = "#ffe14d"
CELL_OUTLINE = "#ff8c5a"
STAINS = ("#3d6bff", "#3ddc6b", "#ff4f9a")  # blue, green and magenta; a fourth would add up to grey


def rgb(colour: str) -> tuple[int, ...]:
    """The red, green and blue bytes of "#rrggbb"."""
    return tuple(bytes.fromhex(colour[1:]))


@cache
def ramp(stops: Sequence[str], count: int) -> tuple[str, ...]:
    """`count` colours, evenly spaced along `stops`."""
    places = np.linspace(0, len(stops) - 1, count)
    channels = [np.interp(places, range(len(stops)), c) for c in np.transpose([*map(rgb, stops)])]
    return tuple("#" + row.tobytes().hex() for row in np.rint(channels).T.astype(np.uint8))


@cache
def ink_on(colour: str) -> str:
    """The colour in which text reads best on `colour`."""
    red, green, blue = rgb(colour)
    return INK if 0.3 * red + 0.59 * green + 0.11 * blue > 135 else WHITE


def of_states(names: Iterable[object], first: int = 0) -> Legend:
    """A colour for each name, in their order."""
    return tuple(
        (str(name), CATEGORIES[i % len(CATEGORIES)]) for i, name in enumerate(names, first)
    )


def in_order(names: Iterable[object]) -> Legend:
    """Colours from dim to bright."""
    written = list(map(str, names))
    return tuple(zip(written, ramp(DIM_TO_BRIGHT, len(written)), strict=True))


def coded(names: Any, kind: str) -> tuple[Legend, Numbers]:
    """A legend of the distinct names, and each name's place in it; -1 for a missing or blank one.

    A name has the same colour in every chart that has them all.
    """
    distinct = sorted(set(pd.Index(names).dropna()) - {""}, key=natural_key)
    return of_states(distinct, FIRST_COLOUR.get(kind, 0)), pd.Index(distinct).get_indexer(names)
