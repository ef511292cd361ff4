"""Take what a figure draws from what a user passes: the whole results, or one part of them."""

from collections.abc import Iterable
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from gpuhet.analysis.arrays import Rows
from gpuhet.analysis.effects.result import ALL, Effects
from gpuhet.analysis.s3.result import S3Result
from gpuhet.analysis.subpopulations.model import MarkerFit, SubpopulationModel, require_marker
from gpuhet.core.errors import InputError, did_you_mean
from gpuhet.core.names import listed
from gpuhet.core.wells import normalise_well
from gpuhet.report.charts.cells import CellCharts
from gpuhet.report.charts.doses import DoseCharts
from gpuhet.report.charts.effects import EffectCharts
from gpuhet.report.charts.pairs import PairCharts
from gpuhet.report.drawing.layout import PAGE_ROWS
from gpuhet.report.ranking import findings_of, in_dose_order, ranked_curves, ranked_populations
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


def require(what: str, name: str, names: Iterable[str]) -> None:
    """Refuse a name that is not among `names`."""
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
            require(column, name, curves[column].unique())
            curves = curves[curves[column] == name]
    return DoseCharts(effects, words_of(given)), next(curves.itertuples())


def effect_charts(given: object, population: str | None = None) -> tuple[EffectCharts, list[str]]:
    """The charts, and as many populations as one holds: those furthest from the controls."""
    effects = part(given, "effects", Effects)
    order = needed(ranked_populations(effects) or None, "controls to compare with")
    if population is not None:
        require("population", population, order)
    return EffectCharts(effects, words_of(given)), in_dose_order(order[:PAGE_ROWS], effects)


def finding(effects: Effects, population: str | None, feature: str | None) -> tuple[str, str, Any]:
    """A population, feature and state: those of the first finding that fits, or else all cells."""
    order = needed(ranked_populations(effects) or None, "controls to compare with")
    require("population", population := order[0] if population is None else population, order)
    own = findings_of(effects).query("population == @population")
    if feature is not None and not len(own := own[own["feature"] == feature]):
        require("feature", feature, effects.shifts["feature"].unique())
        return population, feature, ALL
    first = needed(own if len(own) else None, f"finding of {population!r}").iloc[0]
    return population, first["feature"], first["state"]


def cell_charts(given: object, colour: str) -> CellCharts:
    """The charts of the sampled cells, if those can be given this colouring."""
    charts = CellCharts(whole(given), words_of(given))
    needed(charts.axes or None, "sample of single cells")
    if colour:
        require("colouring by", colour, charts.colourings())
    return charts


def chosen_crops(
    results: Findings, labels: pd.DataFrame, population: Any, state: Any, well: Any
) -> dict[str, Rows]:
    """The rows of `labels` that are all that was asked for, under a caption."""
    chosen, captions = np.ones(len(needed(None if labels.empty else labels, "images")), bool), []
    if population is not None:
        names = labels[["population", "compared"]]
        require("population", population, [*results.populations.index, *set(names["compared"])])
        chosen &= (names == population).any(axis=1).to_numpy()
        captions.append(population)
    if state is not None:
        states = needed(results.states, "states")
        chosen &= labels["state"].to_numpy() == states.number(state)
        captions.append(states.names[states.number(state)])
    if well is not None:
        plate, slash, name = str(well).rpartition("/")
        well = plate + slash + (normalise_well(name) or name)
        chosen &= ("/" + labels["well"]).str.endswith(f"/{well}").to_numpy()
        captions.append(well)
    caption = ", ".join(captions) or "all cells"
    return {
        caption: needed(np.flatnonzero(chosen) if chosen.any() else None, f"pictures of {caption}")
    }
