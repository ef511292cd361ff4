"""The cells of a run on a cell table, from the store's copy of it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuhet.analysis.arrays import Mask, blocks
from gpuhet.analysis.table import Names, code_names, number_combinations, numeric_column
from gpuhet.io.images.fields import DEFAULT_PLATE
from gpuhet.pipeline.cells.base import EXCLUDED, CellColumns, Cells
from gpuhet.store import codec
from gpuhet.store.folder import Store
from gpuhet.store.shards import read_table_columns, table_shard_columns

HELD_VALUES = 1 << 26  # cells x columns: 270 MB. A larger table is streamed
DISPLACED = "population_in_table"  # a table's own population, where another column names them


def _held_cells(n_columns: int) -> int:
    """Never so few that the store could not give the columns one by one."""
    return max(HELD_VALUES // n_columns, codec.LONG_TABLE)


def number_samples(table: pd.DataFrame, columns: Sequence[str]) -> NDArray[np.int32]:
    """Number the distinct combinations of `columns`, in the order of their first rows."""
    return number_combinations((code_names(table[column]) for column in columns), len(table))


def first_rows(sample: NDArray[np.int32]) -> NDArray[np.intp]:
    """Where each of the numbers from `number_samples` first stands."""
    return np.flatnonzero(np.diff(np.maximum.accumulate(sample), prepend=-1))


class StoredTable:
    """The store's copy of a table: where its columns are, and each row's sample."""

    def __init__(self, store: Store, shards: Sequence[str], sample_columns: Sequence[str]) -> None:
        self._paths, self._sample_columns = list(map(store.shard_path, shards)), sample_columns

    @cached_property
    def places(self) -> dict[str, tuple[Path, int]]:
        return table_shard_columns(self._paths)

    @cached_property
    def sample(self) -> NDArray[np.int32]:
        names = self._sample_columns or list(self.places)[:1]
        table = pd.DataFrame(dict(read_table_columns(self.places, names, slice(None))), copy=False)
        return number_samples(table, self._sample_columns)


@dataclass(frozen=True, kw_only=True)
class TableCells(Cells):
    table: StoredTable
    population_column: str
    span: tuple[int, int | None] = (0, None)  # of the table's rows, and of those ...
    only: Mask | None = None  # ... all, or these

    def is_large(self, n_columns: int) -> bool:
        """Whether so many columns are better read one by one, or in `chunks`."""
        return len(self.table.sample) > _held_cells(n_columns)

    def chunks(self, n_columns: int) -> Iterator[Cells]:
        for rows in blocks(len(self.table.sample), _held_cells(n_columns)):
            yield replace(self, span=(rows.start, rows.stop))

    def drawn(self, n_columns: int) -> tuple[Cells, Mask | None]:
        if not self.is_large(n_columns):
            return self, None
        analysed = ~self.read([], excluded=True)[EXCLUDED].to_numpy()
        sample = self.table.sample[analysed]
        sizes = np.bincount(sample)
        # Small samples give all that they have, and the others share the rest equally.
        ordered, room = np.sort(sizes), _held_cells(n_columns)
        most = ((room - ordered.cumsum() + ordered) / np.arange(len(sizes), 0, -1)).max(initial=1)
        chances = (most / sizes.clip(1)).astype(np.float32)[sample]
        chosen = np.random.default_rng(0).random(len(sample), np.float32) < chances
        chosen[np.unique(sample, return_index=True)[1]] = True
        analysed[np.flatnonzero(analysed)] = chosen
        return replace(self, only=analysed), chosen

    def columns(self, *, raw: bool = False) -> list[str]:
        displaced = self.population_column != "population" and "population" in self.table.places
        return list(dict.fromkeys([*self.table.places, *self.samples, *[DISPLACED] * displaced]))

    def plates(self, sample: NDArray[np.int32]) -> Names:
        """Each cell's plate, given its sample. A table that names none is one plate."""
        coded = code_names(self.samples.get("plate", pd.Series(DEFAULT_PLATE, self.samples.index)))
        return Names(coded.names, coded.codes[sample])

    @cached_property
    def _chosen(self) -> dict[bool, tuple[Any, NDArray[np.int32], Names]]:
        return {}

    def _choose(self, excluded: bool) -> tuple[Any, NDArray[np.int32], Names]:
        """The rows of the span that are read, their samples and their plates."""
        if excluded not in self._chosen:
            sample = self.table.sample[slice(*self.span)]
            kept = (self.analysed[sample] | excluded) & (True if self.only is None else self.only)
            rows = slice(None) if kept.all() else np.flatnonzero(kept)
            self._chosen[excluded] = rows, sample[rows], self.plates(sample[rows])
        return self._chosen[excluded]

    def _rows(self, columns: Sequence[str], *, raw: bool, excluded: bool) -> CellColumns:
        places, gains = self.table.places, None if raw else self.gains
        names = {name if name in places else "population": name for name in columns}
        (rows, sample, plates), values = self._choose(excluded), {}
        for stored, column in read_table_columns(places, names, slice(*self.span)):
            values[name := names[stored]] = column[rows]
            if gains is not None and name in gains.gains:
                numbers = numeric_column(pd.DataFrame({name: values[name]}, copy=False), name)
                values[name] = gains.apply(name, numbers, plates)
        return CellColumns(values, sample, ~self.analysed[sample] if excluded else None)
