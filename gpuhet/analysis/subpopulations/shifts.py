"""Whether new cells are on the scale of the fitted ones, and how to bring them to it."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuhet.analysis.normalise.controls import PLENTY_CELLS
from gpuhet.analysis.normalise.gains import PlateGains
from gpuhet.analysis.normalise.quantiles import LEVELS, log_size
from gpuhet.analysis.normalise.tables import normalise_to_controls
from gpuhet.analysis.normalise.wells import WELL_NOISE
from gpuhet.analysis.subpopulations.mixtures import Floats
from gpuhet.analysis.table import (
    Names,
    Rows,
    code_names,
    group_rows,
    optional_names,
    require_columns,
)
from gpuhet.core.errors import InputError, did_you_mean
from gpuhet.core.names import listed

PlateSamples: TypeAlias = list[tuple[str, str, Rows]]

MAX_SHIFT = np.log(1.2)  # a plate whose populations are all this much brighter has another gain
MAX_NOVELTY = np.log(1.5)  # beyond the dimmest or the brightest population that was fitted
MIN_CELLS = 50  # of a population on a plate, to know its level
READ_CELLS = 512  # of a population on a plate
AGREEING = 0.75  # of a plate's populations must be shifted the same way ...
MIN_WITNESSES = 3  # ... and be this many, for a treatment to be an unlikely cause
UNNAMED = "(all)"
ADVICE = (
    "If the gain or the staining has changed, name the control populations in controls=. "
    "If the change is real, pass check=False."
)


def quantiles_of(values: Floats) -> Floats:
    """The quantiles of the last axis, which they replace."""
    ordered = np.sort(values)
    return ordered[..., (LEVELS * ordered.shape[-1]).astype(int)]


class Design:
    """The plates, wells and populations of a table's rows."""

    def __init__(
        self,
        cells: pd.DataFrame,
        population: str,
        plate: str | None,
        well: str | None,
        *,
        named: bool,
    ) -> None:
        """Unless it must be `named`, a table without a population column is one population."""
        require_columns(cells, [population] if named else [], "population")
        alike = Names((UNNAMED,), np.zeros(len(cells), np.int32))
        self.populations = code_names(cells[population]) if population in cells else alike
        self.plates = optional_names(cells, plate, "plate") or alike
        self.wells = optional_names(cells, well, "well") if named else None

    def samples(self) -> PlateSamples:
        """Some rows of each population on each plate."""
        return plate_samples(self.populations, group_rows(self.populations), self.plates)


def plate_samples(populations: Names, groups: Sequence[Rows], plates: Names) -> PlateSamples:
    """The plate, the name and some rows of each population on each plate."""
    samples, rng = [], np.random.default_rng(0)
    for name, rows in zip(populations.names, groups, strict=True):
        by_plate = group_rows(Names(plates.names, plates.codes[rows]))
        for plate, places in zip(plates.names, by_plate, strict=True):
            if len(places) >= MIN_CELLS:
                picks = rng.choice(places, min(len(places), READ_CELLS), replace=False)
                samples.append((plate, name, rows[picks]))
    return samples


def log_shifts(new: Floats, fitted: Floats, additive: bool) -> Floats:
    """How much brighter (..., levels) quantiles are, as a log ratio: (...).

    Principal components are `additive`, and their shift is in standard deviations, halved.
    A gain moves the brightest cells too. A gate or a change of make-up does not, and counts as 0.
    """
    if additive:
        return np.asarray((new - fitted).mean(-1) / (2 * fitted.std(-1) + 1e-9))
    with np.errstate(divide="ignore", invalid="ignore"):
        overall = (log_size(new) - log_size(fitted))[..., 0]
        top = np.log(np.abs(new[..., -1] / fitted[..., -1]))
        return np.where(top / overall > 0.5, overall, 0)


def plate_shifts(
    columns: Sequence[NDArray[Any]],
    samples: PlateSamples,
    fitted: dict[str, Floats],
    additive: bool,
) -> dict[str, tuple[Floats, Floats]]:
    """By plate: how its populations compare with those `fitted`, which are (features, levels).

    The first array has the shifts of the populations that were fitted, (populations, features).
    The second has how far each population lies outside the range of all the fitted ones.
    """
    everyone = np.array(list(fitted.values()))
    known: dict[str, list[Floats]] = {}
    outside: dict[str, list[Floats]] = {}
    for plate, name, rows in samples:
        values = np.array([column[rows] for column in columns], float)
        values = values[:, np.isfinite(values).all(0)]
        if values.shape[1] < MIN_CELLS:
            continue
        quantiles = quantiles_of(values)
        known.setdefault(plate, [])
        if name in fitted:
            known[plate].append(log_shifts(quantiles, fitted[name], additive))
        # A plate is out of range only if all its populations are, so one in range settles it.
        if plate not in outside or np.abs(outside[plate]).min(0).max() > 0:
            to_each = log_shifts(quantiles, everyone, additive)
            nearest = np.abs(to_each).argmin(0)
            one_sided = (to_each > 0).all(0) | (to_each < 0).all(0)
            outside.setdefault(plate, []).append(to_each[nearest, range(len(values))] * one_sided)
    return {p: (np.reshape(known[p], (-1, len(columns))), np.array(outside[p])) for p in known}


def common_shift(shifts: Floats) -> Floats:
    """By feature, the median of (populations, features) shifts that mostly agree, and else 0."""
    if not len(shifts):
        return np.zeros(shifts.shape[1])
    middle = np.median(shifts, axis=0)
    return np.where((shifts * np.sign(middle) > np.abs(middle) / 3).mean(0) >= AGREEING, middle, 0)


def check_scale(
    marker: str,
    columns: Sequence[NDArray[Any]],
    samples: PlateSamples,
    fitted: dict[str, Floats],
    plate_spread: Floats | None,
    additive: bool,
) -> list[str]:
    """Refuse a plate that plainly has another gain. Return what is doubtful about the others."""
    doubts, allowed = [], 0 if plate_spread is None else plate_spread
    for plate, (known, outside) in plate_shifts(columns, samples, fitted, additive).items():
        where = f"{marker!r}" if plate == UNNAMED else f"On plate {plate!r}, {marker!r}"
        shifts = common_shift(known)
        excess = np.abs(shifts) - allowed
        if excess.max() > MAX_SHIFT * (1 if len(known) >= MIN_WITNESSES else 2):
            how = (
                "shifted" if additive else f"{np.exp(shifts[excess.argmax()]):.2g} times as bright"
            )
            doubt = f"{where} is {how} in the populations that were also fitted."
            if len(known) >= MIN_WITNESSES:
                raise InputError(f"{doubt} {ADVICE}")
            doubts.append(doubt)
        elif not len(known) and (np.abs(outside).min(0) - allowed).max() > MAX_NOVELTY:
            doubts.append(f"{where} lies outside the range of all the fitted populations.")
    return doubts


def rescale(
    marker: str,
    columns: Sequence[NDArray[Any]],
    design: Design,
    controls: Sequence[str],
    fitted: dict[str, Floats],
    counts: dict[str, int],
) -> list[NDArray[Any]]:
    """Align each plate's `controls` with their `fitted` quantiles, which are of `counts` cells."""
    if not fitted:
        raise InputError("This model does not hold its populations' levels; fit it again.")
    for name in controls:
        if name not in counts:
            hint = did_you_mean(name, counts)
            raise InputError(f"The control {name!r} was not fitted for {marker!r}.{hint}")
    fitted = {name: fitted[name] for name in controls}
    features = list(map(str, range(len(columns))))
    none = pd.DataFrame(columns=features, dtype=float)
    weights = 1 / (1 / np.array([counts[name] for name in fitted]) + 1 / WELL_NOISE)
    quantiles = np.array(list(fitted.values()), float).swapaxes(0, 1)
    reference = PlateGains(
        none,
        none,
        method="quantiles",
        levels=pd.DataFrame(quantiles[..., len(LEVELS) // 2].T, list(fitted), features),
        quantiles=quantiles,
        weights=np.tile(weights, (len(features), 1)),
    )
    named = {"population": design.populations, "plate": design.plates, "well": design.wells}
    table: dict[str, Any] = dict(zip(features, columns, strict=True)) | {
        role: pd.Categorical.from_codes(names.codes, pd.Index(names.names))
        for role, names in named.items()
        if names is not None
    }
    table["control"] = table["population"].isin(list(fitted))
    gains = normalise_to_controls(pd.DataFrame(table, copy=False), features, reference=reference)
    # Controls with few distinct values, as of an empty channel, leave it as it is on every plate.
    stained = np.isfinite(columns[0]) & table["control"]
    enough = np.bincount(design.plates.codes[stained] + 1, minlength=len(design.plates.names) + 1)
    left_out = gains.unnormalised.get(features[0], ())
    counted = dict(zip(design.plates.names, enough[1:], strict=True))
    if plates := [plate for plate in left_out if counted[plate] < PLENTY_CELLS]:
        where = "" if plates == [UNNAMED] else f" on plate {listed(plates)}"
        raise InputError(
            f"There are too few control cells with {marker!r}{where} to rescale it by them."
        )
    return [
        gains.apply(f, values, design.plates) for f, values in zip(features, columns, strict=True)
    ]
