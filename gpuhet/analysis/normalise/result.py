"""The normalisation of plates, as it is stored and applied."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuhet.analysis.arrays import Floats
from gpuhet.analysis.table import RUN, Names
from gpuhet.backend.base import Array, Backend
from gpuhet.backend.device import get_backend
from gpuhet_kernels.compiler.dialect import Scratch
from gpuhet_kernels.tables.lines import follow_lines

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
        key = column, plates.names
        if key not in self._functions:
            self._functions[key] = self._function(*key)
        function, values = self._functions[key], np.ascontiguousarray(values)
        if function.ndim == 1:
            return np.asarray(values * function.astype(values.dtype).take(plates.codes))
        return np.asarray(follow(get_backend("cpu"), values, plates, function))

    @cached_property
    def _functions(self) -> dict[tuple[Hashable, tuple[str, ...]], Floats]:
        """Kept, since a stream applies each to many chunks."""
        return {}

    def _function(self, column: Hashable, plates: tuple[str, ...]) -> Floats:
        """By plate, a factor or what `follow_lines` takes. The last is for cells with no plate."""
        places = np.append(self.gains.index.get_indexer(pd.Index(plates)), -1)
        factors = np.append(self.gains[column].fillna(1.0), 1.0)[places]
        knots = None if self.knots is None else self.knots[self.gains.columns.get_loc(column)]
        if knots is None or np.isnan(knots[:, 0, 0]).all():
            return np.asarray(factors)
        return _pieces(np.concatenate([knots, np.nan * knots[:1]])[places], factors)


def follow(backend: Backend, values: Array, plates: Names, pieces: Floats) -> Array:
    """Send each value along the pieces of its plate. The plate -1 is the last."""
    starts, out = plates.runs, backend.xp.empty_like(values)
    runs = map(backend.to_device, (starts, plates.codes[starts[:-1]] % len(pieces), pieces))
    backend.launch(follow_lines, len(starts) - 1, values, *runs, Scratch((RUN,), np.int32), out)
    return out


def _pieces(knots: Floats, slopes: Floats) -> Floats:
    """What `follow_lines` takes, from each plate's knots and its slope beyond them."""
    before, after = np.nan_to_num(knots).transpose(1, 0, 2)
    steps, ends = np.diff(before), slopes[:, None]
    between = np.divide(np.diff(after), steps, out=ends + 0 * steps, where=steps > 0)
    pieces = np.stack(
        [np.c_[before[:, 0], before], np.c_[after[:, 0], after], np.c_[ends, between, ends]], 1
    )
    # Most knots lie on one straight line, and each that goes shortens the search.
    straight = np.isclose(pieces[:, 2, 1:], pieces[:, 2, :-1], rtol=1e-9, atol=0)
    jumps = (steps <= 0) & (np.diff(after) != 0)
    pieces[:, 0, 1:][straight & ~jumps.any(1, keepdims=True)] = np.inf
    pieces = np.take_along_axis(pieces, np.argsort(pieces[:, :1], axis=2, kind="stable"), 2)
    return pieces[..., : np.isfinite(pieces[:, 0]).sum(1).max()].copy()
