"""Reading a cell table for an analysis: its columns, its names, and equal draws of its rows.

Nothing here copies the table. Work is on one column at a time, so ten million rows are cheap.
"""

from collections.abc import Container, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuhet.analysis.arrays import Rows
from gpuhet.core.columns import measurement_columns
from gpuhet.core.errors import InputError, did_you_mean
from gpuhet.core.names import as_name, listed, natural_key

RUN = 2048  # so many values stay in the processor's cache


@dataclass(frozen=True)
class Names:
    """A column of names: the distinct ones in natural order, and each row's place among them."""

    names: tuple[str, ...]
    codes: NDArray[np.int32]  # (rows,), -1 where the name is missing

    @cached_property
    def runs(self) -> Rows:
        """Where each run of rows with one name starts, up to `RUN` of them; then the end."""
        is_start = np.ones(len(self.codes) + 1, bool)
        is_start[1:-1] = self.codes[1:] != self.codes[:-1]
        is_start[::RUN] = True
        return np.flatnonzero(is_start)


def require_columns(cells: pd.DataFrame, columns: Iterable[Hashable], role: str) -> None:
    """Check that `cells` is a table with rows and has each column once; `role` says what for."""
    if not isinstance(cells, pd.DataFrame):
        raise InputError(
            f"cells must be a pandas DataFrame or an AnnData, not {type(cells).__name__}; "
            "gpuhet.read_cells(path) reads one from a file."
        )
    if len(cells) == 0:
        raise InputError("The cell table has no rows.")
    for column in columns:
        if not isinstance(column, Hashable) or column not in cells.columns:
            hint = did_you_mean(str(column), [str(name) for name in cells.columns])
            raise InputError(f"The cell table has no {role} column {column!r}.{hint}")
        if not isinstance(cells.columns.get_loc(column), int):
            raise InputError(f"The cell table has several columns named {column!r}; rename one.")


def choose_columns(
    cells: pd.DataFrame, names: Any, role: str, others: Container[Hashable]
) -> list[Any]:
    """Check one name or several, or for None take the measurements that are not `others`."""
    if names is None:
        names = [name for name in measurement_columns(cells) if name not in others]
    chosen = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    require_columns(cells, chosen, role)
    if not chosen:
        raise InputError(
            f"There must be at least one {role}. Name some with {role}s=; the table has the "
            f"columns {listed(cells.columns)}."
        )
    return list(dict.fromkeys(chosen))


def numeric_column(cells: pd.DataFrame, column: Hashable) -> NDArray[np.floating[Any]]:
    """A column as floats with NaN for missing: a read-only view where it is float32 or float64."""
    values = cells[column]
    if values.dtype in (np.float32, np.float64):
        return np.asarray(values.to_numpy())
    try:
        numbers = values if pd.api.types.is_numeric_dtype(values) else values.astype("Float64")
        return np.asarray(numbers.to_numpy(dtype=np.float64, na_value=np.nan))
    except (TypeError, ValueError) as error:
        raise InputError(f"Column {column!r} must hold numbers: {error}.") from None


def code_names(values: pd.Series) -> Names:
    """Code a column of text, categories or numbers as names. Blank text counts as missing."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        codes, distinct = values.array.codes, values.array.categories
        used = np.zeros(len(distinct) + 1, bool)
        used[codes] = True
    else:
        codes, distinct = pd.factorize(values)
        used = np.ones(len(distinct), bool)
    texts = [as_name(value) if keep else "" for value, keep in zip(distinct, used, strict=False)]
    names = sorted({text for text in texts if text.strip()}, key=natural_key)
    place = {name: index for index, name in enumerate(names)}
    recode = np.array([*(place.get(text, -1) for text in texts), -1], np.int32)
    return Names(tuple(names), recode[codes])


def code_populations(cells: pd.DataFrame, column: str) -> Names:
    """Code the population column, which must name some."""
    require_columns(cells, [column], "population")
    populations = code_names(cells[column])
    if not populations.names:
        raise InputError(f"Column {column!r} names no population.")
    return populations


def populations_or_one(cells: pd.DataFrame, column: str) -> Names:
    """As `code_populations`, but a table without the default column is one population."""
    require_columns(cells, [], "")
    if column == "population" and column not in cells:
        return Names(("all",), np.zeros(len(cells), np.int32))
    return code_populations(cells, column)


def number_combinations(columns: Iterable[Names], n_rows: int) -> NDArray[np.int32]:
    """Number the rows' combinations of names from 0, in the order of their first rows."""
    numbers = np.zeros(n_rows, np.int32)
    for column in columns:
        pairs = numbers * np.int64(len(column.names) + 1) + (column.codes + 1)
        numbers = pd.factorize(pairs)[0].astype(np.int32)
    return numbers


def optional_names(cells: pd.DataFrame, column: str | None, role: str) -> Names | None:
    """Code the plate or well column: None if `column` is None, or is the absent default `role`."""
    if column is None or (column == role and column not in cells.columns):
        return None
    require_columns(cells, [column], role)
    return code_names(cells[column])


def group_rows(names: Names, keep: NDArray[np.bool_] | None = None) -> list[Rows]:
    """The row numbers of each name, in table order, without unnamed rows or those not in `keep`."""
    return rows_by_code(names.codes, len(names.names), keep)


def rows_by_code(
    codes: NDArray[Any], count: int, keep: NDArray[np.bool_] | None = None
) -> list[Rows]:
    """`group_rows`, for groups that are only numbered."""
    # NumPy sorts 16-bit keys by radix, in linear time.
    keys: NDArray[Any] = codes.astype(np.int16 if count < 2**15 - 1 else np.int32) + 1
    if keep is not None:
        keys *= keep
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.searchsorted(keys[order], np.arange(1, count + 1)))[1:]


def order_by_value(rows: Rows, columns: Sequence[NDArray[Any]]) -> Rows:
    """Sort rows by the first column, then the next: an order free of row order and of units."""
    first = columns[0][rows]
    order = np.argsort(first)
    if len(columns) > 1:
        first = first[order]
        same = first[1:] == first[:-1]
        tied = np.flatnonzero(np.r_[same, False] | np.r_[False, same])
        among = order[tied]
        order[tied] = among[np.lexsort([column[rows[among]] for column in reversed(columns)])]
    return rows[order]


def evenly(items: NDArray[Any], count: int) -> NDArray[Any]:
    """The items in the middles of `count` equal stretches. Fewer items are repeated."""
    return items[(2 * np.arange(count) + 1) * len(items) // (2 * count)]


def sample_rows(populations: Names, size: int, seed: int = 0) -> Rows:
    """At most `size` rows of each population, with none repeated, one population after another."""
    rng = np.random.default_rng(seed)
    return np.concatenate(
        [
            rows if len(rows) <= size else np.sort(rng.choice(rows, size, replace=False))
            for rows in group_rows(populations)
        ]
    )


def draw_equally(groups: Sequence[Rows], size: int, *, seed: int, draws: int = 1) -> Rows:
    """Draw `size` rows from each non-empty group, `draws` times: shaped (draws, groups, size).

    Each group is cut into `size` equal stretches and one row is drawn from each, so a smaller
    group gives all its rows about equally often. Which places are drawn depends only on the seed
    and on the group's length, not on its name or its neighbours. With groups in `order_by_value`
    the draws do not depend on row order either, and are stratified by the first column.
    """
    drawn = np.empty((draws, len(groups), size), np.intp)
    for index, rows in enumerate(groups):
        jitter = np.random.default_rng([seed, len(rows)]).random((draws, size))
        places = (np.arange(size) + jitter) * (len(rows) / size)
        drawn[:, index] = rows[np.minimum(places.astype(np.intp), len(rows) - 1)]
    return drawn
