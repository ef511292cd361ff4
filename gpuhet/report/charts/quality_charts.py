"""The charts of quality control: plates, normalisation, and pictures of fields."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from gpuhet.core.wells import ROWS, normalise_well
from gpuhet.report.charts import colours
from gpuhet.report.charts.chart import (
    Chart,
    Gallery,
    Grid,
    Points,
    Tile,
    colour_scale,
    extent,
    name_axis,
    number_axis,
    pitch_for,
    texts,
)
from gpuhet.store.findings import Findings, Picture

FORMATS = ((2, 3), (3, 4), (4, 6), (6, 8), (8, 12), (16, 24), (32, 48))  # rows and columns
MAX_PLATES = 200  # drawn; fields.csv has the rest
MAX_CONTROL_WELLS = 1000  # drawn in the chart of normalisation
OUTLIERS = 0.01  # the share of wells at each end that may not stretch a plate's colours
CELLS, LOST = "Cells analysed", "Fields excluded or failed"
_NOT_QUALITY = ("site", "time", "cells")  # the other numeric columns of `Findings.fields`


def _first_column(results: Findings, marker: str) -> tuple[str, pd.Series] | None:
    """The column whose medians `Findings.well_medians` holds, and its row of the dictionary."""
    if results.model is None or marker not in results.model.fits:
        return None
    column = str(results.model.fits[marker].columns[0])
    return column, results.features.loc[column]


def _median_label(results: Findings, marker: str) -> str:
    found = _first_column(results, marker)
    return f"Median of {marker} ({(found and found[1]['unit']) or 'units as measured'})"


class Plates:
    """Heat maps of what is known about each well. `measures` is empty if no well has a place."""

    def __init__(self, results: Findings) -> None:
        keys = ["plate", "well"]
        table = results.wells[keys].assign(**{CELLS: results.wells["cells"]})
        medians = results.well_medians.rename(columns=lambda name: _median_label(results, name))
        table = table.join(medians).set_index(keys)
        if len(results.fields):
            fields = results.fields.set_index(keys)
            figures = fields.select_dtypes("number").drop(columns=[*_NOT_QUALITY], errors="ignore")
            lost = (fields["status"] != "ok").groupby(keys).sum()
            table = table.reindex(lost.index).fillna({CELLS: 0})
            table = table.join(figures.groupby(keys).mean().add_suffix(" (mean of fields)"))
            if lost.any():
                table.insert(1, LOST, lost)

        codes, names = pd.factorize(table.index.get_level_values("well"))
        wells = [normalise_well(str(name)) for name in names]
        places = [(ROWS.index(w[:-2]), int(w[-2:]) - 1) if w else (-1, -1) for w in wells]
        rows, columns = np.array(places, int).reshape(-1, 2)[codes].T
        placed = rows >= 0
        plates, self.names = pd.factorize(table.index.get_level_values("plate")[placed])
        self._table = table[placed].dropna(axis=1, how="all")
        self._places = (plates, rows[placed], columns[placed])
        self.shape = next((r, c) for r, c in FORMATS if (rows < r).all() and (columns < c).all())
        self.measures: list[str] = list(self._table.columns)
        pitch = pitch_for(self.shape[1], 36, 640 if len(self.names) == 1 else 384)
        self._across = name_axis("", range(1, self.shape[1] + 1), pitch)
        self._down = name_axis("", ROWS[: self.shape[0]], pitch, down=True)

    def charts(self, measure: str) -> list[Chart]:
        """One heat map for each plate, all on one scale."""
        values = self._table[measure].to_numpy(float)
        grids = np.full((len(self.names), *self.shape), np.nan)
        grids[self._places] = values
        if measure in (CELLS, LOST):
            span = (0.0, max(float(values.max()), 3))
        else:
            span = extent(np.nanquantile(values, [OUTLIERS, 1 - OUTLIERS]))
        scale = colour_scale(measure, span, length=min(self._down.length, 220))
        return [
            Chart(f"Plate {name}".strip(), self._across, self._down, (Grid(grid, scale),))
            for name, grid in zip(self.names[:MAX_PLATES], grids, strict=False)
        ]


def normalisation(results: Findings, marker: str) -> Chart | None:
    """The control wells of each plate, before and after. None if `marker` was not normalised."""
    found = _first_column(results, marker)
    if results.gains is None or found is None or marker not in results.well_medians:
        return None
    (column, feature), gains, wells = found, results.gains.gains, results.wells
    scaled = feature["marker"] if len(results.fields) else column  # images are scaled by stain
    controls = wells[wells["control"] & results.well_medians[marker].notna()]
    if scaled not in gains or controls.empty or wells["plate"].nunique() < 2:
        return None
    controls = controls.iloc[:: -(-len(controls) // MAX_CONTROL_WELLS)]
    rows, plates = pd.factorize(controls["plate"])
    before = results.well_medians[marker][controls.index].to_numpy()
    after = (
        before * gains[scaled].reindex(plates).fillna(1).to_numpy()[rows] ** feature["gain_power"]
    )
    names = texts(controls["well"])
    return Chart(
        f"{marker} in the control wells",
        number_axis(_median_label(results, marker), extent(before, after, margin=0.06), 440),
        name_axis("Plate", plates, pitch_for(len(plates), 34, 780), down=True),
        (
            Points(before, rows - 0.17, colours.GREY, names),
            Points(after, rows + 0.17, colours.BLUE, names),
        ),
        (("As measured", colours.GREY), ("Normalised", colours.BLUE)),
    )


def _composite(picture: Picture, caption: str) -> Tile:
    """The nuclear stain and the next two in colour, under any outlines."""
    alone = len(picture.markers) == 1
    tints = (colours.WHITE,) if alone else (colours.NUCLEAR_STAIN, *colours.OTHER_STAINS)
    legend = tuple(zip(picture.markers, tints, strict=False))
    mix = np.array([colours.rgb(tint) for _, tint in legend], np.float32) / 255
    pixels = np.moveaxis(picture.pixels[: len(legend)], 0, -1) @ mix
    if picture.outlines is not None:
        pixels *= 0.85  # so that the outlines stand out on the brightest cell
        pixels[picture.outlines == 1] = colours.rgb(colours.NUCLEUS_OUTLINE)
        pixels[picture.outlines == 2] = colours.rgb(colours.CELL_OUTLINE)
    return Tile(caption, pixels.clip(0, 255).astype(np.uint8), legend)


def outlines(pictures: Sequence[Picture], title: str, width: float = 320) -> Gallery:
    """Fields with the outlines of their nuclei and cells."""
    tiles = tuple(_composite(picture, picture.title) for picture in pictures)
    legend = (("Nucleus outline", colours.NUCLEUS_OUTLINE), ("Cell outline", colours.CELL_OUTLINE))
    return Gallery(title, tiles, 3 if len(tiles) <= 12 else 6, width, legend)


def excluded(results: Findings) -> Gallery | None:
    """Thumbnails of excluded fields with their reasons, or None if there are none."""
    if results.pictures is None or not results.pictures.thumbnails:
        return None
    tiles = tuple(
        _composite(picture, f"{picture.title}\n{results.fields['reason'].iloc[row]}")
        for row, picture in results.pictures.thumbnails.items()
    )
    return Gallery("Excluded fields", tiles, 6, 154)
