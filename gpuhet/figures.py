"""Each figure of the report, as a function that returns a Matplotlib figure.

A function takes `Results`, or the part that it draws: a model, an S3 result, effects and so on.
"""

import re

import pandas as pd
from matplotlib.figure import Figure

from gpuhet.analysis.effects.result import Effects
from gpuhet.analysis.options import require_choice
from gpuhet.analysis.panel.result import Panel
from gpuhet.analysis.s3.result import S3Result
from gpuhet.analysis.states.result import States
from gpuhet.analysis.subpopulations.model import SubpopulationModel, require_marker
from gpuhet.analysis.subtypes.result import ClassAgreement, Subtypes
from gpuhet.core.errors import InputError
from gpuhet.core.names import listed
from gpuhet.report import arguments as take
from gpuhet.report.arguments import needed, part, whole, words_of
from gpuhet.report.charts import doses, groups, markers, pairs, pictures, samples, states
from gpuhet.report.charts.plates import CELLS, PlateCharts
from gpuhet.report.charts.replicates import ReplicateCharts
from gpuhet.report.drawing.chart import Chart
from gpuhet.report.drawing.layout import thinned
from gpuhet.report.drawing.plotting import draw_charts, draw_gallery
from gpuhet.report.facts import classes_of
from gpuhet.report.ranking import in_dose_order
from gpuhet.results import Results


def _one(chart: Chart | None, what: str = "") -> Figure:
    return draw_charts([needed(chart, what)])


def dose_curve(
    results: Results | Effects, series: str | None = None, feature: str | None = None
) -> Figure:
    """A series' replicates against their doses, with the Hill curve. The clearest by default."""
    chart = doses.response(*take.curve(results, series, feature))
    return _one(chart, "usable doses of that series")


def dose_distributions(
    results: Results | Effects, series: str | None = None, feature: str | None = None
) -> Figure:
    """The distribution of the cells at each dose. These are kept for the clearest curves."""
    chart = doses.distributions(*take.curve(results, series, feature))
    return _one(chart, "distributions for that curve")


def dose_gallery(results: Results, series: str | None = None) -> Figure:
    """Real cells at each dose of a series."""
    curve = take.curve(whole(results), series, None)[1]
    crops = needed(results.pictures, "images").dose_crops.get(curve.series)
    return draw_gallery(pictures.cells_by_dose(curve, *needed(crops, "pictures of that series")))


def effects(results: Results | Effects) -> Figure:
    """The heat map of effects, for the 60 populations that are furthest from the controls."""
    charts, order = take.effect_charts(results)
    return _one(charts.by_population(order), "effects")


def largest_effects(results: Results | Effects, population: str | None = None) -> Figure:
    """The largest effects with their intervals: of one population, or the largest of each."""
    return _one(take.effect_charts(results, population)[0].largest(population), "effects")


def state_effects(results: Results | Effects, population: str | None = None) -> Figure:
    """One population's effects within each state. By default the furthest from the controls."""
    name = take.ranked(take.effects_of(results), population)[0]
    return _one(take.effect_charts(results, name)[0].by_state(name), "effects within states")


def state_changes(results: Results | Effects) -> Figure:
    """How each population's shares of the states differ from the controls'."""
    charts, order = take.effect_charts(results)
    return _one(charts.abundances(order), "effects on states")


def state_markers(results: Results | States) -> Figure:
    """The heat map of what each state is high and low in."""
    return _one(states.levels(part(results, "states", States), words_of(results)))


def state_shares(results: Results | States) -> Figure:
    """Each population's shares of the states, as stacked bars."""
    given = part(results, "states", States)
    order = in_dose_order(given.counts.index, getattr(results, "effects", None))
    return _one(states.shares(given, thinned(order)[0], words_of(results)))


def states_by_class(results: Results) -> Figure:
    """Each state's share of each population, class by class."""
    chart = states.by_class(
        part(whole(results), "states", States), classes_of(results), words_of(results)
    )
    return _one(chart, "two to eight known classes")


def predictability(results: Results | Panel) -> Figure:
    """The markers that the kept ones predict best, cell by cell."""
    chart = markers.predictability(part(results, "panel", Panel))
    return _one(chart, "markers that were stained together")


def variance_kept(results: Results | Panel) -> Figure:
    """The variance that the best panel of each size holds or predicts."""
    chart = markers.variance_kept(part(results, "panel", Panel))
    return _one(chart, "markers that were stained together")


def sample_levels(results: Results) -> Figure:
    """The heat map of each population's marker levels, with the unusual ones marked."""
    chart = samples.levels(whole(results), words_of(results))
    return _one(chart, "levels of three or more populations")


def batches(results: Results) -> Figure:
    """Every marker's level by plate or batch, before and after any normalisation."""
    charts = samples.batches(whole(results), words_of(results))
    return draw_charts(needed(charts or None, "plates or batches"))


def single_cells(results: Results, source: str, target: str, *, colour: str = "") -> Figure:
    """A sample of cells in two markers. `colour` is "state", "population", "class" or "plate"."""
    charts = take.cell_charts(results, colour)
    for marker in (source, target):
        take.require("marker", marker, charts.markers)
    return _one(charts.dots(source, target, colour), "cells with both markers")


def cell_map(results: Results, *, colour: str = "state") -> Figure:
    """A sample of cells in two dimensions, coloured as in `single_cells`."""
    return _one(take.cell_charts(results, colour).map(colour), "map of the cells")


def cells(
    results: Results,
    *,
    population: str | None = None,
    state: int | str | None = None,
    well: str | None = None,
) -> Figure:
    """Pictures of cells, in every stain. A well is named as "B03", or as "P1/B03"."""
    lots = take.chosen_crops(whole(results), population, state, well)
    return draw_gallery(pictures.cells(results.pictures, lots))


def replicates(
    results: Results | Effects, population: str | None = None, feature: str | None = None
) -> Figure:
    """Each replicate's value beside the controls'. By default, that of the first finding."""
    charts = ReplicateCharts(compared := take.effects_of(results), words_of(results))
    return _one(charts.chart(*take.finding(compared, population, feature)))


def predicted_shares(results: Results | S3Result, source: str, target: str) -> Figure:
    """The populations' shares in `target`, against those that `source` predicts."""
    return _one(pairs.predicted(*take.pair(results, source, target), words_of(results)))


def s3_matrix(results: Results | S3Result, *, shown: pairs.Shown = "scores") -> Figure:
    """The clustered heat map of the "scores", their "stderr" or "z"."""
    require_choice("shown", shown, list(pairs.SHOWN))
    return _one(pairs.matrix(part(results, "s3", S3Result), shown))


def transfer_matrix(results: Results | S3Result, source: str, target: str) -> Figure:
    """Where the cells of each subpopulation of `source` are inferred to be in `target`."""
    return _one(pairs.transfer(*take.pair(results, source, target)))


def two_states(results: Results | S3Result, source: str, target: str) -> Figure:
    """Each population's share of cells in the upper of two states, in one marker and another."""
    result = part(results, "s3", S3Result)
    for marker in (source, target):
        require_marker(marker, result.two_state, "the two-state profiles")
    return _one(pairs.two_states(result, source, target, words_of(results)))


def s3_against_information(
    results: Results | S3Result, information: pd.DataFrame | None = None
) -> Figure:
    """S3 against mutual information, which is that of `results` unless it is given."""
    bits = part(results if information is None else information, "mutual_information", pd.DataFrame)
    chart = pairs.against_information(part(results, "s3", S3Result), bits)
    return _one(chart, "informative markers that were stained together")


def mixture(results: Results | SubpopulationModel, marker: str) -> Figure:
    """A marker's histogram and its fitted subpopulations."""
    fit = take.marker_fit(results, marker)
    return draw_charts(markers.mixture(marker, fit, words_of(results)), 2)


def bic(results: Results | SubpopulationModel, marker: str) -> Figure:
    """BIC against the number of subpopulations."""
    return _one(markers.bic(marker, take.marker_fit(results, marker)))


def profiles(results: Results | SubpopulationModel, marker: str) -> Figure:
    """Each population's make-up, as stacked bars."""
    return _one(markers.profiles(marker, take.marker_fit(results, marker), words_of(results)))


def gallery(results: Results, marker: str) -> Figure:
    """Real cells from each of a marker's subpopulations."""
    galleries = needed(whole(results).pictures, "images").galleries
    require_marker(marker, galleries, "the galleries")
    fit = take.marker_fit(results, marker)
    return draw_gallery(markers.gallery(marker, fit, galleries[marker]))


def consensus(results: Results | Subtypes, *, n: int | None = None) -> Figure:
    """The consensus matrix for `n` clusters of cells, or the mean of those."""
    subtypes = part(results, "subtypes", Subtypes)
    if n is not None and n not in subtypes.consensus_by_n:
        raise InputError(f"n must be one of {list(subtypes.consensus_by_n)}, not {n!r}.")
    return _one(groups.consensus(subtypes, n))


def consensus_cdfs(results: Results | Subtypes) -> Figure:
    """The distributions of the consensus values, and the change in the area under them."""
    return draw_charts(groups.cdfs(part(results, "subtypes", Subtypes)))


def gap(results: Results | Subtypes) -> Figure:
    """The evidence for each number of groups."""
    return _one(groups.gap(part(results, "subtypes", Subtypes)), "test of the groups")


def population_map(results: Results | Subtypes) -> Figure:
    """The populations in two dimensions, coloured by group."""
    subtypes = part(results, "subtypes", Subtypes)
    return _one(groups.population_map(subtypes, words_of(results)))


def classes(results: Results | Subtypes | ClassAgreement) -> Figure:
    """The groups against known classes."""
    if not isinstance(results, ClassAgreement):
        results = needed(part(results, "subtypes", Subtypes).agreement, "known classes")
    return _one(groups.classes(results), "known classes")


def differences(results: Results | Subtypes) -> Figure:
    """The features that set each group apart."""
    chart = groups.differences(part(results, "subtypes", Subtypes), words_of(results))
    return _one(chart, "distinct groups")


def main_axis(results: Results | Subtypes) -> Figure:
    """The features that change most in the direction in which the populations differ most."""
    chart = groups.main_axis(part(results, "subtypes", Subtypes), words_of(results))
    return _one(chart, "main axis")


def plates(results: Results, *, measure: str = CELLS) -> Figure:
    """A heat map of each plate. `measure` is a name from the report's list, or a part of one."""
    maps = PlateCharts(whole(results), words_of(results))
    wanted = set(re.split(r"[\W_]+", measure.casefold()))  # so that "DNA_blur" is "Blur in DNA"
    names = needed(maps.measures or None, "wells")
    matches = [name for name in names if all(word in name.casefold() for word in wanted)]
    if not matches:
        raise InputError(f"measure must be one of {listed(maps.measures, 40)}, not {measure!r}.")
    by_plate = maps.by_plate(min(matches, key=len))
    return draw_charts([chart for charts in by_plate.values() for chart in charts], 2)


def normalisation(results: Results, marker: str) -> Figure:
    """The control wells of each plate, before and after normalisation."""
    take.marker_fit(results, marker)
    chart = samples.normalisation(whole(results), marker, words_of(results))
    return _one(chart, f"normalisation of {marker!r}")


def outlines(results: Results) -> Figure:
    """The outlines of nuclei and cells on some fields."""
    fields = needed(whole(results).pictures, "images").outlines
    return draw_gallery(pictures.outlines(needed(fields or None, "outlines"), "Outlines"))


def excluded(results: Results) -> Figure:
    """Thumbnails of the excluded fields, with the reasons."""
    return draw_gallery(needed(pictures.excluded(whole(results)), "excluded fields"))
