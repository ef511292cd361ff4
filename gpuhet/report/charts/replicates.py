"""The chart of one finding: each replicate's value, beside those of its controls."""

import math
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from gpuhet.analysis.arrays import Rows
from gpuhet.analysis.design.result import CONTEXT
from gpuhet.analysis.effects.result import Effects
from gpuhet.analysis.effects.summaries import ALL, CELL_COUNT, STATE_SHARE
from gpuhet.analysis.scale import on_scale
from gpuhet.core.names import natural_key
from gpuhet.report.drawing import colours
from gpuhet.report.drawing.chart import Chart, Curve, Numbers, Points
from gpuhet.report.drawing.layout import asinh_axis, extent, name_axis
from gpuhet.report.facts import control_names
from gpuhet.report.vocabulary import Vocabulary
from gpuhet.report.wording import counted, shortened

MAX_CONTEXTS = 6  # side by side
MAX_DOTS = 48  # of one column; more are thinned
MAX_TOGETHER = 3  # so few treatments, or classes, are all shown
MAX_COLOURED = 12  # blocks
COUNTS = {CELL_COUNT: ("Cells per field", 1), STATE_SHARE: ("Share of the cells (%)", 100)}
HEIGHT, PITCH = 230, 104
SPREAD = 0.2  # of a column's width, to either side


class ReplicateCharts:
    """The charts of any population and feature, for results that have their samples' means."""

    def __init__(self, effects: Effects, words: Vocabulary) -> None:
        self._effects, self._words = effects, words
        self._values, self._comparisons = cache(self._find_values), cache(self._find_comparisons)
        table = effects.replicate_values(effects.scales.index[0], ALL)
        self._names, self._contexts = (table[c].to_numpy(object) for c in ("replicate", "context"))
        legend, self._blocks = colours.coded(table["block"], "plate")
        self._legend = legend if 1 < len(legend) <= MAX_COLOURED else ()
        self._rows, self._alike = (table.groupby(c).indices for c in ("population", "treatment"))
        self._treatments = table["treatment"].to_numpy(object)
        timed = effects.design is not None and not effects.design.columns(CONTEXT)
        self._prefix = "time " if timed else ""  # a bare number says nothing
        # A screen without controls is compared with its other wells.
        controlled = table["control"].any()
        self._control_name = control_names(effects) if controlled else "Other wells"
        self._controls = np.flatnonzero(table["control"] | (not controlled))

    def _find_comparisons(self, population: str) -> list[dict[str, Rows]]:
        """For each context of a treatment, the replicates by name: first the controls."""
        first, compared = self._rows[population][0], self._effects.populations.index
        alike, comparisons = self._alike[treatment := self._treatments[first]], []
        contexts = sorted(set(self._contexts[alike]), key=natural_key)
        for context in contexts if len(contexts) <= MAX_CONTEXTS else [self._contexts[first]]:
            where = f"\n{self._prefix}{context}" if context else ""
            columns = {treatment + where: alike[self._contexts[alike] == context]}
            if not context and len(compared) <= MAX_TOGETHER:
                columns = {name: self._rows[name] for name in compared}
            treated = np.concatenate(list(columns.values()))
            controls = self._controls[~np.isin(self._controls, treated)]
            controls = controls[self._contexts[controls] == context]
            paired = controls[np.isin(self._blocks[controls], self._blocks[treated])]
            controls = paired if len(paired) else controls
            comparisons.append({self._control_name + where: controls} | columns)
        return comparisons

    def _find_values(self, feature: str, state: Any) -> tuple[Numbers, Numbers, str, float]:
        """Each replicate's place on the axis and its cells, and the axis's label and cofactor."""
        table, screen = self._effects.replicate_values(feature, state), self._effects.is_screen
        cells = table["cells"].to_numpy()
        if feature in COUNTS:
            label, factor = COUNTS[feature]
            return factor * table["value"].to_numpy(), cells, label, math.nan
        cofactor = self._effects.scales.at[feature, "cofactor"]
        values = on_scale(table["corrected" if screen else "value"].to_numpy(), cofactor)
        return values, cells, self._words.with_unit(feature) + ", corrected" * screen, cofactor

    def chart(self, population: str, feature: str, state: Any = ALL) -> Chart:
        """A column of dots for the controls and for the population. Lines join the blocks."""
        values, cells, label, cofactor = self._values(feature, state)
        lines: list[Curve] = []
        dots: list[Points] = []
        captions = {}
        for comparison in self._comparisons(population):
            columns = [rows[np.isfinite(values[rows])] for rows in comparison.values()]
            lines += [self._joining(columns, values, len(dots))] if self._effects.block else []
            for place, (name, rows) in enumerate(zip(comparison, columns, strict=True)):
                captions[" ".join(name.split())] = _caption(name, cells[rows])
                colour = colours.BLUE if place else colours.GREY
                dots.append(self._dots(rows, values, cells, len(dots), colour))
        ticks, length = tuple(captions.values()), PITCH * len(captions)
        across = replace(name_axis("", captions), tick_labels=ticks, length=length, turned=False)
        ends = [dot.y for dot in dots] + [np.zeros(1)] * (feature in COUNTS)
        up = asinh_axis(label, extent(*ends, margin=0.07), HEIGHT, cofactor)
        title = "share of cells" if feature == STATE_SHARE else self._words.feature(feature)
        title += "" if state == ALL else f" in “{self._effects.state_names[state]}”"
        return Chart(f"Each replicate's {title}", across, up, (*lines, *dots), self._legend)

    def _dots(self, rows: Rows, values: Numbers, cells: Numbers, x: int, colour: str) -> Points:
        """Replicates that share a block are spread out, in the order of the blocks."""
        rows = rows[np.argsort(self._blocks[rows], kind="stable")]
        rows = rows[:: math.ceil(len(rows) / MAX_DOTS) or 1]
        spread = SPREAD * (len(set(blocks := self._blocks[rows])) < len(rows))
        places, details = x + np.linspace(-spread, spread, len(rows)), {"Cells": cells[rows]}
        kinds = blocks if self._legend else None
        return Points(places, values[rows], colour, self._names[rows], details=details, kinds=kinds)

    def _joining(self, columns: list[Rows], values: Numbers, start: int) -> Curve:
        """A line for each block, through its mean in each column."""
        blocks = pd.unique(self._blocks[columns[0]])
        y = np.full((len(blocks), len(columns) + 1), np.nan)  # the last column ends each line
        for place, rows in enumerate(columns):
            members = blocks[:, None] == self._blocks[rows]
            y[:, place] = members @ values[rows] / np.where(members.any(1), members.sum(1), np.nan)
        x = np.tile(start + np.arange(len(columns) + 1.0), len(blocks))
        return Curve(x, y.ravel(), colours.GREY, "guide")


def _caption(name: str, cells: Numbers) -> str:
    lines = [shortened(line, PITCH // 6) for line in name.splitlines()]
    lines.append(counted(len(cells), "replicate"))
    if cells.max(initial=0) > 1:  # or the rows of the table were wells
        lines.append(counted(int(cells.sum()), "cell"))
    return "\n".join(lines)
