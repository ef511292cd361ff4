"""Each figure of the report, as a function that returns a Matplotlib figure.

A function takes `Results`, or the part of it that it draws: a model, an S3 result or subtypes.
"""

from typing import Any, TypeVar

import pandas as pd
from matplotlib.figure import Figure

from gpuhet.analysis.s3.result import S3Result
from gpuhet.analysis.subpopulations.model import MarkerFit, SubpopulationModel, require_marker
from gpuhet.analysis.subtypes.agreement import ClassAgreement
from gpuhet.analysis.subtypes.result import Subtypes
from gpuhet.analysis.table import require_choice
from gpuhet.core.errors import InputError
from gpuhet.core.names import listed
from gpuhet.report.charts import marker_charts, quality_charts, s3_charts, subtype_charts
from gpuhet.report.charts.chart import Chart
from gpuhet.report.charts.drawing import draw_charts, draw_gallery
from gpuhet.results import Results

T = TypeVar("T")


def _need(found: T | None, what: str) -> T:
    if found is None:
        raise InputError(f"There is nothing to draw: these results have no {what}.")
    return found


def _part(given: Any, name: str, kind: type[T]) -> T:
    found = _need(getattr(given, name), name) if isinstance(given, Results) else given
    if not isinstance(found, kind):
        raise InputError(
            f"This figure takes Results or a {kind.__name__}, not a {type(given).__name__}."
        )
    return found


def _fit(given: Results | SubpopulationModel, marker: str) -> MarkerFit:
    return _part(given, "model", SubpopulationModel).select([marker])[marker]


def _one(chart: Chart | None, what: str = "") -> Figure:
    return draw_charts([_need(chart, what)])


def s3_matrix(results: Results | S3Result, *, shown: s3_charts.Shown = "scores") -> Figure:
    """The clustered heat map of the "scores", their "stderr" or "z"."""
    require_choice("shown", shown, list(s3_charts.SHOWN))
    return _one(s3_charts.matrix(_part(results, "s3", S3Result), shown))


def transfer_matrix(results: Results | S3Result, source: str, target: str) -> Figure:
    """Where the cells of each subpopulation of `source` are inferred to be in `target`."""
    result = _part(results, "s3", S3Result)
    result.transfer(source, target)  # names a marker that is not there
    return _one(s3_charts.Pairs(result).transfer(source, target))


def two_states(results: Results | S3Result, source: str, target: str) -> Figure:
    """Each population's share of bright cells in one marker, against that in another."""
    result = _part(results, "s3", S3Result)
    for marker in (source, target):
        require_marker(marker, result.two_state, "the two-state profiles")
    return _one(s3_charts.Pairs(result).two_states(source, target))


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
    units = results.features["unit"].to_dict() if isinstance(results, Results) else {}
    return draw_charts(marker_charts.mixture(marker, _fit(results, marker), units), 2)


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
    return draw_gallery(marker_charts.gallery(marker, galleries[marker]))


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
    return _one(subtype_charts.differences(_part(results, "subtypes", Subtypes)), "distinct groups")


def plates(results: Results, *, measure: str = quality_charts.CELLS) -> Figure:
    """A heat map of each plate. `measure` is a name from the report's list, or a part of one."""
    maps = quality_charts.Plates(results)
    found = [name for name in _need(maps.measures or None, "wells") if measure in name]
    if not found:
        raise InputError(f"measure must be one of {listed(maps.measures, 40)}, not {measure!r}.")
    return draw_charts(maps.charts(min(found, key=len)), 2)


def normalisation(results: Results, marker: str) -> Figure:
    """The control wells of each plate, before and after normalisation."""
    _fit(results, marker)
    return _one(quality_charts.normalisation(results, marker), f"normalisation of {marker!r}")


def outlines(results: Results) -> Figure:
    """The outlines of nuclei and cells on some fields."""
    pictures = _need(results.pictures, "images").outlines
    return draw_gallery(quality_charts.outlines(_need(pictures or None, "outlines"), "Outlines"))


def excluded(results: Results) -> Figure:
    """Thumbnails of the excluded fields, with the reasons."""
    return draw_gallery(_need(quality_charts.excluded(results), "excluded fields"))
