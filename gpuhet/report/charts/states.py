"""The charts of cell states: their markers, and their shares of the populations."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from gpuhet.analysis.states.result import States
from gpuhet.report.drawing import colours
from gpuhet.report.drawing.chart import Bars, Chart, Grid, Legend, Numbers, Points, texts
from gpuhet.report.drawing.layout import (
    asinh_axis,
    column_axis,
    extent,
    name_axis,
    number_axis,
    row_axis,
    signed_scale,
)
from gpuhet.report.vocabulary import Vocabulary

MAX_MARKERS = 48  # in the heat map: those that differ most between the states
MAX_CLASSES = 8
SHARE = "Share of the {}'s cells (%)"
MAX_Z = 3  # SDs at the ends of the colour bar, so that one rare state does not pale the rest


def levels(states: States, words: Vocabulary) -> Chart:
    """State x marker, with each marker near the state that is highest in it."""
    scaled = states.scaled_levels.fillna(0).to_numpy(float)
    shown = np.argsort(-np.ptp(scaled, axis=0), kind="stable")[:MAX_MARKERS]
    shown = shown[np.argsort(scaled[:, shown].argmax(axis=0), kind="stable")]
    shares = states.profiles.mean().fillna(0)
    places = {state: f", in {place}" for state, place in states.confined.items()}
    rows = [f"{name} ({shares[i]:.1%}{places.get(i, '')})" for i, name in enumerate(states.names)]
    columns = [words.feature(marker) for marker in states.levels.columns[shown]]
    scale = signed_scale("Median (SD from the mean cell)", scaled.clip(-MAX_Z, MAX_Z))
    medians = {"Median, in the table's units": states.levels.to_numpy(float)[:, shown]}
    return Chart(
        "What each state is high and low in",
        column_axis("Marker", columns),
        name_axis("State", rows, 20, down=True),
        (Grid(scaled[:, shown], scale, details=medians),),
    )


def stacked_shares(
    title: str,
    rows: Sequence[str],
    shares: Numbers,
    legend: Legend,
    words: Vocabulary,
    width: float,
) -> Chart:
    """A bar for each population, divided by its `shares` of what the legend names."""
    across = number_axis(SHARE.format(words.population), (0, 100), width)
    down = row_axis(words.population.capitalize(), rows)
    return Chart(title, across, down, (Bars(100 * shares),), legend)


def shares(
    states: States, populations: list[str], words: Vocabulary, classes: pd.Series | None = None
) -> Chart:
    """Each population's make-up, with its class beside its name."""
    known = {} if classes is None else classes.to_dict()
    rows = [f"{name} ({known[name]})" if name in known else name for name in populations]
    legend = colours.of_states(states.names)
    title, values = (
        f"The states' shares of each {words.population}",
        states.profiles.loc[populations],
    )
    return stacked_shares(title, rows, values.to_numpy(float), legend, words, 480)


def by_class(states: States, classes: pd.Series | None, words: Vocabulary) -> Chart | None:
    """Each state's share of each population, class by class. None with many classes, or none."""
    if classes is None or not 1 < classes.nunique() <= MAX_CLASSES or states.n_states < 2:
        return None
    places = np.arcsinh(100 * states.profiles)
    legend = colours.of_names(classes, "class")
    members = [places[classes.reindex(places.index) == name] for name, _ in legend]
    offsets = np.linspace(-0.27, 0.27, len(members))
    marks = tuple(
        Points(
            table.to_numpy(float).ravel(),
            np.tile(np.arange(states.n_states) + offset, len(table)),
            colour,
            texts(table.index.repeat(states.n_states)),
            2.8,
        )
        for table, offset, (_, colour) in zip(members, offsets, legend, strict=True)
    )
    return Chart(
        "The states' shares, class by class",
        asinh_axis(SHARE.format(words.population), extent(places, 0, margin=0.02), 420, 1),
        name_axis("State", states.names, 12 + 6 * len(members), down=True),
        marks,
        legend,
    )
