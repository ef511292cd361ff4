"""Take what a figure draws from what a user passes: the whole results, or one part of them."""

from collections.abc import Iterable
from typing import Any, TypeVar

import numpy as np

from gpuhet.analysis.arrays import Rows
from gpuhet.analysis.effects.result import Effects
from gpuhet.analysis.effects.summaries import ALL
from gpuhet.analysis.s3.result import S3Result
from gpuhet.analysis.subpopulations.model import MarkerFit, SubpopulationModel
from gpuhet.core.errors import InputError, did_you_mean
from gpuhet.core.names import listed
from gpuhet.core.wells import normalise_well
from gpuhet.report.charts.cells import CellCharts
from gpuhet.report.charts.effects import EffectCharts
from gpuhet.report.drawing.layout import PAGE_ROWS
from gpuhet.report.ranking import in_dose_order, ranked_curves
from gpuhet.report.vocabulary import Vocabulary
from gpuhet.store.findings import Findings
from gpuhet.store.migration import upgrade_effects, upgrade_findings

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
    return upgrade_findings(given)


def part(given: object, name: str, kind: type[T]) -> T:
    """The part `name` of the results, or `given` if it is such a part itself."""
    value = needed(getattr(whole(given), name), name) if isinstance(given, Findings) else given
    if not isinstance(value, kind):
        raise InputError(
            f"This figure takes Results or a {kind.__name__}, not a {type(given).__name__}."
        )
    return value


def effects_of(given: object) -> Effects:
    """The effects, with all of today's columns."""
    return upgrade_effects(part(given, "effects", Effects))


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


def pair(given: object, source: str, target: str) -> tuple[S3Result, str, str, Any]:
    """What the charts of a pair of markers take."""
    result = part(given, "s3", S3Result)
    result.transfer(source, target)  # refuses other markers, and too few shared populations
    return result, source, target, getattr(given, "model", None)


def curve(
    given: object, series: str | None, feature: str | None
) -> tuple[Effects, Any, Vocabulary]:
    """What the chart of a dose curve takes: by default, of the clearest series' leading one."""
    effects = effects_of(given)
    curves = needed(ranked_curves(effects) if len(effects.curves) else None, "dose curves")
    for column, name in (("series", series), ("feature", feature)):
        if name is not None:
            require(column, name, curves[column].unique())
            curves = curves[curves[column] == name]
    return effects, next(curves.itertuples()), words_of(given)


def ranked(effects: Effects, population: str | None) -> list[str]:
    """The compared populations, the furthest from the controls first; or only `population`."""
    order = needed(list(effects.ranked_populations().index) or None, "controls to compare with")
    if population is not None:
        require("population", population, order)
    return order if population is None else [population]


def effect_charts(given: object, population: str | None = None) -> tuple[EffectCharts, list[str]]:
    """The charts of as many populations as one holds, and those in the order to show."""
    order = ranked(effects := effects_of(given), population)[:PAGE_ROWS]
    return EffectCharts(effects, words_of(given), order), in_dose_order(order, effects)


def finding(effects: Effects, population: str | None, feature: str | None) -> tuple[str, str, Any]:
    """A population, feature and state: those of the first finding that fits, or else all cells."""
    population = ranked(effects, population)[0]
    rows = effects.findings[effects.findings["population"] == population]
    if feature is not None and (rows := rows[rows["feature"] == feature]).empty:
        require("feature", feature, effects.shifts["feature"].unique())
        return population, feature, ALL
    first = needed(rows if len(rows) else None, f"finding of {population!r}").iloc[0]
    return population, first["feature"], first["state"]


def cell_charts(given: object, colour: str) -> CellCharts:
    """The charts of the sampled cells, if those can be given this colouring."""
    charts = CellCharts(whole(given), words_of(given))
    needed(charts.markers or None, "sample of single cells")
    if colour:
        require("colouring by", colour, charts.colourings)
    return charts


def chosen_crops(results: Findings, population: Any, state: Any, well: Any) -> dict[str, Rows]:
    """The rows of the crops that are all that was asked for, under a caption."""
    labels = needed(results.pictures.crop_labels if results.pictures else None, "images")
    chosen, captions = np.ones(len(labels), bool), []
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
    rows = np.flatnonzero(chosen)
    return {caption: needed(rows if len(rows) else None, f"pictures of {caption}")}
