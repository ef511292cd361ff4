"""Which columns of a cell table describe its samples."""

from collections.abc import Container, Sequence

import pandas as pd

from gpuhet.analysis.design.find import Overrules
from gpuhet.analysis.table import code_names, number_combinations
from gpuhet.core.columns import sample_columns
from gpuhet.core.levels import comparable, is_constant_within
from gpuhet.core.names import find_column, find_roles, fold


def telling_columns(cells: pd.DataFrame, named: Overrules, also: Sequence[str] = ()) -> list[str]:
    """The columns whose combinations are the samples. `also` holds more names of populations."""
    columns = [name for name in cells.columns if isinstance(name, str)]
    keys = [
        find_column(name, columns)
        for name in ("control", *named.columns, *(a.partition("=")[0] for a in also))
    ]
    wanted = {fold(name) for name in (*named.controls, *named.positives, *also)}
    for name, values in cells.select_dtypes(["category", "object", "string"]).items():
        if wanted and not wanted.isdisjoint(map(fold, values.unique())):
            keys.append(name)
    return sample_columns(cells, filter(None, keys))


def describing_columns(
    cells: pd.DataFrame, named: Overrules, features: Container[str]
) -> list[str]:
    """Those columns and the places', and all others that the cells of each sample agree on."""
    cells = cells[
        [name for name in cells.columns if isinstance(name, str) and name not in features]
    ]
    places = find_roles(cells.columns)
    aliased = cells.rename(
        columns={name: role for role, name in places.items() if role not in cells}
    )
    keys = [
        places.get(name, name) if name not in cells else name
        for name in telling_columns(aliased, named)
    ]
    keys += [places[role] for role in ("row", "column") if role in places and "well" not in places]
    keys += filter(None, (find_column(name, list(cells)) for name in named.columns))
    sample = number_combinations((code_names(cells[name]) for name in keys), len(cells))
    shared = (name for name in cells if is_constant_within(comparable(cells[name]), sample))
    kept = {*keys, *shared, places.get("site")}
    return [name for name in cells.columns if name in kept]
