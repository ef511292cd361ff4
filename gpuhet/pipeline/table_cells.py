"""The cells of a run on a cell table: the table as read, with its populations and controls."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from gpuhet.analysis.normalise.gains import PlateGains
from gpuhet.analysis.table import code_names
from gpuhet.core.errors import InputError, did_you_mean
from gpuhet.core.names import listed, match_column
from gpuhet.experiment.platemap import control_flags, join_platemap


def population_column(cells: pd.DataFrame, population: str | None) -> str:
    """The column that is named, else the one the reader took for populations, else the well."""
    columns = list(cells.columns)
    if population is not None:
        return match_column(population, columns)
    if found := next((name for name in ("population", "well") if name in columns), None):
        return found
    texts = [name for name, dtype in cells.dtypes.items() if dtype.kind not in "biuf"]
    hint = f" Its columns of text are {listed(texts)}." if texts else ""
    raise InputError(
        f"Say which column of the table names the populations, with --population.{hint}"
    )


def with_populations(
    cells: pd.DataFrame,
    platemap: pd.DataFrame | None,
    population: str | None,
    controls: Sequence[str],
) -> tuple[pd.DataFrame, str, list[str]]:
    """Add `population`, `control` and the plate map. Also return the former's source, and notes."""
    cells, notes = (
        (cells.copy(deep=False), []) if platemap is None else join_platemap(cells, platemap)
    )
    source = population_column(cells, population)
    names = _categorical(cells[source])
    if (
        source == "well"
        and "plate" in cells
        and len((plates := _categorical(cells["plate"])).categories) > 1
    ):
        pairs = plates.codes.astype(np.int32) * len(names.categories) + names.codes
        every = [f"{plate}/{well}" for plate in plates.categories for well in names.categories]
        pairs[(plates.codes < 0) | (names.codes < 0)] = -1
        names = pd.Categorical.from_codes(pairs, every).remove_unused_categories()
    if source != "population" and "population" in cells:
        cells["population_in_table"] = cells["population"]
    cells["population"] = names

    for control in controls:
        if control not in names.categories:
            hint = did_you_mean(control, names.categories)
            raise InputError(f"controls names {control!r}, which is no population.{hint}")
    if controls or "control" not in cells:
        cells["control"] = names.isin(controls)
    else:
        cells["control"] = control_flags(cells["control"])
    return cells, source, list(notes)


def _categorical(column: pd.Series) -> pd.Categorical:
    coded = code_names(column)
    return pd.Categorical.from_codes(coded.codes, list(coded.names))


def normalise(cells: pd.DataFrame, gains: PlateGains | None) -> None:
    """Replace each column that has gains by its normalised values."""
    if gains is None:
        return
    plates = code_names(cells["plate"])
    for column in gains.gains.columns.intersection(cells.columns):
        values = cells[column].to_numpy(
            np.result_type(_plain(cells[column]), np.float32), na_value=np.nan
        )
        factors = gains.gains[column].reindex([*plates.names, None]).fillna(1.0)
        cells[column] = values * factors.to_numpy(values.dtype)[plates.codes]


def _plain(column: pd.Series) -> np.dtype[np.generic]:
    plain: np.dtype[np.generic] = getattr(column.dtype, "numpy_dtype", column.dtype)
    return plain
