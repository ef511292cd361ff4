"""Axes, colour bars and labels: where things go in a chart."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpuhet.report.drawing import colours
from gpuhet.report.drawing.chart import Axis, Chart, Curve, Labels, Numbers, Points, Scale, texts
from gpuhet.report.wording import shortened

LINE_PIXELS = 12  # the least distance between two labels of 11 px
LETTER_PIXELS = 6.5
TICK_PIXELS = 60  # the usual distance between numbers along an axis
WRITTEN_PITCH = 32  # the narrowest cell that holds a number
MAX_LETTERS = 56  # of a name on an axis; tooltips give all of it
MAX_LABELS = 60  # dots that may be named in one chart
LABEL_LETTERS = 22
LABEL_GAP = 7  # pixels from a dot's centre to its name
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
    wanted = np.r_[0, signed, 5 * signed, 2 * signed, round_numbers(low, high, 5)]  # roundest first
    wanted = wanted[(wanted >= low) & (wanted <= high)]
    room = min(0.75 * TICK_PIXELS, length / 6) * (span[1] - span[0]) / length
    ticks: dict[float, str] = {}
    for value, place in zip(wanted.tolist(), np.arcsinh(wanted / cofactor).tolist(), strict=True):
        if all(abs(place - taken) >= room for taken in ticks):
            ticks[place] = _tick_label(value)
    places = tuple(sorted(ticks))
    labels = tuple(ticks[place] for place in places)
    return Axis(label, *span, length, places, labels, cofactor=float(cofactor))


def name_axis(label: str, names: Iterable[object], pitch: float, *, down: bool = False) -> Axis:
    """Names, `pitch` apart, from the left or `down` from the top. Those that fit are labelled."""
    written = tuple(map(str, names))
    step = math.ceil(LINE_PIXELS / pitch)
    labels = tuple(shortened(text, MAX_LETTERS) for text in written[::step])
    ends = (-0.5, len(written) - 0.5)
    return Axis(
        label,
        *(ends[::-1] if down else ends),
        length=pitch * len(written),
        ticks=tuple(range(0, len(written), step)),
        tick_labels=labels,
        names=written,
        turned=not down and max(map(len, labels)) * LETTER_PIXELS > pitch * step,
    )


def widest(axis: Axis) -> float:
    """About how long the axis's longest label is."""
    return LETTER_PIXELS * max(map(len, axis.tick_labels), default=0)


def pitch_for(count: int, most: float, room: float) -> float:
    """The distance between `count` names: `most` where that fits in `room`, else what does."""
    return min(most, room / count)


def row_axis(label: str, names: Sequence[object]) -> Axis:
    """Names from the top down, closer where they are many, but every one labelled."""
    return name_axis(label, names, max(pitch_for(len(names), 22, 480), 13), down=True)


def column_axis(label: str, names: Sequence[object]) -> Axis:
    """The same from the left."""
    return name_axis(label, names, max(pitch_for(len(names), 26, 420), 14))


def colour_scale(
    label: str,
    span: tuple[float, float],
    stops: Sequence[str] = colours.AMOUNT,
    length: float = 150,
) -> Scale:
    """A colour bar. Values beyond `span` take the colour of its end."""
    shades = colours.ramp(stops, SHADES)
    return Scale(number_axis(label, span, length), shades, tuple(map(colours.ink_on, shades)))


def signed_scale(label: str, values: ArrayLike, least: float = 1.0) -> Scale:
    """A colour bar about zero. It reaches at least `least`, so that small values stay pale."""
    reach = extent(np.abs(values), 0, least)[1]
    return colour_scale(label, (-reach, reach), colours.SIGNED, 190)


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


def upright_guide(x: float, axis: Axis) -> Curve:
    """A faint line at `x`, over the whole of the y `axis`."""
    return Curve(np.array([x, x]), np.array([axis.low, axis.high]), colours.GREY, "guide")


def dot_labels(
    across: Axis,
    up: Axis,
    x: Numbers,
    y: Numbers,
    names: Iterable[object],
    first: Sequence[str] = (),
) -> Labels:
    """Name the dots that have room for it: those called `first`, then the outermost."""
    left = (x - across.low) / (across.high - across.low) * across.length
    top = (y - up.low) / (up.high - up.low) * up.length
    drawn = np.flatnonzero(np.isfinite(left + top))
    left, top, short = left[drawn], top[drawn], texts(names)[drawn]
    boxes = np.c_[left - 3, left + 3, top]  # of the dots, then the names: start, end and line
    chosen, sides = [], []
    outward = np.hypot(left - np.median(left), top - np.median(top)) if len(drawn) else left
    urgent = np.isin(short, first)
    for dot in np.lexsort((-outward, ~urgent))[:MAX_LABELS]:
        short[dot] = shortened(short[dot], LABEL_LETTERS)
        taken = boxes[len(drawn) :] if urgent[dot] else boxes  # an urgent name may cover dots
        same_line = taken[np.abs(taken[:, 2] - top[dot]) < LINE_PIXELS - 2]
        for side in (1, -1) if left[dot] > across.length / 2 else (-1, 1):
            near = left[dot] + side * LABEL_GAP
            start, end = sorted((near, near + side * 0.9 * LETTER_PIXELS * len(short[dot])))
            inside = start >= 0 and end <= across.length + LABEL_GAP
            if inside and not ((same_line[:, 0] < end) & (same_line[:, 1] > start)).any():
                boxes = np.vstack([boxes, (start, end, top[dot])])
                chosen.append(dot)
                sides.append(side)
                break
    return Labels(x[drawn][chosen], y[drawn][chosen], short[chosen], np.array(sides))


def choice_chart(title: str, x_label: str, y_label: str, values: Any, chosen: int | None) -> Chart:
    """A Series against its index of small whole numbers, with the chosen one picked out."""
    x, y = values.index.to_numpy(float), values.to_numpy(float)
    picked = x == chosen
    return Chart(
        title,
        number_axis(x_label, (x.min() - 0.5, x.max() + 0.5), 260, x[:: math.ceil(len(x) / 10)]),
        number_axis(y_label, extent(y, 0, margin=0.07), 170),
        (
            Curve(x, y, colours.BLUE, "guide"),
            Points(x[~picked], y[~picked], colours.BLUE, radius=3.5),
            Points(x[picked], y[picked], colours.ORANGE, radius=6),
        ),
        (("Chosen", colours.ORANGE),) if picked.any() else (),
    )
