"""Normalise the plates or batches of a cell table to their controls."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuhet.analysis.arrays import Codes, Floats
from gpuhet.analysis.normalise import controls
from gpuhet.analysis.normalise.gains import gains_from_rows
from gpuhet.analysis.normalise.quantiles import LEVELS, N_KNOTS, align
from gpuhet.analysis.normalise.result import PlateGains
from gpuhet.analysis.normalise.shrinkage import TwoWayLayout
from gpuhet.analysis.normalise.wells import ControlWells, WellQuantiles
from gpuhet.analysis.options import require_choice
from gpuhet.analysis.scale import differ
from gpuhet.analysis.table import (
    Names,
    code_names,
    numeric_column,
    optional_names,
    require_columns,
)
from gpuhet.backend.threads import parallel_map
from gpuhet.core.errors import InputError

MIN_DISTINCT = 5  # of a well's quantiles: with fewer, the column is a flag, a small count or empty
MIN_DISTINCT_ON_PLATE = 3  # where other plates have more: with fewer, its channel was off
MEDIAN = len(LEVELS) // 2


class _ColumnFit(NamedTuple):
    gains: Floats  # (plates,)
    medians: Floats  # (plates,)
    knots: Floats  # (plates, 2, knots)
    quantiles: Floats  # (controls, levels), once aligned
    weights: Floats  # (controls,)
    unscaled: controls.Unscaled


def normalise_to_controls(
    cells: pd.DataFrame,
    columns: Sequence[str],
    *,
    plate: str = "plate",
    well: str | None = "well",
    population: str = "population",
    control: str = "control",
    method: Literal["quantiles", "gain"] = "quantiles",
    reference: PlateGains | None = None,
) -> PlateGains:
    """Find what makes the controls of all plates alike. `PlateGains.apply` then does it.

    Args:
        plate: The column that names the plates or batches.
        well: The column that names the replicates: wells, samples or files.
        control: A column that is True for the control cells.
        method: "quantiles" aligns the controls' distributions, as far as their replicates support
            it. "gain" gives them the same median, as Steininger et al. do.
        reference: An earlier run's, to whose controls the plates are brought. If that has only
            gains, the method is "gain".
    """
    require_columns(cells, [plate], "plate")
    require_columns(cells, [population], "population")
    require_columns(cells, [control], "control")
    require_columns(cells, columns, "marker")
    require_choice("method", method, ("quantiles", "gain"))
    if not pd.api.types.is_bool_dtype(cells[control]):
        raise InputError(f"Column {control!r} must be True for control cells and False for others.")
    columns = list(dict.fromkeys(columns))
    plates, populations = code_names(cells[plate]), code_names(cells[population])
    is_control = cells[control].to_numpy(bool, na_value=False) & (populations.codes >= 0)
    if method == "gain" or not columns or (reference is not None and reference.method == "gain"):
        rows = np.flatnonzero(is_control)
        return gains_from_rows(cells, columns, rows, plates, populations, reference)

    wells = ControlWells(plates, optional_names(cells, well, "well"), populations, is_control)
    named = [populations.names[code] for code in np.unique(wells.populations[wells.is_control])]
    earlier = [] if reference is None or reference.levels is None else list(reference.levels.index)
    names = pd.Index(list(dict.fromkeys(earlier + named)), name="control")
    places = names.get_indexer(pd.Index(populations.names))

    def fit(column: str) -> _ColumnFit:
        values = numeric_column(cells, column)
        measured, with_controls = wells.measure(values)
        # Controls are numbered as in `names`. Each other population and plate gets its own number.
        others = len(names) + measured.populations * len(plates.names) + measured.plates
        measured = measured._replace(
            populations=np.where(measured.is_control, places[measured.populations], others)
        )
        unscaled = _unusable_plates(values, plates, measured.plates, with_controls)
        compared = len(set(measured.plates)) + sum(map(len, unscaled.values())) > 1
        if reference is not None:
            measured = _with_reference(measured, reference, column, len(plates.names))
        span = float(np.fmin.reduce(values)), float(np.fmax.reduce(values))
        answer = _align_column(measured, plates.names, len(names), span, reference is not None)
        unscaled = unscaled | answer.unscaled if compared or reference is not None else {}
        return answer._replace(unscaled=unscaled)

    fits = parallel_map(fit, columns)
    left_out, notes = controls.describe_unscaled(
        {column: fit.unscaled for column, fit in zip(columns, fits, strict=True)}, bool(named)
    )
    index, quantiles = pd.Index(plates.names, name="plate"), np.array([f.quantiles for f in fits])
    return PlateGains(
        gains=pd.DataFrame(np.transpose([fit.gains for fit in fits]), index, columns),
        medians=pd.DataFrame(np.transpose([fit.medians for fit in fits]), index, columns),
        notes=notes,
        method="quantiles",
        knots=np.array([fit.knots for fit in fits]),
        left_out=left_out,
        levels=pd.DataFrame(quantiles[..., MEDIAN].T, names, columns),
        quantiles=quantiles,
        weights=np.array([fit.weights for fit in fits]),
    )


def _unusable_plates(
    values: NDArray[Any], plates: Names, usable: Codes, with_controls: Codes
) -> controls.Unscaled:
    lacking = np.setdiff1d(np.arange(len(plates.names)), with_controls)
    if len(lacking) and (missing := np.isnan(values)).any():  # leave out the unstained plates
        stained = np.flatnonzero(np.bincount(plates.codes[~missing] + 1)) - 1
        lacking = np.intersect1d(lacking, stained)
    return {
        controls.NO_CONTROLS: [plates.names[code] for code in lacking],
        controls.TOO_FEW: [plates.names[code] for code in np.setdiff1d(with_controls, usable)],
    }


def _with_reference(
    wells: WellQuantiles, reference: PlateGains, column: str, plate: int
) -> WellQuantiles:
    """Add the reference's controls as the wells of one more plate."""
    if column not in reference.gains or reference.quantiles is None or reference.weights is None:
        return wells
    place = reference.gains.columns.get_loc(column)
    weights, quantiles = reference.weights[place], reference.quantiles[place]
    known = np.flatnonzero(weights)
    added = np.full(len(known), plate), known, known >= 0, weights[known], quantiles[known]
    return WellQuantiles._make(map(np.concatenate, zip(wells, added, strict=True)))


def _align_column(
    wells: WellQuantiles,
    plates: Sequence[str],
    n_controls: int,
    span: tuple[float, float],
    referenced: bool,
) -> _ColumnFit:
    """Align one column. With a reference, that is the plate after the last."""
    n = len(plates)
    gains, medians = np.ones(n + 1), np.full(n + 1, np.nan)
    knots = np.full((n + 1, 2, N_KNOTS), np.nan)
    quantiles, weights = np.full((n_controls, len(LEVELS)), np.nan), np.zeros(n_controls)
    flat = _flat_plates(wells, n)
    unscaled = {controls.FEW_VALUES: [plates[code] for code in flat if code < n]}
    wells = WellQuantiles._make(part[~np.isin(wells.plates, flat)] for part in wells)
    present, plate_of_well = np.unique(wells.plates, return_inverse=True)
    if len(present):
        kinds = _control_kinds(wells)
        anchor = len(present) - 1 if present[-1] == n else None
        layout = TwoWayLayout(plate_of_well, kinds, wells.weights, anchor)
        is_control = (np.bincount(kinds, wells.is_control) > 0).astype(float)
        gains[present], knots[present], targets = align(wells.quantiles, layout, is_control, span)
        counted = wells.weights * wells.is_control
        medians[present] = np.bincount(plate_of_well, counted * wells.quantiles[:, MEDIAN])
        medians[present] /= np.bincount(plate_of_well, counted)

        linked = layout.sets == (0 if anchor is None else layout.sets[anchor])
        linked &= anchor is not None or not referenced
        cause = controls.NOT_IN_REFERENCE if referenced else controls.UNLINKED
        unscaled[cause] = [plates[code] for code in present[~linked]]
        kept = wells.is_control & linked[plate_of_well]
        quantiles[wells.populations[kept]] = targets[kinds[kept]]
        weights += np.bincount(wells.populations[kept], wells.weights[kept], n_controls)
    return _ColumnFit(gains[:n], medians[:n], knots[:n], quantiles, weights, unscaled)


def _flat_plates(wells: WellQuantiles, n_plates: int) -> Codes:
    """The plates whose controls have too few distinct values to be aligned."""
    distinct = np.zeros(n_plates + 1, int)
    counts = 1 + differ(wells.quantiles[:, :-1], wells.quantiles[:, 1:]).sum(1)
    np.maximum.at(distinct, wells.plates, counts * wells.is_control)
    least = MIN_DISTINCT_ON_PLATE if distinct.max() >= MIN_DISTINCT else MIN_DISTINCT
    return np.flatnonzero((distinct > 0) & (distinct < least))


def _control_kinds(wells: WellQuantiles) -> Codes:
    """Number the populations from 0. Controls such as healthy donors all get one number.

    Those are controls of which none is on two plates, while most plates have several.
    """
    width = wells.populations.max() + 1
    pairs = pd.unique((wells.plates * width + wells.populations)[wells.is_control])
    plates, populations = np.divmod(pairs, width)
    per_plate = np.unique(plates, return_counts=True)[1]
    donors = len(set(populations)) == len(populations) and len(per_plate) > 1
    donors &= bool(np.median(per_plate) > 1)
    return np.unique(
        np.where(wells.is_control & donors, -1, wells.populations), return_inverse=True
    )[1]
