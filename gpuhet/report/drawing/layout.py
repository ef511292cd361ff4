"""Axes and colour bars, and how many names a chart holds."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from gpuhet.report.drawing import colours
from gpuhet.report.drawing.chart import Axis, Numbers, Scale
from gpuhet.report.wording import shortened

LINE_PIXELS = 12  # the least distance between two labels of 11 px
LETTER_PIXELS = 6.5
TICK_PIXELS = 60  # the usual distance between numbers along an axis
MAX_LENGTH = 830  # of an axis of names, at which 64 of them can all be labelled
MAX_LETTERS = 56  # of a name on an axis; tooltips give all of it
PAGE_ROWS = 60  # populations in one chart, all of which can be named
MAX_PAGES = 20  # of those charts; the CSV files hold the rest
SHADES = 64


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


def asinh_axis(label: str, span: tuple[float, float], length: float, cofactor: float) -> Axis:
    """An axis of asinh(x / cofactor), with ticks at round values of x. NaN makes it linear."""
    if math.isnan(cofactor):
        return number_axis(label, span, length)
    low, high = cofactor * np.sinh(span)
    powers = 10.0 ** (math.floor(math.log10(max(-low, high))) - np.arange(12))
    signed = np.r_[powers, -powers]
    # The roundest first.
    wanted = np.r_[0, signed, 5 * signed, 2 * signed, 3 * signed, round_numbers(low, high, 5)]
    wanted = wanted[(wanted >= low) & (wanted <= high)]
    room = min(0.75 * TICK_PIXELS, length / 6) * (span[1] - span[0]) / length
    ticks: dict[float, str] = {}
    for value, place in zip(wanted.tolist(), np.arcsinh(wanted / cofactor).tolist(), strict=True):
        if all(abs(place - taken) >= room for taken in ticks):
            ticks[place] = _tick_label(value)
    places = tuple(sorted(ticks))
    labels = tuple(ticks[place] for place in places)
    return Axis(label, *span, length, places, labels, cofactor=float(cofactor))


def name_axis(label: str, names: Iterable[object], pitch: float = 22) -> Axis:
    """Names from the left, `pitch` apart if there is room. Those that fit are labelled."""
    written = tuple(map(str, names))
    pitch = min(pitch, MAX_LENGTH / len(written))
    step = math.ceil(LINE_PIXELS / pitch)
    labels = tuple(shortened(text, MAX_LETTERS) for text in written[::step])
    ticks, count = tuple(range(0, len(written), step)), len(written)
    turned = max(map(len, labels)) * LETTER_PIXELS > pitch * step
    return Axis(label, -0.5, count - 0.5, pitch * count, ticks, labels, written, turned)


def row_axis(label: str, names: Iterable[object], pitch: float = 18) -> Axis:
    """The same from the top down."""
    axis = name_axis(label, names, pitch)
    return replace(axis, low=axis.high, high=axis.low, turned=False)


def widest(axis: Axis) -> float:
    """About how long the axis's longest label is."""
    return LETTER_PIXELS * max(map(len, axis.tick_labels), default=0)


def colour_scale(
    label: str, span: tuple[float, float], stops: Sequence[str] = colours.AMOUNT
) -> Scale:
    """A colour bar. Values beyond `span` take the colour of its end."""
    shades = colours.ramp(stops, SHADES)
    return Scale(number_axis(label, span, 150), shades, tuple(map(colours.ink_on, shades)))


def signed_scale(label: str, values: ArrayLike, least: float = 1.0) -> Scale:
    """A colour bar about zero. It reaches at least `least`, so that small values stay pale."""
    reach = extent(np.abs(values), 0, least)[1]
    return colour_scale(label, (-reach, reach), colours.SIGNED)


def thinned(names: Sequence[str], most: int = PAGE_ROWS) -> tuple[list[str], str]:
    """Up to `most` names, evenly spread, and the words that tell a reader so."""
    if len(names) <= most:
        return list(names), ""
    places = np.linspace(0, len(names) - 1, most).round().astype(int)
    return [names[place] for place in places], f" ({most} of {len(names):,})"


def pages(names: list[str]) -> dict[str, list[str]]:
    """`PAGE_ROWS` names at a time, each under a title such as "61 to 120 of 384"."""
    titled = {}
    for start in range(0, len(names), PAGE_ROWS)[:MAX_PAGES]:
        page = names[start : start + PAGE_ROWS]
        titled[f"{start + 1} to {start + len(page)} of {len(names):,}"] = page
    return titled
