"""Whether new cells are on the scale of the fitted ones, and how to bring them to it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuhet.analysis.arrays import Floats, Rows
from gpuhet.analysis.normalise.controls import PLENTY_CELLS
from gpuhet.analysis.normalise.quantiles import LEVELS, log_size
from gpuhet.analysis.normalise.result import PlateGains
from gpuhet.analysis.normalise.tables import normalise_to_controls
from gpuhet.analysis.normalise.wells import well_weights
from gpuhet.analysis.subpopulations.mixtures.labelling import is_stained, stack_rows
from gpuhet.analysis.table import Names, group_rows, rows_by_code
from gpuhet.core.errors import InputError, did_you_mean
from gpuhet.core.names import listed

PlateSamples: TypeAlias = list[tuple[str, str, Rows]]

MAX_SHIFT = np.log(1.2)  # a plate whose populations are all this much brighter has another gain
SAMPLING_REACH = 4.0  # over the root of the cells: the log ratio that sampling could give
SPREAD_PER_LOG = 2.0  # standard deviations of a principal component that count as a log ratio of 1
MIN_CELLS = 50  # of a population on a plate, to know its level
READ_CELLS = 512  # of a population on a plate
AGREEING = 0.75  # of a plate's populations must be shifted the same way ...
MIN_WITNESSES = 3  # ... and be this many, for a treatment to be an unlikely cause
UNNAMED = "(all)"
ADVICE = (
    "If the gain or the staining has changed, name the control populations in controls=. "
    "If the change is real, pass check=False."
)


class Shift(NamedTuple):
    """How a plate differs from the fitted cells."""

    sizes: Floats  # (features,): log ratios
    witnesses: int  # its populations that were also fitted; with none, the ranges are compared
    cells: int


def quantiles_of(values: Floats) -> Floats:
    """The quantiles of the last axis, which they replace."""
    ordered = np.sort(values)
    return ordered[..., (LEVELS * ordered.shape[-1]).astype(int)]


def plate_samples(populations: Names, plates: Names) -> PlateSamples:
    """The plate, the name and some rows of each population on each plate."""
    samples, rng = [], np.random.default_rng(0)
    for name, rows in zip(populations.names, group_rows(populations), strict=True):
        by_plate = rows_by_code(plates.codes[rows], len(plates.names))
        for plate, places in zip(plates.names, by_plate, strict=True):
            if len(places) >= MIN_CELLS:
                picks = rng.choice(places, min(len(places), READ_CELLS), replace=False)
                samples.append((plate, name, rows[picks]))
    return samples


def names_or_one(names: Names | None, n_rows: int) -> Names:
    """A table that names no plates is one plate, and likewise one population."""
    return names if names and names.names else Names((UNNAMED,), np.zeros(n_rows, np.int32))


def _log_ratio(new: Floats, fitted: Floats) -> Floats:
    """NaN where the two differ in sign, or one is 0."""
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = np.log(new / fitted)
    return np.where(np.isfinite(ratios), ratios, np.nan)


def _shift_of_known(new: Floats, fitted: Floats, additive: bool) -> Floats:
    """By feature, the shift that most of the (populations, features, levels) quantiles share."""
    if additive:
        shifts = (new - fitted).mean(2) / (SPREAD_PER_LOG * fitted.std(2) + 1e-9)
    else:
        with np.errstate(divide="ignore", invalid="ignore"):
            shifts = (log_size(new) - log_size(fitted))[..., 0]
            # A gain moves the brightest cells too. A gate or a change of make-up does not.
            shifts = np.where(_log_ratio(new[..., -1], fitted[..., -1]) / shifts > 0.5, shifts, 0)
    middle = np.median(shifts, axis=0)
    return np.where((shifts * np.sign(middle) > np.abs(middle) / 3).mean(0) >= AGREEING, middle, 0)


def _shift_of_range(new: Floats, fitted: Floats, additive: bool) -> Floats:
    """By feature, how far both ends of the populations' whole range have moved the same way."""
    ends, before = (np.array([q.min((0, 2)), q.max((0, 2))]) for q in (new, fitted))
    if additive:
        low, high = (ends - before) / (SPREAD_PER_LOG * fitted.std((0, 2)) + 1e-9)
    else:
        low, high = _log_ratio(ends, before)
        low = np.where(np.isnan(low), high.clip(0), low)  # from zero, only a rise can be told
    return np.where(low * high > 0, np.where(np.abs(low) < np.abs(high), low, high), 0)


def plate_shifts(
    columns: Sequence[NDArray[Any]],
    samples: PlateSamples,
    fitted: dict[str, Floats],
    additive: bool,
) -> dict[str, Shift]:
    """Compare each plate with the `fitted` populations' (features, levels) quantiles.

    Principal components are `additive`: a gain moves them, and does not multiply them.
    """
    quantiles: dict[str, dict[str, Floats]] = defaultdict(dict)
    cells: dict[tuple[str, str], int] = {}
    for plate, name, rows in samples:
        values = stack_rows(columns, rows).astype(float)
        values = values[:, is_stained(values)]
        if values.shape[1] >= MIN_CELLS:
            quantiles[plate][name], cells[plate, name] = quantiles_of(values), values.shape[1]
    shifts = {}
    for plate, new in quantiles.items():
        known = [name for name in new if name in fitted]
        pair = ([new[n] for n in known or new], [fitted[n] for n in known or fitted])
        compare = _shift_of_known if known else _shift_of_range
        sizes = compare(np.array(pair[0]), np.array(pair[1]), additive)
        shifts[plate] = Shift(sizes, len(known), sum(cells[plate, n] for n in known or new))
    return shifts


def check_scale(
    marker: str, shifts: dict[str, Shift], allowed: Floats | None, additive: bool
) -> list[str]:
    """Refuse a plate that plainly has another gain. Return what is doubtful about the others."""
    doubts = []
    for plate, shift in shifts.items():
        excess = np.abs(shift.sizes) - (0 if allowed is None else allowed)
        if excess.max() <= max(MAX_SHIFT, SAMPLING_REACH / np.sqrt(shift.cells)):
            continue
        where = f"{marker!r}" if plate == UNNAMED else f"On plate {plate!r}, {marker!r}"
        factor = np.exp(shift.sizes[excess.argmax()])
        how = "shifted" if additive else f"{factor:.2g} times as bright"
        if not shift.witnesses:
            doubts.append(f"{where} lies outside the range that was fitted: it is {how}.")
            continue
        doubts.append(f"{where} is {how} in the populations that were also fitted.")
        if shift.witnesses >= MIN_WITNESSES:
            raise InputError(f"{doubts[-1]} {ADVICE}")
    return doubts


def rescale(
    marker: str,
    columns: Sequence[NDArray[Any]],
    places: Mapping[str, Names],
    controls: Sequence[str],
    fitted: dict[str, Floats],
    counts: dict[str, int],
) -> list[NDArray[Any]]:
    """Align each plate's `controls` with their `fitted` quantiles, which are of `counts` cells.

    `places` has each cell's population and plate, and its well if that is known.
    """
    if not fitted:
        raise InputError("This model does not hold its populations' levels; fit it again.")
    for name in controls:
        if name not in counts:
            hint = did_you_mean(name, counts)
            raise InputError(f"The control {name!r} was not fitted for {marker!r}.{hint}")
    fitted = {name: fitted[name] for name in controls}
    features = list(map(str, range(len(columns))))
    none = pd.DataFrame(columns=features, dtype=float)
    weights = well_weights(np.array([counts[name] for name in fitted]))
    quantiles = np.array(list(fitted.values()), float).swapaxes(0, 1)
    reference = PlateGains(
        none,
        none,
        method="quantiles",
        levels=pd.DataFrame(quantiles[..., len(LEVELS) // 2].T, list(fitted), features),
        quantiles=quantiles,
        weights=np.tile(weights, (len(features), 1)),
    )
    table: dict[str, Any] = dict(zip(features, columns, strict=True))
    for role, names in places.items():
        table[role] = pd.Categorical.from_codes(names.codes, pd.Index(names.names))
    table["control"] = table["population"].isin(list(fitted))
    gains = normalise_to_controls(pd.DataFrame(table, copy=False), features, reference=reference)
    # Controls with few distinct values, as of an empty channel, leave it as it is on every plate.
    enough = table["plate"][np.isfinite(columns[0]) & table["control"]].value_counts()
    left_out = gains.unnormalised.get(features[0], ())
    if plates := [plate for plate in left_out if enough[plate] < PLENTY_CELLS]:
        where = "" if plates == [UNNAMED] else f" on plate {listed(plates)}"
        raise InputError(
            f"There are too few control cells with {marker!r}{where} to rescale it by them."
        )
    return [gains.apply(feature, table[feature], places["plate"]) for feature in features]
