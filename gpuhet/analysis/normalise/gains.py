"""The normalisation of plates as it is stored and applied, and plain gains from the controls."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuhet.analysis.normalise.controls import word_troubles
from gpuhet.analysis.normalise.medians import (
    POOL,
    Controls,
    Distribution,
    Floats,
    distribution_of,
    mostly_unlit,
    scale_plates,
    weigh_by_light,
)
from gpuhet.analysis.table import Names, code_names, group_rows, numeric_column, require_columns
from gpuhet.core.errors import InputError, did_you_mean
from gpuhet.core.names import as_name, natural_key
from gpuhet.image.bins import bin_values

CHUNK = 1 << 18  # cells: bounds the memory of `apply`
NONE_FOUND = "No control populations were found, so the plates were not normalised."


@dataclass(frozen=True)
class PlateGains:
    """How each plate's values are brought to a common scale. `apply` does it.

    A *marker* here is a stain of an image run, or a column of a table.
    """

    gains: pd.DataFrame  # plate x marker: the factor, or the slope beyond the knots; 1 for none
    medians: pd.DataFrame  # plate x marker: the controls' level before; NaN where there is none
    notes: tuple[str, ...] = ()
    method: str = "gain"  # or "quantiles"
    # (markers, plates, 2, knots): values before and after. NaN where the gain is all there is.
    knots: Floats | None = None
    left_out: dict[str, tuple[str, ...]] | None = None  # see `unnormalised`
    # The controls once normalised, to which a later run can bring its plates:
    levels: pd.DataFrame | None = None  # control x marker: their medians
    quantiles: Floats | None = None  # (markers, controls, quantiles)
    weights: Floats | None = None  # (markers, controls): how well those are known, in cells
    lit: tuple[str, ...] | None = None  # the stains whose pixels were weighed by their light

    def __repr__(self) -> str:
        gains = self.gains.to_numpy()
        span = f", from {gains.min():.3g} to {gains.max():.3g}" if gains.size else ""
        return f"PlateGains({len(gains)} plates x {gains.shape[1]} markers{span})"

    @property
    def unnormalised(self) -> dict[str, tuple[str, ...]]:
        """By marker, the plates that could not be brought to the common scale, if any."""
        if self.left_out is not None:
            return dict(self.left_out)
        unknown = self.medians.isna() & (len(self.medians) > 1)
        return {str(m): tuple(unknown.index[on]) for m, on in unknown.items() if on.any()}

    @property
    def changed(self) -> pd.DataFrame:
        """Plate x marker: whether `apply` changes the values."""
        changed = self.gains != 1
        return changed if self.knots is None else changed | ~np.isnan(self.knots[..., 0, 0].T)

    def control_levels(self, marker: Hashable) -> pd.Series:
        """Each control's median once normalised; empty if it is unknown."""
        if marker not in self.gains:
            return pd.Series(dtype=float)
        if self.levels is not None:
            return self.levels[marker].dropna()
        return pd.Series({POOL: (self.medians[marker] * self.gains[marker]).mean()}).dropna()

    def apply(self, column: Hashable, values: NDArray[Any], plates: Names) -> NDArray[Any]:
        """Normalise one column, given each value's plate. Unknown columns and plates are kept.

        The answer is float32 where that holds the values, and float64 otherwise.
        """
        values = np.asarray(values, np.result_type(values.dtype, np.float32))
        if column not in self.gains:
            return values
        # The last entry is for the cells that have no plate.
        places = np.append(self.gains.index.get_indexer(pd.Index(plates.names)), -1)
        factors = np.append(self.gains[column].fillna(1.0), 1.0)[places].astype(values.dtype)
        normalised = values * factors[plates.codes]
        if self.knots is None:
            return np.asarray(normalised)
        knots = self.knots[self.gains.columns.get_loc(column)]
        curved = np.flatnonzero(np.append(~np.isnan(knots[:, 0, 0]), False)[places])
        for start in range(0, len(values) if len(curved) else 0, CHUNK):
            by_plate = group_rows(Names(plates.names, plates.codes[start : start + CHUNK]))
            for plate in curved:
                if len(rows := start + by_plate[plate]):
                    before, after = knots[places[plate]]
                    raw = values[rows]
                    beyond = raw - raw.clip(before[0], before[-1])
                    normalised[rows] = np.interp(raw, before, after) + factors[plate] * beyond
        return np.asarray(normalised)


def gains_from_histograms(
    pooled: Mapping[tuple[str, str], Mapping[str, NDArray[Any]]],
    stained: Iterable[tuple[str, str]],
    *,
    cells: Mapping[tuple[str, str], Mapping[str, int]] | None = None,
    reference: PlateGains | None = None,
) -> PlateGains:
    """Gains from the controls' `cell_histograms`, summed by (plate, marker) and population.

    Args:
        stained: Every (plate, marker) that has cells, with or without controls.
        cells: The controls' numbers of cells, keyed alike. A plate with too few is not scaled.
        reference: An earlier run's, to whose control levels the plates are brought.
    """
    values = bin_values()
    markers: dict[str, Controls] = {}
    for plate, marker in stained:
        markers.setdefault(marker, {})[plate] = {
            name: Distribution(
                values[counts > 0],
                counts[counts > 0].astype(np.float64),
                counts.sum() if cells is None else cells[plate, marker][name],
            )
            for name, counts in pooled.get((plate, marker), {}).items()
            if counts.any()
        }
    if reference is not None and reference.lit is not None:
        lit = reference.lit
    else:
        lit = tuple(marker for marker, plates in markers.items() if mostly_unlit(plates))
    weighed = [(m, weigh_by_light(plates) if m in lit else plates) for m, plates in markers.items()]
    plates = sorted({plate for plates in markers.values() for plate in plates}, key=natural_key)
    return replace(_plate_gains(weighed, plates, reference), lit=lit)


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
    populations = code_names(cells[population])
    is_control = np.zeros(len(populations.names) + 1, bool)  # the last is for unnamed cells
    for name in map(as_name, controls):
        if name not in populations.names:
            hint = did_you_mean(name, populations.names)
            raise InputError(f"The control {name!r} is not in column {population!r}.{hint}")
        is_control[populations.names.index(name)] = True
    chosen = np.flatnonzero(is_control[populations.codes])
    return gains_from_rows(cells, columns, chosen, code_names(cells[plate]), populations, None)


def gains_from_rows(
    cells: pd.DataFrame,
    columns: Sequence[str],
    chosen: NDArray[np.intp],
    plates: Names,
    populations: Names,
    reference: PlateGains | None,
) -> PlateGains:
    """Gains from the medians of the `chosen` rows, which all have a population."""
    rows = {}
    by_plate = group_rows(Names(plates.names, plates.codes[chosen]))
    for name, places in zip(plates.names, by_plate, strict=True):
        codes = populations.codes[chosen[places]]
        rows[name] = {populations.names[c]: chosen[places[codes == c]] for c in np.unique(codes)}

    def read(column: str) -> Controls:
        values, by_plate = numeric_column(cells, column), {}
        for code, (name, groups) in enumerate(rows.items()):
            parts = {control: distribution_of(values[at]) for control, at in groups.items()}
            parts = {control: part for control, part in parts.items() if part.cells}
            if parts or not np.isnan(values[plates.codes == code]).all():
                by_plate[name] = parts
        return by_plate

    return _plate_gains(((column, read(column)) for column in columns), plates.names, reference)


def _plate_gains(
    markers: Iterable[tuple[str, Controls]], plates: Sequence[str], reference: PlateGains | None
) -> PlateGains:
    scalings, troubles, any_controls = {}, {}, False
    for marker, by_plate in markers:
        targets = None if reference is None else reference.control_levels(marker)
        scalings[marker] = scale_plates(by_plate, targets)
        any_controls |= any(by_plate.values())
        if len(by_plate) > 1 or reference is not None:
            troubles[marker] = scalings[marker].troubles
    left_out, notes = word_troubles(troubles)
    index = pd.Index(plates, name="plate")
    return PlateGains(
        gains=pd.DataFrame({m: s.gains for m, s in scalings.items()}, index, dtype=float).fillna(1),
        medians=pd.DataFrame({m: s.medians for m, s in scalings.items()}, index, dtype=float),
        notes=notes if any_controls or not notes else (NONE_FOUND,),
        left_out=left_out,
        levels=pd.DataFrame({m: s.levels for m, s in scalings.items()}, dtype=float),
    )
