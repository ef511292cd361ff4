"""Check the profiles that a user gives."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gpuhet.analysis.arrays import Floats
from gpuhet.analysis.subpopulations.model import MAX_PROFILES, MAX_SUBPOPULATIONS, Profiles
from gpuhet.core.errors import InputError
from gpuhet.core.names import as_name, listed, natural_key

MAX_REPLICATES = 50  # every pair of replicates is solved
SUM_TOLERANCE = 2e-3  # lets through fractions that were rounded to four decimals


def as_fractions(profiles: ArrayLike, name: str) -> Floats:
    """Check (..., populations, k) profiles, and make their sums exactly one."""
    try:
        values = np.asarray(profiles, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"The profiles of {name} must be an array of numbers: {error}") from None
    if values.ndim < 2 or 0 in values.shape[-2:]:
        raise InputError(
            f"The profiles of {name} must be shaped (..., populations, subpopulations), "
            f"not {values.shape}."
        )
    n, k = values.shape[-2:]
    if k > MAX_SUBPOPULATIONS or n > MAX_PROFILES:
        raise InputError(
            f"The profiles of {name} have {n:,} populations (rows) and {k:,} subpopulations; "
            f"the limits are {MAX_PROFILES:,} and {MAX_SUBPOPULATIONS}."
        )
    sums = values.sum(-1)
    valid = (np.abs(sums - 1) <= SUM_TOLERANCE) & (values >= 0).all(-1)
    if valid.all():
        return np.asarray(values / sums[..., None])
    place = tuple(np.argwhere(~valid)[0].tolist())
    where = repr(profiles.index[place[0]]) if isinstance(profiles, pd.DataFrame) else list(place)
    raise InputError(
        f"The profiles of {name} must be finite, not negative, and sum to one, but population "
        f"{where} has {np.round(values[place], 4).tolist()}, which sums to {sums[place]:.6g}."
    )


def _from_table(table: pd.DataFrame, name: str) -> Profiles:
    table = table.dropna(how="all")  # a population that was not stained for this marker
    names = pd.Index([as_name(value) for value in table.index])
    if names.has_duplicates:
        repeated = listed(names[names.duplicated()].unique())
        raise InputError(f"The profiles of {name} list population {repeated} more than once.")
    order = sorted(range(len(names)), key=lambda row: natural_key(names[row]))
    return Profiles(tuple(names[order]), as_fractions(table, name)[None, order])


def _read(array: ArrayLike, name: str) -> Profiles:
    if isinstance(array, pd.DataFrame):
        return _from_table(array, name)
    values = as_fractions(array, name)
    if values.ndim > 3 or (values.ndim == 3 and not 1 <= len(values) <= MAX_REPLICATES):
        raise InputError(
            f"The profiles of {name} must be shaped (populations, k), or (replicates, populations, "
            f"k) with 1 to {MAX_REPLICATES} replicates, not {values.shape}."
        )
    fractions = values.reshape(-1, *values.shape[-2:])
    return Profiles(tuple(map(str, range(fractions.shape[1]))), fractions)


def read_profiles(given: Mapping[str, ArrayLike]) -> dict[str, Profiles]:
    """Check {marker: profiles}. The rows of arrays are populations "0", "1" and so on."""
    read = {marker: _read(values, f"marker {marker!r}") for marker, values in given.items()}
    named = all(isinstance(values, pd.DataFrame) for values in given.values())
    if not named and len({profiles.populations for profiles in read.values()}) > 1:
        sizes = listed(f"{name}: {len(profiles.populations)}" for name, profiles in read.items())
        raise InputError(
            f"The populations of the markers ({sizes}) cannot be matched, since arrays do not "
            "name theirs. Give every marker as a DataFrame indexed by population."
        )
    return read
