"""The charts of quality control: plates, and pictures of fields."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from gpuhet.core.wells import ROWS, normalise_well
from gpuhet.report.charts.samples import median_label
from gpuhet.report.drawing import colours
from gpuhet.report.drawing.chart import Chart, Gallery, Grid, Legend, Tile
from gpuhet.report.drawing.layout import colour_scale, extent, name_axis, pitch_for
from gpuhet.report.vocabulary import Vocabulary
from gpuhet.report.wording import shortened
from gpuhet.store.findings import Findings, Picture

FORMATS = ((2, 3), (3, 4), (4, 6), (6, 8), (8, 12), (16, 24), (32, 48))  # rows and columns
MAX_PLATES = 200  # drawn; fields.csv has the rest
OUTLIERS = 0.01  # the share of wells at the top that may not stretch a plate's colours
CELLS, LOST = "Cells analysed", "Fields excluded or failed"
NOT_QUALITY = ("site", "time", "cells")  # the other numeric columns of `Findings.fields`

# The least that a figure's colours reach, so that a harmless value stays pale.
LEAST_REACH = {"blur": 0.2, "saturation": 0.03, "debris": 0.01}
MAX_NAMED_PLATES = 4  # of up to 96 wells, whose populations are written into them
NAMED_PITCH = 62  # pixels across such a well
LINE_LETTERS = 11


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
    if results.effects and results.effects.is_screen:
        table.insert(3, "Score", table["population"].map(results.effects.populations["score"]))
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
        self._table = table[placed].drop(columns="population").dropna(axis=1, how="all")
        self._places = (plates, rows[placed], columns[placed])
        self.shape = next((r, c) for r, c in FORMATS if (rows < r).all() and (columns < c).all())
        self.measures: list[str] = list(self._table.columns)

        populations = np.full((len(self.names), *self.shape), "", object)
        populations[self._places] = table["population"][placed].astype(object).fillna("")
        self._populations = list(populations[:MAX_PLATES])
        named = self.shape[1] <= 12 and len(self.names) <= MAX_NAMED_PLATES
        self._captions = [
            np.frompyfunc(_caption, 1, 1)(plate) if named else None for plate in self._populations
        ]
        pitch = pitch_for(self.shape[1], 36, 640 if len(self.names) == 1 else 384)
        self._across = name_axis("", range(1, self.shape[1] + 1), NAMED_PITCH if named else pitch)
        self._down = name_axis("", ROWS[: self.shape[0]], pitch, down=True)

    def charts(self, measure: str) -> list[Chart]:
        """One heat map for each plate, all on one scale that includes zero."""
        values = self._table[measure].to_numpy(float)
        grids = np.full((len(self.names), *self.shape), np.nan)
        grids[self._places] = values
        ends = np.nanquantile(values, [OUTLIERS, 1 - OUTLIERS])
        span = extent(ends, 0, self._reach.get(measure, 0))
        scale = colour_scale(measure, span, length=min(self._down.length, 220))
        return [
            Chart(
                f"{measure}, {name if 'plate' in name.lower() else f'plate {name}'}".strip(),
                self._across,
                self._down,
                (Grid(grid, scale, details={self._heading: populations}, captions=captions),),
            )
            for name, grid, populations, captions in zip(
                self.names, grids, self._populations, self._captions, strict=False
            )
        ]


def _stains(pictures: Sequence[Picture]) -> Legend:
    """What each colour shows. Staining sets show different markers in one colour."""
    if all(len(picture.markers) == 1 for picture in pictures):
        return ((pictures[0].markers[0], colours.WHITE),)
    tints = (colours.NUCLEAR_STAIN, *colours.OTHER_STAINS)
    shown = (
        dict.fromkeys(one.markers[place] for one in pictures if place < len(one.markers))
        for place in range(len(tints))
    )
    return tuple((" or ".join(n), tint) for n, tint in zip(shown, tints, strict=True) if n)


def _composite(picture: Picture, caption: str, stains: Legend) -> Tile:
    """The nuclear stain and the next two in colour, under any outlines."""
    tints = [colours.rgb(tint) for _, tint in stains[: len(picture.markers)]]
    mix = np.array(tints, np.float32) / 255
    pixels = np.moveaxis(picture.pixels[: len(tints)], 0, -1) @ mix
    if any(" or " in name for name, _ in stains):
        caption += f"\n{', '.join(picture.markers[: len(tints)])}"
    if picture.outlines is not None:
        pixels *= 0.85  # so that the outlines stand out on the brightest cell
        pixels[picture.outlines == 1] = colours.rgb(colours.NUCLEUS_OUTLINE)
        pixels[picture.outlines == 2] = colours.rgb(colours.CELL_OUTLINE)
    return Tile(caption, pixels.clip(0, 255).astype(np.uint8))


def outlines(pictures: Sequence[Picture], title: str, width: float = 320) -> Gallery:
    """Fields with the outlines of their nuclei and cells."""
    stains = _stains(pictures)
    tiles = tuple(_composite(picture, picture.title, stains) for picture in pictures)
    legend = (("Nucleus outline", colours.NUCLEUS_OUTLINE), ("Cell outline", colours.CELL_OUTLINE))
    return Gallery(title, tiles, 3 if len(tiles) <= 12 else 6, width, stains + legend)


def excluded(results: Findings) -> Gallery | None:
    """Thumbnails of excluded fields with their reasons, or None if there are none."""
    if results.pictures is None or not results.pictures.thumbnails:
        return None
    stains = _stains(list(results.pictures.thumbnails.values()))
    tiles = tuple(
        _composite(picture, f"{picture.title}\n{results.fields['reason'].iloc[row]}", stains)
        for row, picture in results.pictures.thumbnails.items()
    )
    return Gallery("Excluded fields", tiles, 6, 154, stains)
