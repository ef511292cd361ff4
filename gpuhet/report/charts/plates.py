"""Plate maps: of the score, the findings, the markers and the images' quality."""

import re
from typing import Any

import numpy as np
import pandas as pd

from gpuhet.analysis.design.structure import joined
from gpuhet.analysis.effects.result import Effects
from gpuhet.core.wells import ROWS, normalise_well
from gpuhet.report.charts.samples import median_label
from gpuhet.report.drawing import colours
from gpuhet.report.drawing.chart import Chart, Grid, Numbers, Points, Scale
from gpuhet.report.drawing.layout import colour_scale, extent, name_axis, pitch_for, signed_scale
from gpuhet.report.ranking import findings_of
from gpuhet.report.vocabulary import Vocabulary
from gpuhet.report.wording import shortened
from gpuhet.store.findings import Findings

FORMATS = ((2, 3), (3, 4), (4, 6), (6, 8), (8, 12), (16, 24), (32, 48))  # rows and columns
MAX_PLATES = 200  # drawn; fields.csv has the rest
OUTLIERS = 0.01  # the share of wells at the top that may not stretch a plate's colours
CELLS, LOST = "Cells analysed", "Fields excluded or failed"
NOT_QUALITY = ("site", "time", "cells")  # the other numeric columns of `Findings.fields`

# The least that a figure's colours reach, so that a harmless value stays pale.
LEAST_REACH = {"blur": 0.2, "saturation": 0.03, "debris": 0.01}
MAX_NAMED_PLATES = 4  # of up to 96 wells, whose populations are written into them
NAMED_PITCH = 62  # pixels across such a well
LINE_LETTERS = 10
MAX_FEATURES = 6  # those that lead most findings
WELL, SCORE = "Well", "Score"
MARKED = {"hit": ("Hit", colours.INK), "odd": ("Unlike its replicates", colours.MAGENTA)}


def _caption(name: str) -> str:
    """A population's name, on two short lines."""
    if len(name) <= LINE_LETTERS:
        return name
    match = re.fullmatch(r"(.+)[\s_](.+)", name, re.DOTALL)
    lines = match.groups() if match else (name[: len(name) // 2], name[len(name) // 2 :])
    return "\n".join(shortened(line, LINE_LETTERS) for line in lines)


def _well_table(results: Findings, words: Vocabulary) -> tuple[pd.DataFrame, dict[str, float]]:
    """Each well's population and measures, and the least that each measure's colours reach."""
    keys, reach = ["plate", "well"], {CELLS: 3.0, LOST: 3.0}
    table = results.wells[[*keys, "population"]].assign(**{CELLS: results.wells["cells"]})
    medians = results.well_medians.rename(columns=lambda name: median_label(results, name, words))
    table = table.join(medians.loc[:, ~medians.columns.duplicated()]).set_index(keys)
    if results.fields.empty:
        return table, reach
    fields = results.fields.set_index(keys)
    figures = fields.select_dtypes("number").drop(columns=[*NOT_QUALITY], errors="ignore")
    labels = {}
    for column in figures.columns:
        marker, _, figure = column.rpartition("_")
        labels[column] = f"{figure.title()} in {marker} (mean of fields)"
        reach[labels[column]] = LEAST_REACH.get(figure, 0)
    lost = (fields["status"] != "ok").groupby(keys).sum()
    table = table.reindex(lost.index).fillna({CELLS: 0})
    table["population"] = fields["population"].groupby(keys).first()
    if lost.any():
        table.insert(2, LOST, lost)
    return table.join(figures.groupby(keys).mean().rename(columns=labels)), reach


def _of_effects(
    effects: Effects | None, wells: pd.Index, words: Vocabulary
) -> tuple[dict[str, dict[str, Numbers]], pd.DataFrame]:
    """For (plate, well)s: the findings' features before and after correction, and other facts."""
    facts = pd.DataFrame(index=range(len(wells)), columns=["score", *MARKED], dtype=float)
    if effects is None or effects.design is None or not (columns := effects.design.wells):
        return {}, facts
    assert effects.sample_means is not None
    samples, means = effects.replicates, effects.sample_means
    names = joined(map(wells.get_level_values, ["plate", "well"][-len(columns) :]), "/", len(wells))
    known = effects.populations.reindex(samples["population"])
    facts = samples[["odd"]].assign(score=known["score"].to_numpy(), hit=known["hit"].to_numpy())
    facts = facts.astype(float).groupby(samples["name"]).max().reindex(names)
    findings, features = findings_of(effects), {}
    weights = (1 / findings["rank"] ** 2).groupby(findings["feature"]).sum()
    for feature in weights[weights.index.isin(means.features)].nlargest(MAX_FEATURES).index:
        stages = {"as measured": means.means[0, means.features.index(feature)]}
        if effects.is_screen or samples["block"].nunique() > 1:
            stages["corrected"] = effects.summaries[feature].to_numpy()
        by_well = pd.DataFrame(stages).groupby(samples["name"]).mean().reindex(names)
        features[words.feature(feature)] = {str(k): v.to_numpy() for k, v in by_well.items()}
    return features, facts if effects.is_screen else facts.assign(score=np.nan, hit=0)


def _marks(grid: Numbers, kind: str) -> Points:
    """A dot on some wells. That of an odd one is in its corner, where it covers no name."""
    rows, columns = np.nonzero(grid > 0)
    corner = 0.36 if kind == "odd" else 0
    return Points(columns + corner, rows - corner, MARKED[kind][1], radius=2.6)


class PlateCharts:
    """Heat maps of what is known about each well. `measures` is empty if no well has a place."""

    def __init__(self, results: Findings, words: Vocabulary) -> None:
        table, self._reach = _well_table(results, words)
        self._heading = words.population.capitalize()
        codes, names = pd.factorize(table.index.get_level_values("well"))
        wells = [normalise_well(str(name)) for name in names]
        places = [(ROWS.index(w[:-2]), int(w[-2:]) - 1) if w else (-1, -1) for w in wells]
        rows, columns = np.array(places, int).reshape(-1, 2)[codes].T
        placed = rows >= 0
        plates, self.names = pd.factorize(table.index.get_level_values("plate")[placed])
        table = table[placed]
        self._places = (plates, rows[placed], columns[placed])
        self.shape = next((r, c) for r, c in FORMATS if (rows < r).all() and (columns < c).all())
        self._findings, facts = _of_effects(results.effects, table.index, words)
        self._table = table.drop(columns=["population", *[CELLS] * results.of_wells])
        self._table.insert(0, SCORE, facts["score"].to_numpy())
        self._table = self._table.dropna(axis=1, how="all")
        others = list(self._table.columns)
        first = (SCORE in others) + (CELLS in others)
        self.measures: list[str] = [*others[:first], *self._findings, *others[first:]]

        self._populations = self._on_plates(table["population"].astype(object).fillna(""), "")
        plate_names = table.index.get_level_values("plate")
        with_plate = results.design is not None and len(results.design.wells) > 1
        wells = table.index.get_level_values("well")
        self._wells = self._on_plates(plate_names + "/" + wells if with_plate else wells, "")
        self._marked = [
            [
                (MARKED[kind], _marks(grid, kind))
                for kind, grid in zip(MARKED, grids, strict=True)
                if (grid > 0).any()
            ]
            for grids in zip(*(self._on_plates(facts[kind]) for kind in MARKED), strict=True)
        ]
        named = self.shape[1] <= 12 and len(self.names) <= MAX_NAMED_PLATES
        self._captions: list[Any] = [
            np.frompyfunc(_caption, 1, 1)(plate) if named else None for plate in self._populations
        ]
        pitch = max(pitch_for(self.shape[1], 32, 420), 9)
        self._across = name_axis("", range(1, self.shape[1] + 1), NAMED_PITCH if named else pitch)
        self._down = name_axis("", ROWS[: self.shape[0]], pitch, down=True)

    def _on_plates(self, values: Any, missing: Any = np.nan) -> list[Numbers]:
        grids = np.full((len(self.names), *self.shape), missing, object if missing == "" else float)
        grids[self._places] = values
        return list(grids[:MAX_PLATES])

    def _stages(self, measure: str) -> tuple[dict[str, Numbers], Scale]:
        """The wells' values by title, and one scale for them all."""
        length = min(self._down.length, 220)
        if measure in self._findings:
            stages = {f"{measure} {stage}": v for stage, v in self._findings[measure].items()}
            reach = np.nanquantile(np.abs(list(stages.values())), 1 - OUTLIERS / 10)
            return stages, signed_scale("SD from the controls", reach)
        values = self._table[measure].to_numpy(float)
        ends = np.nanquantile(values, [OUTLIERS, 1 - OUTLIERS])
        span = extent(ends, 0, self._reach.get(measure, 0))
        span = extent(values) if measure == SCORE else span  # whose outliers are the point
        return {measure: values}, colour_scale(measure, span, length=length)

    def by_plate(self, measure: str) -> dict[str, list[Chart]]:
        """Each plate's heat map, or its two where the measure was corrected."""
        stages, scale = self._stages(measure)
        charts: dict[str, list[Chart]] = {}
        for title, values in stages.items():
            for place, grid in enumerate(self._on_plates(values)):
                name, marked = self.names[place], self._marked[place]
                details = {WELL: self._wells[place], self._heading: self._populations[place]}
                cells = Grid(grid, scale, details=details, captions=self._captions[place])
                charts.setdefault(name, []).append(
                    Chart(
                        f"{title}, {name if 'plate' in name.lower() else f'plate {name}'}".strip(),
                        self._across,
                        self._down,
                        (cells, *(dots for _, dots in marked)),
                        tuple(entry for entry, _ in marked),
                    )
                )
        return charts
