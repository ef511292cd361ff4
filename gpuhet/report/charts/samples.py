"""The charts of whole samples: their marker levels, and their plates before and after."""

import math

import numpy as np

from gpuhet.analysis.table import code_names
from gpuhet.report.drawing import colours, layout, plots
from gpuhet.report.drawing.chart import Chart
from gpuhet.report.drawing.layout import PAGE_ROWS, extent, number_axis, row_axis
from gpuhet.report.facts import flagged
from gpuhet.report.ranking import in_dose_order
from gpuhet.report.vocabulary import Vocabulary
from gpuhet.store.findings import Findings

MAX_DOTS = 3000  # in one chart
LEVEL = "Mean level (SD between cells)"


def levels(results: Findings, words: Vocabulary) -> Chart | None:
    """Population x marker, by dose or from high to low. Every unusual one has a row."""
    if results.pictures is None or (table := results.pictures.levels) is None:
        return None
    if len(table := table.groupby("population").mean()) < 3:
        return None
    table -= table.median()
    order = list(table.median(axis=1).sort_values(ascending=False).index)
    if results.effects and len(results.effects.doses):
        order = in_dose_order(order, results.effects)
    unusual = flagged(results, "unusual")[: PAGE_ROWS // 2]
    kept = {*unusual, *layout.thinned(order, PAGE_ROWS - len(unusual))[0]}
    shown = [name for name in order if name in kept]
    values = table.loc[shown].to_numpy(float)
    remark = f" ({len(shown)} of {len(table):,})" if len(shown) < len(table) else ""
    rows = [f"{name} *" if name in unusual else name for name in shown]
    axes = layout.name_axis("Marker", table.columns), row_axis(words.population.capitalize(), rows)
    title = f"Marker levels in each {words.population}{remark}"
    return plots.heat_map(title, *axes, values, layout.signed_scale(LEVEL, values))


def batches(results: Findings, words: Vocabulary) -> list[Chart]:
    """Every marker's level by plate: as measured, and as normalised if it was."""
    if results.pictures is None or (table := results.pictures.levels) is None:
        return []
    step, raw = math.ceil(table.size / MAX_DOTS), results.pictures.raw_levels
    legend, kinds = colours.coded(table.index.get_level_values("plate")[::step], "plate")
    if len(legend) < 2:
        return []
    stages = {"As measured": table} if raw is None else {"As measured": raw, "Normalised": table}
    across = number_axis(LEVEL, extent(*stages.values(), margin=0.04), 340)
    down = row_axis("Marker", table.columns, 18 if len(legend) <= 4 else 30)
    dots = np.c_[: table.shape[1]], kinds, table.index.get_level_values("population")[::step]
    return [
        plots.dot_rows(f"{stage}, by {words.plate}", across, down, legend, x[::step].T, *dots)
        for stage, x in stages.items()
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
    column, medians = results.model.fits[marker].columns[0], results.well_medians[marker]
    feature = results.features.loc[str(column)]
    scaled = feature["marker"] if len(results.fields) else column  # images are scaled by stain
    controls = wells[wells["control"] & (wells["well"] != "") & medians.notna()]
    if scaled not in gains.gains or controls.empty or wells["plate"].nunique() < 2:
        return None
    controls = controls.iloc[:: math.ceil(3 * len(controls) / MAX_DOTS)]
    plates, before = code_names(controls["plate"]), medians[controls.index].to_numpy()
    if len(results.fields):
        after = before * gains.apply(scaled, np.ones(len(before)), plates) ** feature["gain_power"]
    else:
        after = gains.apply(scaled, before, plates)
    across = number_axis(
        median_label(results, marker, words), extent(before, after, margin=0.06), 440
    )
    legend = ("As measured", colours.GREY), ("Normalised", colours.BLUE)
    dots = [before, after], plates.codes, [[0], [1]], controls["well"]
    title = f"{marker} in the control wells"
    return plots.dot_rows(title, across, row_axis("Plate", plates.names, 34), legend, *dots)
