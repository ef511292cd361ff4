"""Take what a figure draws from what a user passes: the whole results, or one part of them."""

from collections.abc import Iterable
from typing import Any, TypeVar

from gpuhet.analysis.effects.result import Effects
from gpuhet.analysis.s3.result import S3Result
from gpuhet.analysis.subpopulations.model import MarkerFit, SubpopulationModel, require_marker
from gpuhet.core.errors import InputError, did_you_mean
from gpuhet.core.names import listed
from gpuhet.report.charts.doses import DoseCharts
from gpuhet.report.charts.effects import EffectCharts
from gpuhet.report.charts.pairs import PairCharts
from gpuhet.report.drawing.layout import PAGE_ROWS
from gpuhet.report.ranking import in_dose_order, ranked_curves, ranked_populations
from gpuhet.report.vocabulary import Vocabulary
from gpuhet.store.findings import Findings

T = TypeVar("T")


def needed(value: T | None, what: str) -> T:
    """`value`, or an error which says that the results have no `what`."""
    if value is None:
        raise InputError(f"There is nothing to draw: these results have no {what}.")
    return value


def whole(given: object) -> Findings:
    """`given`, if it is the whole results."""
    if not isinstance(given, Findings):
        raise InputError(f"This figure takes Results, not a {type(given).__name__}.")
    return given


def part(given: object, name: str, kind: type[T]) -> T:
    """The part `name` of the results, or `given` if it is such a part itself."""
    value = needed(getattr(given, name), name) if isinstance(given, Findings) else given
    if not isinstance(value, kind):
        raise InputError(
            f"This figure takes Results or a {kind.__name__}, not a {type(given).__name__}."
        )
    return value


def words_of(given: object) -> Vocabulary:
    """The run's own words, if `given` is the whole results."""
    return Vocabulary.of(given) if isinstance(given, Findings) else Vocabulary()


def _require(what: str, name: str, names: Iterable[str]) -> None:
    if name not in (names := list(names)):
        hint = did_you_mean(name, names) or f" Choose among {listed(names)}."
        raise InputError(f"There is no {what} {name!r} to draw.{hint}")


def marker_fit(given: object, marker: str) -> MarkerFit:
    """One marker of the model."""
    return part(given, "model", SubpopulationModel).select([marker])[marker]


def pair_charts(given: object, source: str, target: str) -> PairCharts:
    """The charts of pairs, if there is such a pair."""
    result = part(given, "s3", S3Result)
    for marker in (source, target):
        require_marker(marker, result.markers, "the S3 result")
    if isinstance(given, Findings):
        return PairCharts.of(given, words_of(given))
    return PairCharts(result)


def dose_charts(given: object, series: str | None, feature: str | None) -> tuple[DoseCharts, Any]:
    """The charts, and a row of the curves: by default the clearest series' leading one."""
    effects = part(given, "effects", Effects)
    curves = needed(ranked_curves(effects) if len(effects.curves) else None, "dose curves")
    for column, name in (("series", series), ("feature", feature)):
        if name is not None:
            _require(column, name, curves[column].unique())
            curves = curves[curves[column] == name]
    return DoseCharts(effects, words_of(given)), next(curves.itertuples())


def effect_charts(given: object, population: str | None = None) -> tuple[EffectCharts, list[str]]:
    """The charts, and as many populations as one holds: those furthest from the controls."""
    effects = part(given, "effects", Effects)
    order = needed(ranked_populations(effects) or None, "controls to compare with")
    if population is not None:
        _require("population", population, order)
    return EffectCharts(effects, words_of(given)), in_dose_order(order[:PAGE_ROWS], effects)
