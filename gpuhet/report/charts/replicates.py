"""The chart of one finding: each replicate's value, beside those of its controls."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpuhet.analysis.arrays import Rows
from gpuhet.analysis.design.result import CONTEXT, UNIT
from gpuhet.analysis.design.structure import first_of_each
from gpuhet.analysis.effects.result import Effects
from gpuhet.analysis.effects.summaries import ALL, CELL_COUNT, STATE_SHARE
from gpuhet.core.names import natural_key
from gpuhet.report.drawing import colours
from gpuhet.report.drawing.chart import Chart, Curve, Numbers, Points, texts
from gpuhet.report.drawing.layout import asinh_axis, extent, name_axis
from gpuhet.report.facts import compared_colours, control_names
from gpuhet.report.vocabulary import Vocabulary
from gpuhet.report.wording import counted, shortened

MAX_CONTEXTS = 6  # side by side
MAX_DOTS = 48  # of one column; more are thinned
MAX_TOGETHER = 3  # so few treatments, or classes, are all shown
HEIGHT, PITCH = 230, 104
SPREAD = 0.2  # of a column's width, to either side


class ReplicateValues(NamedTuple):
    """The replicates of one population."""

    names: Numbers
    blocks: Numbers
    values: Numbers
    cells: Numbers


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
        self._colours = compared_colours(effects)
        self._control_name = control_names(effects) if design.control.any() else "Other wells"
        self._prefix = "" if design.columns(CONTEXT) else "time "  # a bare number says nothing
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

    def _comparisons(self, population: str) -> list[dict[str, Rows]]:
        """For each context of a treatment, the samples by name: first the controls."""
        first = self._rows[population][0]
        treatment, own = self._treatments[first], self._contexts[first]
        alike = self._of_treatment[treatment]
        contexts = sorted(set(self._contexts[alike]), key=natural_key)
        comparisons = []
        for context in contexts if len(contexts) <= MAX_CONTEXTS else [own]:
            treated = alike[self._contexts[alike] == context]
            controls = self._control & (self._context_codes == self._context_codes[treated[0]])
            controls[treated] = False
            where = f"\n{self._prefix}{context}" if context else ""
            columns = {treatment + where: treated}
            if not context and len(compared := self._effects.populations.index) <= MAX_TOGETHER:
                columns = {name: self._rows[name] for name in compared}
            blocks = self._blocks[np.concatenate(list(columns.values()))]
            paired = controls & np.isin(self._blocks, blocks)
            rows = np.flatnonzero(paired if paired.any() else controls)
            comparisons.append({self._control_name + where: rows} | columns)
        return comparisons

    def _column(self, rows: Rows, values: Numbers, cells: Numbers) -> ReplicateValues:
        rows = rows[np.isfinite(values[rows])]
        rows = rows[np.argsort(self._blocks[rows], kind="stable")]
        unit = pd.factorize(self._units[rows])[0]
        first = rows[first_of_each(unit)]
        means = np.bincount(unit, values[rows]) / np.bincount(unit)
        return ReplicateValues(
            self._names[first], self._blocks[first], means, np.bincount(unit, cells[rows])
        )

    def chart(self, population: str, feature: str, state: Any = ALL) -> Chart | None:
        """None for results that were stored without their samples' means."""
        if self._effects.design is None or self._effects.sample_means is None:
            return None
        values, cells, label, cofactor = self._values(feature, state)
        lines: list[Curve] = []
        dots: list[Points] = []
        names, ticks = [], []
        for comparison in self._comparisons(population):
            columns = [self._column(rows, values, cells) for rows in comparison.values()]
            lines += [_joining(columns, len(dots))] if self._effects.block else []
            for place, (name, column) in enumerate(zip(comparison, columns, strict=True)):
                colour = self._colours.get(name, colours.BLUE if place else colours.GREY)
                dots.append(_dots(column, len(dots), colour))
                names.append(" ".join(name.split()))
                ticks.append(_caption(name, column))
        across = replace(name_axis("", names, PITCH), tick_labels=tuple(ticks), turned=False)
        ends = [dot.y for dot in dots] + [0] * (feature in (CELL_COUNT, STATE_SHARE))
        up = asinh_axis(label, extent(*ends, margin=0.07), HEIGHT, cofactor)
        return Chart(self._title(feature, state), across, up, (*lines, *dots))

    def _title(self, feature: str, state: Any) -> str:
        if feature == CELL_COUNT:
            return "Each replicate's number of cells"
        if state == ALL:
            return f"Each replicate's {self._words.feature(feature)}"
        name = self._effects.state_names[state]
        what = "share of" if feature == STATE_SHARE else f"{self._words.feature(feature)} in"
        return f"Each replicate's {what} “{name}”"


def _dots(column: ReplicateValues, place: int, colour: str) -> Points:
    """Replicates that share a block are spread out, in the order of the blocks."""
    names, blocks, y, cells = (part[:: math.ceil(len(part) / MAX_DOTS) or 1] for part in column)
    spread = SPREAD * (len(set(blocks)) < len(blocks))
    x = place + np.linspace(-spread, spread, len(y))
    return Points(x, y, colour, texts(names), details={"Cells": cells})


def _caption(name: str, column: ReplicateValues) -> str:
    lines = [shortened(line, PITCH // 6) for line in name.splitlines()]
    lines.append(counted(len(column.values), "replicate"))
    if column.cells.max(initial=0) > 1:  # or the rows of the table were wells
        lines.append(counted(int(column.cells.sum()), "cell"))
    return "\n".join(lines)


def _joining(columns: list[ReplicateValues], start: int) -> Curve:
    """A line for each block, through its mean in each column."""
    blocks = np.unique(columns[0].blocks)
    y = np.full((len(blocks), len(columns) + 1), np.nan)  # the last column ends each line
    for place, column in enumerate(columns):
        members = blocks[:, None] == column.blocks
        y[:, place] = members @ column.values / np.where(members.any(1), members.sum(1), np.nan)
    x = np.tile(start + np.arange(len(columns) + 1.0), len(blocks))
    return Curve(x, y.ravel(), colours.GREY, "guide")
