"""Unusual populations: those that are high in nearly every marker, or low in nearly every one."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuhet.analysis.scale import (
    MAD_TO_SD,
    Cofactor,
    Transform,
    find_cofactor,
    fixed_cofactors,
    on_scale,
)
from gpuhet.analysis.table import (
    Names,
    code_names,
    numeric_column,
    require_columns,
    sample_rows,
)
from gpuhet.backend.threads import parallel_map
from gpuhet.core.annotated import takes_anndata
from gpuhet.core.errors import InputError, did_you_mean
from gpuhet.core.names import as_name

Unusual: TypeAlias = pd.Series | Iterable[str]  # booleans by population, or the populations' names

MIN_MARKERS = 8  # with fewer, one pathway can move most of them
MIN_POPULATIONS = 12  # fewer do not show what is usual
MAX_Z = 3.0  # robust standard deviations between populations
MAX_SHARE = 0.2  # of the populations: more are a group in their own right
SAMPLE_CELLS = 2000  # per population: gives its mean to 0.02 SDs between cells


def unusual_rows(means: NDArray[Any]) -> NDArray[np.bool_]:
    """Which rows of (populations, markers) means are unusual. NaN is "not stained"."""
    table = pd.DataFrame(means)
    deviations = table - table.median()
    spread = MAD_TO_SD * deviations.abs().median()
    z = (deviations / spread).loc[:, (spread > 0) & (table.count() >= MIN_POPULATIONS)]
    judged = z[z.count(axis=1) >= MIN_MARKERS]
    unusual = (judged.median(axis=1).abs() > MAX_Z).reindex(z.index, fill_value=False)
    return np.asarray(unusual.to_numpy(bool) & (unusual.mean() <= MAX_SHARE))


def named_unusual(unusual: Unusual, populations: Sequence[str]) -> NDArray[np.bool_]:
    """Which of `populations` a user's `unusual=` marks."""
    if isinstance(unusual, pd.Series) and pd.api.types.is_bool_dtype(unusual):
        names = [as_name(name) for name in unusual.index[unusual.fillna(False)]]
    elif isinstance(unusual, Iterable):
        names = [unusual] if isinstance(unusual, str) else [as_name(name) for name in unusual]
        if unknown := [name for name in names if name not in populations]:
            hint = did_you_mean(unknown[0], populations)
            raise InputError(f"unusual names {unknown[0]!r}, which was not analysed.{hint}")
    else:
        raise InputError(f"unusual must name populations, not be {unusual!r}.")
    return np.asarray(pd.Index(populations).isin(names))


@takes_anndata
def find_unusual(
    cells: pd.DataFrame,
    markers: Sequence[str] | Mapping[str, Sequence[Hashable]],
    *,
    population: str = "population",
    transform: Transform = "asinh",
    cofactor: Cofactor = None,
) -> pd.Series:
    """Mark the populations that are high in nearly every marker, or low in nearly every one.

    A failed stain or another day's run looks like that, but so can a real treatment. For each
    marker, a population's mean of asinh(x / c) is a robust z among the populations; it is unusual
    if its median z is beyond 3. None is with under 8 markers or 12 populations.

    `markers` names columns, or maps markers to their columns, of which the first is used.
    """
    if isinstance(markers, Mapping):
        columns = [names if isinstance(names, str) else names[0] for names in markers.values()]
    else:
        columns = [markers] if isinstance(markers, str) else list(markers)
    require_columns(cells, [population], "population")
    require_columns(cells, columns, "marker")
    cofactors = fixed_cofactors(cells, transform, cofactor)
    return unusual_populations(cells, columns, code_names(cells[population]), cofactors)


def unusual_populations(
    cells: pd.DataFrame,
    columns: Sequence[Hashable],
    populations: Names,
    cofactors: Mapping[Hashable, float],
) -> pd.Series:
    """`find_unusual`, for checked input. A column that is not in `cofactors` gets its own."""
    index = pd.Index(populations.names, name="population")
    if len(columns) < MIN_MARKERS or len(index) < MIN_POPULATIONS:
        return pd.Series(False, index, name="unusual")
    rows = sample_rows(populations, SAMPLE_CELLS)
    codes = populations.codes[rows]

    def means(column: Hashable) -> pd.Series:
        values = numeric_column(cells, column)[rows]
        values = on_scale(values, cofactors.get(column) or find_cofactor(values))
        return pd.Series(np.where(np.isfinite(values), values, np.nan)).groupby(codes).mean()

    unusual = unusual_rows(np.transpose(parallel_map(means, columns)))
    return pd.Series(unusual, index, name="unusual")
