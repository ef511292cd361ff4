"""The charts of whole samples: their marker levels, and their plates before and after."""

import math

import numpy as np
import pandas as pd

from gpuhet.analysis.table import code_names
from gpuhet.report.drawing import colours
from gpuhet.report.drawing.chart import Chart, Grid, Points, texts
from gpuhet.report.drawing.layout import (
    PAGE_ROWS,
    column_axis,
    extent,
    name_axis,
    number_axis,
    pitch_for,
    row_axis,
    signed_scale,
    thinned,
)
from gpuhet.report.facts import flagged
from gpuhet.report.ranking import in_dose_order, population_doses
from gpuhet.report.vocabulary import Vocabulary
from gpuhet.store.findings import Findings

MAX_CONTROL_WELLS = 1000  # drawn in the chart of normalisation
MAX_DOTS = 3000  # in a chart of batches
LEVEL = "Mean level (SD between cells)"


def levels(results: Findings, words: Vocabulary) -> Chart | None:
    """Population x marker, by dose or from high to low. Every unusual one has a row."""
    if results.pictures is None or (table := results.pictures.levels) is None:
        return None
    table = table.groupby("population").mean()
    if len(table) < 3:
        return None
    table -= table.median()
    unusual = flagged(results, "unusual")[: PAGE_ROWS // 2]
    order = table.median(axis=1).sort_values(ascending=False).index
    if population_doses(results.effects):
        order = pd.Index(in_dose_order(order, results.effects))
    usual = thinned(list(order.difference(unusual, sort=False)), PAGE_ROWS - len(unusual))[0]
    shown = order[order.isin([*unusual, *usual])]
    values = table.loc[shown].to_numpy(float)
    remark = f" ({len(shown)} of {len(table):,})" if len(shown) < len(table) else ""
    rows = [f"{name} *" if name in unusual else name for name in shown]
    return Chart(
        f"Marker levels in each {words.population}{remark}",
        column_axis("Marker", list(table.columns)),
        row_axis(words.population.capitalize(), rows),
        (Grid(values, signed_scale(LEVEL, values)),),
    )


def batches(results: Findings, words: Vocabulary) -> list[Chart]:
    """Every marker's level by plate: as measured, and as normalised if it was."""
    pictures = results.pictures
    if pictures is None or pictures.levels is None:
        return []
    if len(plates := pictures.levels.index.unique("plate")) < 2:
        return []
    tables = {"As measured": pictures.levels}
    if pictures.raw_levels is not None:
        tables = {"As measured": pictures.raw_levels, "Normalised": pictures.levels}
    markers = pictures.levels.columns
    across = number_axis(LEVEL, extent(*tables.values(), margin=0.04), 340)
    down = name_axis("Marker", markers, 22 if len(plates) <= 4 else 34, down=True)
    legend = colours.of_names(plates, "plate")
    offsets = np.linspace(-0.2, 0.2, len(plates))

    def dots(table: pd.DataFrame, place: int) -> Points:
        rows = table[table.index.get_level_values("plate") == legend[place][0]]
        rows = rows.iloc[:: math.ceil(table.size / MAX_DOTS)]
        names = texts(rows.index.get_level_values("population").repeat(len(markers)))
        y = np.tile(np.arange(len(markers)) + offsets[place], len(rows))
        return Points(rows.to_numpy(float).ravel(), y, legend[place][1], names, 2.8)

    return [
        Chart(
            f"{title}, by {words.plate}",
            across,
            down,
            tuple(dots(table, place) for place in range(len(legend))),
            legend if len(legend) <= len(colours.CATEGORIES) else (),
        )
        for title, table in tables.items()
    ]


def median_label(results: Findings, marker: str, words: Vocabulary) -> str:
    """What `Findings.well_medians` holds of a marker: the median of its first column."""
    fit = results.model.fits.get(marker) if results.model else None
    return f"Median of {words.with_unit(fit.columns[0]) if fit else marker}"


def normalisation(results: Findings, marker: str, words: Vocabulary) -> Chart | None:
    """The control wells of each plate, before and after. None if `marker` was not normalised."""
    gains, wells = results.gains, results.wells
    if gains is None or results.model is None or marker not in results.well_medians:
        return None
    column = results.model.fits[marker].columns[0]
    feature = results.features.loc[str(column)]
    scaled = feature["marker"] if len(results.fields) else column  # images are scaled by stain
    controls = wells[
        wells["control"] & (wells["well"] != "") & results.well_medians[marker].notna()
    ]
    if scaled not in gains.gains or controls.empty or wells["plate"].nunique() < 2:
        return None
    controls = controls.iloc[:: math.ceil(len(controls) / MAX_CONTROL_WELLS)]
    plates = code_names(controls["plate"])
    before = results.well_medians[marker][controls.index].to_numpy()
    if len(results.fields):
        after = before * gains.apply(scaled, np.ones(len(before)), plates) ** feature["gain_power"]
    else:
        after = gains.apply(scaled, before, plates)
    names = texts(controls["well"])
    return Chart(
        f"{marker} in the control wells",
        number_axis(median_label(results, marker, words), extent(before, after, margin=0.06), 440),
        name_axis("Plate", plates.names, pitch_for(len(plates.names), 34, 780), down=True),
        (
            Points(before, plates.codes - 0.17, colours.GREY, names),
            Points(after, plates.codes + 0.17, colours.BLUE, names),
        ),
        (("As measured", colours.GREY), ("Normalised", colours.BLUE)),
    )
