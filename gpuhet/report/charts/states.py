"""The charts of cell states: their markers, and their shares of the populations."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from gpuhet.analysis.states.result import States
from gpuhet.report.drawing import colours, layout, plots
from gpuhet.report.drawing.chart import Bars, Chart, Legend, Numbers
from gpuhet.report.drawing.layout import name_axis, row_axis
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
    return plots.heat_map(
        "What each state is high and low in",
        name_axis("Marker", map(words.feature, states.levels.columns[shown])),
        row_axis("State", rows),
        scaled[:, shown],
        layout.signed_scale("Median (SD from the mean cell)", scaled.clip(-MAX_Z, MAX_Z)),
        details={"Median, in the table's units": states.levels.to_numpy(float)[:, shown]},
    )


def stacked(title: str, rows: Sequence[str], shares: Numbers, legend: Legend, noun: str) -> Chart:
    """A bar for each population, divided by its `shares` of what the legend names."""
    across = layout.number_axis(SHARE.format(noun), (0, 100), 360)
    return Chart(
        title, across, row_axis(noun.capitalize(), rows, 15), (Bars(100 * shares),), legend
    )


def shares(
    states: States, populations: list[str], words: Vocabulary, classes: pd.Series | None = None
) -> Chart:
    """Each population's make-up, with its class beside its name."""
    known = {} if classes is None else classes.to_dict()
    rows = [f"{name} ({known[name]})" if name in known else name for name in populations]
    title, noun = f"The states' shares of each {words.population}", words.population
    values = states.profiles.loc[populations].to_numpy()
    return stacked(title, rows, values, colours.of_states(states.names), noun)


def by_class(states: States, classes: pd.Series | None, words: Vocabulary) -> Chart | None:
    """Each state's share of each population, class by class. None with many classes, or none."""
    if classes is None or not 1 < classes.nunique() <= MAX_CLASSES or states.n_states < 2:
        return None
    x = np.arcsinh(100 * states.profiles.reindex(classes.index).to_numpy(float).T)
    legend, kinds = colours.coded(classes, "class")
    across = layout.asinh_axis(
        SHARE.format(words.population), layout.extent(x, 0, margin=0.02), 420, 1
    )
    down, rows = row_axis("State", states.names, 12 + 6 * len(legend)), np.c_[: len(x)]
    title = "The states' shares, class by class"
    return plots.dot_rows(title, across, down, legend, x, rows, kinds, classes.index)
