"""Plate normalisation: scale each plate so that its pooled controls have the same median."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
import pandas as pd

from gpuhet.analysis.table import Names, code_names, group_rows, numeric_column, require_columns
from gpuhet.core.errors import InputError, did_you_mean
from gpuhet.core.names import as_name, listed, natural_key
from gpuhet.image.bins import bin_values

Floats: TypeAlias = npt.NDArray[np.float64]
Sample: TypeAlias = tuple[Floats, Floats]  # values, and how many pixels or cells have each
Controls: TypeAlias = dict[str, dict[str, Sample]]  # one marker's: plate -> population -> sample

MAX_VALUES = 8192  # order statistics that stand for a larger sample of cells
MAX_DARK_SHARE = 0.4  # of the controls may be zero or negative; beyond, their median is noise
MIN_LIT_RATIO = 0.15  # a median pixel below this share of the lit ones lies outside the stain
MIN_PRESENCE = 0.05  # of a control's usual numbers; with fewer, its well on that plate failed


@dataclass(frozen=True)
class PlateGains:
    """What each plate's intensities are multiplied by."""

    gains: pd.DataFrame  # plate x marker; 1 where nothing is done
    medians: pd.DataFrame  # plate x marker: the controls' level before; NaN where there is none
    notes: tuple[str, ...] = ()

    def __repr__(self) -> str:
        gains = self.gains.to_numpy()
        span = f", from {gains.min():.3g} to {gains.max():.3g}" if gains.size else ""
        return f"PlateGains({len(gains)} plates x {gains.shape[1]} markers{span})"


def gains_from_histograms(
    pooled: Mapping[tuple[str, str], Mapping[str, npt.NDArray[Any]]],
    stained: Iterable[tuple[str, str]],
) -> PlateGains:
    """Gains from the controls' `cell_histograms`, summed by (plate, marker) and population.

    `stained` lists every (plate, marker) that has cells, with or without controls.
    """
    values = bin_values()
    markers: dict[str, Controls] = {}
    for plate, marker in stained:
        markers.setdefault(marker, {})[plate] = {
            name: (values[counts > 0], counts[counts > 0].astype(np.float64))
            for name, counts in pooled.get((plate, marker), {}).items()
            if counts.any()
        }
    return _plate_gains({marker: _lit_pixels(plates) for marker, plates in markers.items()})


def _lit_pixels(plates: Controls) -> Controls:
    """Weigh pixels by their light if most of a cell is unstained, as with a nuclear marker.

    The plain median would then be that of the noise, which says nothing about the stain.
    """
    lit = {
        plate: {name: (v, n * v) for name, (v, n) in controls.items() if v.any()}
        for plate, controls in plates.items()
    }
    ratios = [
        _median(plates[plate].values()) / _median(controls.values())
        for plate, controls in lit.items()
        if controls
    ]
    return plates if not ratios or np.all(np.array(ratios) >= MIN_LIT_RATIO) else lit


def gains_from_cells(
    cells: pd.DataFrame,
    columns: Sequence[str],
    *,
    plate: str,
    population: str,
    controls: Iterable[str],
) -> PlateGains:
    """Gains for each of `columns`, from the median of the cells of the `controls` populations."""
    require_columns(cells, [plate], "plate")
    require_columns(cells, [population], "population")
    require_columns(cells, columns, "marker")
    plates, populations = code_names(cells[plate]), code_names(cells[population])
    names = list(dict.fromkeys(as_name(name) for name in controls))
    is_control = np.zeros(len(populations.names) + 1, bool)  # the last is for unnamed cells
    for name in names:
        if name not in populations.names:
            hint = did_you_mean(name, populations.names)
            raise InputError(f"The control {name!r} is not in column {population!r}.{hint}")
        is_control[populations.names.index(name)] = True

    chosen = np.flatnonzero(is_control[populations.codes])
    rows = {}
    by_plate = group_rows(Names(plates.names, plates.codes[chosen]))
    for name, places in zip(plates.names, by_plate, strict=True):
        codes = populations.codes[chosen[places]]
        rows[name] = {populations.names[c]: chosen[places[codes == c]] for c in np.unique(codes)}

    markers: dict[str, Controls] = {}
    for column in columns:
        values = numeric_column(cells, column)
        markers[column] = {}
        for code, (name, groups) in enumerate(rows.items()):
            samples = {control: _sample(values[own]) for control, own in groups.items()}
            samples = {control: sample for control, sample in samples.items() if len(sample[0])}
            if samples or not names or not np.isnan(values[plates.codes == code]).all():
                markers[column][name] = samples
    return _plate_gains(markers, plates.names)


def _sample(values: npt.NDArray[Any]) -> Sample:
    values = np.sort(values[np.isfinite(values)])
    size = min(len(values), MAX_VALUES)
    weights = np.full(size, len(values) / max(size, 1))
    return values[((np.arange(size) + 0.5) * weights).astype(np.intp)].astype(np.float64), weights


def _median(samples: Iterable[Sample]) -> float:
    """The pooled median, or 0 if it is too near that to be a scale.

    Tied values count as spread about their level, so that few grey levels still give a fine answer.
    """
    values, weights = (np.concatenate(part) for part in zip(*samples, strict=True))
    if weights[values <= 0].sum() > MAX_DARK_SHARE * weights.sum():
        return 0.0
    levels, places = np.unique(values, return_inverse=True)
    weights = np.bincount(places, weights)
    return float(np.interp(weights.sum() / 2, np.cumsum(weights) - weights / 2, levels))


def _plate_gains(markers: Mapping[str, Controls], plates: Iterable[str] = ()) -> PlateGains:
    names = sorted({*plates, *(p for found in markers.values() for p in found)}, key=natural_key)
    medians = pd.DataFrame(np.nan, pd.Index(names, name="plate"), list(markers))
    gains = medians.fillna(1.0)
    if not any(controls for found in markers.values() for controls in found.values()):
        note = "No control populations were found, so the plates were not normalised."
        return PlateGains(gains, medians, (note,) if len(names) > 1 else ())

    troubles: dict[str, list[str]] = {}  # a sentence, and the markers that it is about
    for marker, found in markers.items():
        levels = _control_levels({plate: own for plate, own in found.items() if own})
        if (levels <= 0).any(axis=None):
            dark = listed(levels.index[(levels <= 0).any(axis=1)])
            said = [
                f"No plate was normalised, as the controls' median is about 0 or less on {dark}"
            ]
        else:
            said = []
            if bare := [plate for plate in found if plate not in levels.index]:
                said.append(f"Plates without control cells were left unscaled ({listed(bare)})")
            for linked in (sets := _linked_plates(levels)):
                medians.loc[linked.index, marker] = linked
                gains.loc[linked.index, marker] = linked.mean() / linked
            if len(sets) > 1:
                apart = " and ".join(f"({listed(linked.index)})" for linked in sets)
                said.append(f"Plates that share no control were not scaled to each other: {apart}")
        for sentence in said if len(found) > 1 else ():
            troubles.setdefault(sentence, []).append(marker)
    notes = tuple(f"{sentence}, for {listed(about)}." for sentence, about in troubles.items())
    return PlateGains(gains, medians, notes)


def _control_levels(plates: Controls) -> pd.DataFrame:
    """Medians, plate x control: of one pool of the controls that all plates have, or else of each.

    The pool is mixed alike on every plate, or the controls' numbers would pass for a gain.
    """
    sizes = pd.DataFrame(
        [{name: sample[1].sum() for name, sample in own.items()} for own in plates.values()],
        list(plates),
    )
    shares = sizes.div(sizes.sum(axis=1), axis=0)
    usual = shares.mean()
    present = shares >= MIN_PRESENCE * usual
    if common := list(present.columns[present.all()]):
        scales = (usual / sizes).to_dict("index")
        pools = (
            [(own[name][0], own[name][1] * scales[plate][name]) for name in common]
            for plate, own in plates.items()
        )
        return pd.DataFrame({"pool": map(_median, pools)}, list(plates))
    each = [{name: _median([sample]) for name, sample in own.items()} for own in plates.values()]
    return pd.DataFrame(each, list(plates)).where(present)


def _linked_plates(levels: pd.DataFrame) -> list[pd.Series]:
    """Each plate's level, for each set of plates that controls link, directly or through others.

    It is the plate's part in a least-squares fit of log level = plate + control.
    """
    sets = []
    while len(levels):
        seen = levels.notna().to_numpy()
        linked = np.arange(len(seen)) == 0
        for _ in range(seen.shape[1]):
            linked = seen[:, seen[linked].any(axis=0)].any(axis=1)
        logs = np.log(levels[linked].dropna(axis=1, how="all").to_numpy())
        plate, control = np.nonzero(~np.isnan(logs))
        design = np.c_[np.eye(len(logs))[plate], np.eye(logs.shape[1])[control]]
        parts = np.linalg.lstsq(design, logs[plate, control])[0]
        own = parts[: len(logs)] + parts[len(logs) :].mean()
        sets.append(pd.Series(np.exp(own), levels.index[linked]))
        levels = levels[~linked]
    return sets
