"""The charts of effects: by population, by feature and by state."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from gpuhet.analysis.effects.result import ALL, DISCOVERY, Effects
from gpuhet.report.drawing import colours
from gpuhet.report.drawing.chart import Axis, Chart, Grid, Numbers, Points, Scale
from gpuhet.report.drawing.layout import (
    column_axis,
    extent,
    name_axis,
    number_axis,
    pitch_for,
    row_axis,
    signed_scale,
    upright_guide,
)
from gpuhet.report.ranking import ranked_shifts
from gpuhet.report.vocabulary import Vocabulary

MAX_FEATURES = 40  # in a heat map: those of the largest effects
MAX_LARGEST = 14
EFFECT = "Effect (SD of control cells)"
FINDING = f"Differs (q < {DISCOVERY})"
DETAILS = {"low": "95% interval from", "high": "95% interval to", "q_value": "q"}


def _cube(table: pd.DataFrame, value: str, axes: Mapping[str, Sequence[object]]) -> Numbers:
    """The value and its `DETAILS`, along the first axis of an array that has the other `axes`."""
    places = np.array(
        [pd.Index(names, object).get_indexer(table[c].astype(object)) for c, names in axes.items()]
    )
    known = (places >= 0).all(axis=0)
    cube = np.full((1 + len(DETAILS), *map(len, axes.values())), np.nan)
    cube[:, *places[:, known]] = table[[value, *DETAILS]].to_numpy(float)[known].T
    return cube


def _heat_map(title: str, across: Axis, down: Axis, estimates: Numbers, scale: Scale) -> Chart:
    details = dict(zip(DETAILS.values(), estimates[1:], strict=True))
    rows, columns = np.nonzero(details["q"] < DISCOVERY)
    legend = [(FINDING, colours.INK)]
    if np.isnan(estimates[0]).any():
        legend.append(("Cannot tell", colours.PALE))
    marks = (
        Grid(estimates[0], scale, details=details),
        Points(columns, rows, colours.INK, radius=2.2),
    )
    return Chart(title, across, down, marks, tuple(legend))


class EffectCharts:
    """The charts of one comparison, which share their colour scale and their features."""

    def __init__(self, effects: Effects, words: Vocabulary) -> None:
        self._effects, self._words = effects, words
        self._row_label = words.compared.capitalize()
        self.shifts = ranked_shifts(effects)
        # By population: the places of its shifts.
        self.rows = self.shifts.groupby("population", observed=True).indices
        self._populations = pd.Index(effects.populations.index)
        self._features = list(self.shifts["feature"].unique()[:MAX_FEATURES])
        self._states = [ALL, *range(len(effects.state_names))]
        axes = {
            "population": list(self._populations),
            "feature": self._features,
            "state": self._states,
        }
        self._cube = _cube(self.shifts, "effect", axes)
        findings = self.shifts["effect"][self.shifts["significant"]]
        self._scale = signed_scale(EFFECT, findings if len(findings) else self._cube[0, :, :, 0])
        self._labels = [words.feature(feature) for feature in self._features]
        self._subjects = self.shifts[["population", "feature", "state"]].to_numpy(object)
        self._estimates = self.shifts[["effect", *DETAILS]].to_numpy(float)

    def describe(self, row: int) -> str:
        """The feature of a row of `shifts`, and its state if it has one."""
        _, feature, state = self._subjects[row]
        name = self._words.feature(feature)
        return name if state == ALL else f"{name} in “{self._effects.state_names[state]}”"

    def by_population(self, populations: Sequence[str]) -> Chart | None:
        """Population x feature, in all cells."""
        if not self._features:
            return None
        estimates = self._cube[..., 0][:, self._populations.get_indexer(pd.Index(populations))]
        axes = column_axis("Feature", self._labels), row_axis(self._row_label, populations)
        return _heat_map("Effects in all cells", *axes, estimates, self._scale)

    def by_state(self, population: str) -> Chart | None:
        """State x feature, for one population."""
        if len(self._states) < 3 or population not in self.rows:
            return None
        estimates = self._cube[:, self._populations.get_loc(population)].swapaxes(1, 2)
        axes = (
            column_axis("Feature", self._labels),
            row_axis("State", ["All cells", *self._effects.state_names]),
        )
        return _heat_map(f"{population}: effects within each state", *axes, estimates, self._scale)

    def abundances(self, populations: Sequence[str]) -> Chart | None:
        """Population x state: how the states' shares changed."""
        if len(self._states) < 3:
            return None
        table = self._effects.abundances
        estimates = _cube(
            table, "log2_ratio", {"population": populations, "state": self._states[1:]}
        )
        scale = signed_scale("Change in share (log2 odds)", table["log2_ratio"], 2)
        axes = (
            column_axis("State", self._effects.state_names),
            row_axis(self._row_label, populations),
        )
        return _heat_map("Changes in the states' shares", *axes, estimates, scale)

    def likeness(self, populations: Sequence[str]) -> Chart:
        """The cosines between the signatures of some populations."""
        signatures = self._effects.signatures.loc[list(populations)].to_numpy(float)
        units = signatures / np.linalg.norm(signatures, axis=1, keepdims=True)
        pitch = pitch_for(len(populations), 24, 700)
        return Chart(
            "How alike the hits are, phenotype by phenotype",
            name_axis("", populations, pitch),
            name_axis("", populations, pitch, down=True),
            (Grid(units @ units.T, signed_scale("Cosine of the signatures", 1)),),
        )

    def largest(self, population: str | None = None) -> Chart | None:
        """The largest effects with their intervals: of one population, or the best of each."""
        if population is None:
            rows = np.sort([rows[0] for rows in self.rows.values()])[:MAX_LARGEST]
            rows = rows if len(rows) > 3 else np.arange(len(self.shifts))[:MAX_LARGEST]
        else:
            rows = np.asarray(self.rows.get(population, ()))[:MAX_LARGEST]
        if not len(rows):
            return None
        labels = [
            self.describe(row) if population else f"{self._subjects[row, 0]}: {self.describe(row)}"
            for row in rows
        ]
        title = f"{population}: largest effects" if population else "The largest effects"
        return self._intervals(title, rows, labels)

    def in_each_state(self, population: str, feature: str) -> Chart | None:
        """One feature's effect in all cells and within the states, the largest first."""
        rows = np.asarray(self.rows.get(population, ()), int)
        rows = rows[self._subjects[rows, 1] == feature]
        if len(rows) < 3:
            return None
        rows = rows[np.argsort(self._subjects[rows, 2] != ALL, kind="stable")][:MAX_LARGEST]
        names = dict(zip(self._states, ["All cells", *self._effects.state_names], strict=True))
        labels = [names[state] for state in self._subjects[rows, 2]]
        return self._intervals(f"{self._words.feature(feature)}, state by state", rows, labels)

    def _intervals(self, title: str, rows: Numbers, labels: list[str]) -> Chart:
        effect, low, high, q_value = self._estimates[rows].T
        down, y = name_axis("", labels, 19, down=True), np.arange(len(rows))
        details = dict(zip(DETAILS.values(), (low, high, q_value), strict=True))
        kinds = {(FINDING, colours.BLUE): q_value < DISCOVERY}
        others = "Not tested" if np.isnan(q_value).all() else "Not shown to differ"
        kinds[others, colours.GREY] = ~(q_value < DISCOVERY)
        marks = [
            Points(np.where(shown, effect, np.nan), y, colour, None, 4, details, (low, high))
            for (_, colour), shown in kinds.items()
        ]
        return Chart(
            title,
            number_axis(
                f"{EFFECT}, with 95% interval", extent(effect, low, high, 0, margin=0.05), 200
            ),
            down,
            (upright_guide(0, down), *marks),
            tuple(kind for kind, shown in kinds.items() if shown.any()),
        )
