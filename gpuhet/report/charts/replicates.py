"""The chart of one finding: each replicate's value, beside those of its controls."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gpuhet.analysis.design.result import UNIT
from gpuhet.analysis.effects.result import Effects
from gpuhet.analysis.effects.summaries import ALL, CELL_COUNT, STATE_SHARE
from gpuhet.core.names import natural_key
from gpuhet.report.drawing import colours
from gpuhet.report.drawing.chart import Chart, Curve, Mark, Numbers, Points
from gpuhet.report.drawing.layout import asinh_axis, extent, name_axis
from gpuhet.report.facts import control_names
from gpuhet.report.vocabulary import Vocabulary
from gpuhet.report.wording import counted, shortened

MAX_CONTEXTS = 6  # side by side
MAX_DOTS = 48  # of one column; more are thinned
HEIGHT = 230
SPREAD = 0.2  # of a column's width, to either side


class ReplicateCharts:
    """The charts of any population and feature."""

    def __init__(self, effects: Effects, words: Vocabulary) -> None:
        self._effects, self._words = effects, words
        if (design := effects.design) is None:
            return
        samples, names = effects.replicates, design.names(UNIT)
        self._names, self._units = np.where(names == "", samples["name"], names), design.units()
        self._blocks = pd.factorize(samples["block"])[0]
        self._contexts, self._treatments = design.label("context"), design.label("treatment")
        self._rows = samples.groupby("population").indices
        self._of_treatment = samples.groupby(self._treatments).indices
        # A screen without controls is compared with its other wells.
        self._control = design.control if design.control.any() else np.ones(len(design), bool)
        self._control_name = control_names(effects)
        self._context_codes = pd.factorize(self._contexts)[0]

    def _values(self, feature: str, state: Any) -> tuple[Numbers, Numbers, str, float]:
        """Each sample's place on the axis and its cells, and the axis's label and cofactor."""
        effects, means = self._effects, self._effects.sample_means
        assert means is not None
        layer = 0 if state == ALL else 1 + state
        if feature == CELL_COUNT:
            return means.cells[0] / means.fields, means.cells[0], "Cells per field", math.nan
        if feature == STATE_SHARE:
            totals = means.cells[1:].sum(axis=0)
            shares = 100 * means.cells[layer] / np.where(totals, totals, np.nan)
            return shares, totals, "Share of the cells (%)", math.nan
        scores, label = means.means[layer, means.features.index(feature)], ""
        if effects.is_screen:
            scores, label = effects.summaries[feature].to_numpy(), ", corrected"
        cofactor, centre, sd = effects.scales.loc[feature, ["cofactor", "centre", "sd"]]
        label = self._words.with_unit(feature) + label
        return centre + sd * scores, means.cells[layer], label, cofactor

    def _columns(self, population: str) -> list[tuple[str, Numbers]]:
        """Names and samples: the controls and then the treatment, for each of its contexts."""
        first = self._rows[population][0]
        treatment, own = self._treatments[first], self._contexts[first]
        alike = self._of_treatment[treatment]
        contexts = sorted(set(self._contexts[alike]), key=natural_key)
        columns = []
        for context in contexts if len(contexts) <= MAX_CONTEXTS else [own]:
            treated = alike[self._contexts[alike] == context]
            controls = self._control & (self._context_codes == self._context_codes[treated[0]])
            controls[treated] = False
            paired = controls & np.isin(self._blocks, self._blocks[treated])
            controls = np.flatnonzero(paired if paired.any() else controls)
            for name, rows in ((self._control_name, controls), (treatment, treated)):
                columns.append((f"{name}\n{context}".strip(), rows))
        return columns

    def chart(self, population: str, feature: str, state: Any = ALL) -> Chart | None:
        """None for results that were stored without their samples' means."""
        if self._effects.design is None or self._effects.sample_means is None:
            return None
        values, cells, label, cofactor = self._values(feature, state)
        columns = self._columns(population)
        pitch = 150 if len(columns) == 2 else 96
        dots: list[Points] = []
        ticks, block_means = [], []
        for place, (name, rows) in enumerate(columns):
            rows = rows[np.isfinite(values[rows])]
            _, first, unit = np.unique(self._units[rows], return_index=True, return_inverse=True)
            y = np.bincount(unit, values[rows]) / np.bincount(unit)
            counts, blocks = np.bincount(unit, cells[rows]), self._blocks[rows[first]]
            block_means.append({b: y[blocks == b].mean() for b in set(blocks.tolist())})
            shown = np.argsort(blocks, kind="stable")[:: math.ceil(len(y) / MAX_DOTS) or 1]
            spread = SPREAD * (len(set(blocks.tolist())) < len(y))
            x = place + np.linspace(-spread, spread, len(shown))
            colour = colours.BLUE if place % 2 else colours.GREY
            names = self._names[rows[first]][shown].astype(object)
            dots.append(Points(x, y[shown], colour, names, details={"Cells": counts[shown]}))
            lines = [shortened(line, pitch // 6) for line in name.splitlines()]
            lines.append(counted(len(y), "replicate"))
            if counts.sum() > len(rows):  # or the rows of the table were wells
                lines.append(counted(int(counts.sum()), "cell"))
            ticks.append("\n".join(lines))
        across = name_axis("", (" ".join(name.split()) for name, _ in columns), pitch)
        across = replace(across, tick_labels=tuple(ticks), turned=False)
        ends = [dot.y for dot in dots] + [0] * (feature in (CELL_COUNT, STATE_SHARE))
        up = asinh_axis(label, extent(*ends, margin=0.07), HEIGHT, cofactor)
        marks: list[Mark] = [_joining(block_means)] if self._effects.block else []
        return Chart(self._title(feature, state), across, up, (*marks, *dots))

    def _title(self, feature: str, state: Any) -> str:
        cells = "all cells" if state == ALL else f"“{self._effects.state_names[state]}”"
        if feature in (CELL_COUNT, STATE_SHARE):
            return f"Each replicate's {'number of cells' if state == ALL else f'share of {cells}'}"
        return f"Each replicate's {self._words.feature(feature)}, in {cells}"


def _joining(means: list[dict[int, float]]) -> Curve:
    """A line for each block, from its mean in a column of controls to its mean in the next."""
    points = [
        point
        for place in range(0, len(means), 2)
        for block in means[place].keys() & means[place + 1].keys()
        for point in (
            (place, means[place][block]),
            (place + 1, means[place + 1][block]),
            (np.nan,) * 2,
        )
    ]
    x, y = np.reshape(points, (-1, 2)).T
    return Curve(x, y, colours.GREY, "guide")
