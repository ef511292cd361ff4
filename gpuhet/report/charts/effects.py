"""The charts of effects: by population, by feature and by state."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from gpuhet.analysis.effects.result import Effects
from gpuhet.analysis.effects.summaries import ALL, DISCOVERY
from gpuhet.report.drawing import colours, plots
from gpuhet.report.drawing.chart import Chart
from gpuhet.report.drawing.layout import extent, name_axis, number_axis, row_axis, signed_scale
from gpuhet.report.ranking import population_doses, ranked_shifts
from gpuhet.report.vocabulary import Vocabulary

MAX_FEATURES = 40  # in a heat map: those of the largest effects
MAX_LARGEST = 14
MAX_IN_CLASSES = 1000  # populations that are compared each with each
EFFECT = "Effect (SD of the controls)"
DIFFERS = f"Differs (q < {DISCOVERY})"
DETAILS = {"low": "95% interval from", "high": "95% interval to", "q_value": "q"}


class EffectCharts:
    """The charts of some populations, which share their colour scale and their features."""

    def __init__(self, effects: Effects, words: Vocabulary, populations: Sequence[str]) -> None:
        self._effects, self._words = effects, words
        shifts = ranked_shifts(effects.shifts[effects.shifts["population"].isin(populations)])
        self._shifts, self._rows = shifts, shifts.groupby("population", observed=True).indices
        self._features = {f: words.feature(f) for f in shifts["feature"].unique()[:MAX_FEATURES]}
        self._states: dict[Any, str] = {ALL: "All cells"}
        self._states |= enumerate(effects.state_names)
        # As arrays, since a page has a thousand small charts of them.
        self._keys = shifts[["population", "feature", "state"]].to_numpy(object)
        self._estimates = shifts[["effect", *DETAILS]].to_numpy(float)
        sizes = shifts["effect"][shifts["significant"]]
        self._scale = signed_scale(EFFECT, sizes if len(sizes) else shifts["effect"])

    def _heat_map(
        self, title: str, table: pd.DataFrame, scale: Any, **axes: dict[Any, str]
    ) -> Chart:
        """`axes` are two columns of the table, down and across, each with its values' names."""
        rows, columns = (
            pd.Index(list(names), object).get_indexer(table[column].astype(object))
            for column, names in axes.items()
        )
        shown, (down, across) = (rows >= 0) & (columns >= 0), axes.values()
        grids = np.full((1 + len(DETAILS), len(down), len(across)), np.nan)
        grids[:, rows[shown], columns[shown]] = table[["effect", *DETAILS]].to_numpy(float)[shown].T
        labels = [(self._words.compared if c == "population" else c).capitalize() for c in axes]
        return plots.heat_map(
            title,
            name_axis(labels[1], across.values(), 18),
            row_axis(labels[0], down.values()),
            grids[0],
            scale,
            dots={(DIFFERS, colours.INK): grids[-1] < DISCOVERY},
            details=dict(zip(DETAILS.values(), grids[1:], strict=True)),
        )

    def by_population(self, populations: Sequence[str]) -> Chart | None:
        """Population x feature, in all cells."""
        if (table := self._shifts[self._shifts["state"] == ALL]).empty:
            return None
        title, rows = "Effects in all cells", {name: name for name in populations}
        return self._heat_map(title, table, self._scale, population=rows, feature=self._features)

    def by_state(self, population: str) -> Chart | None:
        """State x feature, for one population."""
        table = self._shifts.iloc[self._rows.get(population, [])]
        compared = set(table["state"].unique())
        states = {state: name for state, name in self._states.items() if state in compared}
        if len(states) < 2 or len(self._states) < 3:
            return None
        title = f"{population}: effects within each state"
        return self._heat_map(title, table, self._scale, state=states, feature=self._features)

    def abundances(self, populations: Sequence[str]) -> Chart | None:
        """Population x state: how the states' shares changed."""
        if len(states := dict(enumerate(self._effects.state_names))) < 2:
            return None
        table = self._effects.abundances.rename(columns={"log2_ratio": "effect"})
        scale = signed_scale("Change in share (log2 odds)", table["effect"], 2)
        title, rows = "Changes in the states' shares", {name: name for name in populations}
        return self._heat_map(title, table, scale, population=rows, state=states)

    def largest(self, population: str | None = None) -> Chart | None:
        """The largest effects with their intervals: of one population, or the best of each."""
        rows: Any = self._rows.get(population, [])
        if population is None:
            rows = sorted(rows[0] for rows in self._rows.values())
            rows = rows if len(rows) > 3 else np.arange(len(self._keys))
        labels = []
        for name, feature, state in self._keys[rows[:MAX_LARGEST]]:
            within = "" if state == ALL else f" in “{self._states[state]}”"
            labels.append(f"{name}: " * (not population) + self._words.feature(feature) + within)
        title = f"{population}: largest effects" if population else "The largest effects"
        return _intervals(title, self._estimates[rows[:MAX_LARGEST]], labels) if labels else None

    def in_each_state(self, population: str, feature: str) -> Chart | None:
        """One feature's effect in all cells and within the states, the largest first."""
        rows = np.asarray(self._rows.get(population, []), int)
        if len(rows := rows[self._keys[rows, 1] == feature]) < 3:
            return None
        rows = rows[np.argsort(self._keys[rows, 2] != ALL, kind="stable")][:MAX_LARGEST]
        title = f"{self._words.feature(feature)}, state by state"
        return _intervals(
            title, self._estimates[rows], [*map(self._states.get, self._keys[rows, 2])]
        )


def _intervals(title: str, estimates: np.ndarray, labels: Sequence[object]) -> Chart:
    """`estimates` has a row for each label: an effect and its `DETAILS`."""
    (effect, low, high, q_value), legend = estimates.T, [("Not tested", colours.GREY)]
    if tested := not np.isnan(q_value).all():
        legend = [("Not shown to differ", colours.GREY), (DIFFERS, colours.BLUE)]
    label = EFFECT + ", with 95% interval" * tested
    return plots.ranking(
        title,
        number_axis(label, extent(effect, low, high, 0, margin=0.05), 200),
        row_axis("", labels),
        effect,
        tuple(legend),
        kinds=(q_value < DISCOVERY).astype(int),
        interval=(low, high),
        details=dict(zip(DETAILS.values(), estimates.T[1:], strict=True)),
    )


def _cosines(effects: Effects, populations: Sequence[str]) -> np.ndarray:
    signatures = effects.signatures.loc[list(populations)].to_numpy(float)
    units = signatures / np.linalg.norm(signatures, axis=1, keepdims=True).clip(1e-12)
    return np.asarray(units @ units.T)


def _square(title: str, names: Sequence[str], cosines: np.ndarray) -> Chart:
    axes = name_axis("", names, 18), row_axis("", names)
    return plots.heat_map(title, *axes, cosines, signed_scale("Cosine of the signatures", 1))


def likeness(effects: Effects, populations: Sequence[str]) -> Chart:
    """The cosines between the signatures of some populations."""
    title = "How alike the hits are, phenotype by phenotype"
    return _square(title, populations, _cosines(effects, populations))


def likeness_of_classes(effects: Effects, classes: pd.Series) -> Chart:
    """Class x class: the mean cosine between treatments that are not doses of one compound."""
    classes = classes.filter(effects.ranked_populations().index).head(MAX_IN_CLASSES)
    names, known = list(classes.index), classes.to_numpy()
    series = population_doses(effects)["series"]
    compounds = np.array([series.get(name, name) for name in names])
    cosines = pd.DataFrame(_cosines(effects, names)).mask(compounds[:, None] == compounds)
    means = cosines.groupby(known).mean().T.groupby(known).mean()
    title = "How alike different compounds are, class by class"
    return _square(title, list(means), means.to_numpy())
