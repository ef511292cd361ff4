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
KEYS = ("population", "feature", "state")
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
        sizes = shifts["effect"][shifts["significant"]]
        self._scale = signed_scale(EFFECT, sizes if len(sizes) else shifts["effect"])

    def _of(self, population: str) -> pd.DataFrame:
        return self._shifts.iloc[self._rows.get(population, [])]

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
        table = self._of(population)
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
        table = self._shifts if population is None else self._of(population)
        if population is None and len(self._rows) > 3:
            table = table.drop_duplicates("population")
        labels = []
        for name, feature, state in zip(*(table[c][:MAX_LARGEST] for c in KEYS), strict=True):
            within = "" if state == ALL else f" in “{self._states[state]}”"
            labels.append(f"{name}: " * (not population) + self._words.feature(feature) + within)
        title = f"{population}: largest effects" if population else "The largest effects"
        return _intervals(title, table, labels) if labels else None

    def in_each_state(self, population: str, feature: str) -> Chart | None:
        """One feature's effect in all cells and within the states, the largest first."""
        table = self._of(population)
        if len(table := table[table["feature"] == feature]) < 3:
            return None
        table = table.iloc[np.argsort((table["state"] != ALL).to_numpy(), kind="stable")]
        labels = [self._states[state] for state in table["state"][:MAX_LARGEST]]
        return _intervals(f"{self._words.feature(feature)}, state by state", table, labels)


def _intervals(title: str, shifts: pd.DataFrame, labels: list[str]) -> Chart:
    """The first rows of some shifts, one for each label."""
    effect, *estimates = (shifts[c].to_numpy(float)[: len(labels)] for c in ["effect", *DETAILS])
    (low, high, q_value), legend = estimates, [("Not tested", colours.GREY)]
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
        details=dict(zip(DETAILS.values(), estimates, strict=True)),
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
