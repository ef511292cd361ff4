"""One gain for each plate, which gives its controls the same median (Steininger et al. 2015)."""

from collections.abc import Iterable
from itertools import compress
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuhet.analysis.arrays import Floats
from gpuhet.analysis.normalise import controls
from gpuhet.analysis.normalise.result import POOL

MAX_VALUES = 8192  # order statistics that stand for a larger sample of cells
MAX_DARK_SHARE = 0.4  # of the controls may be zero or negative; beyond, their median is noise
MIN_LIT_RATIO = 0.15  # a median pixel below this share of the lit ones lies outside the stain
MIN_PRESENCE = 0.05  # of a control's usual numbers; with fewer, its well on that plate failed


class Distribution(NamedTuple):
    """The pixels or cells of one control on one plate."""

    values: Floats
    weights: Floats
    cells: float


Controls: TypeAlias = dict[str, dict[str, Distribution]]  # one marker's, by plate and population


class Scaling(NamedTuple):
    """One marker's answer. Plates that cannot be scaled are absent."""

    gains: dict[str, float]
    medians: dict[str, float]
    levels: dict[str, float]  # by control, once scaled
    unscaled: controls.Unscaled


def distribution_of(values: NDArray[Any]) -> Distribution:
    """Summarise some cells' values."""
    values = np.sort(values[np.isfinite(values)])
    size = min(len(values), MAX_VALUES)
    weights = np.full(size, len(values) / max(size, 1))
    picks = ((np.arange(size) + 0.5) * weights).astype(np.intp)
    return Distribution(values[picks].astype(np.float64), weights, len(values))


def weigh_by_light(plates: Controls) -> Controls:
    """Count each pixel in proportion to its brightness."""
    return {
        plate: {
            name: pixels._replace(weights=pixels.weights * pixels.values)
            for name, pixels in by_name.items()
            if pixels.values.any()
        }
        for plate, by_name in plates.items()
    }


def mostly_unlit(plates: Controls) -> bool:
    """Whether most of a cell is unstained, as with a nuclear marker, so its median is noise."""
    return any(
        _median(plates[plate].values()) < MIN_LIT_RATIO * _median(lit.values())
        for plate, lit in weigh_by_light(plates).items()
        if lit
    )


def _median(parts: Iterable[Distribution]) -> float:
    """The pooled median, or 0 if it is too near that to be a scale.

    Tied values count as spread about their level, so that few grey levels still give a fine answer.
    """
    parts = list(parts)
    values = np.concatenate([part.values for part in parts])
    weights = np.concatenate([part.weights for part in parts])
    if weights[values <= 0].sum() > MAX_DARK_SHARE * weights.sum():
        return 0.0
    levels, places = np.unique(values, return_inverse=True)
    weights = np.bincount(places, weights)
    return float(np.interp(weights.sum() / 2, np.cumsum(weights) - weights / 2, levels))


def _control_medians(plates: Controls) -> pd.DataFrame:
    """Plate x control, with a column `POOL` of the controls that all plates have, if any.

    The pool is mixed alike on every plate, or the controls' numbers would pass for a gain.
    """
    rows = plates.values()
    sizes = pd.DataFrame([{n: d.weights.sum() for n, d in r.items()} for r in rows], list(plates))
    shares = sizes.div(sizes.sum(axis=1), axis=0)
    present = shares >= MIN_PRESENCE * shares.mean()
    medians = pd.DataFrame([{n: _median([d]) for n, d in r.items()} for r in rows], list(plates))
    medians = medians.where(present)
    if common := list(present.columns[present.all()]):
        factors = (shares.mean() / sizes).to_dict("index")
        medians[POOL] = [
            _median(row[n]._replace(weights=row[n].weights * factors[plate][n]) for n in common)
            for plate, row in plates.items()
        ]
    return medians


def _plate_levels(medians: pd.DataFrame) -> pd.Series:
    """Each linked plate's part in a least-squares fit of log median = plate + control."""
    logs = np.log(medians.dropna(axis=1, how="all").to_numpy())
    plate, control = np.nonzero(~np.isnan(logs))
    design = np.c_[np.eye(len(logs))[plate], np.eye(logs.shape[1])[control]]
    parts = np.linalg.lstsq(design, logs[plate, control])[0]
    return pd.Series(np.exp(parts[: len(logs)] + parts[len(logs) :].mean()), medians.index)


def scale_plates(plates: Controls, reference: pd.Series | None) -> Scaling:
    """Bring the plates to their mean level, or to the `reference` levels of their controls."""
    counts = [sum(control.cells for control in row.values()) for row in plates.values()]
    usable = dict(compress(plates.items(), controls.enough_cells(counts)))
    unscaled = {
        controls.NO_CONTROLS: [plate for plate in plates if not plates[plate]],
        controls.TOO_FEW: [plate for plate in plates if plates[plate] and plate not in usable],
    }
    if not usable:
        return Scaling({}, {}, {}, unscaled)
    by_control = _control_medians(usable)
    medians = by_control[[POOL]] if POOL in by_control else by_control
    if (medians <= 0).any(axis=None):
        return Scaling({}, {}, {}, {controls.AT_ZERO: list(plates)})
    by_control = by_control.where(by_control > 0)

    sets = controls.link_plates(medians.notna().to_numpy())
    levels = pd.concat([_plate_levels(medians[sets == s]) for s in range(sets.max() + 1)])
    levels = levels[medians.index]
    if reference is None:
        gains = levels.groupby(sets).transform("mean") / levels
        scaled = sets == 0
        unscaled[controls.UNLINKED] = list(medians.index[~scaled])
    else:
        # A pool's median depends on what is in it, so it serves only where controls have no names.
        targets = reference.drop(POOL, errors="ignore") if len(reference) > 1 else reference
        gains = np.exp(np.log(targets.reindex(by_control.columns) / by_control).mean(axis=1))
        scaled = gains.notna().to_numpy()
        unscaled[controls.NOT_IN_REFERENCE] = list(medians.index[~scaled])
    after = by_control.mul(gains, axis=0)[scaled].mean().dropna()
    return Scaling(gains.dropna().to_dict(), levels.to_dict(), after.to_dict(), unscaled)
