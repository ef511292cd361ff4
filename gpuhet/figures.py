"""Each figure of the report, as a function that returns a Matplotlib figure.

A function takes `Results`, or the part that it draws: a model, an S3 result, effects and so on.
"""

import re
from collections.abc import Iterable
from typing import Any, TypeVar

import pandas as pd
from matplotlib.figure import Figure

from gpuhet.analysis.effects.result import Effects
from gpuhet.analysis.options import require_choice
from gpuhet.analysis.panel.result import Panel
from gpuhet.analysis.s3.result import S3Result
from gpuhet.analysis.states.result import States
from gpuhet.analysis.subpopulations.model import MarkerFit, SubpopulationModel, require_marker
from gpuhet.analysis.subtypes.result import ClassAgreement, Subtypes
from gpuhet.core.errors import InputError, did_you_mean
from gpuhet.core.names import listed
from gpuhet.report.charts import groups as subtype_charts
from gpuhet.report.charts import markers as marker_charts
from gpuhet.report.charts import quality as quality_charts
from gpuhet.report.charts import s3 as s3_charts
from gpuhet.report.charts import samples as sample_charts
from gpuhet.report.charts import states as state_charts
from gpuhet.report.charts.doses import DoseCharts, cells_by_dose
from gpuhet.report.charts.effects import EffectCharts
from gpuhet.report.charts.pairs import Pairs
from gpuhet.report.drawing.chart import Chart
from gpuhet.report.drawing.layout import PAGE_ROWS, thinned
from gpuhet.report.drawing.plotting import draw_charts, draw_gallery
from gpuhet.report.ranking import in_dose_order, ranked_curves, ranked_populations
from gpuhet.report.subjects import FeatureNames, classes_of
from gpuhet.results import Results

T = TypeVar("T")


def _need(part: T | None, what: str) -> T:
    if part is None:
        raise InputError(f"There is nothing to draw: these results have no {what}.")
    return part


def _part(given: Any, name: str, kind: type[T]) -> T:
    part = _need(getattr(given, name), name) if isinstance(given, Results) else given
    if not isinstance(part, kind):
        raise InputError(
            f"This figure takes Results or a {kind.__name__}, not a {type(given).__name__}."
        )
    return part


def _whole(given: Any) -> Results:
    if not isinstance(given, Results):
        raise InputError(f"This figure takes Results, not a {type(given).__name__}.")
    return given


def _require(what: str, name: str, names: Iterable[str]) -> None:
    if name not in (names := list(names)):
        hint = did_you_mean(name, names) or f" Choose among {listed(names)}."
        raise InputError(f"There is no {what} {name!r} to draw.{hint}")


def _names(given: Any) -> FeatureNames:
    return FeatureNames(given.features if isinstance(given, Results) else None)


def _pairs(given: Results | S3Result, source: str, target: str) -> Pairs:
    result = _part(given, "s3", S3Result)
    for marker in (source, target):
        require_marker(marker, result.markers, "the S3 result")
    return Pairs.of(given) if isinstance(given, Results) else Pairs(result)


def _curve(effects: Effects, series: str | None, feature: str | None) -> Any:
    """A row of the curves: by default that of the clearest series, and of its leading feature."""
    curves = _need(ranked_curves(effects) if len(effects.curves) else None, "dose curves")
    for column, name in (("series", series), ("feature", feature)):
        if name is not None:
            _require(column, name, curves[column].unique())
            curves = curves[curves[column] == name]
    return next(curves.itertuples())


def _compared(given: Results | Effects, population: str | None) -> tuple[EffectCharts, list[str]]:
    """The charts, and the population that is named, or else those furthest from the controls."""
    compared = _part(given, "effects", Effects)
    order = _need(ranked_populations(compared) or None, "controls to compare with")
    if population is not None:
        _require("population", population, order)
    return EffectCharts(compared, _names(given)), [population] if population else order[:PAGE_ROWS]


def _fit(given: Results | SubpopulationModel, marker: str) -> MarkerFit:
    return _part(given, "model", SubpopulationModel).select([marker])[marker]


def _one(chart: Chart | None, what: str = "") -> Figure:
    return draw_charts([_need(chart, what)])


def dose_curve(
    results: Results | Effects, series: str | None = None, feature: str | None = None
) -> Figure:
    """A series' replicates against their doses, with the Hill curve. The clearest by default."""
    compared = _part(results, "effects", Effects)
    charts = DoseCharts(compared, _names(results))
    return _one(charts.curve(_curve(compared, series, feature)), "usable doses of that series")


def dose_distributions(
    results: Results | Effects, series: str | None = None, feature: str | None = None
) -> Figure:
    """The distribution of the cells at each dose. These are kept for the clearest curves."""
    compared = _part(results, "effects", Effects)
    chart = DoseCharts(compared, _names(results)).distributions(_curve(compared, series, feature))
    return _one(chart, "distributions for that curve")


def dose_gallery(results: Results, series: str | None = None) -> Figure:
    """Real cells at each dose of a series."""
    curve = _curve(_part(_whole(results), "effects", Effects), series, None)
    crops = _need(results.pictures, "images").dose_crops.get(curve.series)
    stain, cells = _need(crops, "pictures of that series")
    return draw_gallery(cells_by_dose(curve.series, curve.unit, stain, cells))


def effects(results: Results | Effects) -> Figure:
    """The heat map of effects, for the 60 populations that are furthest from the controls."""
    charts, order = _compared(results, None)
    order = in_dose_order(order, _part(results, "effects", Effects))
    return _one(charts.by_population(order), "effects")


def largest_effects(results: Results | Effects, population: str | None = None) -> Figure:
    """The largest effects with their intervals: of one population, or the largest of each."""
    return _one(_compared(results, population)[0].largest(population), "effects")


def state_effects(results: Results | Effects, population: str | None = None) -> Figure:
    """One population's effects within each state. By default the furthest from the controls."""
    charts, order = _compared(results, population)
    return _one(charts.by_state(order[0]), "effects within states")


def state_changes(results: Results | Effects) -> Figure:
    """How each population's shares of the states differ from the controls'."""
    charts, order = _compared(results, None)
    order = in_dose_order(order, _part(results, "effects", Effects))
    return _one(charts.abundances(order), "effects on states")


def state_markers(results: Results | States) -> Figure:
    """The heat map of what each state is high and low in."""
    return _one(state_charts.levels(_part(results, "states", States), _names(results)))


def state_shares(results: Results | States) -> Figure:
    """Each population's shares of the states, as stacked bars."""
    states = _part(results, "states", States)
    order = in_dose_order(list(states.counts.index), getattr(results, "effects", None))
    return _one(state_charts.shares(states, thinned(order)[0]))


def states_by_class(results: Results) -> Figure:
    """Each state's share of each population, class by class."""
    states = _part(_whole(results), "states", States)
    return _one(state_charts.by_class(states, classes_of(results)), "two to eight known classes")


def predictability(results: Results | Panel) -> Figure:
    """The markers that the kept ones predict best, cell by cell."""
    panel = _part(results, "panel", Panel)
    chart = marker_charts.predictability(panel) if "r2" in panel.coverage else None
    return _one(chart, "markers that were stained together")


def variance_kept(results: Results | Panel) -> Figure:
    """The variance that the best panel of each size holds or predicts."""
    chart = marker_charts.variance_kept(_part(results, "panel", Panel))
    return _one(chart, "markers that were stained together")


def sample_levels(results: Results) -> Figure:
    """The heat map of each population's marker levels, with the unusual ones marked."""
    return _one(sample_charts.levels(_whole(results)), "levels of three or more populations")


def batches(results: Results) -> Figure:
    """Every marker's level by plate or batch, before and after any normalisation."""
    return draw_charts(_need(sample_charts.batches(_whole(results)) or None, "plates or batches"))


def single_cells(results: Results, source: str, target: str) -> Figure:
    """A sample of single cells, in two markers that were stained together."""
    chart = _pairs(_whole(results), source, target).single_cells(source, target)
    return _one(chart, "cells with both markers")


def s3_matrix(results: Results | S3Result, *, shown: s3_charts.Shown = "scores") -> Figure:
    """The clustered heat map of the "scores", their "stderr" or "z"."""
    require_choice("shown", shown, list(s3_charts.SHOWN))
    return _one(s3_charts.matrix(_part(results, "s3", S3Result), shown))


def transfer_matrix(results: Results | S3Result, source: str, target: str) -> Figure:
    """Where the cells of each subpopulation of `source` are inferred to be in `target`."""
    pairs = _pairs(results, source, target)
    pairs.result.transfer(source, target)  # refuses a pair that shares too few populations
    return _one(pairs.transfer(source, target))


def two_states(results: Results | S3Result, source: str, target: str) -> Figure:
    """Each population's share of cells in the upper of two states, in one marker and another."""
    pairs = _pairs(results, source, target)
    for marker in (source, target):
        require_marker(marker, pairs.result.two_state, "the two-state profiles")
    return _one(pairs.two_states(source, target))


def s3_against_information(
    results: Results | S3Result, information: pd.DataFrame | None = None
) -> Figure:
    """S3 against mutual information, which is that of `results` unless it is given."""
    bits = _part(
        results if information is None else information, "mutual_information", pd.DataFrame
    )
    chart = s3_charts.against_information(_part(results, "s3", S3Result), bits)
    return _one(chart, "informative markers that were stained together")


def mixture(results: Results | SubpopulationModel, marker: str) -> Figure:
    """A marker's histogram and its fitted subpopulations."""
    return draw_charts(marker_charts.mixture(marker, _fit(results, marker), _names(results)), 2)


def bic(results: Results | SubpopulationModel, marker: str) -> Figure:
    """BIC against the number of subpopulations."""
    return _one(marker_charts.bic(marker, _fit(results, marker)))


def profiles(results: Results | SubpopulationModel, marker: str) -> Figure:
    """Each population's make-up, as stacked bars."""
    return _one(marker_charts.profiles(marker, _fit(results, marker)))


def gallery(results: Results, marker: str) -> Figure:
    """Real cells from each of a marker's subpopulations."""
    galleries = _need(results.pictures, "images").galleries
    require_marker(marker, galleries, "the galleries")
    return draw_gallery(marker_charts.gallery(marker, _fit(results, marker), galleries[marker]))


def consensus(results: Results | Subtypes, *, n: int | None = None) -> Figure:
    """The consensus matrix for `n` clusters of cells, or the mean of those."""
    subtypes = _part(results, "subtypes", Subtypes)
    if n is not None and n not in subtypes.consensus_by_n:
        raise InputError(f"n must be one of {list(subtypes.consensus_by_n)}, not {n!r}.")
    return _one(subtype_charts.consensus(subtypes, n))


def consensus_cdfs(results: Results | Subtypes) -> Figure:
    """The distributions of the consensus values, and the change in the area under them."""
    subtypes = _part(results, "subtypes", Subtypes)
    return draw_charts([subtype_charts.cdfs(subtypes), subtype_charts.area_change(subtypes)])


def gap(results: Results | Subtypes) -> Figure:
    """The evidence for each number of groups."""
    return _one(subtype_charts.gap(_part(results, "subtypes", Subtypes)), "test of the groups")


def population_map(results: Results | Subtypes) -> Figure:
    """The populations in two dimensions, coloured by group."""
    return _one(subtype_charts.population_map(_part(results, "subtypes", Subtypes)))


def classes(results: Results | Subtypes | ClassAgreement) -> Figure:
    """The groups against known classes."""
    if not isinstance(results, ClassAgreement):
        results = _need(_part(results, "subtypes", Subtypes).agreement, "known classes")
    return _one(subtype_charts.classes(results), "known classes")


def differences(results: Results | Subtypes) -> Figure:
    """The features that set each group apart."""
    chart = subtype_charts.differences(_part(results, "subtypes", Subtypes), _names(results))
    return _one(chart, "distinct groups")


def main_axis(results: Results | Subtypes) -> Figure:
    """The features that change most in the direction in which the populations differ most."""
    chart = subtype_charts.main_axis(_part(results, "subtypes", Subtypes), _names(results))
    return _one(chart, "main axis")


def plates(results: Results, *, measure: str = quality_charts.CELLS) -> Figure:
    """A heat map of each plate. `measure` is a name from the report's list, or a part of one."""
    maps = quality_charts.Plates(results)
    wanted = set(re.split(r"[\W_]+", measure.casefold()))  # so that "DNA_blur" is "Blur in DNA"
    matches = [
        name
        for name in _need(maps.measures or None, "wells")
        if all(word in name.casefold() for word in wanted)
    ]
    if not matches:
        raise InputError(f"measure must be one of {listed(maps.measures, 40)}, not {measure!r}.")
    return draw_charts(maps.charts(min(matches, key=len)), 2)


def normalisation(results: Results, marker: str) -> Figure:
    """The control wells of each plate, before and after normalisation."""
    _fit(results, marker)
    return _one(sample_charts.normalisation(results, marker), f"normalisation of {marker!r}")


def outlines(results: Results) -> Figure:
    """The outlines of nuclei and cells on some fields."""
    pictures = _need(results.pictures, "images").outlines
    return draw_gallery(quality_charts.outlines(_need(pictures or None, "outlines"), "Outlines"))


def excluded(results: Results) -> Figure:
    """Thumbnails of the excluded fields, with the reasons."""
    return draw_gallery(_need(quality_charts.excluded(results), "excluded fields"))
