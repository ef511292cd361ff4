"""The normalisation of plates, as it is stored and applied."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuhet.analysis.arrays import Floats, blocks
from gpuhet.analysis.table import Names, rows_by_code

CHUNK = 1 << 18  # cells: bounds the memory of `apply`
POOL = ""  # names the controls taken together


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
        for chunk in blocks(len(values), CHUNK) if len(curved) else ():
            by_plate = rows_by_code(plates.codes[chunk], len(plates.names))
            for plate in curved:
                if len(rows := chunk.start + by_plate[plate]):
                    before, after = knots[places[plate]]
                    raw = values[rows]
                    beyond = raw - raw.clip(before[0], before[-1])
                    normalised[rows] = np.interp(raw, before, after) + factors[plate] * beyond
        return np.asarray(normalised)
