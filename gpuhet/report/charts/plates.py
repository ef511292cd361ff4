"""Plate maps: of the score, the findings, the markers and the images' quality."""

import textwrap
from functools import cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpuhet.analysis.effects.result import Effects
from gpuhet.core.names import natural_key
from gpuhet.core.wells import ROWS, normalise_well
from gpuhet.report.charts.samples import median_label
from gpuhet.report.drawing import colours, plots
from gpuhet.report.drawing.chart import Chart, Numbers, Scale
from gpuhet.report.drawing.layout import colour_scale, extent, name_axis, row_axis, signed_scale
from gpuhet.report.ranking import leading_features
from gpuhet.report.vocabulary import Vocabulary
from gpuhet.report.wording import shortened
from gpuhet.store.findings import Findings

FORMATS = ((2, 3), (3, 4), (4, 6), (6, 8), (8, 12), (16, 24), (32, 48))  # rows and columns
MAX_PLATES = 200  # drawn; fields.csv has the rest
OUTLIERS = 0.01  # the share of wells at either end that may not stretch a plate's colours
KEYS, WELL, CELLS = ["plate", "well"], "Well", "Cells analysed"
STAGES = (" as measured", " corrected")
# The figures of quality, and the least that their colours reach: a harmless value stays pale.
FIGURES = {"blur": 0.2, "saturation": 0.03, "brightness": 0, "debris": 0.01, "patch": 0}
MAX_NAMED_PLATES = 4  # of up to 96 wells, whose populations are written into them ...
NAMED_PITCH, LINE_LETTERS = 62, 10  # ... in two lines, across so many pixels
MAX_FEATURES = 6  # those that lead most findings
HIT, ODD = ("Hit", colours.INK), ("Unlike its replicates", colours.MAGENTA)


class Measure(NamedTuple):
    """One value of each well, or two on one scale: as measured, and corrected."""

    stages: list[pd.Series]
    scale: Scale


def _amounts(results: Findings, wells: pd.Index, words: Vocabulary) -> dict[str, Measure]:
    """Of some (plate, well)s: their numbers of cells, their medians and their quality."""
    counted, fields = results.wells.set_index(KEYS), results.fields.set_index(KEYS)
    lost, measures = (fields["status"] != "ok").groupby(KEYS).sum(), {}

    def add(label: str, values: pd.Series, least_reach: float) -> None:
        if values.count():
            span = extent(values.quantile([OUTLIERS, 1 - OUTLIERS]), 0, least_reach)
            measures[label] = Measure([values.reindex(wells)], colour_scale(label, span))

    if not results.of_wells:
        add(CELLS, counted["cells"].reindex(wells, fill_value=0), 3)
    if lost.any():
        add("Fields excluded or failed", lost, 3)
    for marker, medians in results.well_medians.set_axis(counted.index).items():
        add(median_label(results, str(marker), words), medians, 0)
    for marker, figure in product(results.features["marker"].dropna().unique(), FIGURES):
        if f"{marker}_{figure}" in fields:
            means = fields[f"{marker}_{figure}"].groupby(KEYS).mean()
            add(f"{figure.title()} in {marker} (mean of fields)", means, FIGURES[figure])
    return measures


def _of_effects(effects: Effects, samples: pd.DataFrame, words: Vocabulary) -> dict[str, Measure]:
    """Of some rows of `effects.replicates`: the score, and the features of the findings."""
    means, measures = effects.sample_means, {}
    assert means is not None
    if "raw_score" in samples and effects.is_screen:
        scale = colour_scale("Score", extent(samples["score"]))
        measures["Score"] = Measure([samples["raw_score"], samples["score"]], scale)
    for feature in leading_features(effects).index.intersection(means.features)[:MAX_FEATURES]:
        stages = [pd.Series(means.means[0, means.features.index(feature)])]
        if effects.is_screen or samples["block"].nunique() > 1:
            stages.append(effects.summaries[feature])
        scale = signed_scale("SD from the controls", np.nanquantile(np.abs(stages), 0.999))
        measures[words.feature(feature)] = Measure(
            [s.reindex(samples["row"]) for s in stages], scale
        )
    return measures


def _place(well: str) -> tuple[int, int]:
    """A well's row and column, from 0; or -1 if it is no well of a plate."""
    name = normalise_well(well)
    return (ROWS.index(name[:-2]), int(name[-2:]) - 1) if name else (-1, -1)


def _caption(name: str) -> str:
    """A population's name, on two short lines."""
    first, *rest = textwrap.wrap(name.replace("_", " "), LINE_LETTERS) or [""]
    return f"{first}\n{shortened(' '.join(rest), LINE_LETTERS)}".strip()


class PlateCharts:
    """Heat maps of what is known about each well. `measures` is empty if no well has a place."""

    def __init__(self, results: Findings, words: Vocabulary) -> None:
        described = results.fields if len(results.fields) else results.wells
        populations = described.groupby(KEYS)["population"].first()
        plates, wells = map(populations.index.get_level_values, KEYS)
        rows, columns = np.array(list(map(cache(_place), wells)), int).reshape(-1, 2).T
        self.plates = sorted(set(plates[rows >= 0]), key=natural_key)[:MAX_PLATES]
        self.shape = next((r, c) for r, c in FORMATS if (rows < r).all() and (columns < c).all())
        self._places = np.array([pd.Index(self.plates).get_indexer(plates), rows, columns])
        self.measures = _amounts(results, populations.index, words) if self.plates else {}
        self._dots, effects, design = {}, results.effects, results.design
        names = plates + "/" + wells if design and len(design.wells) > 1 else wells
        if self.plates and effects and design and design.wells:
            samples = effects.replicates.reset_index(names="row")
            samples = samples.groupby("name").last().reindex(names)
            more = _of_effects(effects, samples, words)
            self.measures = more | self.measures if effects.is_screen else self.measures | more
            hits = samples["population"].map(effects.populations["hit"] & effects.is_screen)
            self._dots = {HIT: self._on_plates(hits) > 0, ODD: self._on_plates(samples["odd"]) > 0}
        written = self._on_plates(populations.astype(object).fillna(""), "")
        self._details = {WELL: self._on_plates(names, ""), words.population.capitalize(): written}
        named = self.shape[1] <= 12 and len(self.plates) <= MAX_NAMED_PLATES
        self._captions = np.frompyfunc(_caption, 1, 1)(written) if named else [None] * len(written)
        pitch = np.clip(420 / self.shape[1], 9, 32)
        self._across = name_axis("", range(1, self.shape[1] + 1), NAMED_PITCH if named else pitch)
        self._down = row_axis("", ROWS[: self.shape[0]], pitch)

    def _on_plates(self, values: Any, missing: float | str = np.nan) -> Numbers:
        kind = object if isinstance(missing, str) else float
        grids = np.full((len(self.plates), *self.shape), missing, kind)
        placed = (self._places >= 0).all(axis=0)
        grids[*self._places[:, placed]] = np.asarray(values, kind)[placed]
        return grids

    def by_plate(self, measure: str) -> dict[str, list[Chart]]:
        """Each plate's heat map, or its two where the measure was corrected."""
        stages, scale = self.measures[measure]
        charts: dict[str, list[Chart]] = {name: [] for name in self.plates}
        for stage, values in zip(STAGES if len(stages) > 1 else [""], stages, strict=True):
            for place, grid in enumerate(self._on_plates(values)):
                name = self.plates[place]
                plate = name if "plate" in name.lower() else f"plate {name}"
                chart = plots.heat_map(
                    f"{measure}{stage}, {plate}".strip(),
                    *(self._across, self._down, grid, scale),
                    dots={entry: cells[place] for entry, cells in self._dots.items()},
                    missing="No value",
                    details={heading: cells[place] for heading, cells in self._details.items()},
                    captions=self._captions[place],
                )
                charts[name].append(chart)
        return charts
